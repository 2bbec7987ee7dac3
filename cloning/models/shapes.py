"""Shape inference: the output shape and weight shapes of each layer class. No shape includes the batch axis."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cloning.models.layer_types import (
    CONVOLUTION_LAYERS,
    MERGE_LAYERS,
    NORMALIZATION_LAYERS,
    POOLING_LAYERS,
    RECURRENT_GATE_COUNTS,
    RECURRENT_LAYERS,
    RESAMPLING_EQUATIONS,
    RESAMPLING_LAYERS,
    LayerConfig,
)

type Shape = tuple[int, ...]
type PartialShape = tuple[int | None, ...]  # None marks a dynamic axis

MAX_LAYER_VALUES = 2**25
NOMINAL_SIDE_PX = 256  # a fully convolutional network is validated at this size, and then runs at any size
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class LayerShapes(NamedTuple):
    """The shapes that a layer produces and requires."""

    output: Shape
    weights: list[Shape]


class Window(NamedTuple):
    """The sliding window of a convolution or pooling layer along one axis, in pixels."""

    span: int
    stride: int
    padding_before: int
    padding_after: int


def validate_shape(shape: Sequence[int]) -> Shape:
    """Return `shape` as a tuple. Raise ValueError unless it has 1 to 4 positive sizes, within the size limit."""
    if not 1 <= len(shape) <= 4 or not all(type(size) is int and size > 0 for size in shape):
        raise ValueError(f"{tuple(shape)} is not a possible shape")
    if math.prod(shape) > MAX_LAYER_VALUES:
        raise ValueError(f"a shape of {tuple(shape)} exceeds the limit of {MAX_LAYER_VALUES:,} values in a layer")
    return tuple(shape)


def is_channels_first(shape: Sequence[int | None]) -> bool:
    """Return whether `shape` is (channels, height, width): its first size is 1 or 3, and its last is not."""
    return len(shape) == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3)


def format_shape(shape: Sequence[int | None]) -> str:
    """Format an input shape as WIDTHxHEIGHT. It may have dynamic axes, or not be the shape of an image."""
    if len(shape) != 3:
        return f"shape {tuple(shape)}"
    height, width, channel_count = (size or "any" for size in shape)
    suffix = "" if channel_count == 3 else f" with {channel_count} channel(s)"
    return f"{width}x{height}{suffix}"


def infer_shapes(class_name: str, config: LayerConfig, input_shapes: list[Shape]) -> LayerShapes:
    """Return the shapes of a layer. Raise ValueError if `config` is invalid for `input_shapes`."""
    if class_name in MERGE_LAYERS:
        return LayerShapes(validate_shape(_infer_merge_shape(class_name, config, input_shapes)), [])
    if len(input_shapes) != 1:
        raise ValueError(f"it takes one input, not {len(input_shapes)}")
    (input_shape,) = input_shapes
    if (class_name.endswith("2D") or class_name in RESAMPLING_LAYERS) and len(input_shape) != 3:
        raise ValueError(f"it takes an image, not a shape of {input_shape}")
    infer_output_shape = _OUTPUT_SHAPE_RULES.get(class_name)
    output_shape = validate_shape(infer_output_shape(config, input_shape) if infer_output_shape else input_shape)
    return LayerShapes(output_shape, _infer_weight_shapes(class_name, config, input_shape, output_shape))


def compute_windows(config: LayerConfig, image_shape: Shape) -> list[Window]:
    """Return the vertical and horizontal windows of a convolution or pooling layer."""
    sizes = config.get("kernel_size") or config["pool_size"]
    dilations = config.get("dilation_rate", (1, 1))
    windows = []
    for length, size, stride, dilation in zip(image_shape[:2], sizes, config["strides"], dilations, strict=True):
        validate_shape((size * dilation, stride, dilation))
        span = (size - 1) * dilation + 1
        padding = 0
        if config["padding"] == "same":
            output_length = (length + stride - 1) // stride
            padding = max((output_length - 1) * stride + span - length, 0)
        windows.append(Window(span, stride, padding // 2, padding - padding // 2))
    return windows


def _infer_merge_shape(class_name: str, config: LayerConfig, input_shapes: list[Shape]) -> Shape:
    ranks = {len(shape) for shape in input_shapes}
    if len(ranks) != 1 or (class_name == "Subtract" and len(input_shapes) != 2):
        raise ValueError(f"it cannot merge shapes of {input_shapes}")
    if class_name != "Concatenate":
        return np.broadcast_shapes(*input_shapes)
    axis = config["axis"] - 1
    if len({shape[:axis] + shape[axis + 1 :] for shape in input_shapes}) != 1:
        raise ValueError(f"it cannot join shapes of {input_shapes}")
    return replace_axis(input_shapes[0], axis, sum(shape[axis] for shape in input_shapes))


def replace_axis(shape: Shape, axis: int, size: int) -> Shape:
    """Return `shape` with `size` values along `axis`."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def _infer_windowed_shape(config: LayerConfig, shape: Shape) -> Shape:
    height, width = (
        (length + window.padding_before + window.padding_after - window.span) // window.stride + 1
        for length, window in zip(shape[:2], compute_windows(config, shape), strict=True)
    )
    return (height, width, config.get("filters") or shape[2] * config.get("depth_multiplier", 1))


def _infer_recurrent_shape(config: LayerConfig, shape: Shape) -> Shape:
    step_count, _ = shape
    return (step_count, config["units"]) if config["return_sequences"] else (config["units"],)


def _infer_einsum_shape(config: LayerConfig, shape: Shape) -> Shape:
    axis = RESAMPLING_EQUATIONS.index(config["equation"])
    return replace_axis(shape, axis, config["output_shape"][axis])


def _infer_global_pooling_shape(config: LayerConfig, shape: Shape) -> Shape:
    return (1, 1, shape[2]) if config["keepdims"] else shape[2:]


def _apply_margins(shape: Shape, margins: Sequence[Sequence[int]], sign: int) -> Shape:
    """Return `shape` with `margins` added if `sign` is 1, or removed if it is -1."""
    row_margins, column_margins = margins
    if min(*row_margins, *column_margins) < 0:
        raise ValueError("its margins are negative")
    return (shape[0] + sign * sum(row_margins), shape[1] + sign * sum(column_margins), shape[2])


def _infer_rescaling_shape(config: LayerConfig, shape: Shape) -> Shape:
    if np.broadcast_shapes(shape, np.shape(config["scale"]), np.shape(config["offset"])) != shape:
        raise ValueError(f"its constants do not fit a shape of {shape}")
    if not all(np.all(np.abs(config[key]) <= _MAX_FLOAT32) for key in ("scale", "offset")):
        raise ValueError("its constants are not finite")
    return shape


# A class that is not listed preserves its input shape. A broadcast scalar gives NumPy's rules without allocating.
_OUTPUT_SHAPE_RULES: dict[str, Callable[[LayerConfig, Shape], Shape]] = {
    **dict.fromkeys((*CONVOLUTION_LAYERS, *POOLING_LAYERS), _infer_windowed_shape),
    **dict.fromkeys(RECURRENT_LAYERS, _infer_recurrent_shape),
    "Dense": lambda config, shape: (*shape[:-1], config["units"]),
    "EinsumDense": _infer_einsum_shape,
    "GlobalAveragePooling2D": _infer_global_pooling_shape,
    "GlobalMaxPooling2D": _infer_global_pooling_shape,
    "Cropping2D": lambda config, shape: _apply_margins(shape, config["cropping"], -1),
    "ZeroPadding2D": lambda config, shape: _apply_margins(shape, config["padding"], 1),
    "Resizing": lambda config, shape: (config["height"], config["width"], shape[2]),
    "Flatten": lambda config, shape: (math.prod(shape),),
    "Reshape": lambda config, shape: np.broadcast_to(False, shape).reshape(config["target_shape"]).shape,
    "Permute": lambda config, shape: np.broadcast_to(False, (1, *shape)).transpose(0, *config["dims"]).shape[1:],
    "Rescaling": _infer_rescaling_shape,
}


def _infer_weight_shapes(class_name: str, config: LayerConfig, input_shape: Shape, output_shape: Shape) -> list[Shape]:
    channel_count = input_shape[-1]
    bias_shapes = [output_shape[-1:]] if config.get("use_bias") else []
    if class_name in RECURRENT_LAYERS:
        return _infer_recurrent_weight_shapes(class_name, config, channel_count)
    if class_name in CONVOLUTION_LAYERS:
        return [*_infer_kernel_shapes(class_name, config, channel_count), *bias_shapes]
    if class_name in NORMALIZATION_LAYERS:
        return _infer_normalization_weight_shapes(class_name, config, input_shape)
    match class_name:
        case "Dense":
            return [(channel_count, config["units"]), *bias_shapes]
        case "EinsumDense":
            axis = RESAMPLING_EQUATIONS.index(config["equation"])
            return [(input_shape[axis], output_shape[axis])]
        case "PReLU":
            return [tuple(1 if axis in config["shared_axes"] else size for axis, size in enumerate(input_shape, 1))]
    return []


def _infer_recurrent_weight_shapes(class_name: str, config: LayerConfig, channel_count: int) -> list[Shape]:
    width = RECURRENT_GATE_COUNTS[class_name] * config["units"]
    shapes: list[Shape] = [(channel_count, width), (config["units"], width)]
    if config.get("use_bias"):
        shapes.append((2, width) if config.get("reset_after") else (width,))
    return shapes


def _infer_kernel_shapes(class_name: str, config: LayerConfig, channel_count: int) -> list[Shape]:
    if class_name == "Conv2D":
        group_count = config["groups"]
        if group_count < 1 or channel_count % group_count or config["filters"] % group_count:
            raise ValueError(f"its channels do not make {group_count} groups")
        return [(*config["kernel_size"], channel_count // group_count, config["filters"])]
    multiplier = config["depth_multiplier"]
    depthwise_shape = (*config["kernel_size"], channel_count, multiplier)
    if class_name == "DepthwiseConv2D":
        return [depthwise_shape]
    depthwise_channel_count = channel_count * multiplier
    return [depthwise_shape, (1, 1, depthwise_channel_count, config["filters"] or depthwise_channel_count)]


def _infer_normalization_weight_shapes(class_name: str, config: LayerConfig, input_shape: Shape) -> list[Shape]:
    affine_count = bool(config.get("scale")) + bool(config.get("center"))
    if class_name == "BatchNormalization":
        return [(input_shape[config["axis"] - 1],)] * (affine_count + 2)  # with the moving mean and variance
    if class_name == "LayerNormalization":
        return [tuple(input_shape[axis - 1] for axis in config["axis"])] * affine_count
    channel_count = input_shape[-1]
    if config["groups"] < 1 or channel_count % config["groups"]:
        raise ValueError(f"{channel_count} channels do not make {config['groups']} groups")
    return [(channel_count,)] * affine_count
