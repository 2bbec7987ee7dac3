"""The `train` and `batches` functions for steering models."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloning.arguments import ensure_list, reject_unused_arguments, validate_arguments
from cloning.augment.light import PhotometricTransform
from cloning.augment.pipeline import wrap_custom_transforms
from cloning.models.steering_model import ModelSource
from cloning.report.training import build_steering_training_page
from cloning.steering.channel_order import detect_channel_order
from cloning.steering.config import load_base_recipe, resolve_config
from cloning.steering.data import Recordings, load_training_data
from cloning.steering.pilot import open_model
from cloning.steering.recipe import NETWORKS, Recipe
from cloning.steering.result import SteeringTrainingResult, evaluate_run
from cloning.training.outputs import OutputPaths
from cloning.training.settings import reject_inactive_overrides
from cloning.training.state import EpochMetrics
from cloning.training.task import NetworkLike, extract_custom_network

if TYPE_CHECKING:
    from cloning.steering.batches import Batches

# The recipe fields that a custom training loop replaces.
_FIT_FIELDS = ("learning_rate", "optimiser", "cosine_decay", "robust_loss", "weight_decay")
_MODEL_FIELDS = ("network", "learn_speed", "standardise", "colour_layer", "dropout")


@validate_arguments
def train(
    recordings: Recordings,
    out: str | Path = "model.h5",
    recipe: str | Path | Recipe = "default",
    *,
    validation: Recordings | None = None,
    network: NetworkLike | None = None,
    start_from: ModelSource | None = None,
    augment: PhotometricTransform | Iterable[PhotometricTransform] | None = None,
    callbacks: Any = (),
    resume: bool = False,
    report: str | Path | bool = True,
    figures: str | Path | None = None,
    tensorboard: str | Path | None = None,
    after_epoch: Callable[[EpochMetrics], None] | None = None,
    **settings: Any,
) -> SteeringTrainingResult:
    """Save the epoch that drives best on `validation` or, without it, on segments held out of `recordings`.

    `network` is a built-in network's name, or a custom `build(input_shape)`. `settings` override fields of `recipe`.
    """
    custom_network = extract_custom_network(network, NETWORKS, settings)
    is_custom_network = custom_network is not None
    base_recipe = load_base_recipe(recipe, settings, is_custom_network)
    base_model = None if start_from is None else open_model(start_from)
    if base_model:
        reject_unused_arguments("the base model determines the network", network=custom_network)
    base_model_files = base_model.network.source_files if base_model else ()
    paths = OutputPaths(out, report, figures, tensorboard, inputs=[recipe, *base_model_files])
    custom_transforms = wrap_custom_transforms(augment)

    data = load_training_data(recordings, validation, base_recipe.drop_suspect, base_model)
    config = resolve_config(recipe, settings, data, base_model, is_custom_network)
    if base_model:
        base_model = detect_channel_order(base_model, data.longest_recording)

    # TensorFlow takes seconds to import, so every check that does not need it comes first.
    from cloning.steering.task import CustomCode, create_task
    from cloning.training.trainer import configure_tensorflow, run_training

    custom_code = CustomCode(custom_network, custom_transforms, ensure_list(callbacks))
    with configure_tensorflow(is_custom_network):
        task = create_task(config, data, custom_code, base_model, paths.model if resume else None)
        run = run_training(task, paths, resume, custom_code.callbacks, after_epoch)

    result = evaluate_run(run, task)
    result.page_factory = partial(
        build_steering_training_page,
        recordings=task.data.inputs.aligned_train,
        input_transform=task.network.input_transform,
        custom_transforms=custom_transforms,
        has_validation_set=bool(task.data.split.validation),
    )
    return paths.write_result(result)


@validate_arguments
def batches(
    recordings: Recordings,
    recipe: str | Path | Recipe = "default",
    *,
    validation: Recordings | None = None,
    augment: PhotometricTransform | Iterable[PhotometricTransform] | None = None,
    **settings: Any,
) -> "Batches":
    """Return the samples that `train` would draw for a custom network, as a dataset for `model.fit`."""
    base_recipe = load_base_recipe(recipe, settings, is_custom_network=True)
    reason = "your model and its training loop determine that"
    reject_inactive_overrides(settings, dict.fromkeys(_FIT_FIELDS + _MODEL_FIELDS, reason))
    data = load_training_data(recordings, validation, base_recipe.drop_suspect)
    config = resolve_config(recipe, settings, data, is_custom_network=True)

    from cloning.steering.batches import Batches

    return Batches(config.recipe, data, wrap_custom_transforms(augment))
