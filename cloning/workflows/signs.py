"""The `signs train` and `signs train-finder` commands. TensorFlow is imported only after the inputs are validated."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cloning.arguments import PositiveInt, Seed, ensure_list, reject_unused_arguments, validate_arguments
from cloning.augment.light import PhotometricTransform
from cloning.augment.pipeline import wrap_custom_transforms
from cloning.report.training import build_classifier_training_page, build_detector_training_page
from cloning.signs.classifier.config import (
    create_custom_classifier,
    create_fine_tuning_recipe,
    needs_pretrained_model,
    resolve_sign_recipe,
)
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.classifier.metrics import evaluate_classifier
from cloning.signs.classifier.result import ClassifierTrainingResult, create_classifier_result
from cloning.signs.detector.config import create_detector_recipe
from cloning.signs.detector.inference import SignDetector
from cloning.signs.detector.metrics import evaluate_scenes
from cloning.signs.detector.result import DetectorTrainingResult, create_detector_result
from cloning.signs.migrations import find_legacy_classifier_run, find_legacy_detector_run
from cloning.signs.prediction import SignReader
from cloning.signs.recipe import SignRecipe
from cloning.signs.sources import Backgrounds, SignsLike, load_backgrounds, open_detector_datasets, open_signs
from cloning.training.outputs import OutputPaths
from cloning.training.task import NetworkLike

logger = logging.getLogger(__name__)


@validate_arguments
def train_signs(
    data: SignsLike,
    out: str | Path = "signs.h5",
    recipe: str | Path | SignRecipe = "default",
    *,
    start_from: str | Path | None = None,
    network: NetworkLike | None = None,
    augment: PhotometricTransform | Iterable[PhotometricTransform] | None = None,
    callbacks: Any = (),
    backgrounds: Backgrounds | None = None,
    resume: bool = False,
    report: str | Path | bool = True,
    figures: str | Path | None = None,
    tensorboard: str | Path | None = None,
    **settings: Any,
) -> ClassifierTrainingResult:
    """Train a sign classifier, save the epoch with the lowest validation cost, and score it once on the test split.

    `network` is the name of a built-in network, or a custom `build(input_shape, classes)`. `settings` override fields
    of `recipe`. A small dataset fine-tunes the shipped model, unless you choose a `network` or a `recipe`.
    """
    input_files = [recipe, start_from]
    recipe, custom_network = resolve_sign_recipe(recipe, network, settings)
    paths = OutputPaths(out, report, figures, tensorboard, inputs=input_files)
    background_scenes = load_backgrounds(backgrounds, recipe)
    custom_transforms = wrap_custom_transforms(augment)
    dataset = open_signs(data, settings)
    is_from_scratch = custom_network is not None
    if resume:
        legacy_run = find_legacy_classifier_run(
            paths.model, dataset, recipe, settings, start_from, len(background_scenes)
        )
        if legacy_run:
            dataset = legacy_run.dataset
            is_from_scratch |= legacy_run.is_from_scratch
    base_model = None
    if start_from or (not is_from_scratch and needs_pretrained_model(dataset, recipe, settings)):
        reject_unused_arguments("the model to fine-tune determines the network", network=network)
        base_model = SignClassifier(start_from)
        recipe = create_fine_tuning_recipe(recipe, base_model, dataset, settings)
        logger.info("Starting from %s. To train a new network instead, choose one with `network`.", base_model.name)

    from cloning.signs.classifier.task import ClassifierTask
    from cloning.training.trainer import configure_tensorflow, run_training

    with configure_tensorflow(is_custom_network=custom_network is not None or base_model is not None):
        custom = create_custom_classifier(custom_network, recipe, dataset, settings, background_scenes)
        if custom:
            recipe = custom.recipe
        task = ClassifierTask(dataset, recipe, background_scenes, custom, custom_transforms, base_model)
        run = run_training(task, paths, resume, ensure_list(callbacks))
    metrics = evaluate_classifier(SignClassifier(paths.model), dataset.test, dataset.names) if dataset.test else None
    result = create_classifier_result(run, metrics, len(task.validation_images))
    result.page_factory = lambda result: build_classifier_training_page(result, dataset, custom_transforms)
    return paths.write_result(result)


@validate_arguments
def train_finder(
    data: SignsLike | Iterable[SignsLike],
    out: str | Path = "sign-finder.h5",
    *,
    start_from: str | Path | None = None,
    samples: PositiveInt | None = None,
    seed: Seed = 0,
    backgrounds: Backgrounds | None = None,
    callbacks: Any = (),
    resume: bool = False,
    report: str | Path | bool = True,
    figures: str | Path | None = None,
    tensorboard: str | Path | None = None,
) -> DetectorTrainingResult:
    """Train a sign detector. `data` is annotated scenes, GTSRB to synthesize scenes from, or both.

    With annotated scenes alone, the shipped detector is fine-tuned.
    """
    paths = OutputPaths(out, report, figures, tensorboard, inputs=[start_from])
    background_scenes = load_backgrounds(backgrounds)
    sign_dataset, scene_datasets = open_detector_datasets(data)
    base_model = SignDetector(start_from) if start_from or not sign_dataset else None
    recipe = create_detector_recipe(samples, seed, base_model)
    if resume:
        legacy_run = find_legacy_detector_run(paths.model, sign_dataset, scene_datasets, recipe, len(background_scenes))
        if legacy_run:
            sign_dataset, scene_datasets, recipe = legacy_run

    from cloning.signs.detector.task import DetectorTask
    from cloning.training.trainer import configure_tensorflow, run_training

    with configure_tensorflow():
        task = DetectorTask(sign_dataset, scene_datasets, recipe, background_scenes, base_model)
        run = run_training(task, paths, resume, ensure_list(callbacks))
    test_scenes = [scene for dataset in scene_datasets for scene in dataset.test] or task.validation_scenes
    metrics = evaluate_scenes(SignReader(finder=paths.model), test_scenes).class_agnostic if test_scenes else None
    result = create_detector_result(run, metrics)
    result.page_factory = build_detector_training_page
    return paths.write_result(result)
