"""Tests in replay whether a pilot returns to the human's lane from the opposite lane."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cloning.driving.pilot import LANE_RETURN_TIMEOUT_S, LANE_RETURN_TRIAL_COUNT, MirroredPilot, Pilot
from cloning.evaluation.replay_rollout import ReplayOptions, ReplayRollout
from cloning.recordings.analysis.lanes import LANE_SIGNS, classify_lane, estimate_lane_offsets
from cloning.recordings.recording import Recording

_MIN_TRIAL_LENGTH_WHEELBASES = 7  # a lane change needs distance as well as time
# The target is just past the road's center, as a multiple of the lane offset. At a larger offset, the reprojected frame
# no longer contains the far road edge.
_TARGET_OFFSET_FACTOR = -1.25


@dataclass(frozen=True)
class LaneRecoveryScore:
    """How often a pilot that starts in the wrong lane crosses back."""

    lane: str  # the human's: "left", "right" or "middle"
    trial_count: int
    return_count: int  # trials in which it crossed back within `LANE_RETURN_TIMEOUT_S`

    def to_dict(self) -> dict[str, Any]:
        return {"lane": self.lane, "lane_places": self.trial_count, "lane_returns": self.return_count}


def score_lane_recovery(
    pilot: Pilot, recording: Recording, segments: Sequence[range] | None = None, delay_ms: float = 0
) -> LaneRecoveryScore:
    """Replay the mirrored recording, in which the human drives in the wrong lane, and count the returns.

    Reprojecting by a whole lane would not work: a model that accepts either lane still steers away from the artifacts.
    """
    segments = segments or recording.segments
    lane_offsets_m = estimate_lane_offsets(recording)
    lane = classify_lane(lane_offsets_m[np.concatenate(segments)])
    trials = _select_trials(recording, segments, is_in_lane=lane_offsets_m * LANE_SIGNS[lane] > 0)

    rollout = ReplayRollout(recording, ReplayOptions(delay_ms=delay_ms))
    mirrored_pilot = MirroredPilot(pilot, recording.vehicle.steering_bias)
    return_count = 0
    for rows in trials:
        target_offset_m = _TARGET_OFFSET_FACTOR * float(lane_offsets_m[rows.start])
        return_count += rollout.drive_to_offset(mirrored_pilot, rows, target_offset_m)
    return LaneRecoveryScore(lane, len(trials), return_count)


def _select_trials(recording: Recording, segments: Sequence[range], is_in_lane: np.ndarray) -> list[range]:
    """Return evenly spaced row ranges that start where `is_in_lane` is true and are long enough for a lane change."""
    times_s = np.cumsum(recording.compute_row_durations())
    positions_m = np.cumsum(recording.compute_row_distances())
    min_length_m = _MIN_TRIAL_LENGTH_WHEELBASES * recording.vehicle.wheelbase_m
    candidates: list[range] = []
    for segment in segments:
        starts = np.array(segment)
        stops = np.searchsorted(times_s, times_s[starts] + LANE_RETURN_TIMEOUT_S)
        is_within_segment = stops < segment.stop
        starts = starts[is_within_segment]
        stops = stops[is_within_segment]
        is_valid = (positions_m[stops] - positions_m[starts] > min_length_m) & is_in_lane[starts]
        candidates += map(range, starts[is_valid], stops[is_valid])
    if not candidates:
        return []
    indices = np.unique(np.linspace(0, len(candidates) - 1, LANE_RETURN_TRIAL_COUNT).astype(int))
    return [candidates[index] for index in indices]
