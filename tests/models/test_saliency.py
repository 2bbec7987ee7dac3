"""Saliency and feature maps of a network that detects bright spots."""

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.models.graph import ModelGraph
from cloning.models.preprocessing import apply_spec
from cloning.models.runtime import Network
from cloning.models.saliency import ActivationInspector

IMAGE_SHAPE = (80, 160, 3)
CONVOLUTION_CONFIG = {
    "filters": 2,
    "kernel_size": (3, 3),
    "strides": (2, 2),
    "dilation_rate": (1, 1),
    "groups": 1,
    "use_bias": False,
    "activation": "linear",
}


def create_inspector(spec):
    """Return an inspector for `spec` and two convolutions, whose filters are a box filter and its negation."""
    graph = ModelGraph(IMAGE_SHAPE)
    x = apply_spec(graph, graph.input, spec)
    for name, padding in (("first", "valid"), ("second", "same")):
        kernel = np.ones((3, 3, x.shape[2], 2)) * [1, -1]
        x = graph.add_layer("Conv2D", x, name=name, weights=[kernel], padding=padding, **CONVOLUTION_CONFIG)
        x = graph.add_layer("Activation", x, activation="relu")
    graph.add_layer("GlobalMaxPooling2D", x, keepdims=False)
    return ActivationInspector(Network.from_graph(graph))


def draw_spots(*positions):
    """Return a black image with a white 5x5 square at each (row, column)."""
    image = np.zeros(IMAGE_SHAPE, np.uint8)
    for row, column in positions:
        image[row - 2 : row + 3, column - 2 : column + 3] = 255
    return image


@pytest.mark.parametrize(
    "spec", ["crop=30:", "crop=30:70,20:,resize=70x20", "crop=30:,colour=saturation,resize=99x33:area"]
)
def test_compute_saliency_highlights_only_spot_inside_crop(spec):
    red_spots = draw_spots((50, 120), (10, 30)) * np.uint8([1, 0, 0])
    saliency = create_inspector(spec).compute_saliency(red_spots)
    centroid = (np.indices(saliency.shape) * saliency).sum(axis=(1, 2)) / saliency.sum()
    assert saliency.shape == IMAGE_SHAPE[:2]
    assert saliency.max() == pytest.approx(1)
    assert centroid == pytest.approx((50, 120), abs=2)
    assert not saliency[:30].any()


def test_compute_saliency_is_zero_for_blank_image():
    assert not create_inspector("none").compute_saliency(draw_spots()).any()


def test_compute_feature_maps_includes_activation():
    feature_maps = create_inspector("none").compute_feature_maps(draw_spots((41, 81)), "first")
    assert feature_maps.shape == (39, 79, 2)
    assert feature_maps[20, 40, 0] == 27 * 255
    assert not feature_maps[..., 1].any()


def test_compute_feature_maps_selects_convolution_by_name():
    inspector = create_inspector("none")
    assert inspector.compute_feature_maps(draw_spots(), "second").shape == (20, 40, 2)
    with pytest.raises(CloningError, match="first, second"):
        inspector.compute_feature_maps(draw_spots(), "third")
