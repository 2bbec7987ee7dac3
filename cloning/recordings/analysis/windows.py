"""Sliding-window operations on a recording's columns."""

import math

import numpy as np

from cloning.recordings.recording import Recording, find_true_ranges


class TimeWindows:
    """Filters columns over windows that are given in seconds, and never cross a segment boundary."""

    def __init__(self, recording: Recording) -> None:
        self.row_interval_s = recording.row_interval_s
        self._segments = recording.segments
        lengths = [len(segment) for segment in self._segments]
        self._first_rows = np.repeat([segment.start for segment in self._segments], lengths)
        self._last_rows = np.repeat([segment[-1] for segment in self._segments], lengths)

    def count_rows(self, duration_s: float) -> int:
        """Convert `duration_s` to a row count, with a minimum of 3 rows per second."""
        return max(round(duration_s / self.row_interval_s), math.ceil(3 * duration_s))

    def compute_mean(self, values: np.ndarray, window_s: float) -> np.ndarray:
        """Return the centered moving average of the finite `values`, or NaN where a window has none.

        The last row of each segment is excluded, because its motion is measured against an unrelated frame.
        """
        rows = np.arange(len(values))
        radius = self.count_rows(window_s) // 2
        is_valid = np.isfinite(values) & (rows < self._last_rows)
        starts = np.maximum(rows - radius, self._first_rows)
        stops = np.minimum(rows + radius, self._last_rows) + 1
        cumulative_sums = np.concatenate([[0], np.cumsum(np.where(is_valid, values, 0))])
        cumulative_counts = np.concatenate([[0], np.cumsum(is_valid)])
        counts = cumulative_counts[stops] - cumulative_counts[starts]
        return np.asarray((cumulative_sums[stops] - cumulative_sums[starts]) / np.where(counts, counts, np.nan))

    def drop_short_runs(self, mask: np.ndarray, min_duration_s: float) -> np.ndarray:
        """Return `mask` with only the true runs that last at least `min_duration_s`."""
        filtered = np.zeros(len(mask), bool)
        for segment in self._segments:
            for run in find_true_ranges(mask[segment]):
                filtered[segment[run.start : run.stop]] = len(run) >= self.count_rows(min_duration_s)
        return filtered
