"""Fits a vehicle's steering gain, bias and lag to the turns and displacements that its frames show."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from cloning.recordings.analysis.calibration import Calibration
from cloning.recordings.analysis.camera_estimation import count_history_rows
from cloning.recordings.analysis.odometry import Odometry
from cloning.recordings.measurement import SteeringResponse
from cloning.recordings.recording import Recording

_DELAYS_S = np.arange(0, 0.4, 0.02).tolist()
_TIME_CONSTANTS_S = np.arange(0, 0.3, 0.02).tolist()
_SPEED_SMOOTHING_S = 0.25  # frames are unevenly spaced, and some repeat
_INLIER_FRACTION = 0.9  # the pairs with the largest residuals may show a crash, a skid or a carried car
_MIN_CORRELATION = 0.5
_MAX_AHEAD_OF_AXLE_HEIGHTS = 3


class _ResponseFit(NamedTuple):
    """The model `turn = (gain * wheel_angle + drift) * displacement`. Instances compare by `correlation` first."""

    correlation: float
    gain: float
    drift: float
    delay_s: float
    time_constant_s: float


def compute_speeds(recording: Recording, displacements: np.ndarray) -> np.ndarray:
    """Return the smoothed speed of each row in camera heights per second, with 0 in reverse."""
    durations_s = recording.compute_row_durations()
    speeds = np.zeros(len(recording))
    radius = math.ceil(_SPEED_SMOOTHING_S / recording.row_interval_s)
    window = np.bartlett(2 * radius + 1)
    for segment in recording.segments:
        distances = np.convolve(displacements[segment], window)[radius:-radius]
        times_s = np.convolve(durations_s[segment], window)[radius:-radius]
        speeds[segment] = np.maximum(distances, 0) / np.maximum(times_s, 1e-9)
    return speeds


def fit_steering_response(
    recording: Recording, rows: np.ndarray, calibration: Calibration, odometry: Odometry
) -> SteeringResponse | None:
    """Fit the turn after each of `rows` by grid search over the lag. Return None for a weak correlation."""
    row_interval_s = recording.row_interval_s
    displacements = odometry.displacements[rows]
    steering_history = recording.steering[rows[:, None] - np.arange(count_history_rows(recording) + 1)]
    fits = []
    for delay_s, time_constant_s in itertools.product(_DELAYS_S, _TIME_CONSTANTS_S):
        wheel_angles = _simulate_wheel_angles(steering_history, row_interval_s, delay_s, time_constant_s)
        design = np.column_stack([wheel_angles * displacements, displacements])
        residuals = np.abs(design @ np.linalg.lstsq(design, calibration.turns_rad)[0] - calibration.turns_rad)
        is_inlier = residuals <= np.quantile(residuals, _INLIER_FRACTION)
        inlier_turns_rad = calibration.turns_rad[is_inlier]
        gain, drift = np.linalg.lstsq(design[is_inlier], inlier_turns_rad)[0].tolist()
        has_variation = min(wheel_angles[is_inlier].std(), 10 * inlier_turns_rad.std()) > 1e-3
        if has_variation and abs(drift) < abs(gain):
            correlation = float(np.corrcoef(design[is_inlier] @ (gain, drift), inlier_turns_rad)[0, 1])
            fits.append(_ResponseFit(correlation, gain, drift, delay_s, time_constant_s))
    best_fit = max(fits, default=None)
    median_speed = float(np.median(compute_speeds(recording, odometry.displacements)[rows]))
    if best_fit is None or best_fit.correlation < _MIN_CORRELATION or not median_speed:
        return None
    # Any point that moves along an arc has a sideslip of 0.5. The excess comes from the distance ahead of the axle.
    ahead_of_axle_heights = (calibration.sideslip - 0.5) * float(np.median(displacements))
    return SteeringResponse(
        turn_deg_s=math.degrees(best_fit.gain * median_speed),
        steering_bias=-best_fit.drift / best_fit.gain,
        lag_s=best_fit.delay_s + best_fit.time_constant_s,
        smoothing_s=best_fit.time_constant_s,
        correlation=best_fit.correlation,
        speed_heights_s=median_speed,
        ahead_of_axle_heights=min(max(ahead_of_axle_heights, 0), _MAX_AHEAD_OF_AXLE_HEIGHTS),
        observed_fraction=odometry.observed_fraction,
    )


def _simulate_wheel_angles(
    steering_history: np.ndarray, row_interval_s: float, delay_s: float, time_constant_s: float
) -> np.ndarray:
    """Filter `steering_history`, whose columns go back in time, through a dead time and a first-order lag."""
    ages_s = np.arange(steering_history.shape[1] + 1) * row_interval_s
    active_s = np.maximum(ages_s - delay_s, 0)
    step_response_integral = active_s - time_constant_s * -np.expm1(-active_s / (time_constant_s + 1e-9))
    step_response = np.diff(step_response_integral) / row_interval_s  # averaged over each row
    return np.asarray(steering_history @ np.diff(step_response, prepend=0) / max(step_response[-1], 1e-9))
