"""The activation functions of Keras 3 as ONNX nodes."""

import math
from collections.abc import Callable

from cloning.models.layer_types import LayerConfig
from cloning.models.onnx.builder import OnnxBuilder, Tensor

HARD_SIGMOID_ALPHA = 1 / 6
HARD_SIGMOID_BETA = 0.5


def convert_relu_layer(builder: OnnxBuilder, x: Tensor, config: LayerConfig) -> str:
    """Convert a ReLU or LeakyReLU layer, with its negative slope, threshold and maximum value."""
    slope = config["negative_slope"]
    threshold = config.get("threshold", 0.0)
    if threshold:
        below_threshold = builder.add_node("Mul", builder.add_node("Sub", x, threshold), slope)
        output = builder.add_node("Where", builder.add_node("Greater", x, threshold), x, below_threshold)
    elif slope:
        output = builder.add_node("LeakyRelu", x, alpha=slope)
    else:
        output = builder.add_node("Relu", x)
    if config.get("max_value") is None:
        return output
    return builder.add_node("Clip", output, "", config["max_value"])


def _convert_hard_sigmoid(builder: OnnxBuilder, x: Tensor) -> str:
    return builder.add_node("HardSigmoid", x, alpha=HARD_SIGMOID_ALPHA, beta=HARD_SIGMOID_BETA)


def _convert_gelu(builder: OnnxBuilder, x: Tensor) -> str:
    erf = builder.add_node("Erf", builder.add_node("Div", x, math.sqrt(2)))
    return builder.add_node("Mul", builder.add_node("Mul", x, builder.add_node("Add", erf, 1.0)), 0.5)


def _convert_mish(builder: OnnxBuilder, x: Tensor) -> str:
    return builder.add_node("Mul", x, builder.add_node("Tanh", builder.add_node("Softplus", x)))


ACTIVATION_CONVERTERS: dict[str, Callable[[OnnxBuilder, Tensor], str]] = {
    "linear": lambda builder, x: x.name,
    "relu": lambda builder, x: builder.add_node("Relu", x),
    "relu6": lambda builder, x: builder.add_node("Clip", x, 0.0, 6.0),
    "leaky_relu": lambda builder, x: builder.add_node("LeakyRelu", x, alpha=0.2),
    "elu": lambda builder, x: builder.add_node("Elu", x),
    "celu": lambda builder, x: builder.add_node("Elu", x),
    "selu": lambda builder, x: builder.add_node("Selu", x),
    "gelu": _convert_gelu,
    "tanh": lambda builder, x: builder.add_node("Tanh", x),
    "hard_tanh": lambda builder, x: builder.add_node("Clip", x, -1.0, 1.0),
    "sigmoid": lambda builder, x: builder.add_node("Sigmoid", x),
    "hard_sigmoid": _convert_hard_sigmoid,
    "silu": lambda builder, x: builder.add_node("Mul", x, builder.add_node("Sigmoid", x)),
    "hard_silu": lambda builder, x: builder.add_node("Mul", x, _convert_hard_sigmoid(builder, x)),
    "mish": _convert_mish,
    "softplus": lambda builder, x: builder.add_node("Softplus", x),
    "softsign": lambda builder, x: builder.add_node("Softsign", x),
    "exponential": lambda builder, x: builder.add_node("Exp", x),
    "softmax": lambda builder, x: builder.add_node("Softmax", x, axis=x.get_onnx_axis(len(x.shape))),
    "log_softmax": lambda builder, x: builder.add_node("LogSoftmax", x, axis=x.get_onnx_axis(len(x.shape))),
}
