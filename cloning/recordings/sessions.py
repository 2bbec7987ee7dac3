"""Splits a recording into parts that may differ in their track, camera or steering sign."""

import numpy as np

from cloning.recordings.formatting import join_truncated
from cloning.recordings.recording import Recording

_MIN_DRIVE_ROWS = 400


def split_into_drives(recording: Recording) -> list[range]:
    """Split at pauses. A segment under _MIN_DRIVE_ROWS is too short to analyze, and joins the previous one."""
    starts = [0]
    for segment in recording.segments:
        if min(len(segment), segment.start - starts[-1]) >= _MIN_DRIVE_ROWS:
            starts.append(segment.start)
    return list(map(range, starts, [*starts[1:], len(recording)]))


def split_into_logs(recording: Recording) -> list[np.ndarray]:
    """Return the row indices of each log."""
    if recording.log_indices is None:
        return [np.arange(len(recording))]
    return [np.flatnonzero(recording.log_indices == index) for index in np.unique(recording.log_indices)]


def split_into_sessions(recording: Recording) -> list[np.ndarray]:
    """Return the row indices of each drive in each log."""
    drive_starts = [drive.start for drive in split_into_drives(recording)]
    sessions = []
    for rows in split_into_logs(recording):
        sessions += np.split(rows, rows.searchsorted(drive_starts))
    return [session for session in sessions if len(session)]


def describe_rows(recording: Recording, mask: np.ndarray) -> str:
    """Name the logs that contain the rows in `mask`, with row numbers where `mask` covers only part of a log."""
    rows_by_log = split_into_logs(recording)
    names = []
    for rows in rows_by_log:
        row_numbers = recording.row_numbers[rows[mask[rows]]]
        if not len(row_numbers):
            continue
        name = recording.source
        if len(rows_by_log) > 1 and recording.log_indices is not None:
            name = str(recording.logs[recording.log_indices[rows[0]]])
        if len(row_numbers) < len(rows):
            name += f" (within rows {row_numbers[0]}-{row_numbers[-1]})"
        names.append(name)
    return join_truncated(names)
