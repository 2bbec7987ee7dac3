"""Converts one layer of a `ModelGraph` to ONNX nodes."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cloning.models.graph import Layer
from cloning.models.layer_types import (
    CONVOLUTION_LAYERS,
    MERGE_LAYERS,
    NORMALIZATION_LAYERS,
    POOLING_LAYERS,
    RECURRENT_GATE_COUNTS,
    RECURRENT_LAYERS,
    REGULARIZATION_LAYERS,
    RESAMPLING_EQUATIONS,
    RESAMPLING_LAYERS,
    count_states,
)
from cloning.models.onnx.activations import (
    ACTIVATION_CONVERTERS,
    HARD_SIGMOID_ALPHA,
    HARD_SIGMOID_BETA,
    convert_relu_layer,
)
from cloning.models.onnx.builder import OnnxBuilder, Tensor
from cloning.models.onnx.protobuf import FieldValue
from cloning.models.shapes import compute_windows

_SLICE_TO_END = 2**31 - 1
_CHANNELS_FIRST_LAYERS = (*CONVOLUTION_LAYERS, *POOLING_LAYERS, *RESAMPLING_LAYERS, *NORMALIZATION_LAYERS, "Dense")
_MERGE_OPS = {"Add": "Add", "Average": "Add", "Subtract": "Sub", "Multiply": "Mul", "Maximum": "Max", "Minimum": "Min"}
_RECURRENT_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu", "hard_sigmoid": "HardSigmoid"}
# The config keys that supply the `activations` attribute of each recurrent op.
_RECURRENT_ACTIVATION_KEYS = {
    "SimpleRNN": ["activation"],
    "GRU": ["recurrent_activation", "activation"],
    "LSTM": ["recurrent_activation", "activation", "activation"],
}


def convert_layer(builder: OnnxBuilder, layer: Layer, inputs: list[Tensor]) -> Tensor:
    """Add the nodes for `layer` and its activation. The layout changes only where an op requires it."""
    class_name = layer.class_name
    x = inputs[0]
    if class_name in MERGE_LAYERS:
        return _convert_merge(builder, layer, inputs)
    if class_name in RECURRENT_LAYERS:
        return Tensor(_convert_recurrent(builder, layer, x), layer.shape)

    if len(x.shape) == 3 and class_name in _CHANNELS_FIRST_LAYERS:
        x = builder.to_channels_first(x)
    elif class_name in ("Dense", "Flatten", "Reshape", "Permute"):
        x = builder.to_channels_last(x)
    output_name = _LAYER_CONVERTERS[class_name](builder, layer, x)
    output = Tensor(output_name, layer.shape, x.is_channels_first and len(layer.shape) == 3)
    convert_activation = ACTIVATION_CONVERTERS[layer.config.get("activation", "linear")]
    return replace(output, name=convert_activation(builder, output))


def _get_biases(layer: Layer) -> tuple[np.ndarray, ...]:
    """Return the bias as a tuple of one array, or an empty tuple."""
    return layer.weights[-1:] if layer.config.get("use_bias") else ()


def _get_window_attributes(builder: OnnxBuilder, layer: Layer, x: Tensor) -> dict[str, FieldValue]:
    """Return the stride and padding attributes of a convolution or pooling op."""
    rows, columns = compute_windows(layer.config, x.shape)
    strides = (rows.stride, columns.stride)
    if builder.has_dynamic_size and layer.config["padding"] == "same" and max(strides) > 1:
        return {"strides": strides, "auto_pad": "SAME_UPPER"}  # only then does the padding depend on the size
    pads = (rows.padding_before, columns.padding_before, rows.padding_after, columns.padding_after)
    return {"strides": strides, "pads": pads}


def _convert_convolution(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    config = layer.config
    attributes = _get_window_attributes(builder, layer, x) | {"dilations": config["dilation_rate"]}
    biases = _get_biases(layer)
    if layer.class_name == "Conv2D":
        kernel = layer.weights[0].transpose(3, 2, 0, 1)
        return builder.add_node("Conv", x, kernel, *biases, group=config["groups"], **attributes)
    depthwise_kernel = layer.weights[0].reshape(*config["kernel_size"], 1, -1).transpose(3, 2, 0, 1)
    if layer.class_name == "DepthwiseConv2D":
        return builder.add_node("Conv", x, depthwise_kernel, *biases, group=x.shape[2], **attributes)
    depthwise_output = builder.add_node("Conv", x, depthwise_kernel, group=x.shape[2], **attributes)
    return builder.add_node("Conv", depthwise_output, layer.weights[1].transpose(3, 2, 0, 1), *biases)


def _convert_pooling(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    op_type = "MaxPool" if layer.class_name == "MaxPooling2D" else "AveragePool"
    attributes = _get_window_attributes(builder, layer, x)
    return builder.add_node(op_type, x, kernel_shape=layer.config["pool_size"], **attributes)


def _convert_global_pooling(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    op_type = "ReduceMax" if layer.class_name == "GlobalMaxPooling2D" else "ReduceMean"
    axes = (x.get_onnx_axis(1), x.get_onnx_axis(2))
    return builder.add_node(op_type, x, axes=axes, keepdims=int(layer.config["keepdims"]))


def _convert_dense(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    kernel = layer.weights[0]
    if x.is_channels_first:  # a Dense layer on an image is a 1x1 convolution
        return builder.add_node("Conv", x, kernel.T[:, :, None, None], *_get_biases(layer))
    product = builder.add_node("MatMul", x, kernel)
    return builder.add_node("Add", product, layer.weights[1]) if layer.config["use_bias"] else product


def _convert_resizing(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    batch_and_channels = builder.add_node("Slice", builder.add_node("Shape", x), [0], [2])
    sizes = builder.add_node("Concat", batch_and_channels, layer.shape[:2], axis=0)
    return builder.add_node("Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode="half_pixel")


def _convert_einsum(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    matrix = layer.weights[0]
    if layer.config["equation"] == RESAMPLING_EQUATIONS[0]:
        return builder.add_node("MatMul", matrix.T, x)
    return builder.add_node("MatMul", x, matrix)


def _convert_cropping(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    starts, end_margins = zip(*layer.config["cropping"], strict=True)
    ends = [-margin or _SLICE_TO_END for margin in end_margins]
    return builder.add_node("Slice", x, starts, ends, (x.get_onnx_axis(1), x.get_onnx_axis(2)))


def _convert_zero_padding(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    pads = np.zeros((4, 2), int)
    pads[[x.get_onnx_axis(1), x.get_onnx_axis(2)]] = layer.config["padding"]
    return builder.add_node("Pad", x, pads.T.ravel())


def _convert_rescaling(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    scale = x.align_constant(layer.config["scale"])
    offset = x.align_constant(layer.config["offset"])
    return _add_affine(builder, x.name, scale, offset)


def _convert_softmax(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    return builder.add_node("Softmax", x, axis=x.get_onnx_axis(layer.config["axis"]))


def _convert_reshape(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    return builder.add_node("Reshape", x, (0, *layer.shape))


def _convert_normalization(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    config = layer.config
    epsilon = config["epsilon"]
    keras_axes = np.atleast_1d(config.get("axis", len(x.shape))).tolist()
    weights = [x.align_constant(array, keras_axes) for array in layer.weights]
    gamma = weights.pop(0) if config["scale"] else np.array(1, np.float32)
    beta = weights.pop(0) if config["center"] else np.array(0, np.float32)
    if layer.class_name == "BatchNormalization":
        mean, variance = weights
        with np.errstate(all="ignore"):  # invalid weights are reported later, as a NaN output
            scale = gamma / np.sqrt(variance + epsilon)
            return _add_affine(builder, x.name, scale, beta - mean * scale)
    if layer.class_name == "LayerNormalization":
        axes = [x.get_onnx_axis(axis) for axis in keras_axes]
        return _add_affine(builder, _add_standardization(builder, x.name, axes, epsilon), gamma, beta)
    return _add_affine(builder, _add_group_standardization(builder, x, config["groups"], epsilon), gamma, beta)


def _add_group_standardization(builder: OnnxBuilder, x: Tensor, group_count: int, epsilon: float) -> str:
    if x.is_channels_first:
        grouped = builder.add_node("Reshape", x, (0, group_count, -1))
        axes = [2]
    else:
        grouped = builder.add_node("Reshape", x, (0, -1, group_count, x.shape[-1] // group_count))
        axes = [1, 3]
    standardized = _add_standardization(builder, grouped, axes, epsilon)
    return builder.add_node("Reshape", standardized, builder.add_node("Shape", x))


def _add_standardization(builder: OnnxBuilder, value_name: str, axes: list[int], epsilon: float) -> str:
    centered = builder.add_node("Sub", value_name, builder.add_node("ReduceMean", value_name, axes=sorted(axes)))
    variance = builder.add_node("ReduceMean", builder.add_node("Mul", centered, centered), axes=sorted(axes))
    return builder.add_node("Div", centered, builder.add_node("Sqrt", builder.add_node("Add", variance, epsilon)))


def _add_affine(builder: OnnxBuilder, value_name: str, scale: np.ndarray, offset: np.ndarray) -> str:
    """Compute `value * scale + offset`, omitting a node that has no effect."""
    scaled = builder.add_node("Mul", value_name, scale) if np.any(scale != 1) else value_name
    return builder.add_node("Add", scaled, offset) if np.any(offset != 0) else scaled


def _convert_merge(builder: OnnxBuilder, layer: Layer, inputs: list[Tensor]) -> Tensor:
    if any(tensor.is_channels_first for tensor in inputs):
        inputs = [builder.to_channels_first(tensor) for tensor in inputs]
    if layer.class_name == "Concatenate":
        merged = builder.add_node("Concat", *inputs, axis=inputs[0].get_onnx_axis(layer.config["axis"]))
    else:
        merge_pair = functools.partial(builder.add_node, _MERGE_OPS[layer.class_name])
        merged = functools.reduce(merge_pair, [tensor.name for tensor in inputs])
    if layer.class_name == "Average":
        merged = builder.add_node("Div", merged, float(len(inputs)))
    return Tensor(merged, layer.shape, inputs[0].is_channels_first)


def _convert_recurrent(builder: OnnxBuilder, layer: Layer, x: Tensor) -> str:
    unit_count = layer.config["units"]
    state_count = count_states(layer.class_name)
    initial_states = []
    if layer.config["stateful"]:
        for _ in range(state_count):
            initial_states.append(builder.add_node("Unsqueeze", builder.add_state_input(unit_count), [0]))
    time_major = builder.add_node("Transpose", x, perm=(1, 0, 2))
    sequence, *final_states = builder.add_multi_output_node(
        layer.class_name.removeprefix("Simple"),
        1 + state_count,
        time_major,
        *_convert_recurrent_weights(layer),
        "",  # no sequence lengths
        *initial_states,
        hidden_size=unit_count,
        **_get_recurrent_attributes(layer),
    )
    for state in final_states[: len(initial_states)]:
        builder.add_state_output(builder.add_node("Squeeze", state, [0]), unit_count)
    if layer.config["return_sequences"]:
        return builder.add_node("Transpose", builder.add_node("Squeeze", sequence, [1]), perm=(1, 0, 2))
    return builder.add_node("Squeeze", final_states[0], [0])


def _convert_recurrent_weights(layer: Layer) -> list[np.ndarray]:
    """Return the kernel, the recurrent kernel and the bias in ONNX's layout."""
    gate_count = RECURRENT_GATE_COUNTS[layer.class_name]
    columns_by_gate = np.arange(gate_count * layer.config["units"]).reshape(gate_count, -1)
    if layer.class_name == "LSTM":  # Keras orders its gates i, f, c, o and ONNX i, o, f, c; they agree on the GRU's
        columns_by_gate = columns_by_gate[[0, 3, 1, 2]]
    columns = columns_by_gate.ravel()
    kernels = [kernel[:, columns].T[None] for kernel in layer.weights[:2]]
    bias = np.zeros((2, len(columns)), np.float32)
    if layer.config["use_bias"]:
        keras_bias = np.atleast_2d(layer.weights[2])
        bias[: len(keras_bias)] = keras_bias[:, columns]
    return [*kernels, bias.reshape(1, -1)]


def _get_recurrent_attributes(layer: Layer) -> dict[str, FieldValue]:
    activations = [_RECURRENT_ACTIVATIONS[layer.config[key]] for key in _RECURRENT_ACTIVATION_KEYS[layer.class_name]]
    attributes: dict[str, FieldValue] = {"activations": activations}
    hard_sigmoid_count = activations.count("HardSigmoid")
    if hard_sigmoid_count:
        attributes["activation_alpha"] = [HARD_SIGMOID_ALPHA] * hard_sigmoid_count
        attributes["activation_beta"] = [HARD_SIGMOID_BETA] * hard_sigmoid_count
    if layer.config.get("reset_after"):
        attributes["linear_before_reset"] = 1
    return attributes


_LAYER_CONVERTERS: dict[str, Callable[[OnnxBuilder, Layer, Tensor], str]] = {
    **dict.fromkeys(CONVOLUTION_LAYERS, _convert_convolution),
    **dict.fromkeys(POOLING_LAYERS, _convert_pooling),
    **dict.fromkeys(NORMALIZATION_LAYERS, _convert_normalization),
    **dict.fromkeys(("Activation", *REGULARIZATION_LAYERS), lambda builder, layer, x: x.name),
    **dict.fromkeys(("ReLU", "LeakyReLU"), lambda builder, layer, x: convert_relu_layer(builder, x, layer.config)),
    "GlobalAveragePooling2D": _convert_global_pooling,
    "GlobalMaxPooling2D": _convert_global_pooling,
    "Dense": _convert_dense,
    "Resizing": _convert_resizing,
    "EinsumDense": _convert_einsum,
    "Cropping2D": _convert_cropping,
    "ZeroPadding2D": _convert_zero_padding,
    "Rescaling": _convert_rescaling,
    "Softmax": _convert_softmax,
    "Flatten": _convert_reshape,
    "Reshape": _convert_reshape,
    "Permute": lambda builder, layer, x: builder.add_node("Transpose", x, perm=(0, *layer.config["dims"])),
    "ELU": lambda builder, layer, x: builder.add_node("Elu", x, alpha=layer.config["alpha"]),
    "PReLU": lambda builder, layer, x: builder.add_node("PRelu", x, x.align_constant(layer.weights[0])),
    "Arctangent": lambda builder, layer, x: builder.add_node("Atan", x),
}
