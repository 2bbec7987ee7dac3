import numpy as np
import pytest

from cloning.driving.camera import UNITY_RIG
from cloning.driving.path_overlay import compute_path_edges, compute_path_outline
from cloning.driving.vehicle import UNITY


def unproject_to_ground(pixels):
    """Return the distances of `pixels` to the right of and ahead of the rear axle, in meters."""
    rays = np.linalg.solve(UNITY_RIG.projection, np.column_stack([pixels, np.ones(len(pixels))]).T)
    right_m, _, ahead_m = rays * UNITY_RIG.height_m / rays[1]
    return right_m, ahead_m + UNITY_RIG.ahead_of_axle_m


def test_path_edges_of_a_straight_path_span_the_axle_width():
    left, right = compute_path_edges(0.0, UNITY)
    assert unproject_to_ground(left)[0] == pytest.approx(-1)
    assert unproject_to_ground(right)[0] == pytest.approx(1)


@pytest.mark.parametrize("steering", [-0.4, 0.05, 0.3])
def test_path_edges_are_arcs_around_the_turn_center(steering):
    radius_m = 1 / UNITY.steering_to_curvature(steering)
    for offset_m, edge in zip((-1, 1), compute_path_edges(steering, UNITY), strict=True):
        right_m, ahead_m = unproject_to_ground(edge)
        assert np.hypot(right_m - radius_m, ahead_m) == pytest.approx(abs(radius_m - offset_m))


@pytest.mark.parametrize("steering", [-5, -1, 1])
def test_path_outline_stays_in_front_of_the_camera_at_full_lock(steering):
    _, ahead_m = unproject_to_ground(compute_path_outline(steering, UNITY))
    assert (ahead_m > UNITY_RIG.ahead_of_axle_m).all()
