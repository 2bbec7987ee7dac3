"""The combined metrics of a recording: replay, lane recovery, open-loop errors and gains."""

from dataclasses import replace

import numpy as np
import pytest

from cloning.driving.pilot import ZeroSteeringPilot
from cloning.driving.vehicle import Vehicle
from cloning.evaluation.assessment import assess
from cloning.evaluation.gains import measure_gains
from cloning.evaluation.lane_recovery import score_lane_recovery
from cloning.evaluation.records import RecordingMetrics
from tests.evaluation.support import NearestLanePilot, ScriptedPilot, create_right_lane_pilot
from tests.synthetic_road import LanePilot


@pytest.fixture(scope="module")
def lane_pilot_metrics(centered_recording):
    return assess(LanePilot, centered_recording)


def test_assess_has_same_keys_as_empty_metrics(lane_pilot_metrics):
    assert list(lane_pilot_metrics) == list(RecordingMetrics().to_dict())


def test_assess_renders_frames_for_subclass_of_baseline(centered_recording, lane_pilot_metrics):
    class BaselineSubclass(LanePilot, ZeroSteeringPilot):
        pass

    assert assess(BaselineSubclass, centered_recording) == lane_pilot_metrics


@pytest.mark.parametrize(
    ("missing_fields", "expected_reason"), [({"speed_mph": None}, "no speed"), ({"vehicle": Vehicle()}, "geometry")]
)
def test_assess_without_speed_or_geometry_reports_offline_errors(centered_recording, missing_fields, expected_reason):
    recording = replace(centered_recording, **missing_fields)
    metrics = assess(lambda: ScriptedPilot(np.resize(recording.steering + 0.1, 10**4)), recording)
    assert metrics["interventions"] is None
    assert expected_reason in metrics["not_replayed"]
    assert (metrics["mae"], metrics["mse"]) == pytest.approx((0.1, 0.01))
    assert metrics["mae_by_bin"]["left"] == pytest.approx(0.1)


def test_assess_is_finite_with_partly_missing_speed(centered_recording):
    speed_mph = np.r_[np.full(100, np.nan), centered_recording.speed_mph[100:]]
    recording = replace(centered_recording, speed_mph=speed_mph, segments=(range(100), range(100, 300)))
    metrics = assess(LanePilot, recording)
    assert np.isfinite([metrics["mse"], metrics["gain_per_metre"], metrics["mean_offset_m"]]).all()


def test_assess_distinguishes_lane_keeping_only_by_lane_recovery(right_lane_recording):
    right_metrics = assess(create_right_lane_pilot, right_lane_recording)
    nearest_metrics = assess(NearestLanePilot, right_lane_recording)
    assert right_metrics["interventions"] == nearest_metrics["interventions"] == 0
    assert (right_metrics["lane"], right_metrics["lane_places"], right_metrics["lane_returns"]) == ("right", 10, 10)
    assert nearest_metrics["lane_returns"] <= 2
    assert right_metrics["pull"] > 0.4
    assert abs(nearest_metrics["pull"]) < 0.1


def test_score_lane_recovery_has_no_trials_for_centered_driving(centered_recording):
    assert score_lane_recovery(LanePilot(), centered_recording).trial_count == 0


def test_measure_gains_agrees_for_real_and_warped_views_on_flat_ground(centered_recording):
    gains = measure_gains(LanePilot(), centered_recording, centered_recording.rig)
    assert gains.gain_per_meter > 0.1
    assert gains.gain_per_radian > 1
    assert gains.real_to_warped_ratio == pytest.approx(1, abs=0.05)
