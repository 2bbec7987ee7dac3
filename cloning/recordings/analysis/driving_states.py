"""Per-row detectors of abnormal driving, from image motion and the logged controls. Each returns a row mask."""

import math
from dataclasses import dataclass

import numpy as np

from cloning.recordings.analysis.motion import Motion
from cloning.recordings.analysis.optical_flow import REPEATED_FRAME_THRESHOLD
from cloning.recordings.analysis.regression import fit_robust_linear
from cloning.recordings.analysis.steering_alignment import MIN_ROW_COUNT
from cloning.recordings.analysis.windows import TimeWindows
from cloning.recordings.recording import Recording

LEAD_IN_S = 1.0  # before an incident, during which the steering is already wrong
_MIN_ZOOM = 1e-3
# The accepted range of the turn per unit of steering, relative to the fitted gain, since speed and grip vary.
_MIN_RELATIVE_GAIN = 0.45
_MAX_RELATIVE_GAIN = 2.2
_MIN_REFERENCE_SPEED_MPH = 15  # a slower car can stop abruptly without an impact


@dataclass(frozen=True, eq=False)
class DrivingStates:
    """The vehicle's state in each row, as its frames show it."""

    is_forward: np.ndarray
    is_reversing: np.ndarray
    is_stationary: np.ndarray
    is_carried: np.ndarray
    is_slow: np.ndarray  # stationary, or under a quarter of the median forward speed
    relative_speed: np.ndarray  # 1 at the median forward speed


def classify_driving_states(recording: Recording, motion: Motion, windows: TimeWindows) -> DrivingStates | None:
    """Classify each row. Return None if too few rows show forward motion to give a reference speed."""
    # A camera that is slower than the log repeats frames, and those pairs carry no information about speed.
    is_informative = (motion.frame_difference > REPEATED_FRAME_THRESHOLD) & ~motion.is_blank
    zoom = np.where(is_informative, motion.zoom, np.nan)
    parallax = np.where(is_informative, motion.parallax_rad, np.nan)
    mean_zoom = windows.compute_mean(zoom.clip(-0.1, 0.1), 0.8)
    mean_parallax = windows.compute_mean(parallax, 0.8)
    # Textureless or synthetic images change without expanding.
    is_expanding = (mean_zoom > _MIN_ZOOM) & (mean_zoom > 0.4 * mean_parallax)
    is_changing = mean_parallax > _MIN_ZOOM
    if is_expanding.sum() < max(MIN_ROW_COUNT / 2, 0.35 * float(is_changing.sum())):
        return None

    relative_zoom = zoom / _compute_percentile(mean_zoom[is_expanding])
    relative_parallax = parallax / _compute_percentile(parallax[is_expanding])
    mean_relative_zoom = windows.compute_mean(relative_zoom, 0.8)
    # The sign is decided by vote, since aliasing on a row of posts gives a large negative zoom for a frame or two.
    is_contracting = (windows.compute_mean(np.sign(relative_zoom), 0.6) < -0.5) & (mean_relative_zoom < -0.1)
    is_reversing = windows.drop_short_runs(is_contracting, 0.7)
    is_reversing |= windows.drop_short_runs(is_contracting & detect_braking(recording), 0.2)
    is_stationary = _detect_stationary(motion, relative_zoom, relative_parallax, windows) & ~is_reversing
    is_carried = _detect_carried(motion, ~(is_stationary | motion.is_blank), windows)
    return DrivingStates(
        is_forward=~(is_stationary | is_reversing | is_carried | motion.is_blank),
        is_reversing=is_reversing,
        is_stationary=is_stationary,
        is_carried=is_carried,
        is_slow=is_stationary | (mean_relative_zoom < 0.25),
        relative_speed=windows.compute_mean(relative_parallax, 0.5),
    )


def detect_braking(recording: Recording) -> np.ndarray:
    """Flag braking or reverse throttle, which logs do not distinguish."""
    return np.zeros(len(recording), bool) if recording.throttle is None else recording.throttle < 0


def detect_stuck(recording: Recording, states: DrivingStates, windows: TimeWindows) -> np.ndarray:
    """Flag a vehicle that is stationary for at least 1 s while its controls are active."""
    return windows.drop_short_runs(states.is_stationary & _detect_active_controls(recording, windows), 1.0)


def detect_turn_mismatch(
    steering: np.ndarray, turn_rad: np.ndarray, states: DrivingStates, windows: TimeWindows
) -> np.ndarray:
    """Flag forward rows in which `turn_rad` is outside the range that `steering` predicts."""
    is_fitted = states.is_forward & np.isfinite(turn_rad + steering)
    # Regressing steering on the turn, and not the reverse, makes wrong labels outliers instead of leverage points.
    design = np.column_stack([turn_rad, np.ones(len(turn_rad))])[is_fitted]
    gain, steering_bias = fit_robust_linear(design, steering[is_fitted], min_residual_scale=0.02)
    observed = gain * turn_rad
    commanded = steering - steering_bias
    weakest = _MIN_RELATIVE_GAIN * np.minimum(states.relative_speed, 1) * commanded
    strongest = _MAX_RELATIVE_GAIN * commanded
    errors = np.abs(observed - np.clip(observed, np.minimum(weakest, strongest), np.maximum(weakest, strongest)))
    mean_errors = windows.compute_mean(np.where(states.is_forward, np.minimum(errors, 0.5), np.nan), 1.0)
    threshold = max(0.11, 4 * _compute_percentile(mean_errors, 70))
    return windows.drop_short_runs(states.is_forward & (mean_errors > threshold), 1.0)


def detect_impacts(recording: Recording, windows: TimeWindows) -> np.ndarray:
    """Flag the rows that lead up to losing most of the logged speed within 0.3 s, without braking."""
    is_impact = np.zeros(len(recording), bool)
    if recording.speed_mph is None or recording.throttle is None:
        return is_impact
    lag_rows = windows.count_rows(0.3)
    max_loss_mph = max(_compute_percentile(recording.speed_mph, 98), _MIN_REFERENCE_SPEED_MPH) / 3
    is_unbraked = ~(windows.compute_mean(detect_braking(recording).astype(float), 0.6) > 0)
    for segment in recording.segments:
        initial_mph = recording.speed_mph[segment[:-lag_rows]]
        final_mph = recording.speed_mph[segment[lag_rows:]]
        is_abrupt_stop = (initial_mph - final_mph > max_loss_mph) & (final_mph < initial_mph / 3)
        for index in np.flatnonzero(is_abrupt_stop & is_unbraked[segment[lag_rows:]]).tolist():
            is_impact[segment[max(0, index - windows.count_rows(LEAD_IN_S)) : index + lag_rows]] = True
    return is_impact


def detect_off_road(motion: Motion, states: DrivingStates, windows: TimeWindows) -> np.ndarray:
    """Flag rows in which the hue of the ground differs from the road's. Log space makes hue independent of exposure."""
    log_color = np.log(motion.ground_color + 24)
    hue = log_color - log_color.mean(axis=1, keepdims=True)
    hue_change = hue - [_compute_percentile(channel) for channel in hue[states.is_forward].T]
    hue_distance = np.abs(hue_change).sum(axis=1)
    # Shade is lit by the sky, so it is darker and bluer than the road.
    is_darker = log_color.mean(axis=1) < _compute_percentile(log_color[states.is_forward])
    is_shaded = (hue_change.argmax(axis=1) == 2) & is_darker
    is_outlier = (hue_distance > max(0.22, 5 * _compute_percentile(hue_distance[states.is_forward]))) & ~is_shaded
    return windows.drop_short_runs(windows.compute_mean(is_outlier.astype(float), 0.5) > 0.5, 1.0)


def _detect_stationary(
    motion: Motion, relative_zoom: np.ndarray, relative_parallax: np.ndarray, windows: TimeWindows
) -> np.ndarray:
    """Flag rows in which the image barely changes, or only vibrates."""
    mean_difference = windows.compute_mean(motion.frame_difference, 0.5)
    is_unchanged = mean_difference < 0.1 * _compute_percentile(mean_difference, 75)
    has_no_zoom = np.abs(windows.compute_mean(relative_zoom.clip(-0.3, 0.3), 0.6)) < 0.1
    has_low_parallax = windows.compute_mean(np.minimum(relative_parallax, 0.7), 0.5) < 0.45
    is_turning = np.abs(windows.compute_mean(motion.turn_rad.clip(-0.01, 0.01), 0.6)) > 0.004
    return is_unchanged | (has_no_zoom & has_low_parallax & ~is_turning)


def _detect_carried(motion: Motion, is_moving: np.ndarray, windows: TimeWindows) -> np.ndarray:
    """Flag rows with far more pitch and roll than the other `is_moving` rows, or with far fewer tracked corners."""
    tilt_rad = windows.compute_mean(np.minimum(np.hypot(motion.pitch_rad, motion.roll_rad), 0.15), 1.0)
    is_new_frame = motion.frame_difference > REPEATED_FRAME_THRESHOLD
    tracked_fraction = windows.compute_mean(np.where(is_new_frame, motion.tracked_fraction, np.nan), 1.0)
    is_tilting = tilt_rad > max(0.03, 3.5 * _compute_percentile(tilt_rad[is_moving], 70))
    is_tracking_lost = tracked_fraction < 0.35 * _compute_percentile(tracked_fraction[is_moving])
    return windows.drop_short_runs(is_tilting | is_tracking_lost, 1.5)


def _detect_active_controls(recording: Recording, windows: TimeWindows) -> np.ndarray:
    """Flag rows whose logged steering, speed or throttle shows an attempt to drive, as opposed to parking."""
    is_active = np.abs(recording.steering - np.median(recording.steering)) > 0.2
    if recording.speed_mph is not None:
        is_active |= recording.speed_mph > 0.1 * np.nanmax(recording.speed_mph)
    if recording.throttle is None:
        return np.ones(len(recording), bool) if recording.speed_mph is None else is_active
    throttle = np.abs(np.nan_to_num(recording.throttle))
    is_active |= throttle > 0.5 * np.median(throttle[throttle > 0] if throttle.any() else 0)
    return windows.compute_mean(is_active.astype(float), 0.5) > 0.4


def _compute_percentile(values: np.ndarray, percentile: float = 50) -> float:
    """Return a percentile of the finite `values`, by default the median. Return NaN if there are none."""
    finite_values = values[np.isfinite(values)]
    return float(np.percentile(finite_values, percentile)) if len(finite_values) else math.nan
