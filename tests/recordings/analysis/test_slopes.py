"""Estimating the road's slope from the center camera and a side camera."""

import cv2
import numpy as np
import pytest

from cloning.driving.camera import UNITY_RIG
from cloning.recordings.analysis.slopes import estimate_road_slope

GRAVEL_TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8), (0, 0), 1)


def render_sloped_plane(offset_m, slope):
    """Render a textured plane, 30 m square, that starts under the camera."""
    texture_to_world = np.array([[0.1, 0, -15 - offset_m], [0, -0.1 * slope, UNITY_RIG.height_m], [0, 0.1, 0]])
    return cv2.warpPerspective(GRAVEL_TEXTURE, UNITY_RIG.projection @ texture_to_world, (320, 160))


@pytest.mark.parametrize("slope", [-0.06, 0.0, 0.1])
@pytest.mark.parametrize("camera", ["left", "right"])
def test_estimate_road_slope_recovers_slope_from_stereo_pair(slope, camera):
    center_image = render_sloped_plane(0, slope)
    side_image = render_sloped_plane(UNITY_RIG.get_offset_m(camera), slope)
    assert estimate_road_slope(center_image, side_image, UNITY_RIG, camera) == pytest.approx(slope, abs=0.011)


def test_estimate_road_slope_is_zero_without_texture():
    blank_image = np.zeros((160, 320, 3), np.uint8)
    assert estimate_road_slope(blank_image, blank_image, UNITY_RIG, "left") == 0
