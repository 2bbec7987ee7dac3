import math

import numpy as np
import pytest

from cloning.driving.camera import UNITY_RIG
from cloning.driving.vehicle import UNITY
from cloning.recordings.analysis.calibration import Calibration
from cloning.recordings.analysis.odometry import Odometry
from cloning.recordings.analysis.steering_response import fit_steering_response
from cloning.recordings.recording import Recording

ROW_COUNT = 200
ROW_INTERVAL_S = 0.1
SAMPLED_ROWS = np.arange(20, ROW_COUNT - 20)
STEERING = np.random.default_rng(0).uniform(-1, 1, ROW_COUNT)


def fit_turns(turns_rad):
    """Fit STEERING to `turns_rad`, for a vehicle that moves one camera height per row."""
    time_s = np.arange(ROW_COUNT) * ROW_INTERVAL_S
    recording = Recording("laps", {}, STEERING, None, time_s, (range(ROW_COUNT),), (160, 320), UNITY)
    calibration = Calibration(UNITY_RIG, turns_rad[SAMPLED_ROWS], sideslip=0.5, inlier_fraction=1.0)
    return fit_steering_response(recording, SAMPLED_ROWS, calibration, Odometry(np.ones(ROW_COUNT), 1.0))


@pytest.mark.parametrize("gain", [0.05, -0.05])
def test_fit_steering_response_recovers_gain_bias_and_lag(gain):
    response = fit_turns(gain * (np.roll(STEERING, 2) - 0.1))
    assert response.turn_deg_s == pytest.approx(math.degrees(gain / ROW_INTERVAL_S), rel=0.01)
    assert response.steering_bias == pytest.approx(0.1, abs=0.005)
    assert response.lag_s == pytest.approx(2 * ROW_INTERVAL_S, abs=0.01)


def test_fit_steering_response_rejects_uncorrelated_turns():
    assert fit_turns(np.random.default_rng(1).uniform(-0.05, 0.05, ROW_COUNT)) is None
