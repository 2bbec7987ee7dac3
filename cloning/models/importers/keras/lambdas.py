"""Imports the layers that wrap a function: Lambda, and the TensorFlow and Keras ops that a model applies directly."""

import numpy as np

from cloning.models.graph import Layer, ModelGraph
from cloning.models.importers.keras.entries import LayerCall, get_entry_name
from cloning.models.importers.keras.operations import LibraryCall, apply_call
from cloning.models.importers.keras.operators import SymbolicValue, TraceContext, apply_operator
from cloning.models.importers.keras.reader import KerasFile, LayerEntry
from cloning.models.importers.keras.tracing import trace_function
from cloning.models.importers.keras.unmarshal import parse_code
from cloning.models.layer_types import LayerConfig
from cloning.models.shapes import Shape

_FUNCTION_LAYERS = ("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
# In an .h5 file, these ops differ from the layers of the same names only in taking two arguments instead of a list.
_AMBIGUOUS_OPS = ("Add", "Subtract", "Multiply")
# The supported Keras 3 ops, each with the config keys that become its further arguments.
_OP_CONFIG_KEYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*_AMBIGUOUS_OPS, "TrueDivide", "Divide", "GetItem", "Arctan"), ()),
    **dict.fromkeys(("Tanh", "Sigmoid", "Relu", "Selu", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("Mean", "Sum", "ExpandDims"), ("axis", "keepdims")),
    "Stack": ("axis",),
    "Cast": ("dtype",),
    "Clip": ("x_min", "x_max"),
}


def is_function_layer(entry: LayerEntry) -> bool:
    """Return whether `entry` is for `import_function_layer`."""
    if entry["class_name"] in _AMBIGUOUS_OPS:
        return any(isinstance(node, dict) and len(node["args"]) == 2 for node in entry.get("inbound_nodes", ()))
    return entry["class_name"] in (*_FUNCTION_LAYERS, *_OP_CONFIG_KEYS)


def import_function_layer(
    graph: ModelGraph, keras_file: KerasFile, entry: LayerEntry, call: LayerCall, next_config: object
) -> Layer:
    """Add layers that compute the function. `next_config`, the next layer's config, may declare its output shape."""
    output_shape = _get_declared_output_shape(entry["config"], next_config)
    context = TraceContext(graph, get_entry_name(entry), keras_file.keras_version, output_shape)
    with np.errstate(all="raise"):
        output = _evaluate_function(context, entry["class_name"], entry["config"], call)
    if not isinstance(output, Layer):
        raise ValueError("it does not return an image")
    return output


def _evaluate_function(context: TraceContext, class_name: str, config: LayerConfig, call: LayerCall) -> SymbolicValue:
    match class_name:
        case "Lambda":
            return _evaluate_lambda(context, config, call.args[0])
        case "TFOpLambda":
            return apply_call(context, LibraryCall(f"tf.{config['function']}", call.args, call.kwargs))
        case "TensorFlowOpLayer":
            operands = list(call.args[0] if isinstance(call.args[0], list) else call.args)
            for position, constant in sorted(config["constants"].items()):
                operands.insert(int(position), constant)
            return apply_call(context, LibraryCall(f"tf.{config['node_def']['op']}", operands, {}))
        case "SlicingOpLambda" | "GetItem":
            indexes = [
                slice(index["start"], index["stop"], index["step"]) if isinstance(index, dict) else index
                for index in call.kwargs.get("slice_spec") or call.args[1]
            ]
            return apply_operator(context, "subscript", call.args[0], indexes)
    config_args = [config[key] for key in _OP_CONFIG_KEYS[class_name] if key in config]
    return apply_call(context, LibraryCall(f"ops.{class_name}", call.args + config_args, call.kwargs))


def _evaluate_lambda(context: TraceContext, config: LayerConfig, image: SymbolicValue) -> SymbolicValue:
    if config.get("library_function"):  # written only by `serialize_keras_model`, which can inspect the function
        return apply_call(context, LibraryCall(f"tf.image.{config['library_function']}", [image], config["arguments"]))
    function = config["function"]
    if isinstance(function, dict) and function["class_name"] == "__lambda__":
        function = [function["config"].get(key) for key in ("code", "defaults", "closure")]
    elif isinstance(function, dict) or config.get("function_type") == "function":
        function_name = function["config"] if isinstance(function, dict) else function
        raise ValueError(f"it calls {function_name}, whose code the file does not hold")
    code, defaults, closure = function if isinstance(function, list) else (function, None, None)
    keyword_arguments = config.get("arguments") or {}
    return trace_function(context, parse_code(code), image, defaults or (), closure or (), keyword_arguments)


def _get_declared_output_shape(config: LayerConfig, next_config: object) -> Shape | None:
    """Return the image shape from the layer's `output_shape` or the next layer's input shape, if either is stored."""
    shape = config.get("output_shape") if config.get("output_shape_type", "raw") == "raw" else None
    if not shape and isinstance(next_config, dict):
        shape = next_config.get("batch_input_shape")
    return tuple(shape[-3:]) if isinstance(shape, list) and len(shape) >= 3 else None
