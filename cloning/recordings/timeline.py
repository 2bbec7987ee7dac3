"""Orders a recording's rows by time, and splits them into segments of continuous driving."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cloning.recordings.parsers.timestamps import MIN_UNIX_TIME_S
from cloning.recordings.recording import DEFAULT_ROW_INTERVAL_S
from cloning.recordings.row_resolution import ResolvedRow

# A gap of several median row intervals is a pause. The threshold is clipped to a range that admits subsampled logs.
_PAUSE_INTERVAL_COUNT = 4
_MIN_PAUSE_S = 0.5
_MAX_PAUSE_S = 2.0


def collect_timestamps(rows: Sequence[ResolvedRow]) -> np.ndarray:
    """Return each row's logged time in seconds, or NaN if it has none."""
    return np.array([row.log_row.time_s for row in rows], float)


def restore_time_order(rows: list[ResolvedRow]) -> list[ResolvedRow]:
    """Sort `rows` by time if over a tenth go backward, as in a log that was shuffled or sorted in a spreadsheet."""
    time_s = collect_timestamps(rows)
    has_time = ~np.isnan(time_s)
    starts_segment = np.array([row.starts_segment for row in rows[1:]], bool)
    backward_count = np.sum((np.diff(time_s) < 0) & ~starts_segment)
    if backward_count <= max(1, has_time.sum() // 10):
        return rows
    # Relative times are comparable only within one log. Rows with no time come last, in their original order.
    clock_indices = np.where(time_s < MIN_UNIX_TIME_S, [row.log.source_index for row in rows], -1)
    order = np.lexsort((time_s, clock_indices, ~has_time))
    return [rows[index]._replace(starts_segment=False) if has_time[index] else rows[index] for index in order]


def normalize_timestamps(time_s: np.ndarray) -> np.ndarray | None:
    """Return times that start at 0, or None if all are NaN. NaN rows are spaced by DEFAULT_ROW_INTERVAL_S."""
    is_missing = np.isnan(time_s)
    if is_missing.all():
        return None
    default_time_s = np.arange(len(time_s)) * DEFAULT_ROW_INTERVAL_S
    return np.where(is_missing, default_time_s, np.round(time_s - np.nanmin(time_s), 4))


def split_into_segments(rows: Sequence[ResolvedRow], time_s: np.ndarray) -> tuple[range, ...]:
    """Split at logged interruptions, at pauses, where time does not advance, and where speed or time goes missing."""
    is_boundary = np.array([row.starts_segment for row in rows[1:]], bool)
    is_boundary |= np.diff([row.log_row.speed_mph is None for row in rows])
    is_boundary |= np.diff([row.log_row.time_s is None for row in rows])
    intervals_s = np.diff(time_s)
    if not np.isnan(intervals_s).all():
        pause_s = np.clip(_PAUSE_INTERVAL_COUNT * np.nanmedian(intervals_s), _MIN_PAUSE_S, _MAX_PAUSE_S)
        is_boundary |= (intervals_s <= 0) | (intervals_s > pause_s)
    boundaries = [0, *(np.flatnonzero(is_boundary) + 1).tolist(), len(rows)]
    return tuple(range(start, stop) for start, stop in pairwise(boundaries))
