"""Converts between a `ModelGraph` and an in-memory Keras model. Only allowlisted classes are ever instantiated."""

import base64
import inspect
import json
import logging
import marshal
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.custom_layers import Arctangent
from cloning.models.errors import MALFORMED_DATA_ERRORS, summarize_error
from cloning.models.graph import Layer, ModelGraph
from cloning.models.image_ops import FIXED_LAYER_PREFIX
from cloning.models.importers.keras.layers import TRAINING_ONLY_LAYERS
from cloning.models.importers.keras.reader import KerasFile, read_keras_bytes
from cloning.models.layer_types import MERGE_LAYERS, RECURRENT_LAYERS, LayerConfig, count_states
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import serialize_hdf5

logger = logging.getLogger(__name__)

_REGULARIZER_AND_CONSTRAINT_CLASSES = {
    **{name: getattr(keras.regularizers, name) for name in ("L1", "L2", "L1L2", "OrthogonalRegularizer")},
    **{name: getattr(keras.constraints, name) for name in ("MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm")},
    **{f"{name}Regularizer": keras.regularizers.L1L2 for name in ("L1L2", "Weight", "Activity")},  # Keras 1's names
}


def serialize_keras_model(model: keras.Model, model_name: str) -> KerasFile:
    """Serialize `model` in memory, so that it is imported and validated by the same code as a file."""
    _check_serializable(model, model_name)
    with ExitStack() as cleanup, warnings.catch_warnings(action="ignore"):  # Keras warns about reloading the result
        for layer in flatten_layers(model):
            replacement_config = _get_replacement_config(layer)
            if replacement_config:
                layer.get_config = replacement_config.copy
                cleanup.callback(delattr, layer, "get_config")
            try:
                json.dumps(keras.saving.serialize_keras_object(layer.get_config()), default=repr)
            except (NotImplementedError, *MALFORMED_DATA_ERRORS) as error:
                raise CloningError(
                    f"cannot use layer {layer.name!r} ({type(layer).__name__!r}) of {model_name}: Keras cannot save it"
                ) from error
        try:
            return read_keras_bytes(serialize_hdf5(model, ModelMetadata()), model_name)
        except MALFORMED_DATA_ERRORS as error:
            raise CloningError(f"Keras cannot save {model_name}: {summarize_error(error)}") from error


def flatten_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the layers of `model` and of its nested models, without duplicates."""
    layers = []
    for layer in model.layers:
        layers += flatten_layers(layer) if isinstance(layer, keras.Model) else [layer]
    return list(dict.fromkeys(layers))


def build_keras_model(graph: ModelGraph, for_export: bool = False) -> keras.Model:
    """Return `graph` as a flat Functional model.

    With `for_export`, the batch size is 1, recurrent states are explicit inputs and outputs, and the head is included.
    """
    layers = graph.get_required_layers(*graph.outputs) if for_export else graph.layers
    is_stateful = any(layer.config.get("stateful") for layer in layers)
    image = keras.Input(graph.input.shape, batch_size=1 if for_export or is_stateful else None, name=graph.input.name)
    tensors = {graph.input: image}
    state_inputs = []
    state_outputs = []
    for layer in layers:
        sources = [tensors[source] for source in layer.inputs]
        if layer.class_name == "LayerNormalization" and len(layer.config["axis"]) > 1:
            tensors[layer] = _apply_multi_axis_normalization(layer, sources[0])
            continue
        keras_layer = _create_keras_layer(layer, for_export)
        if for_export and layer.config.get("stateful"):
            state_shape = (layer.config["units"],)
            initial_states = [keras.Input(state_shape, batch_size=1) for _ in range(count_states(layer.class_name))]
            tensors[layer], *final_states = keras_layer(sources[0], initial_state=initial_states)
            state_inputs += initial_states
            state_outputs += final_states
        else:
            tensors[layer] = keras_layer(sources if layer.class_name in MERGE_LAYERS else sources[0])
        keras_layer.set_weights(layer.weights)
        keras_layer.trainable = layer.training_config.get("trainable", not layer.name.startswith(FIXED_LAYER_PREFIX))
    if not for_export:
        return keras.Model(image, tensors[graph.output])
    output, *head_outputs = (tensors[layer] for layer in graph.outputs)
    return keras.Model([image, *state_inputs], [output, *state_outputs, *head_outputs])


def _check_serializable(model: keras.Model, model_name: str) -> None:
    """Raise CloningError unless `model` is a built Sequential or Functional model of Keras 3."""
    if not isinstance(model, keras.Model):
        type_name = f"{type(model).__module__}.{type(model).__name__}"
        raise CloningError(f"{model_name} must be a Keras 3 model, not a {type_name}")
    if not isinstance(model, keras.Sequential | keras.Function):
        raise CloningError(
            f"{model_name} is a subclass of Model; build it with keras.Sequential or keras.Model(inputs, outputs)"
        )
    if not model.built:
        raise CloningError(f"{model_name} has no input shape; start it with keras.Input(input_shape)")


def _get_replacement_config(layer: keras.Layer) -> LayerConfig | None:
    """Return a config to serialize instead of the layer's `get_config()`, or None if that is sufficient.

    Keras omits the code of a Lambda layer's named function, and the values of the variables that it references.
    """
    if type(layer).__name__ in TRAINING_ONLY_LAYERS:
        return {"name": layer.name}  # the importer omits these layers, and Keras fails to serialize some of them
    if type(layer) is not keras.layers.Lambda or not inspect.isfunction(layer.function):
        return None
    function = layer.function
    if str(function.__module__).startswith(("tensorflow.", "keras.")):
        return {"name": layer.name, "library_function": function.__name__, "arguments": dict(layer.arguments)}
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    return {
        "name": layer.name,
        "function": {"class_name": "__lambda__", "config": {"code": code, "defaults": function.__defaults__}},
        "arguments": _collect_constants(function, layer.arguments),
    }


def _collect_constants(function: Callable[..., object], arguments: dict[str, object]) -> dict[str, object]:
    """Return the globals, closure variables and `arguments` of `function` that can be stored as JSON."""
    closure = inspect.getclosurevars(function)
    constants = {}
    for name, value in {**closure.globals, **closure.nonlocals, **arguments}.items():
        if isinstance(value, np.ndarray | np.number):
            constants[name] = value.tolist()
        elif isinstance(value, int | float | str | tuple | list):
            constants[name] = value
    return constants


def _create_keras_layer(layer: Layer, for_export: bool) -> keras.Layer:
    layer_class = Arctangent if layer.class_name == "Arctangent" else getattr(keras.layers, layer.class_name)
    config = {"name": layer.name, **layer.config, **_deserialize_training_config(layer, layer_class)}
    if for_export and layer.class_name in RECURRENT_LAYERS:
        config["unroll"] = True
    if for_export and config.get("stateful"):
        config |= {"stateful": False, "return_state": True}
    return layer_class(**config)


def _deserialize_training_config(layer: Layer, layer_class: type[keras.Layer]) -> LayerConfig:
    """Return the regularizers, constraints and recurrent dropout rates.

    A custom class is omitted with a warning, since restoring it would require its author's code.
    """
    accepted_names = {*inspect.signature(layer_class.__init__).parameters, "activity_regularizer"}
    arguments: LayerConfig = {}
    for name in layer.training_config.keys() & accepted_names:
        stored = layer.training_config[name]
        try:
            arguments[name] = float(stored) if name.endswith("dropout") else _deserialize_allowed_object(stored)
        except MALFORMED_DATA_ERRORS:
            logger.warning("The %s of layer %r is not built into Keras, so the saved model lacks it.", name, layer.name)
    return arguments


def _deserialize_allowed_object(stored: dict[str, Any]) -> object:
    """Instantiate a regularizer or constraint. Raise KeyError if its class is not on the allowlist."""
    object_class = _REGULARIZER_AND_CONSTRAINT_CLASSES[stored.get("class_name") or stored["name"]]
    kwargs = {key: value for key, value in stored.get("config", stored).items() if key != "name"}
    if "m" in kwargs:  # Keras 1's name for MaxNorm's argument
        kwargs["max_value"] = kwargs.pop("m")
    return object_class(**kwargs)


def _apply_multi_axis_normalization(layer: Layer, source: keras.KerasTensor) -> keras.KerasTensor:
    """Apply LayerNormalization to the axes merged into one: Keras's .h5 loader silently drops all but the first."""
    normalized_axes = layer.config["axis"]
    other_axes = [axis for axis in range(1, len(layer.shape) + 1) if axis not in normalized_axes]
    permutation = [*other_axes, *normalized_axes]
    permuted_shape = [layer.shape[axis - 1] for axis in permutation]
    normalization = keras.layers.LayerNormalization(name=layer.name, **layer.config | {"axis": -1})
    merge_axes = keras.layers.Reshape((*permuted_shape[: len(other_axes)], -1))
    normalized = normalization(merge_axes(keras.layers.Permute(permutation)(source)))
    normalization.set_weights([array.ravel() for array in layer.weights])
    restore_order = keras.layers.Permute([permutation.index(axis) + 1 for axis in sorted(permutation)])
    return restore_order(keras.layers.Reshape(permuted_shape)(normalized))
