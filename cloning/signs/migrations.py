"""Recovers the data and recipe of an unfinished sign run whose checkpoint, from an old release, holds only a hash.

The candidates combine `data.legacy`'s readings of the dataset with `training.migrations`' defaults of each release.
"""

import logging
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from cloning.signs.classifier.config import create_fine_tuning_recipe, needs_pretrained_model
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.dataset import SignDataset
from cloning.signs.data.legacy import list_legacy_datasets, read_legacy_scenes
from cloning.signs.data.scenes import SceneDataset
from cloning.signs.recipe import DetectorRecipe, SignRecipe
from cloning.training.checkpoint import read_legacy_hash
from cloning.training.migrations import apply_release_defaults, hash_legacy_identity, serialize_legacy_recipe

logger = logging.getLogger(__name__)

_LEGACY_DATASET_WARNING = (
    "The unfinished run read the classes or splits of %s differently, and continues with them. "
    "To use the current classes and splits, train without `resume=True`."
)


class LegacyClassifierRun(NamedTuple):
    """The inputs of an unfinished classifier run."""

    dataset: SignDataset
    is_from_scratch: bool  # releases before fine-tuning trained a new network even on a small dataset


class LegacyDetectorRun(NamedTuple):
    """The inputs of an unfinished detector run."""

    sign_dataset: SignDataset | None
    scene_datasets: list[SceneDataset]
    recipe: DetectorRecipe


def get_legacy_classifier_identity(dataset: SignDataset, recipe: SignRecipe, background_count: int) -> list[object]:
    """Return the values that old releases hashed to identify a classifier run."""
    return [serialize_legacy_recipe(recipe), dataset.compute_fingerprint(), background_count]


def get_legacy_detector_identity(
    sign_dataset: SignDataset | None,
    scene_datasets: Sequence[SceneDataset],
    recipe: DetectorRecipe,
    background_count: int,
) -> list[object]:
    """Return the values that old releases hashed to identify a detector run."""
    return [serialize_legacy_recipe(recipe), *_compute_fingerprints(sign_dataset, scene_datasets), background_count]


def find_legacy_classifier_run(
    model_path: Path,
    dataset: SignDataset,
    recipe: SignRecipe,
    overrides: Mapping[str, object],
    start_from: str | Path | None,
    background_count: int,
) -> LegacyClassifierRun | None:
    """Return the inputs that match the hash in the checkpoint of `model_path`, or None if there are none."""
    legacy_hash = read_legacy_hash(model_path)
    if legacy_hash is None:
        return None
    can_fine_tune = start_from or needs_pretrained_model(dataset, recipe, overrides)
    base_model = SignClassifier(start_from) if can_fine_tune else None
    for legacy_dataset in list_legacy_datasets(dataset):
        recipes = [recipe]
        if base_model:
            recipes.append(create_fine_tuning_recipe(recipe, base_model, legacy_dataset, overrides))
        for candidate in recipes:
            identity = get_legacy_classifier_identity(legacy_dataset, candidate, background_count)
            if hash_legacy_identity(identity) != legacy_hash:
                continue
            if legacy_dataset.compute_fingerprint() != dataset.compute_fingerprint():
                logger.warning(_LEGACY_DATASET_WARNING, dataset.source)
            return LegacyClassifierRun(legacy_dataset, is_from_scratch=candidate is recipe)
    return None


def find_legacy_detector_run(
    model_path: Path,
    sign_dataset: SignDataset | None,
    scene_datasets: list[SceneDataset],
    recipe: DetectorRecipe,
    background_count: int,
) -> LegacyDetectorRun | None:
    """Return the inputs that match the hash in the checkpoint of `model_path`, or None if there are none."""
    legacy_hash = read_legacy_hash(model_path)
    if legacy_hash is None:
        return None
    sign_variants = list_legacy_datasets(sign_dataset) if sign_dataset else [None]
    scene_variants = (scene_datasets, [read_legacy_scenes(dataset) for dataset in scene_datasets])
    recipe_variants = (recipe, apply_release_defaults(recipe, "0.1.0", {}))
    for signs, scenes, candidate in product(sign_variants, scene_variants, recipe_variants):
        identity = get_legacy_detector_identity(signs, scenes, candidate, background_count)
        if hash_legacy_identity(identity) != legacy_hash:
            continue
        if _compute_fingerprints(signs, scenes) != _compute_fingerprints(sign_dataset, scene_datasets):
            logger.warning(_LEGACY_DATASET_WARNING, "its data")
        return LegacyDetectorRun(signs, scenes, candidate)
    return None


def _compute_fingerprints(sign_dataset: SignDataset | None, scene_datasets: Sequence[SceneDataset]) -> list[str]:
    return [dataset.compute_fingerprint() for dataset in (sign_dataset, *scene_datasets) if dataset]
