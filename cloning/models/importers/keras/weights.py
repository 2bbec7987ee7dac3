"""Matches the weight arrays in a file to the layers of its architecture."""

import re
from collections import Counter
from dataclasses import dataclass

from cloning.models.importers.keras.entries import get_entry_name, get_layer_entries, is_model_entry
from cloning.models.importers.keras.layer_configs import WEIGHTED_LAYERS, upgrade_layer_config
from cloning.models.importers.keras.reader import KerasFile, LayerEntry, NamedArrays

_KERAS_1_WEIGHT_SUFFIX = re.compile(
    r"_(W|b|[WUb]_[a-z]|U|gamma|beta|running_\w+?|alphas|\w+wise_kernel)(_\d+)?(:\d+)?$"
)


@dataclass(frozen=True)
class WeightScope:
    """The weights of one layer or nested model."""

    group_path: str = ""  # in a Keras 3 file
    arrays: NamedArrays | None = None  # in an .h5 file, the layers of a nested model share one list
    depth: int = 0  # the number of enclosing models


def split_scope(keras_file: KerasFile, entries: list[LayerEntry], scope: WeightScope) -> list[WeightScope]:
    """Return a scope for each of `entries`, the layers of the model that `scope` belongs to."""
    depth = scope.depth + 1
    if keras_file.has_group_paths:
        paths = [f"{scope.group_path}layers/{name}" for name in _get_group_names(entries)]
        return [WeightScope(f"{path}/", keras_file.weights.get(path), depth) for path in paths]
    if scope.arrays is None:
        # This is also the case for a nested Sequential model in Keras 1, which stores its layers at the top level.
        arrays_by_layer = _match_top_level_weights(keras_file.weights, entries)
    else:
        arrays_by_layer = _group_by_layer(scope.arrays, entries)
    return [WeightScope("", arrays_by_layer.get(get_entry_name(entry)), depth) for entry in entries]


def _match_top_level_weights(weights: dict[str, NamedArrays], entries: list[LayerEntry]) -> dict[str, NamedArrays]:
    """Match by layer name or, as Keras does, by order: a file saved by another process numbers names differently."""
    weighted_names = [get_entry_name(entry) for entry in entries if _has_weights(entry)]
    nonempty_arrays = [arrays for arrays in weights.values() if arrays]
    if all(map(weights.get, weighted_names)) or len(weighted_names) != len(nonempty_arrays):
        return weights
    return dict(zip(weighted_names, nonempty_arrays, strict=True))


def _has_weights(entry: LayerEntry) -> bool:
    if is_model_entry(entry):
        return any(map(_has_weights, get_layer_entries(entry)))
    return upgrade_layer_config(entry).class_name in WEIGHTED_LAYERS


def _list_nested_names(entry: LayerEntry) -> list[str]:
    """Return the name of `entry` and of every layer inside it."""
    children = get_layer_entries(entry) if is_model_entry(entry) else []
    return [get_entry_name(entry), *(name for child in children for name in _list_nested_names(child))]


def _group_by_layer(arrays: NamedArrays, entries: list[LayerEntry]) -> dict[str, NamedArrays]:
    """Assign a nested model's weights to `entries` by name. Their order is unusable: trainable weights come first."""
    entry_names = {name: get_entry_name(entry) for entry in entries for name in _list_nested_names(entry)}
    arrays_by_layer: dict[str, NamedArrays] = {}
    for weight_name, array in arrays:
        name_scope = weight_name.rpartition("/")[0] or _KERAS_1_WEIGHT_SUFFIX.sub("", weight_name)
        parts = [name_scope, *reversed(name_scope.split("/"))]
        # TensorFlow 1 appends a number to a repeated name scope, as in conv2d_1_1/kernel.
        candidates = [*parts, *(re.sub(r"_\d+$", "", part) for part in parts)]
        layer_name = next((entry_names[candidate] for candidate in candidates if candidate in entry_names), "")
        arrays_by_layer.setdefault(layer_name, []).append((weight_name, array))
    return arrays_by_layer


def _get_group_names(entries: list[LayerEntry]) -> list[str]:
    """Return Keras 3's group name for each layer: its class in snake case, numbered from the second instance."""
    counts: Counter[str] = Counter()
    group_names = []
    for entry in entries:
        words = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", entry["class_name"])
        name = re.sub("([a-z])([A-Z])", r"\1_\2", words).lower()
        group_names.append(f"{name}_{counts[name]}" if counts[name] else name)
        counts[name] += 1
    return group_names
