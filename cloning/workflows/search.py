"""The `search` functions for steering and sign recipes. Each trial is a whole training run."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from cloning.arguments import PositiveInt, validate_arguments
from cloning.augment.light import PhotometricTransform
from cloning.augment.pipeline import CustomTransform, wrap_custom_transforms
from cloning.files.paths import get_shipped_model_path
from cloning.signs.classifier.config import (
    create_custom_classifier,
    create_fine_tuning_recipe,
    needs_pretrained_model,
    resolve_sign_recipe,
)
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.dataset import EMPTY_SPLIT
from cloning.signs.recipe import RECIPES as SIGN_RECIPES
from cloning.signs.recipe import SignRecipe
from cloning.signs.sources import Backgrounds, SignsLike, load_backgrounds, open_signs
from cloning.steering.config import load_base_recipe, resolve_config
from cloning.steering.data import Recordings, load_training_data
from cloning.steering.recipe import NETWORKS, Recipe
from cloning.training.search import SearchResult, Study, check_search_paths, run_search
from cloning.training.settings import CUSTOM_NETWORK, load_recipe
from cloning.training.task import NetworkLike, extract_custom_network

# A stored study is identified by these ranges, so `run_search` widens them only after it has opened the study.
_SIGN_SPACE = {"augmentation": (0.1, 1.6), "balance": (0.0, 1.0), "dropout": (0.0, 0.5), "label_smoothing": (0.0, 0.2)}
_SIGN_SPACE_BY_OPTIMIZER = {
    "muon": {"learning_rate": (1e-3, 2e-2), "weight_decay": (3e-3, 0.3)},
    "adamw": {"learning_rate": (3e-4, 1e-2), "weight_decay": (3e-3, 0.3)},
    "sgd": {"learning_rate": (5e-3, 0.2), "weight_decay": (1e-5, 1e-3)},
}


@validate_arguments
def search(
    recordings: Recordings,
    out: str | Path = "recipe.json",
    recipe: str | Path | Recipe = "default",
    *,
    validation: Recordings | None = None,
    network: NetworkLike | None = None,
    augment: PhotometricTransform | Iterable[PhotometricTransform] | None = None,
    trials: PositiveInt = 20,
    storage: str | Path = "search.log",
    **settings: Any,
) -> SearchResult:
    """Vary a steering recipe until `storage` holds `trials` finished trials, and save the best at `out`."""
    custom_network = extract_custom_network(network, NETWORKS, settings)
    is_custom_network = custom_network is not None
    base_recipe = load_base_recipe(recipe, settings, is_custom_network)
    custom_transforms = wrap_custom_transforms(augment)
    data = load_training_data(recordings, validation, base_recipe.drop_suspect)
    config = resolve_config(recipe, settings, data, is_custom_network=is_custom_network)
    logs = [log for recording in data.inputs.train + data.inputs.validation for log in recording.logs]
    check_search_paths(Path(out), str(storage), [recipe, *logs])

    # TensorFlow takes seconds to import, so every check that does not need it comes first.
    from cloning.steering.search import compute_search_fingerprint, create_study, list_legacy_studies
    from cloning.steering.task import CustomCode, create_checked_network
    from cloning.training.trainer import configure_tensorflow

    custom_code = CustomCode(custom_network, custom_transforms)
    with configure_tensorflow(is_custom_network):
        base_network = create_checked_network(config, data, custom_code)
        study = create_study(config, data, base_network, custom_code)
        fingerprint = [*compute_search_fingerprint(data), *_list_code_ids(base_network.graph_hash, custom_transforms)]
        legacy_studies = list_legacy_studies(config, data, custom_code)
        result = run_search(study, fingerprint, str(storage), trials, Path(out), legacy_studies)
    return replace(result, network=custom_network if isinstance(custom_network, str) else None)


@validate_arguments
def search_signs(
    data: SignsLike,
    out: str | Path = "recipe.json",
    recipe: str | Path | SignRecipe = "default",
    *,
    network: NetworkLike | None = None,
    augment: PhotometricTransform | Iterable[PhotometricTransform] | None = None,
    backgrounds: Backgrounds | None = None,
    trials: PositiveInt = 20,
    storage: str | Path = "search.log",
    **settings: Any,
) -> SearchResult:
    """Vary a sign recipe as `search` varies a steering recipe. No test image is opened."""
    requested, custom_network = resolve_sign_recipe(recipe, network, settings)
    custom_transforms = wrap_custom_transforms(augment)
    background_scenes = load_backgrounds(backgrounds, requested)
    check_search_paths(Path(out), str(storage), [recipe])
    dataset = replace(open_signs(data, settings, test=False), test=EMPTY_SPLIT)

    from cloning.signs.classifier.task import ClassifierTask
    from cloning.training.objective import create_objective
    from cloning.training.trainer import configure_tensorflow

    with configure_tensorflow(is_custom_network=custom_network is not None):
        custom = create_custom_classifier(custom_network, requested, dataset, settings, background_scenes)

        def create_study(
            base: SignRecipe, fixed_fields: Collection[str] = (), base_model: SignClassifier | None = None
        ) -> Study[SignRecipe]:
            def create_task(trial: SignRecipe) -> ClassifierTask:
                return ClassifierTask(dataset, trial, background_scenes, custom, custom_transforms, base_model)

            space = _SIGN_SPACE | _SIGN_SPACE_BY_OPTIMIZER[requested.optimiser]
            free_space = {name: bounds for name, bounds in space.items() if name not in fixed_fields}
            return Study(base, free_space, create_objective(create_task))

        study = create_study(custom.recipe, custom.fixed_fields) if custom else create_study(requested)
        legacy_studies = []
        # `train_signs` fine-tunes the shipped model on a small data set. Earlier releases searched from scratch.
        if not custom and needs_pretrained_model(dataset, requested, settings):
            legacy_studies.append(study)
            shipped_model = SignClassifier()
            fine_tuning_recipe = create_fine_tuning_recipe(requested, shipped_model, dataset, settings)
            study = create_study(fine_tuning_recipe, ["dropout"], shipped_model)
        code_ids = _list_code_ids(custom.code if custom else "", custom_transforms)
        fingerprint = [dataset.compute_fingerprint(), len(background_scenes), *code_ids]
        result = run_search(study, fingerprint, str(storage), trials, Path(out), legacy_studies)
    if not custom and load_recipe(str(out), SIGN_RECIPES).network == CUSTOM_NETWORK:
        return replace(result, start_from=get_shipped_model_path("signs"))
    return replace(result, network=custom_network if isinstance(custom_network, str) else None)


def _list_code_ids(network_hash: str, custom_transforms: Iterable[CustomTransform]) -> list[str]:
    """Return the identifiers of any custom network and transforms, so that other code gets a separate study."""
    return list(filter(None, [network_hash, *(transform.name for transform in custom_transforms)]))
