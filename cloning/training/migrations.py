"""Reads the checkpoints and search journals of earlier releases, which store a hash in place of their config.

To resume such a run, a task lists the recipes and data that its command could have meant in each release, and selects
the one whose identity has the stored hash. The tables below are frozen: never update them to match the live recipes.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from cloning.training.settings import Settings

if TYPE_CHECKING:
    import keras

type Release = Literal["0.1.0", "0.2.0"]

HASH_ONLY_FORMAT_VERSION = 1
_STUDY_NAME_LENGTH = 16
_HEAD_LAYER_NAME = "speed_output"


class _RecipeHistory(NamedTuple):
    """The defaults of one recipe class in each release."""

    defaults_0_2: dict[str, object]  # every field, in the order in which it was hashed
    changed_from_0_1: dict[str, object]  # the fields that 0.1.0 had with another default, with that default
    absent_from_0_1: dict[str, object]  # the fields that 0.1.0 lacked, with the values that reproduce its behavior

    def get_defaults(self, release: Release) -> dict[str, object]:
        if release == "0.2.0":
            return self.defaults_0_2
        return self.defaults_0_2 | self.changed_from_0_1 | self.absent_from_0_1


_STEERING_HISTORY = _RecipeHistory(
    defaults_0_2={
        "samples": 200_000,
        "epochs": 5,
        "batch_size": 64,
        "learning_rate": 0.007,
        "optimiser": "muon",
        "cosine_decay": True,
        "robust_loss": True,
        "seed": 0,
        "weight_decay": 0.0,
        "network": "compact",
        "input_height": -1,
        "input_width": 96,
        "crop_top": -1,
        "crop_bottom": -1,
        "crop_near": -1.0,
        "crop_sky": -1.0,
        "crop_sides": -1.0,
        "standardise": True,
        "colour_layer": False,
        "dropout": 0.0,
        "learn_speed": True,
        "side_cameras": True,
        "balance": 0.5,
        "drop_parked": True,
        "drop_suspect": True,
        "smooth_steering": True,
        "flip": True,
        "viewpoint": True,
        "keep_lane": True,
        "lookahead_m": -1.0,
        "least_lookahead_m": -1.0,
        "offset_m": -1.0,
        "heading_rad": 0.065,
        "bend_per_m": -1.0,
        "road_stretch": -1.0,
        "edge_cut": -1.0,
        "markings": 0.3,
        "borders": 0.25,
        "roll_deg": 3.0,
        "side_steering": 0.25,
        "shift_px": 0.0,
        "shift_steering": 0.004,
        "shift_rows": -1.0,
        "brightness": True,
        "shadows": True,
        "colours": True,
        "detail": True,
    },
    changed_from_0_1={
        "input_height": 30,
        "crop_near": 0.21,
        "crop_sides": 0.05,
        "lookahead_m": 10.0,
        "offset_m": 0.9,
        "heading_rad": 0.08,
        "bend_per_m": 0.012,
        "road_stretch": 0.25,
        "shift_rows": 8.0,
    },
    absent_from_0_1={
        "weight_decay": 0.0,
        "crop_sky": 0.0,
        "learn_speed": False,
        "drop_suspect": False,
        "keep_lane": False,
        "least_lookahead_m": 30.0,
        "edge_cut": 0.22,
    },
)
_CLASSIFIER_HISTORY = _RecipeHistory(
    defaults_0_2={
        "samples": 450_000,
        "epochs": 5,
        "batch_size": 128,
        "optimiser": "muon",
        "learning_rate": 0.006,
        "weight_decay": 0.05,
        "label_smoothing": 0.1,
        "seed": 0,
        "network": "default",
        "colour": "rgb",
        "side": 48,
        "dropout": 0.15,
        "validation_share": 0.1,
        "balance": 0.6,
        "augmentation": 1.0,
        "rare_cases": False,
        "composed_share": 0.25,
    },
    changed_from_0_1={},
    absent_from_0_1={},
)
_DETECTOR_HISTORY = _RecipeHistory(
    defaults_0_2={"samples": 300_000, "seed": 0, "network": "default"},
    changed_from_0_1={},
    absent_from_0_1={"network": "wide"},
)
# The detector's fields are a subset of the others', so it must come last.
_RECIPE_HISTORIES = (_STEERING_HISTORY, _CLASSIFIER_HISTORY, _DETECTOR_HISTORY)


def apply_release_defaults[RecipeT: Settings](
    recipe: RecipeT, release: Release, overrides: Collection[str] = ()
) -> RecipeT:
    """Give each field that has today's default, and is not in `overrides`, the default that it had in `release`.

    This also completes a recipe file from `release`, whose missing fields were loaded with today's defaults.
    """
    release_defaults = _find_history(recipe).get_defaults(release)
    changes = {
        field.name: release_defaults[field.name]
        for field in fields(recipe)
        if field.name in release_defaults
        and field.name not in overrides
        and getattr(recipe, field.name) == field.default
    }
    return replace(recipe, **changes)


def serialize_legacy_recipe(recipe: Settings) -> dict[str, object]:
    """Return `recipe` as it was hashed: without the fields whose values reproduce the behavior of 0.1.0."""
    history = _find_history(recipe)
    values = recipe.to_dict()
    return {
        name: values[name]
        for name in history.defaults_0_2
        if name not in history.absent_from_0_1 or values[name] != history.absent_from_0_1[name]
    }


def hash_legacy_identity(identity: Sequence[object]) -> str:
    """Return the hash that a format 1 checkpoint stores for a result of `Task.get_legacy_identity`."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


def compute_legacy_study_name(
    base: Settings, space: Mapping[str, tuple[float, float]], data_fingerprint: object
) -> str:
    """Return the name that a search had in the journals and databases of earlier releases."""
    return hash_legacy_identity([serialize_legacy_recipe(base), dict(space), data_fingerprint])[:_STUDY_NAME_LENGTH]


def migrate_checkpoint_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's header with the keys of the current format. Its `format_version` is not raised."""
    if "format_version" in header:
        return header
    return {
        "format_version": HASH_ONLY_FORMAT_VERSION,
        "config": {"custom_code": header["code"]} if "code" in header else {},  # 0.1.0 had no custom code
        "data_fingerprint": {},
        "legacy_hash": header["identity"],
        "history": header["history"],
        "variables": header["variables"],
    }


def select_stored_variables(
    format_version: int, variables: "list[keras.Variable]", values: list[np.ndarray]
) -> "tuple[list[keras.Variable], list[np.ndarray]]":
    """Return `variables` and their stored `values`, without those that a checkpoint of `format_version` may lack."""
    if format_version != HASH_ONLY_FORMAT_VERSION or len(variables) == len(values):
        return variables, values
    # 0.1.0 omitted a model's noise layers, and so their seeds.
    variables = [variable for variable in variables if not ("int" in variable.dtype and variable.shape == (2,))]
    values = [value for value in values if not (value.dtype.kind in "iu" and value.shape == (2,))]
    # 0.2.0 dropped a speed head that had no labels. An optimizer slot's path contains that of its variable.
    if len(variables) > len(values):
        variables = [variable for variable in variables if _HEAD_LAYER_NAME not in variable.path]
    return variables, values


def _find_history(recipe: Settings) -> _RecipeHistory:
    """Identify the recipe by its fields, which are a stored format, and not by its class, which belongs to a task."""
    names = recipe.to_dict().keys()
    return next(history for history in _RECIPE_HISTORIES if history.defaults_0_2.keys() <= names)
