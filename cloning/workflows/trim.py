"""The `trim` workflow: excludes rows from a recording, or restores them, without modifying its log or images."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from cloning.arguments import (
    LoggedSteering,
    SpeedUnit,
    TimeUnit,
    ensure_list,
    reject_unused_arguments,
    validate_arguments,
)
from cloning.errors import CloningError
from cloning.recordings.formatting import format_row_range, join_truncated
from cloning.recordings.parsers.units import UnitOptions
from cloning.recordings.reader import read_raw_recording
from cloning.recordings.recording import find_true_ranges
from cloning.recordings.row_spans import select_spans
from cloning.recordings.trims import AppliedTrim, create_trim_mask, find_trims, save_trim
from cloning.results import Result
from cloning.skipped import report_skipped


class RowRange(TypedDict):
    """An inclusive range of 1-based row numbers."""

    first_row: int
    last_row: int


@dataclass(frozen=True, repr=False)
class TrimResult(Result):
    """The result of `trim`. Its field names are public, and equal the JSON keys."""

    source: str
    rows: int  # remaining
    dropped: int  # by this call
    restored: int  # by this call
    trimmed: list[RowRange]  # every range that is now excluded
    saved_in: list[Path]

    def as_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "rows": self.rows,
            "dropped": self.dropped,
            "restored": self.restored,
            "trimmed": self.trimmed,
            "saved_in": self.saved_in,
        }

    def format_lines(self) -> Iterator[str]:
        if self.dropped:
            yield f"Trimmed {self.dropped:,} rows, and saved that in {join_truncated(list(map(str, self.saved_in)))}."
        if self.restored:
            yield f"Restored {self.restored:,} rows."
        ranges = ", ".join(format_row_range(span["first_row"], span["last_row"]) for span in self.trimmed)
        yield f"{self.source} has {self.rows:,} rows. " + (f"Trimmed: {ranges}." if ranges else "Nothing is trimmed.")
        if self.dropped:
            yield "Every command now excludes them. To restore them, run this with `undo=True` instead of `drop`."


@validate_arguments
def trim(
    recording: str | Path,
    drop: str | Iterable[str] | None = None,
    *,
    undo: bool = False,
    steering_scale: LoggedSteering | None = None,
    steering_centre: LoggedSteering | None = None,
    speed_unit: SpeedUnit | None = None,
    time_unit: TimeUnit | None = None,
) -> TrimResult:
    """Exclude the rows in `drop` from `recording`, or revert the last trim with `undo`. With neither, list the trims.

    `drop` holds row ranges such as "1401-1700", time ranges such as "2:20-2:50", or "suspect".
    """
    if undo:
        reject_unused_arguments("`undo=True` reverts the whole of the last trim", drop=drop or None)
    raw = read_raw_recording(recording, UnitOptions(steering_scale, steering_centre, speed_unit, time_unit))
    row_count = len(raw.rows)
    trims = find_trims(raw.rows)
    was_trimmed = create_trim_mask(trims.values(), row_count)
    is_requested = select_spans(raw.recording, ensure_list(drop), was_trimmed)
    if is_requested.any() and (is_requested | was_trimmed).all():
        raise CloningError(f"`drop` would leave no row of {recording}, so nothing was trimmed")
    if undo:
        _undo_last_trim(recording, trims)
    trim_id, saved_paths = save_trim(raw.rows[index] for index in np.flatnonzero(is_requested & ~was_trimmed))

    # Another process may have changed the trims since they were read.
    trims = find_trims(raw.rows)
    report_skipped(recording, [entry for applied_trim in trims.values() for entry in applied_trim.skipped])
    is_trimmed = create_trim_mask(trims.values(), row_count)
    is_dropped = create_trim_mask([trims.get(trim_id, AppliedTrim())], row_count) & ~was_trimmed
    return TrimResult(
        source=str(recording),
        rows=int(np.sum(~is_trimmed)),
        dropped=int(is_dropped.sum()),
        restored=int(np.sum(was_trimmed & ~is_trimmed)),
        trimmed=[RowRange(first_row=run.start + 1, last_row=run.stop) for run in find_true_ranges(is_trimmed)],
        saved_in=saved_paths,
    )


def _undo_last_trim(source: str | Path, trims: Mapping[str, AppliedTrim]) -> None:
    if not trims:
        raise CloningError(f"there is no trim of {source} to undo")
    trim_id = max(trims)
    for store in trims[trim_id].stores:
        store.remove_entry(trim_id)
