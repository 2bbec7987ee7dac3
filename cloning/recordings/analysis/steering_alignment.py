"""Cross-correlates logged steering with observed turns, to find the steering's time offset and sign."""

import math
from typing import NamedTuple

import numpy as np

from cloning.recordings.analysis.windows import TimeWindows
from cloning.recordings.recording import ControlSource, Recording
from cloning.recordings.sessions import split_into_logs, split_into_sessions

MIN_ROW_COUNT = 100  # rows with a moving car; fewer give no reliable statistics
MIN_CORRELATION = 0.45
SMOOTHING_WINDOW_S = 0.15
_MAX_SHIFT_S = 10.0
# The range of delays from steering to turn that a real vehicle can have.
_MIN_PLAUSIBLE_LAG_S = -0.15
_MAX_PLAUSIBLE_LAG_S = 0.65


class Alignment(NamedTuple):
    """The time shift at which the steering best matches the turns."""

    shift_rows: int  # positive if the turn follows the steering
    correlation: float  # NaN if there is too little data


def find_alignment(steering: np.ndarray, turn_rad: np.ndarray, windows: TimeWindows) -> Alignment:
    """Return the shift with the strongest correlation of either sign. Rows that are NaN in either input are ignored."""
    is_valid = np.isfinite(turn_rad) & np.isfinite(steering)
    if np.count_nonzero(is_valid) < MIN_ROW_COUNT / 2:
        return Alignment(0, math.nan)
    steering_signal = _compress_outliers(steering, is_valid)
    turn_signal = _compress_outliers(turn_rad, is_valid)
    norm_product = np.linalg.norm(steering_signal) * np.linalg.norm(turn_signal)
    if not norm_product:
        return Alignment(0, math.nan)
    max_shift = min(windows.count_rows(_MAX_SHIFT_S), len(turn_signal) // 10)
    correlations = np.correlate(np.pad(turn_signal, max_shift), steering_signal, "valid") / norm_product
    shifts = np.arange(-max_shift, max_shift + 1)
    # A track of S-curves also correlates at other shifts and with the opposite sign, so those must be clearly better.
    is_plausible = is_plausible_shift(shifts, windows.row_interval_s)
    best_index = np.argmax(np.arctanh(0.99 * np.abs(correlations)) + 0.2 * is_plausible + 0.2 * (correlations > 0))
    return Alignment(int(shifts[best_index]), float(correlations[best_index]))


def is_plausible_shift(shift_rows: int | np.ndarray, row_interval_s: float) -> bool | np.ndarray:
    """Return whether a vehicle's steering lag can explain `shift_rows`, elementwise for an array."""
    lag_s = shift_rows * row_interval_s
    return (lag_s >= _MIN_PLAUSIBLE_LAG_S) & (lag_s <= _MAX_PLAUSIBLE_LAG_S + row_interval_s)


def estimate_steering_signs(recording: Recording, turn_rad: np.ndarray, windows: TimeWindows) -> np.ndarray:
    """Return 1 for each row where positive steering turns right, -1 where it turns left, and 0 if unknown.

    Each session is tested first, then the log of any inconclusive session, then all inconclusive logs together.
    """
    signs = np.zeros(len(recording), int)
    steering = windows.compute_mean(recording.steering, SMOOTHING_WINDOW_S)
    # The drive server logs the command that it sent, so its rows cannot be inverted.
    is_testable = ~recording.get_control_mask(ControlSource.TAKEOVER, ControlSource.MODEL)

    def assign_sign(rows: np.ndarray) -> None:
        rows = rows[is_testable[rows]]
        if len(rows) < MIN_ROW_COUNT or signs[rows].all():
            return
        correlation = find_alignment(steering[rows], turn_rad[rows], windows).correlation
        if abs(correlation) > MIN_CORRELATION:
            signs[rows[signs[rows] == 0]] = np.sign(correlation)

    rows_by_log = split_into_logs(recording)
    for rows in [*split_into_sessions(recording), *rows_by_log]:
        assign_sign(rows)
    if len(rows_by_log) > 1:
        assign_sign(np.flatnonzero(signs == 0))
    return signs


def _compress_outliers(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return a zero-mean signal, saturated by tanh so that outliers cannot dominate. Invalid rows are 0."""
    centered = values - np.median(values[is_valid])
    scale = np.percentile(np.abs(centered[is_valid]), 70) + 0.3 * centered[is_valid].std() + 1e-9
    compressed = np.tanh(centered / scale)
    return np.where(is_valid, compressed - compressed[is_valid].mean(), 0)
