from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.driving.speed_limits import apply_braking_limit
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.labels import compute_labels, compute_speed_range
from cloning.steering.recipe import Recipe


def compute_default_labels(recording, **recipe_fields):
    return compute_labels(recording, resolve_auto_fields(Recipe(**recipe_fields), [recording]))


def test_compute_labels_brakes_before_hairpin_although_driver_did_not(hairpin_recording):
    speed_mph = compute_default_labels(hairpin_recording).speed_mph
    assert speed_mph[110:125] == pytest.approx(25)
    assert speed_mph[150:160].max() < 15
    assert speed_mph[170:190] == pytest.approx(10, abs=0.5)


def test_compute_labels_raises_speed_of_standing_start(centered_recording):
    recording = replace(centered_recording, speed_mph=np.minimum(np.arange(len(centered_recording)) / 3, 20))
    assert compute_default_labels(recording).speed_mph.min() >= 6
    assert compute_speed_range([recording]) == pytest.approx((6, 20))


def test_compute_labels_shares_arrays_that_do_not_depend_on_recipe(hairpin_recording):
    smoothed = compute_default_labels(hairpin_recording)
    unsmoothed = compute_default_labels(hairpin_recording, smooth_steering=False)
    assert smoothed.speed_mph is unsmoothed.speed_mph
    assert np.array_equal(unsmoothed.steering, hairpin_recording.steering)
    assert not np.array_equal(smoothed.steering, hairpin_recording.steering)


def test_compute_speed_range_is_none_without_logged_speed(centered_recording):
    assert compute_speed_range([replace(centered_recording, speed_mph=None)]) is None


@given(st.lists(st.tuples(st.floats(0, 40), st.floats(0, 20)), min_size=2), st.floats(0.1, 9))
def test_apply_braking_limit_returns_highest_speeds_within_all_limits(waypoints, braking_m_s2):
    limits_mph, steps_m = np.array(waypoints).T
    speeds_mph = apply_braking_limit(limits_mph, np.cumsum(steps_m), braking_m_s2)
    assert np.all(speeds_mph <= limits_mph + 1e-4)
    entry_mph = np.sqrt(speeds_mph[1:] ** 2 + 2 * braking_m_s2 * steps_m[1:] / METERS_PER_SECOND_PER_MPH**2)
    np.testing.assert_allclose(speeds_mph[:-1], np.minimum(limits_mph[:-1], entry_mph), atol=1e-4)
