"""Detects bad driving, and steering that does not match its frames, by comparing the log with the image motion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from cloning.recordings.analysis.driving_states import (
    LEAD_IN_S,
    classify_driving_states,
    detect_braking,
    detect_impacts,
    detect_off_road,
    detect_stuck,
    detect_turn_mismatch,
)
from cloning.recordings.analysis.motion import estimate_motion
from cloning.recordings.analysis.steering_alignment import (
    MIN_CORRELATION,
    MIN_ROW_COUNT,
    SMOOTHING_WINDOW_S,
    estimate_steering_signs,
    find_alignment,
    is_plausible_shift,
)
from cloning.recordings.analysis.windows import TimeWindows
from cloning.recordings.recording import Recording, find_true_ranges

STUCK = "stuck"
REVERSING = "reversing"
CRASH = "crash"
CARRIED = "carried"
OFF_ROAD = "off road"
REASONS = (STUCK, REVERSING, CRASH, CARRIED, OFF_ROAD)
_MAX_CHANCE_CORRELATION = 0.3
_MIN_STEERING_STD = 0.03
_MAX_LEAD_IN_S = 3.0
_MIN_RECOVERY_S = 2.0  # with less normal driving between them, two anomalies are one incident


@dataclass(frozen=True)
class Anomaly:
    """A range of row indices with abnormal driving."""

    rows: range
    reason: str  # a value in REASONS

    @property
    def is_certain(self) -> bool:
        """False for off-road rows, since ground of another color may be a bridge or a deliberate recovery."""
        return self.reason != OFF_ROAD


@dataclass(frozen=True, eq=False)
class AnomalyReport:
    """The result of `detect_anomalies`. The defaults mean that the recording could not be analyzed."""

    anomalies: tuple[Anomaly, ...] = ()
    steering_correlation: float = math.nan  # with the observed turns, at the best time shift
    steering_offset_s: float = 0.0  # how long after its turn the steering is logged; 0 if a vehicle's lag explains it
    steering_signs: np.ndarray | None = None  # as `estimate_steering_signs` returns them

    @property
    def is_correlated(self) -> bool:
        return self.steering_correlation > MIN_CORRELATION

    @property
    def is_uncorrelated(self) -> bool:
        return abs(self.steering_correlation) < _MAX_CHANCE_CORRELATION

    def get_certain_mask(self, row_count: int) -> np.ndarray:
        """Return a mask of length `row_count` that selects the rows of the certain anomalies."""
        mask = np.zeros(row_count, bool)
        for anomaly in self.anomalies:
            mask[anomaly.rows] = anomaly.is_certain
        return mask


@lru_cache(maxsize=64)
def detect_anomalies(recording: Recording) -> AnomalyReport:
    """Find the anomalous rows of `recording`, and check its steering against the turns in its frames."""
    if len(recording.images.get("center", ())) < MIN_ROW_COUNT:
        return AnomalyReport()
    if recording.measurement and recording.measurement.upside_down:
        return AnomalyReport()  # the turns would be negated, and the sky would be sampled as the ground
    windows = TimeWindows(recording)
    motion = estimate_motion(recording)
    states = classify_driving_states(recording, motion, windows)
    if states is None:
        return AnomalyReport()

    turn_rad = windows.compute_mean(motion.turn_rad.clip(-0.25, 0.25), SMOOTHING_WINDOW_S)
    forward_turn_rad = np.where(states.is_forward, turn_rad, np.nan)
    signs = estimate_steering_signs(recording, forward_turn_rad, windows)
    if signs.min() < 0 < signs.max():  # without this, the logs of the minority sign would be detected as crashes
        recording = replace(recording, steering=np.where(signs < 0, -recording.steering, recording.steering))
    smoothed_steering = windows.compute_mean(recording.steering, SMOOTHING_WINDOW_S)
    shift_rows, correlation = find_alignment(smoothed_steering, forward_turn_rad, windows)

    is_crash = detect_impacts(recording, windows)
    steering_offset_s = 0.0
    if abs(correlation) > MIN_CORRELATION:
        aligned_steering = windows.compute_mean(np.roll(recording.steering, shift_rows), SMOOTHING_WINDOW_S)
        is_crash |= detect_turn_mismatch(aligned_steering, turn_rad, states, windows)
        if not is_plausible_shift(shift_rows, windows.row_interval_s):
            steering_offset_s = -shift_rows * windows.row_interval_s
    elif states.is_forward.sum() < 3 * MIN_ROW_COUNT or recording.steering.std() < _MIN_STEERING_STD:
        correlation = math.nan  # with so little steering, a weak correlation is inconclusive

    masks = {  # in increasing order of priority
        OFF_ROAD: detect_off_road(motion, states, windows),
        CRASH: is_crash,
        STUCK: detect_stuck(recording, states, windows),
        REVERSING: states.is_reversing,
        CARRIED: states.is_carried,
    }
    masks = {reason: mask & ~motion.is_blank for reason, mask in masks.items()}
    anomalies = _group_anomalies(recording, masks, states.is_slow, windows)
    return AnomalyReport(anomalies, correlation, steering_offset_s, signs)


def _group_anomalies(
    recording: Recording, masks: Mapping[str, np.ndarray], is_slow: np.ndarray, windows: TimeWindows
) -> tuple[Anomaly, ...]:
    """Convert row `masks` to ranges in row order. Where masks overlap, the later one sets the reason."""
    reasons = np.full(len(recording), "", object)
    for reason, mask in masks.items():
        reasons[mask] = reason
    is_braking = detect_braking(recording)
    anomalies = []
    for segment in recording.segments:
        rows = slice(segment.start, segment.stop)
        segment_reasons = reasons[rows]
        _extend_incidents(segment_reasons, recording.steering[rows], is_slow[rows], is_braking[rows], windows)
        for reason in REASONS:
            runs = find_true_ranges(segment_reasons == reason)
            anomalies += [Anomaly(segment[run.start : run.stop], reason) for run in runs]
    return tuple(sorted(anomalies, key=lambda anomaly: anomaly.rows.start))


def _extend_incidents(
    reasons: np.ndarray, steering: np.ndarray, is_slow: np.ndarray, is_braking: np.ndarray, windows: TimeWindows
) -> None:
    """Extend each incident in one segment's `reasons`, in place, from its lead-in until normal speed resumes."""
    for gap in find_true_ranges((reasons == "") | (reasons == OFF_ROAD)):
        previous_reason = reasons[gap.start - 1] if gap.start else ""
        next_reason = reasons[gap.stop] if gap.stop < len(reasons) else ""
        moving_offsets = np.flatnonzero(~is_slow[gap])
        if len(moving_offsets) < windows.count_rows(_MIN_RECOVERY_S) and (previous_reason or next_reason):
            reasons[gap] = previous_reason or next_reason
            continue
        if previous_reason:
            reasons[gap[: moving_offsets[0]]] = previous_reason
        if next_reason in (STUCK, REVERSING):
            start = _find_lead_in_start(steering[gap[: moving_offsets[-1] + 1]], reasons[gap] == OFF_ROAD, windows)
            reasons[gap[start:]] = next_reason if is_braking[gap[start]] else CRASH


def _find_lead_in_start(steering: np.ndarray, is_off_road: np.ndarray, windows: TimeWindows) -> int:
    """Return the index at which an incident at the end of `steering` began.

    That is LEAD_IN_S before the end, extended back through rows that hold a large steering angle or are off the road.
    """
    start = max(0, len(steering) - windows.count_rows(LEAD_IN_S))
    is_held = (np.abs(steering - steering[start]) < 0.15) & (np.abs(steering) > 0.25)
    is_held[: -windows.count_rows(_MAX_LEAD_IN_S)] = False
    while start and (is_held[start - 1] or is_off_road[start - 1]):
        start -= 1
    return start
