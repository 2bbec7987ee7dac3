"""Reproduces, with Keras 3 layers, the operations that Keras 1, Keras 2 and Theano computed differently."""

from typing import NamedTuple

import numpy as np

from cloning.models.graph import Layer, ModelGraph
from cloning.models.image_ops import add_resampling, add_rescaling
from cloning.models.layer_types import CONVOLUTION_LAYERS, RECURRENT_GATE_COUNTS, LayerConfig
from cloning.models.resampling import check_side_lengths
from cloning.models.shapes import compute_windows

# hard_sigmoid was 0.2 x + 0.5 before Keras 3, and is x / 6 + 0.5 since.
_HARD_SIGMOID_GAIN = 1.2
_CANDIDATE_GATE_INDEX = 2


class _AxisWindows(NamedTuple):
    """The windows of a layer along one image axis."""

    length: int  # of the axis
    span: int
    starts: np.ndarray  # negative in the leading padding


def add_hard_sigmoid(graph: ModelGraph, source: Layer) -> Layer:
    """Add the hard_sigmoid of Keras 1 and 2."""
    return graph.add_layer("Activation", add_rescaling(graph, source, _HARD_SIGMOID_GAIN), activation="hard_sigmoid")


def rescale_gate_weights(class_name: str, unit_count: int, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Scale recurrent weights so that Keras 3's hard_sigmoid gives the gate values of Keras 1 and 2."""
    gains = np.full((RECURRENT_GATE_COUNTS[class_name], unit_count), _HARD_SIGMOID_GAIN)
    gains[_CANDIDATE_GATE_INDEX] = 1  # the candidate state uses `activation`, not `recurrent_activation`
    return [array * gains.ravel() for array in weights]


def concatenate_gate_weights(class_name: str, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Merge Keras 1's kernel, recurrent kernel and bias for each gate. It ordered an LSTM's gates i, c, f, o."""
    if len(weights) <= 3:
        return weights
    gate_order = (0, 2, 1, 3) if class_name == "LSTM" else (0, 1, 2)
    return [np.concatenate([weights[3 * gate + index] for gate in gate_order], axis=-1) for index in range(3)]


def add_per_sample_normalization(
    graph: ModelGraph, mode: int, config: LayerConfig, image: Layer, weights: list[np.ndarray]
) -> Layer:
    """Add Keras 1's BatchNormalization in mode 1 or 2, which use batch statistics. The batch is a single frame."""
    rank = len(image.shape)
    feature_axis = config["axis"]
    axes = [rank] if mode == 1 else [axis for axis in range(1, rank + 1) if axis != feature_axis]
    if not axes:
        raise ValueError("in mode 2 its output is constant for a batch of one frame")
    standardized = graph.add_layer(
        "LayerNormalization", image, axis=axes, epsilon=config["epsilon"], center=False, scale=False
    )
    trailing_axis_count = 0 if mode == 1 else rank - feature_axis
    shape = (-1,) + (1,) * trailing_axis_count
    return add_rescaling(graph, standardized, weights[0].reshape(shape), weights[1].reshape(shape))


def add_theano_padding(graph: ModelGraph, class_name: str, config: LayerConfig, image: Layer) -> Layer:
    """Add Theano's "same" padding for a convolution or max pooling layer, which must then use "valid" padding."""
    axes = _compute_theano_windows(class_name, config, image)
    if class_name in CONVOLUTION_LAYERS:
        margins = tuple((-int(starts[0]), max(0, int(starts[-1]) + span - length)) for length, span, starts in axes)
        return graph.add_layer("ZeroPadding2D", image, padding=margins)
    check_side_lengths(*image.shape[:2], *(axis.span for axis in axes))
    # Repeating the edge pixel does not change a maximum, whereas zeros could.
    matrices = [
        np.eye(length)[:, np.arange(starts[0], starts[-1] + span).clip(0, length - 1)] for length, span, starts in axes
    ]
    return add_resampling(graph, image, *matrices)


def add_theano_average_pooling(graph: ModelGraph, config: LayerConfig, image: Layer) -> Layer:
    """Add Theano's average pooling with "same" padding, which excludes the padding from the mean."""
    check_side_lengths(*image.shape[:2])
    matrices = []
    for length, span, starts in _compute_theano_windows("AveragePooling2D", config, image):
        offsets = np.arange(length)[:, None] - starts
        is_in_window = (offsets >= 0) & (offsets < span)
        matrices.append(is_in_window / is_in_window.sum(axis=0))
    return add_resampling(graph, image, *matrices)


def _compute_theano_windows(class_name: str, config: LayerConfig, image: Layer) -> list[_AxisWindows]:
    """Return the windows for each axis. Theano's leading padding is fixed, but TensorFlow's depends on the stride."""
    axes = []
    for length, (span, stride, _, _) in zip(image.shape[:2], compute_windows(config, image.shape), strict=True):
        if class_name in CONVOLUTION_LAYERS:
            padding_before = span // 2
        elif span > 2 and span % 2:
            padding_before = span - 2
        else:
            padding_before = span - 1
        axes.append(_AxisWindows(length, span, np.arange(0, length, stride) - padding_before))
    return axes
