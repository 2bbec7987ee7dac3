"""Traverses a serialized Sequential, Functional or nested model, and adds its layers to a `ModelGraph`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cloning.errors import CloningError
from cloning.models.errors import (
    MALFORMED_DATA_ERRORS,
    InputShapeError,
    ModelLoadError,
    OptionAdvice,
    summarize_error,
)
from cloning.models.graph import MAX_LAYERS, Layer, ModelGraph, WeightShapeError, find_steering_output
from cloning.models.importers.keras.entries import (
    LayerCall,
    TensorReference,
    find_tensor_references,
    get_entry_name,
    get_layer_entries,
    is_model_entry,
    resolve_call,
)
from cloning.models.importers.keras.lambdas import import_function_layer, is_function_layer
from cloning.models.importers.keras.layer_configs import upgrade_layer_config
from cloning.models.importers.keras.layers import UnsupportedLayerError, import_layer
from cloning.models.importers.keras.reader import KerasFile, LayerEntry
from cloning.models.importers.keras.weights import WeightScope, split_scope
from cloning.models.layer_types import LayerConfig
from cloning.models.preprocessing import apply_spec
from cloning.models.shapes import PartialShape

MAX_NESTING_DEPTH = 8


def get_input_shape(keras_file: KerasFile) -> PartialShape:
    """Return the declared input shape, without the batch axis, and with None for each undeclared size."""
    try:
        entry = keras_file.architecture
        build_shape = None
        while is_model_entry(entry):
            if not build_shape and isinstance(entry["config"], dict):
                build_config = entry.get("build_config", {})
                build_shape = entry["config"].get("build_input_shape") or build_config.get("input_shape")
            entry = get_layer_entries(entry)[0]
        shape = entry["config"].get("batch_input_shape") or entry["config"].get("batch_shape") or build_shape
        if not shape:
            return (None, None, None)
        return tuple(None if size is None else int(size) for size in shape[1:])
    except MALFORMED_DATA_ERRORS as error:
        raise CloningError(f"{keras_file.path}: its architecture is damaged: {summarize_error(error)}") from error


def get_output_names(keras_file: KerasFile) -> list[str]:
    """Return the names of the outputs, or an empty list for a Sequential model."""
    try:
        return _parse_output_names(keras_file.architecture["config"])
    except MALFORMED_DATA_ERRORS:
        return []


def import_graph(
    keras_file: KerasFile, input_shape: Sequence[int], layer_specs: Mapping[str, str] | None = None
) -> ModelGraph:
    """Build the network for `input_shape`. `layer_specs` maps the name of a layer to a SPEC that replaces it."""
    try:
        if not is_model_entry(keras_file.architecture):
            raise ValueError("it is a subclassed model, whose layers are joined in code that the file does not hold")
        graph = ModelGraph(input_shape, keras_file.metadata)
        importer = _GraphImporter(keras_file, graph, layer_specs or {})
        graph.output = importer.import_model(keras_file.architecture, graph.input, WeightScope())
    except MALFORMED_DATA_ERRORS as error:
        raise CloningError(f"cannot use {keras_file.path}: {summarize_error(error)}") from error
    unknown_names = sorted(importer.layer_specs.keys() - importer.call_counts.keys())
    if unknown_names:
        raise CloningError(f"{keras_file.path} has no layer named {unknown_names[0]!r}")
    return graph


class _PendingCall(NamedTuple):
    """A layer call in a Functional model, before its inputs are resolved."""

    entry: LayerEntry
    node: Any  # an item of `inbound_nodes`
    scope: WeightScope


@dataclass
class _GraphImporter:
    """The state of one traversal. Each `import` method returns the output of what it added to `graph`."""

    keras_file: KerasFile
    graph: ModelGraph
    layer_specs: Mapping[str, str]
    call_counts: Counter[str] = field(default_factory=Counter)  # by layer name

    def import_model(self, model: LayerEntry, source: Layer, scope: WeightScope) -> Layer:
        entries = get_layer_entries(model)
        if scope.depth > MAX_NESTING_DEPTH or len(entries) > MAX_LAYERS:
            raise ValueError(f"it exceeds the limit of {MAX_LAYERS:,} layers, or of {MAX_NESTING_DEPTH} nested models")
        scopes = split_scope(self.keras_file, entries, scope)
        if model["class_name"] != "Sequential":
            return self._import_functional(model["config"], source, scopes)
        output = source
        for index, entry in enumerate(entries):
            next_config = entries[index + 1]["config"] if index + 1 < len(entries) else None
            output = self._import_call(entry, LayerCall([output], {}), scopes[index], next_config)
        return output

    def _import_functional(self, config: LayerConfig, source: Layer, scopes: list[WeightScope]) -> Layer:
        """Import only the calls that the steering output depends on, depth first."""
        inputs = find_tensor_references(config["input_layers"])
        outputs = find_tensor_references(config["output_layers"])
        if len(inputs) != 1:
            raise ValueError(f"it takes {len(inputs)} inputs, and only an image can be given")
        pending_calls = _index_calls(config["layers"], scopes, outputs)
        target = outputs[find_steering_output(_parse_output_names(config))]
        tensors = {inputs[0]: source}
        stack = [target]
        while target not in tensors:
            pending = pending_calls[stack[-1]]
            missing = [reference for reference in find_tensor_references(pending.node) if reference not in tensors]
            if not missing:
                call = resolve_call(pending.node, tensors)
                tensors[stack.pop()] = self._import_call(pending.entry, call, pending.scope, None)
            elif missing[0] in stack:
                raise ValueError("its layers form a loop")
            else:
                stack.append(missing[0])
        return tensors[target]

    def _import_call(self, entry: LayerEntry, call: LayerCall, scope: WeightScope, next_config: object) -> Layer:
        """Import one call of a layer. `next_config` is the config of the next layer in a Sequential model."""
        name = get_entry_name(entry)
        self.call_counts[name] += 1
        if self.call_counts.total() > MAX_LAYERS:
            raise ValueError(f"it exceeds the limit of {MAX_LAYERS:,} layers")
        inputs = call.input_layers
        if name in self.layer_specs:
            return apply_spec(self.graph, inputs[0], self.layer_specs[name])
        if is_model_entry(entry):
            return self.import_model(entry, inputs[0], scope)
        if entry["class_name"] == "InputLayer":
            return inputs[0]
        try:
            if is_function_layer(entry):
                return import_function_layer(self.graph, self.keras_file, entry, call, next_config)
            weights = [array for _, array in scope.arrays or ()]
            with np.errstate(all="ignore"):
                return import_layer(self.graph, self.keras_file, upgrade_layer_config(entry), inputs, weights)
        except MALFORMED_DATA_ERRORS as error:
            raise self._create_layer_error(entry, error) from error

    def _create_layer_error(self, entry: LayerEntry, cause: Exception) -> ModelLoadError:
        """Return an error that names the layer. Names are truncated, since they come from an untrusted file."""
        name = get_entry_name(entry)[:60]
        class_name = entry["class_name"][:40]
        parts: list[str | OptionAdvice] = [
            f"cannot use layer {name!r} ({class_name!r}) of {self.keras_file.path}: {summarize_error(cause)}"
        ]
        if self.keras_file.is_in_memory:
            parts.append("; use built-in Keras layers, and in a Lambda only arithmetic, slices and tf.image calls")
        elif isinstance(cause, UnsupportedLayerError) or is_function_layer(entry):
            parts += ["; if you know what it does, state that with ", OptionAdvice("layers", "SPEC", name)]
        error_type = InputShapeError if isinstance(cause, WeightShapeError) else ModelLoadError
        return error_type(*parts)


def _index_calls(
    entries: list[LayerEntry], scopes: list[WeightScope], outputs: list[TensorReference]
) -> dict[TensorReference, _PendingCall]:
    """Map the reference to each layer call in a Functional model to that call."""
    references = [*outputs]
    for entry in entries:
        references += [reference for node in entry["inbound_nodes"] for reference in find_tensor_references(node)]
    zero_based_names = {reference.layer_name for reference in references if reference.call_index == 0}
    calls = {}
    for entry, scope in zip(entries, scopes, strict=True):
        # Some Keras versions count the construction of a nested model as its call 0.
        first_index = 1 if is_model_entry(entry) and entry["name"] not in zero_based_names else 0
        for call_index, node in enumerate(entry["inbound_nodes"], first_index):
            calls[TensorReference(entry["name"], call_index)] = _PendingCall(entry, node, scope)
    return calls


def _parse_output_names(config: LayerConfig) -> list[str]:
    """Return the dictionary key of each output, if the outputs have keys, or else the name of its layer."""
    output_layers = config["output_layers"]
    layer_names = [reference.layer_name for reference in find_tensor_references(output_layers)]
    if isinstance(output_layers, dict) and len(output_layers) == len(layer_names):
        return [key or layer_name for key, layer_name in zip(output_layers, layer_names, strict=True)]
    return layer_names
