from dataclasses import replace

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cloning.augment.reprojection import reproject_image
from cloning.driving.camera import UNITY_RIG, make_yaw_rotation
from tests.synthetic_road import render_road_frame

FRAME_SIZE = (160, 320)
CENTERED_FRAME = render_road_frame()
NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
SMOOTH_IMAGE = cv2.GaussianBlur(cv2.resize(NOISE_IMAGE, FRAME_SIZE[::-1]), (0, 0), 2)


@given(st.floats(-1.5, 1.5), st.floats(-0.12, 0.12), st.floats(-0.02, 0.02))
def test_reproject_image_matches_road_rendered_from_new_viewpoint(offset_m, heading_rad, curvature):
    rig = UNITY_RIG
    rays = make_yaw_rotation(heading_rad) @ np.linalg.inv(rig.projection)
    actual = reproject_image(
        CENTERED_FRAME, rays, rig.projection, FRAME_SIZE, offset_m / rig.height_m, curvature * rig.height_m
    )
    expected = render_road_frame(offset_m, heading_rad, curvature)
    is_mismatched = np.abs(actual.astype(int) - expected)[74:110, 50:270, 0] > 80
    assert is_mismatched.mean() < 0.01


@given(st.floats(-1.5, 1.5), st.floats(-0.3, 0.3), st.floats(-0.14, 0.14), st.floats(-180, 180))
def test_reproject_image_homography_path_matches_remap_path(lateral_offset, heading_rad, slope, roll_deg):
    rig = replace(UNITY_RIG, roll_deg=roll_deg)
    rays = make_yaw_rotation(heading_rad) @ rig.inverse_projection
    with_homographies, with_remap = (
        reproject_image(SMOOTH_IMAGE, rays, rig.projection, FRAME_SIZE, lateral_offset, curvature, slope)
        for curvature in (0, 1e-9)
    )
    assert np.abs(with_homographies.astype(int) - with_remap).max() <= 2
