"""Checks the sign of each log's steering against the turns in that log's frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cloning.recordings.analysis.anomalies import detect_anomalies
from cloning.recordings.formatting import join_truncated
from cloning.recordings.recording import Recording
from cloning.recordings.sessions import describe_rows, split_into_sessions

_PROBE_ROW_COUNT = 400
_MIN_SESSION_PROBE_ROW_COUNT = 200


def has_fixed_sign(recording: Recording) -> bool:
    """Return whether positive steering is known to turn right, as in Unity. Any other car may be built either way."""
    return recording.rig is not None and not recording.vehicle.is_measured


def find_inverted_rows(recording: Recording) -> np.ndarray:
    """Flag the rows of each log whose frames turn left where its steering is positive."""
    return _get_signs(recording) < 0


def correct_steering_sign(recording: Recording) -> Recording:
    """Negate the inverted logs of a car that `has_fixed_sign`. Return `recording` itself if there are none."""
    if not has_fixed_sign(recording):
        return recording
    is_inverted = find_inverted_rows(recording)
    if not is_inverted.any():
        return recording
    return replace(recording, steering=np.where(is_inverted, -recording.steering, recording.steering))


def needs_sign_check(recording: Recording) -> bool:
    """Return whether a sample of any session fails to confirm its sign. Sampling avoids a pass over every frame."""
    sessions = split_into_sessions(recording)
    if len(sessions) == 1 and not has_fixed_sign(recording):
        return False
    probe_row_count = max(_PROBE_ROW_COUNT // len(sessions), _MIN_SESSION_PROBE_ROW_COUNT)
    for rows in sessions:
        start = max(0, len(rows) - probe_row_count) // 2
        if not detect_anomalies(recording.select_rows(rows[start : start + probe_row_count])).is_correlated:
            return True
    return False


def describe_sign_conflict(recordings: Sequence[Recording]) -> str | None:
    """Name the logs on both sides if positive steering turns right in some and left in others."""
    names_by_sign: dict[int, list[str]] = {1: [], -1: []}
    for recording in recordings:
        signs = _get_signs(recording)
        # The vehicle's sign pools every log, so it is valid only if the logs do not conflict with each other.
        if _has_observed_vehicle(recording) and not (signs.min() < 0 < signs.max()):
            signs = np.full(len(recording), np.sign(recording.vehicle.full_lock_deg))
        for sign, names in names_by_sign.items():
            if (signs == sign).any():
                names.append(describe_rows(recording, signs == sign))
    if not all(names_by_sign.values()):
        return None
    return (
        f"positive steering turns right in {join_truncated(names_by_sign[1])} and left in "
        f"{join_truncated(names_by_sign[-1])}, so one model cannot learn both; negate the steering in the log that is "
        "inverted"
    )


def _get_signs(recording: Recording) -> np.ndarray:
    """Return the steering sign of each row, with 0 for unknown."""
    signs = detect_anomalies(recording).steering_signs
    return np.zeros(len(recording)) if signs is None else signs


def _has_observed_vehicle(recording: Recording) -> bool:
    """Return False for an unknown vehicle, and for a vehicle that `unify_vehicles` copied from another recording."""
    return recording.rig is not None and (recording.measurement is None or recording.measurement.response is not None)
