"""Closed-loop replay, checked against the geometry of the synthetic road."""

from dataclasses import replace

import numpy as np
import pytest

from cloning.driving.pilot import ZeroSteeringPilot
from cloning.errors import CloningError
from cloning.evaluation.reference_path import compute_smoothed_path_offsets
from cloning.evaluation.replay import replay, replay_concurrently
from cloning.evaluation.replay_rollout import ReplayOptions
from cloning.files.paths import get_shipped_model_path
from cloning.steering.pilot import open_model
from tests.evaluation.support import ScriptedPilot
from tests.synthetic_road import LanePilot

ROW_COUNT = 300
SPEED_M_S = 20 * 0.44704
WHEELBASE_M = 2.87
MAX_WHEEL_ANGLE_DEG = 25
STEERING_LAG_S = 0.1


def replay_constant_steering(recording, steering, delay_ms=0):
    """Return the moments of a pilot that holds `steering` while the human drives straight."""
    moments = []
    straight_recording = replace(recording, steering=np.zeros(ROW_COUNT))
    replay(lambda: ScriptedPilot([steering] * ROW_COUNT), straight_recording, moments.append, delay_ms=delay_ms)
    return moments


def test_replay_of_human_steering_has_no_interventions(centered_recording):
    score = replay(lambda: ScriptedPilot(centered_recording.steering), centered_recording)
    assert (score.interventions, score.autonomy, score.mean_offset_m) == (0, 1, 0)
    assert score.distance_m == pytest.approx(29.9 * SPEED_M_S)


def test_replay_scores_corrective_pilot_above_baseline(centered_recording):
    assert replay(LanePilot, centered_recording).interventions == 0
    assert replay(ZeroSteeringPilot, centered_recording).interventions >= 8


def test_replay_with_partial_rendering_matches_full_rendering(centered_recording):
    model = open_model(get_shipped_model_path("steering"))
    assert len(model.pilot().rows_read) < 100
    partial_score = replay(model.pilot, centered_recording, stretches=[range(60)])
    full_score = replay(model.pilot, centered_recording, lambda moment: None, stretches=[range(60)])
    assert partial_score.mean_offset_m == pytest.approx(full_score.mean_offset_m, abs=1e-3)


def test_replay_of_constant_error_follows_circular_arc(centered_recording):
    first_failure = next(moment for moment in replay_constant_steering(centered_recording, 0.1) if moment.failed)
    radius_m = WHEELBASE_M / np.tan(np.radians(0.1 * MAX_WHEEL_ANGLE_DEG))
    assert first_failure.offset_m > 2
    assert first_failure.distance_m == pytest.approx(np.sqrt(2 * radius_m * 2), abs=1.5)


@pytest.mark.parametrize("delay_ms", [0, 130, 500])
def test_replay_shifts_trajectory_by_delay(centered_recording, delay_ms):
    moments = replay_constant_steering(centered_recording, 0.05, delay_ms)
    active_s = np.maximum(0, np.arange(1, 21) / 10 - delay_ms / 1000)
    # The step response of the first-order steering lag, integrated twice.
    transient_s2 = STEERING_LAG_S**2 * (1 - np.exp(-active_s / STEERING_LAG_S))
    double_integral_s2 = active_s**2 / 2 - STEERING_LAG_S * active_s + transient_s2
    curvature = np.tan(np.radians(0.05 * MAX_WHEEL_ANGLE_DEG)) / WHEELBASE_M
    expected_offsets_m = curvature * SPEED_M_S**2 * double_integral_s2
    assert [moment.offset_m for moment in moments[:20]] == pytest.approx(expected_offsets_m, abs=0.015)


def test_replay_resets_pose_between_segments_without_intervention(centered_recording):
    segments = tuple(range(start, start + 10) for start in range(0, ROW_COUNT, 10))
    assert replay(ZeroSteeringPilot, replace(centered_recording, segments=segments)).interventions == 0


def test_replay_score_is_independent_of_thread_count(centered_recording):
    recording = replace(centered_recording, segments=(range(150), range(150, ROW_COUNT)))
    assert replay(LanePilot, recording, threads=2) == replay(LanePilot, recording)


def test_replay_counts_human_swerve_only_if_strict(centered_recording):
    positions_m = np.arange(ROW_COUNT) * SPEED_M_S / 10
    swerve_offsets_m = 2.5 * np.exp(-(((positions_m - 130) / 9) ** 2))
    curvature = np.gradient(np.gradient(swerve_offsets_m, positions_m), positions_m)
    steering = np.arctan(curvature * WHEELBASE_M) / np.radians(MAX_WHEEL_ANGLE_DEG)
    recording = replace(centered_recording, steering=steering)
    assert replay(ZeroSteeringPilot, recording).interventions == 0
    assert replay(ZeroSteeringPilot, recording, strict=True).interventions > 0


def test_compute_smoothed_path_offsets_preserves_constant_curvature():
    assert np.abs(compute_smoothed_path_offsets(np.full(200, 0.045), np.ones(200))).max() < 0.01


def test_replay_rejects_nan_steering(centered_recording):
    with pytest.raises(CloningError, match="not a number"):
        replay(lambda: ScriptedPilot([np.nan]), centered_recording)


def test_replay_rejects_negative_delay(centered_recording):
    with pytest.raises(CloningError, match="delay_ms"):
        replay(ZeroSteeringPilot, centered_recording, delay_ms=-1)


def test_replay_excludes_segments_without_speed(centered_recording):
    speed_mph = np.r_[np.full(100, np.nan), centered_recording.speed_mph[100:]]
    recording = replace(centered_recording, speed_mph=speed_mph, segments=(range(100), range(100, ROW_COUNT)))
    assert replay(LanePilot, recording) == replay(LanePilot, centered_recording, stretches=[range(100, ROW_COUNT)])
    with pytest.raises(CloningError, match="no speed"):
        replay(LanePilot, recording, stretches=[range(100)])


def test_replay_concurrently_matches_replay_and_isolates_errors(centered_recording):
    segments = [range(12), range(12, 24)]
    pilots = [LanePilot(), LanePilot(40), ScriptedPilot([np.nan])]
    *scores, error = replay_concurrently(pilots, centered_recording, ReplayOptions(segments=segments), [None] * 3)
    assert scores == [
        replay(LanePilot, centered_recording, stretches=segments),
        replay(lambda: LanePilot(40), centered_recording, stretches=segments),
    ]
    assert isinstance(error, CloningError)
    assert "not a number" in str(error)
