"""Checks recordings for defects that would corrupt training, and drops their unusable rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.recordings.advice import describe_misalignment
from cloning.recordings.analysis.orientation import UPSIDE_DOWN_FIX
from cloning.recordings.analysis.steering_sign import (
    correct_steering_sign,
    describe_sign_conflict,
    find_inverted_rows,
    needs_sign_check,
)
from cloning.recordings.analysis.vehicle_estimation import describe_upside_down
from cloning.recordings.formatting import join_truncated
from cloning.recordings.recording import ControlSource, Recording
from cloning.recordings.selection import PARKED, RowSelection, describe_constant_steering, select_training_rows
from cloning.recordings.sessions import describe_rows
from cloning.skipped import report_skipped

logger = logging.getLogger(__name__)

MAX_CORRECTION_ROWS = 600  # about half a lap; a longer recording has enough weight without oversampling


def drop_unusable_rows(recording: Recording, drop_suspect: bool) -> Recording:
    """Drop the unusable rows, except parked ones: the sampler skips those, so that a stop does not end a segment."""
    return recording.drop_rows(~select_training_rows(recording, drop_suspect, drop_parked=False).usable)


def filter_recordings(recordings: Sequence[Recording], drop_suspect: bool) -> list[Recording]:
    """Drop and report the rows that `drop_unusable_rows` would, and omit the recordings that are left empty."""
    if recordings and all(recording.get_control_mask(ControlSource.MODEL).all() for recording in recordings):
        raise CloningError(
            f"a model steered every row of {recordings[0].source}, and only a person's steering is learned; "
            "take over on the dashboard while it drives, or record laps"
        )
    selections = _select_usable_rows(recordings, drop_suspect, drop_parked=False)
    for selection in selections:
        report_skipped(selection.recording.source, selection.list_skipped(*selection.dropped))
    filtered = [selection.recording.drop_rows(~selection.usable) for selection in selections]
    return list(filter(len, filtered))


def check_sampled_rows(
    recordings: Sequence[Recording], drop_suspect: bool, drop_parked: bool, are_corrections: bool
) -> None:
    """Check the rows that the sampler will draw, as `inspect` does, and report the parked rows that it will skip.

    `are_corrections` allows constant steering, which is plausible in a correction to a trained model.
    """
    selections = _select_usable_rows(recordings, drop_suspect, drop_parked)
    labels = [selection.recording.steering[selection.usable] for selection in selections]
    cause = describe_constant_steering(np.concatenate(labels))
    if cause and not are_corrections:
        raise CloningError(f"{join_truncated([recording.source for recording in recordings])}: {cause}")
    for selection, steering in zip(selections, labels, strict=True):
        source = selection.recording.source
        report_skipped(source, selection.list_skipped(PARKED))
        constant_steering = describe_constant_steering(steering) if len(steering) > MAX_CORRECTION_ROWS else None
        for problem in (constant_steering, describe_misalignment(selection.recording)):
            if problem:
                logger.warning("%s: %s", source, problem)


def check_orientation(recordings: Sequence[Recording]) -> None:
    """Raise if a camera is upside down: the crop, the viewpoint shifts and their labels would all be wrong."""
    for recording in recordings:
        cause = describe_upside_down(recording)
        if cause:
            raise CloningError(f"{cause}. {UPSIDE_DOWN_FIX}")


def align_steering_signs(recordings: Sequence[Recording]) -> list[Recording]:
    """Correct the inverted logs of Unity's car, and raise if the logs of another car have opposite signs."""
    aligned = [correct_steering_sign(recording) for recording in recordings]
    conflict = describe_sign_conflict(aligned)
    if conflict:
        raise CloningError(conflict)
    for recording, corrected in zip(recordings, aligned, strict=True):
        if corrected is not recording:
            logs = describe_rows(recording, find_inverted_rows(recording))
            logger.warning("%s: its steering is inverted relative to the frames, so its sign is reversed.", logs)
    return aligned


def prepare_for_evaluation(recording: Recording) -> Recording:
    """Align the steering signs of `recording`, or drop its geometry if it is upside down."""
    cause = describe_upside_down(recording)
    if cause:
        logger.warning("%s cannot be replayed, because %s. %s", recording.source, cause, UPSIDE_DOWN_FIX)
        return replace(recording, vehicle=Vehicle(), measured_mph=None)
    return align_steering_signs([recording])[0] if needs_sign_check(recording) else recording


def _select_usable_rows(recordings: Sequence[Recording], drop_suspect: bool, drop_parked: bool) -> list[RowSelection]:
    """Return each recording's selection. Raise if there are recordings and none of them has a usable row."""
    selections = [select_training_rows(recording, drop_suspect, drop_parked) for recording in recordings]
    if selections and not any(selection.usable.any() for selection in selections):
        sources = join_truncated([recording.source for recording in recordings])
        detail = "" if len(recordings) == 1 else f"in {recordings[0].source}, "
        raise CloningError(f"there is nothing to train on in {sources}: {detail}{selections[0].explain_no_rows()}")
    return selections
