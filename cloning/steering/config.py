"""Resolves the recipe of a steering run from the caller's arguments, the training data and the base model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cloning.models.steering_model import SteeringModel
from cloning.steering.augmentation import FIELDS_REQUIRING_CAMERA
from cloning.steering.auto_fields import inherit_auto_fields, resolve_auto_fields
from cloning.steering.data import TrainingData
from cloning.steering.filtering import check_sampled_rows
from cloning.steering.recipe import PAPER_INPUT, RECIPES, Recipe, select_recipe_for_vehicle
from cloning.training.settings import (
    CUSTOM_NETWORK,
    apply_overrides,
    load_recipe,
    reject_inactive_overrides,
    warn_inactive_fields,
)

_CORRECTION_RUN_SAMPLES = 60_000  # fewer than the default, as the base model has learned the other laps
_SAMPLES_PER_CORRECTION_ROW = 120  # with only corrections to train on, more samples cause forgetting


@dataclass(frozen=True)
class SteeringConfig:
    """The recipe of a run at each stage of `resolve_config`. The network may then fix some of its fields."""

    overrides: Mapping[str, object]  # the fields that the caller set by name
    base: Recipe  # the caller's recipe with `overrides`, independent of the data
    requested: Recipe  # adapted to the vehicle and to fine-tuning; automatic fields are still -1
    recipe: Recipe  # with a number in every automatic field

    def without_cosine_decay(self) -> Self:
        return replace(
            self,
            base=replace(self.base, cosine_decay=False),
            requested=replace(self.requested, cosine_decay=False),
            recipe=replace(self.recipe, cosine_decay=False),
        )


def load_base_recipe(
    base: str | Path | Recipe, overrides: Mapping[str, object], is_custom_network: bool = False
) -> Recipe:
    """Load `base` if it is a name or a path, and apply `overrides`. This needs no data, so it can fail early."""
    recipe = base if isinstance(base, Recipe) else load_recipe(str(base), RECIPES)
    if is_custom_network and recipe.network != CUSTOM_NETWORK:
        # Most architectures would reduce the compact network's small input to nothing.
        input_size = PAPER_INPUT if recipe.has_default_input else {}
        recipe = recipe.changed({**input_size, "network": CUSTOM_NETWORK})
    return apply_overrides(recipe, overrides)


def resolve_config(
    base: str | Path | Recipe,
    overrides: Mapping[str, object],
    data: TrainingData,
    base_model: SteeringModel | None = None,
    is_custom_network: bool = False,
) -> SteeringConfig:
    """Return the config for training on `data`, or for fine-tuning `base_model` on it.

    Raise if one of `overrides` would have no effect, or if the recipe leaves no usable rows.
    """
    # Disabling a feature that the data lacks gives what was requested, so it is not an error.
    reject_inactive_overrides([name for name, value in overrides.items() if value], _find_unsupported_fields(data))

    requested = load_base_recipe(select_recipe_for_vehicle(base, data.vehicle), overrides, is_custom_network)
    warn_inactive_fields(requested, requested.get_inactive_fields())
    if base_model and data.corrections and not data.find_new_recordings(base_model):
        requested = _adapt_to_corrections(requested, overrides, data, base_model)
    check_sampled_rows(
        data.inputs.aligned_train, requested.drop_suspect, requested.drop_parked, data.has_only_corrections
    )
    return SteeringConfig(
        overrides=overrides,
        base=load_base_recipe(base, overrides, is_custom_network),
        requested=requested,
        recipe=resolve_auto_fields(requested, data.reference_recordings),
    )


def _find_unsupported_fields(data: TrainingData) -> dict[str, str]:
    """Return the fields that need something that `data` lacks, each with the reason."""
    recordings = data.recordings
    unsupported_fields: dict[str, str] = {}
    if not any(recording.rig for recording in recordings):
        reason = "the camera is unknown; set `field_of_view_deg` and `height_m`"
        unsupported_fields |= dict.fromkeys((*FIELDS_REQUIRING_CAMERA, "keep_lane"), reason)
    if all(len(recording.images) == 1 for recording in recordings):
        unsupported_fields |= dict.fromkeys(("side_cameras", "side_steering"), "there are no side cameras")
    if all(recording.ground_mph is None for recording in recordings):
        unsupported_fields["drop_parked"] = "no speed was logged"
    if all(recording.speed_mph is None and recording.throttle is None for recording in recordings):
        unsupported_fields["learn_speed"] = "no speed or throttle was logged"
    return unsupported_fields


def _adapt_to_corrections(
    recipe: Recipe, overrides: Mapping[str, object], data: TrainingData, base_model: SteeringModel
) -> Recipe:
    """Shorten a run in which only the corrections are new to `base_model`."""
    if recipe.samples == Recipe.samples and "samples" not in overrides:
        sample_count = _CORRECTION_RUN_SAMPLES
        if not data.train:
            sample_count = min(sample_count, _SAMPLES_PER_CORRECTION_ROW * sum(map(len, data.corrections)))
        recipe = replace(recipe, samples=sample_count)
    if data.train:
        return recipe
    # Corrections cover only the hardest parts of a track, so they would bias the automatic fields.
    return inherit_auto_fields(recipe, base_model.model_metadata)
