"""Image operations built from built-in Keras layers, so that a converted model loads without this package.

Each function appends layers to `graph` and returns the last one.
"""

import numpy as np
from numpy.typing import ArrayLike

from cloning.models.graph import Layer, ModelGraph
from cloning.models.layer_types import RESAMPLING_EQUATIONS
from cloning.models.resampling import GridAlignment, check_side_lengths, compute_resize_matrix
from cloning.models.shapes import replace_axis

FIXED_LAYER_PREFIX = "fixed_"  # starts the name of a layer whose weights are constants, and are never trained
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_RED, _GREEN, _BLUE = np.eye(3)


def add_rescaling(graph: ModelGraph, image: Layer, scale: ArrayLike, offset: ArrayLike = 0.0, name: str = "") -> Layer:
    """Compute `image * scale + offset`."""
    scale_values = np.asarray(scale, float).tolist()
    offset_values = np.asarray(offset, float).tolist()
    return graph.add_layer("Rescaling", image, name=name, scale=scale_values, offset=offset_values)


def add_clipping(graph: ModelGraph, image: Layer, max_value: float | None = None) -> Layer:
    """Clip values to the range from 0 to `max_value`."""
    return graph.add_layer("ReLU", image, max_value=max_value, negative_slope=0.0, threshold=0.0)


def add_standardization(graph: ModelGraph, image: Layer) -> Layer:
    """Normalize each image to a mean of 0 and a standard deviation of 1."""
    return graph.add_layer("LayerNormalization", image, axis=[1, 2, 3], epsilon=1e-9, center=False, scale=False)


def add_crop(graph: ModelGraph, image: Layer, rows: slice, columns: slice) -> Layer:
    """Compute `image[rows, columns]`."""
    height, width = image.shape[:2]
    row_range = range(height)[rows]
    column_range = range(width)[columns]
    if not row_range or not column_range:
        raise ValueError(f"the crop leaves nothing of a {width}x{height} image")
    if row_range.step != 1 or column_range.step != 1:
        check_side_lengths(height, width)
        return add_resampling(graph, image, np.eye(height)[:, row_range], np.eye(width)[:, column_range])
    margins = ((row_range.start, height - row_range.stop), (column_range.start, width - column_range.stop))
    return graph.add_layer("Cropping2D", image, cropping=margins) if np.any(margins) else image


def add_resize(
    graph: ModelGraph,
    image: Layer,
    height: int,
    width: int,
    method: str,
    alignment: GridAlignment = "centers",
    antialias: bool = False,
) -> Layer:
    """Resize as TensorFlow does."""
    check_side_lengths(height, width)
    if method == "bilinear" and alignment == "centers" and not antialias:
        return graph.add_layer("Resizing", image, height=height, width=width)
    old_height, old_width, _ = image.shape
    row_matrix = compute_resize_matrix(old_height, height, method, alignment, antialias)
    column_matrix = compute_resize_matrix(old_width, width, method, alignment, antialias)
    return add_resampling(graph, image, row_matrix, column_matrix)


def add_resampling(graph: ModelGraph, image: Layer, row_matrix: np.ndarray, column_matrix: np.ndarray) -> Layer:
    """Apply a separable linear filter, such as a resize or a blur. Each matrix is (old size, new size)."""
    for axis, (name, matrix) in enumerate((("rows", row_matrix), ("columns", column_matrix))):
        if np.array_equal(matrix, np.eye(len(matrix))):
            continue
        image = graph.add_layer(
            "EinsumDense",
            image,
            name=FIXED_LAYER_PREFIX + name,
            weights=[matrix],
            equation=RESAMPLING_EQUATIONS[axis],
            output_shape=replace_axis(image.shape, axis, matrix.shape[1]),
        )
    return image


def add_channel_mix(graph: ModelGraph, image: Layer, channel_weights: ArrayLike, offset: ArrayLike = 0.0) -> Layer:
    """Compute weighted sums of the channels. `channel_weights` has one row for each output channel."""
    kernel = np.atleast_2d(channel_weights).T
    input_count, output_count = kernel.shape[:2]
    if input_count != image.shape[-1]:
        raise ValueError(f"it expects {input_count} channels and receives {image.shape[-1]}")
    return graph.add_layer(
        "Dense",
        image,
        name=FIXED_LAYER_PREFIX + "mix",
        weights=[kernel, np.broadcast_to(offset, output_count)],
        units=output_count,
        use_bias=True,
        activation="linear",
    )


def add_luma_chroma_conversion(graph: ModelGraph, image: Layer, color_space: str) -> Layer:
    """Convert RGB to OpenCV's 8-bit "yuv" or "ycrcb", or to "old-yuv": until 3.1, RGB2YUV swapped red and blue."""
    blue_difference = _BLUE - LUMA_WEIGHTS
    red_difference = _RED - LUMA_WEIGHTS
    if color_space == "ycrcb":
        matrix = np.array([LUMA_WEIGHTS, 0.713 * red_difference, 0.564 * blue_difference])
    else:
        matrix = np.array([LUMA_WEIGHTS, 0.492 * blue_difference, 0.877 * red_difference])
    if color_space == "old-yuv":
        matrix = matrix[:, ::-1]
    return add_clipping(graph, add_channel_mix(graph, image, matrix, (0, 128, 128)), 255.0)


def add_hue_space_conversion(graph: ModelGraph, image: Layer, color_space: str) -> Layer:
    """Convert RGB to OpenCV's 8-bit "hsv" or "hls", or to the "saturation" channel of HSV."""
    channels = [add_channel_mix(graph, image, selector) for selector in (_RED, _GREEN, _BLUE)]
    maximum = graph.add_layer("Maximum", *channels)
    minimum = graph.add_layer("Minimum", *channels)
    chroma = graph.add_layer("Subtract", maximum, minimum)
    if color_space == "hls":
        total = graph.add_layer("Add", maximum, minimum)
        max_chroma = graph.add_layer("Minimum", total, add_rescaling(graph, total, -1, 510))
        lightness = add_rescaling(graph, total, 0.5)
        saturation = add_rescaling(graph, _add_division(graph, chroma, max_chroma), 255)
        other_channels = [lightness, saturation]
    else:
        saturation = add_rescaling(graph, _add_division(graph, chroma, maximum), 255)
        other_channels = [saturation, maximum]
    if color_space == "saturation":
        return saturation
    hue = _add_hue(graph, image, channels, maximum, chroma)
    return graph.add_layer("Concatenate", hue, *other_channels, axis=3)


def _add_hue(graph: ModelGraph, image: Layer, channels: list[Layer], maximum: Layer, chroma: Layer) -> Layer:
    """Compute the hue, from 0 to 180. One channel varies in each 60-degree sector, so the hue is a sum of ramps."""
    red, green, blue = channels
    larger = graph.add_layer("Maximum", green, blue)
    smaller = graph.add_layer("Minimum", green, blue)
    # The unsigned distance from red, in sectors times chroma. The first two terms cover the two sectors from red to
    # green or blue. The third term adds the sector from there to cyan, in which the smaller channel rises.
    red_deficit = graph.add_layer("Subtract", maximum, red)
    ramps = graph.add_layer("Add", red_deficit, graph.add_layer("Subtract", larger, smaller))
    cyan_ramp = add_clipping(graph, graph.add_layer("Subtract", smaller, red))
    ramps = graph.add_layer("Add", ramps, add_rescaling(graph, cyan_ramp, 2))
    distance = add_rescaling(graph, _add_division(graph, ramps, chroma), 30)
    # Where blue exceeds green, the hue is 180 - distance.
    is_past_cyan = add_clipping(graph, add_channel_mix(graph, image, 1000 * (_BLUE - _GREEN)), 1.0)
    reflection = graph.add_layer("Multiply", is_past_cyan, add_rescaling(graph, distance, -2, 180))
    return graph.add_layer("Add", distance, reflection)


def _add_division(graph: ModelGraph, numerator: Layer, denominator: Layer) -> Layer:
    """Compute `numerator / max(denominator, 1)`. No built-in layer divides, but 1 - softsign(x - 1) is 1 / x."""
    shifted = add_clipping(graph, add_rescaling(graph, denominator, 1, -1))
    softsign = graph.add_layer("Activation", shifted, activation="softsign")
    return graph.add_layer("Multiply", numerator, add_rescaling(graph, softsign, -1, 1))
