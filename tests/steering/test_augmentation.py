from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.driving.camera import UNITY_RIG
from cloning.driving.vehicle import UNITY, Vehicle
from cloning.steering.augmentation import FrameBatch, PixelShiftAugmenter, ViewpointAugmenter
from cloning.steering.labels import Labels
from cloning.steering.recipe import CLASSIC
from tests.steering.support import FULL_FRAME, NO_PIXEL_SHIFT_RECIPE, NO_VIEWPOINT_SHIFT_RECIPE
from tests.synthetic_road import render_road_frame


def augment_frame(augmenter, seed, frame, camera, steering, lane_offset_m=0.0):
    """Return the augmented image and its steering label."""
    labels = Labels(
        steering=np.array([steering]),
        curvature=np.zeros(1),
        speed_mph=np.array([20.0]),
        cornering_m_s2=np.array([4.0]),
        offset_m=np.array([lane_offset_m]),
        throttle=np.zeros(1),
        latency_distance_m=np.zeros(1),
    )
    images, outputs = augmenter.render(np.random.default_rng(seed), FrameBatch([frame], [camera], labels, np.zeros(1)))
    return images[0], outputs[0, 0]


@pytest.mark.parametrize(("camera", "expected"), [("left", 0.35), ("center", 0.1), ("right", -0.15)])
def test_pixel_shift_augmenter_offsets_side_camera_labels(camera, expected):
    augmenter = PixelShiftAugmenter(NO_PIXEL_SHIFT_RECIPE, FULL_FRAME)
    _, label = augment_frame(augmenter, 0, render_road_frame(), camera, 0.1)
    assert label == pytest.approx(expected)


@given(st.integers(0, 10**6))
def test_pixel_shift_augmenter_adds_steering_per_pixel(seed):
    frame = np.zeros((160, 320, 3), np.uint8)
    frame[:, 158:162] = 255
    image, label = augment_frame(PixelShiftAugmenter(CLASSIC, FULL_FRAME), seed, frame, "center", 0.0)
    shift_px = np.average(np.arange(320), weights=image[80, :, 0]) - 159.5
    assert abs(shift_px) <= 50.1
    assert label == pytest.approx(0.004 * shift_px, abs=0.001)


@given(st.integers(0, 10**6), st.sampled_from(["left", "center", "right"]))
def test_viewpoint_augmenter_label_aims_at_road_in_image(seed, camera):
    recipe = replace(NO_VIEWPOINT_SHIFT_RECIPE, offset_m=0.5, heading_rad=0.04, bend_per_m=0.003, road_stretch=0.25)
    rig = replace(UNITY_RIG, yaw_deg=0, roll_deg=0)
    frame = render_road_frame(rig.get_offset_m(camera), rig=rig)
    image, label = augment_frame(ViewpointAugmenter(recipe, FULL_FRAME, Vehicle(rig)), seed, frame, camera, 0.0)

    ahead_m = np.full(2, recipe.lookahead_m - rig.ahead_of_axle_m)
    (center_column, row), (one_meter_column, _) = rig.project_ground_points(np.array([0.0, 1.0]), ahead_m)
    road_column = np.flatnonzero(image[round(row), :, 0] > 120).mean()
    target_m = (road_column - center_column) / (one_meter_column - center_column)
    assert UNITY.steering_to_curvature(label) == pytest.approx(2 * target_m / recipe.lookahead_m**2, abs=0.005)


@pytest.mark.parametrize(("driver_offset_m", "target_offset_m"), [(1.75, 1.75), (-1.75, 1.75), (1.75, -1.75)])
def test_viewpoint_augmenter_steers_toward_target_lane(driver_offset_m, target_offset_m):
    augmenter = ViewpointAugmenter(replace(NO_VIEWPOINT_SHIFT_RECIPE, flip=False), FULL_FRAME, UNITY, target_offset_m)
    frame = render_road_frame(driver_offset_m)
    label = np.mean([augment_frame(augmenter, seed, frame, "center", 0.0, driver_offset_m)[1] for seed in range(20)])
    if driver_offset_m == target_offset_m:
        assert label == 0
    else:
        assert label * np.sign(target_offset_m) > 0.02
