"""The chart of a recording's steering and speed over its rows."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cloning.recordings.recording import ControlSource, Recording, find_true_ranges
from cloning.recordings.summary import SuspectRows
from cloning.report import style
from cloning.report.page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINT_COUNT = 2000
_MAX_MARKED_PAUSES = 50
_HIGHLIGHT_OPACITY = 0.25
_GAP_Z_ORDER = 3  # above the line, which would otherwise bridge the missing rows


class _Series(NamedTuple):
    label: str
    values: np.ndarray
    color: str


def add_timeline_chart(page: Page, recording: Recording, anomalies: Sequence[SuspectRows]) -> None:
    """Plot steering and speed, and mark anomalies, takeovers, pauses and missing rows."""
    row_numbers = recording.row_numbers
    all_series = _list_series(recording)
    takeover_ranges = find_true_ranges(recording.get_control_mask(ControlSource.TAKEOVER))
    takeover_spans = [(row_numbers[rows[0]], row_numbers[rows[-1]]) for rows in takeover_ranges]
    anomaly_spans = [(anomaly.first_row, anomaly.last_row) for anomaly in anomalies]
    gap_spans = [(row_numbers[row], row_numbers[row + 1]) for row in np.flatnonzero(np.diff(row_numbers) > 1)]
    pause_rows = [row_numbers[segment.start] for segment in recording.segments[1:]]
    if len(pause_rows) > _MAX_MARKED_PAUSES:
        pause_rows = []

    marks_by_explanation: dict[str, Sequence[object]] = {
        "Red is suspect.": anomaly_spans,
        "Blue is a takeover.": takeover_spans,
        "Dashed lines are pauses in the recording.": pause_rows,
        "Grey rows are excluded.": gap_spans,
    }
    caption = " ".join(["Right is positive.", *(text for text, marks in marks_by_explanation.items() if marks)])
    with page.add_chart(caption, 1.3 + 1.4 * len(all_series)) as figure:
        all_axes = figure.subplots(len(all_series), sharex=True, squeeze=False)[:, 0]
        for axes, series in zip(all_axes, all_series, strict=True):
            axes.plot(*_decimate_series(row_numbers, series.values), color=series.color, linewidth=0.8)
            axes.set_ylabel(series.label)
            for row_number in pause_rows:
                axes.axvline(row_number, color=style.MUTED_COLOR, linewidth=0.8, linestyle="--")
            _shade_spans(axes, anomaly_spans, style.BAD_COLOR, opacity=_HIGHLIGHT_OPACITY)
            _shade_spans(axes, takeover_spans, style.HUMAN_COLOR, opacity=_HIGHLIGHT_OPACITY)
            _shade_spans(axes, gap_spans, style.BORDER_COLOR, z_order=_GAP_Z_ORDER)
        all_axes[-1].set_xlabel("row")
        _add_time_axis(all_axes[0], recording)


def _list_series(recording: Recording) -> list[_Series]:
    is_model_steered = recording.get_control_mask(ControlSource.MODEL).any()
    all_series = [_Series("steering", recording.steering, style.MODEL_COLOR if is_model_steered else style.HUMAN_COLOR)]
    if recording.speed_mph is not None:
        all_series.append(_Series("speed (mph)", recording.speed_mph, style.GOOD_COLOR))
    return all_series


def _add_time_axis(axes: "Axes", recording: Recording) -> None:
    """Label the top of `axes` with the elapsed time, if `recording` has timestamps."""
    elapsed_s = recording.elapsed_s
    if recording.time_s is None or not elapsed_s[-1] > elapsed_s[0]:
        return
    time_axis = axes.secondary_xaxis("top", xlabel="seconds of driving")
    ticks_s = np.asarray(time_axis.xaxis.get_major_locator().tick_values(elapsed_s[0], elapsed_s[-1]))
    ticks_s = ticks_s[(ticks_s >= elapsed_s[0]) & (ticks_s <= elapsed_s[-1])]
    time_axis.set_xticks(np.interp(ticks_s, elapsed_s, recording.row_numbers), [f"{tick_s:g}" for tick_s in ticks_s])


def _shade_spans(
    axes: "Axes", spans: Sequence[tuple[int, int]], color: str, opacity: float | None = None, z_order: int = 1
) -> None:
    """Shade the full height of `axes` between each pair of row numbers."""
    bars = [(first_row, last_row - first_row) for first_row, last_row in spans]
    transform = axes.get_xaxis_transform()
    axes.broken_barh(bars, (0, 1), transform=transform, linewidth=0, color=color, alpha=opacity, zorder=z_order)


def _decimate_series(x_values: np.ndarray, y_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reduce a long series to the minimum and maximum of each bucket, which preserves its plotted envelope."""
    if len(y_values) <= _MAX_POINT_COUNT:
        return x_values, y_values
    starts = np.arange(0, len(y_values), math.ceil(2 * len(y_values) / _MAX_POINT_COUNT))
    extrema = np.stack([np.minimum.reduceat(y_values, starts), np.maximum.reduceat(y_values, starts)], axis=1)
    return np.repeat(x_values[starts], 2), extrema.ravel()
