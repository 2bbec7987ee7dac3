"""Selects the rows to train on. `inspect` uses the same selection, so that its verdict applies to training."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cloning.recordings.analysis.anomalies import detect_anomalies
from cloning.recordings.analysis.frame_content import get_static_lag
from cloning.recordings.analysis.motion import estimate_motion
from cloning.recordings.recording import ControlSource, Recording, find_true_ranges
from cloning.skipped import SkippedInput, format_count

MODEL_STEERED = "model_steered"
BLANK = "blank"
STATIC = "static"
BAD_DRIVING = "bad_driving"
PARKED = "parked"
STRAIGHT_TOLERANCE = 0.02  # half a degree at the simulator's wheels
_MIN_VARYING_FRACTION = 0.005
_REASON_DESCRIPTIONS = {
    MODEL_STEERED: "steered by a model, not by a person",
    BLANK: "the frame is blank",
    STATIC: "the frames do not change",
    BAD_DRIVING: "bad driving, which `cloning inspect` lists and `drop_suspect=False` keeps",
    PARKED: "the car is parked or reversing",
}
CAMERA_FIX = "Check the camera, its cable and its lens cap, and record again."
_FIXES_BY_REASON = {
    MODEL_STEERED: "Take over on the dashboard while the model drives, or record laps.",
    BLANK: CAMERA_FIX,
    STATIC: f"The car never moves, or the camera is frozen or covered. {CAMERA_FIX}",
    BAD_DRIVING: "Record more driving.",
    PARKED: "The car never moves forward. Record while it drives.",
}


@dataclass(frozen=True, eq=False)
class RowSelection:
    """The rows of `recording` that are excluded from training, by reason."""

    recording: Recording
    dropped: Mapping[str, np.ndarray]  # a row mask for each reason that applies; a row has one reason at most

    @property
    def usable(self) -> np.ndarray:
        """A mask of the rows that are not dropped."""
        return ~np.any([np.zeros(len(self.recording), bool), *self.dropped.values()], axis=0)

    @property
    def dropped_counts(self) -> dict[str, int]:
        return {reason: int(mask.sum()) for reason, mask in self.dropped.items()}

    def list_skipped(self, *reasons: str) -> list[SkippedInput]:
        """Return an entry for each run of rows that is dropped for one of `reasons`."""
        source = self.recording.source
        row_numbers = self.recording.row_numbers
        return [
            SkippedInput(
                source, _REASON_DESCRIPTIONS[reason], "row", int(row_numbers[run.start]), len(run), line_unit="from row"
            )
            for reason, mask in self.dropped.items()
            if reason in reasons
            for run in find_true_ranges(mask)
        ]

    def explain_no_rows(self) -> str:
        """Describe why no row is usable: the count for each reason, and the fix for the most frequent."""
        counts = self.dropped_counts
        reasons = sorted(counts, key=counts.__getitem__, reverse=True)
        causes = "; ".join(
            f"{format_count(counts[reason], 'row')}: {_REASON_DESCRIPTIONS[reason]}" for reason in reasons
        )
        return f"0 of {len(self.recording):,} rows are usable ({causes}). {_FIXES_BY_REASON[reasons[0]]}"


def select_training_rows(recording: Recording, drop_suspect: bool = True, drop_parked: bool = True) -> RowSelection:
    """Assign each unusable row its first applicable reason. `drop_suspect` and `drop_parked` are recipe fields."""
    masks = {MODEL_STEERED: recording.get_control_mask(ControlSource.MODEL)}
    if recording.images:
        motion = estimate_motion(recording)
        masks[BLANK] = motion.is_blank
        masks[STATIC] = _exclude_logged_stops(recording, motion.is_static)
    if drop_suspect:
        masks[BAD_DRIVING] = detect_anomalies(recording).get_certain_mask(len(recording))
    if drop_parked:
        masks[PARKED] = ~recording.get_moving_mask()
    dropped = {}
    is_remaining = np.ones(len(recording), bool)
    for reason, mask in masks.items():
        if (mask & is_remaining).any():
            dropped[reason] = mask & is_remaining
            is_remaining &= ~mask
    return RowSelection(recording, dropped)


def describe_constant_steering(steering: np.ndarray) -> str | None:
    """Return the cause and the fix if nearly all of `steering` is within STRAIGHT_TOLERANCE of its median."""
    median = np.median(steering)
    if np.mean(np.abs(steering - median) > STRAIGHT_TOLERANCE) >= _MIN_VARYING_FRACTION:
        return None
    return (
        f"the steering stays within {STRAIGHT_TOLERANCE} of {median:+z.2f}, so there is nothing to learn. "
        "Record some bends, and check the controller, the steering column and `steering_scale`."
    )


def _exclude_logged_stops(recording: Recording, is_static: np.ndarray) -> np.ndarray:
    """Unflag stops that the logged speed shows, and the slow rows around them, so that `drop_parked` controls them."""
    if recording.speed_mph is None:
        return is_static
    is_unexplained = is_static & (recording.get_moving_mask() | np.isnan(recording.speed_mph))
    for run in find_true_ranges(is_unexplained):
        is_unexplained[run] = len(run) >= get_static_lag(recording.row_interval_s)
    return np.asarray(is_unexplained)
