"""The `Recording` type, which every log format is read into."""

import base64
import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cloning.driving.camera import CameraRig
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH, MODEL_CAR, Vehicle
from cloning.files.images import encode_jpeg, format_image_size, read_rgb
from cloning.recordings.measurement import Measurement
from cloning.skipped import SkippedInput

if TYPE_CHECKING:
    import pandas

DEFAULT_ROW_INTERVAL_S = 1 / 15  # assumed for rows that have no time
MIN_MOVING_SPEED_MPH = 1.0  # for a full-size car
_PREVIEW_FRAME_COUNT = 4


class ControlSource(IntEnum):
    """Who steered a row."""

    MANUAL = 0  # a person, in an ordinary recording
    TAKEOVER = 1  # a person who overrode the model, in a saved drive
    MODEL = 2  # the model, in a saved drive whose log has a `driver` column
    ASSUMED_MODEL = 3  # a saved drive with no `driver` column; unlike MODEL rows, these are trained on


class RowOrigin(NamedTuple):
    """The position of each row in the recording that it was selected from."""

    row_numbers: np.ndarray
    elapsed_s: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Image paths and controls, as columns with one entry per row."""

    source: str
    images: Mapping[str, Sequence[str]]  # paths by camera; only a side camera can have "" for a missing image
    steering: np.ndarray  # -1..1, positive to the right
    speed_mph: np.ndarray | None  # None if no log has a speed; NaN throughout a segment whose log has none
    time_s: np.ndarray | None  # increasing within a segment; None if the source has no usable timestamps
    segments: tuple[range, ...]  # ranges of continuous driving, which partition the rows in order
    frame_shape: tuple[int, int]  # height, width
    vehicle: Vehicle
    skipped: tuple[SkippedInput, ...] = ()  # input that was found and not used; invalid rows have kind "row"
    logs: tuple[Path, ...] = ()  # the files that list the rows
    throttle: np.ndarray | None = None  # logged throttle minus brake; NaN in a row that has none
    measurement: Measurement | None = None  # for a vehicle other than Unity's
    measured_mph: np.ndarray | None = None  # speed from visual odometry, at the scale of `vehicle`
    control_source: np.ndarray | None = None  # ControlSource values; None if every row is MANUAL
    trimmed_row_count: int = 0  # rows that `trim` has removed
    origin: RowOrigin | None = None  # set by `select_rows`
    log_indices: np.ndarray | None = None  # for each row, the index of its log in `logs`

    def __len__(self) -> int:
        return len(self.steering)

    def __repr__(self) -> str:
        return f"<Recording {self.source}: {len(self):,} rows of {format_image_size(self.frame_shape)}>"

    @property
    def table(self) -> "pandas.DataFrame":
        """The image paths, controls, speed, time and segment index of each row."""
        import pandas

        segment_indices = np.repeat(np.arange(len(self.segments)), [len(segment) for segment in self.segments])
        columns = {
            "steering": self.steering,
            "throttle": self.throttle,
            "speed_mph": self.speed_mph,
            "time_s": self.time_s,
            "stretch": segment_indices,
        }
        filled_columns = {name: np.nan if values is None else values for name, values in columns.items()}
        return pandas.DataFrame({**self.images, **filled_columns})

    def _repr_html_(self) -> str:
        """Render evenly spaced frames above the table, for Jupyter."""
        image_tags = []
        for row in np.unique(np.linspace(0, len(self) - 1, _PREVIEW_FRAME_COUNT).astype(int)):
            jpeg = base64.b64encode(encode_jpeg(read_rgb(self.images["center"][row]))).decode()
            image_tags.append(f'<img src="data:image/jpeg;base64,{jpeg}" style="width:24%;display:inline">')
        table = self.table
        for camera in self.images:
            table[camera] = table[camera].map(os.path.basename)
        table_html = table.to_html(max_rows=6, show_dimensions=True)
        return f"<p>{html.escape(self.source)}</p><p>{' '.join(image_tags)}</p>{table_html}"

    @cached_property
    def row_numbers(self) -> np.ndarray:
        """The 1-based number of each row, unchanged when other rows are dropped."""
        return self.origin.row_numbers if self.origin else np.arange(1, len(self) + 1)

    @cached_property
    def elapsed_s(self) -> np.ndarray:
        """The driving time before each row, excluding pauses, and unchanged when other rows are dropped."""
        if self.origin:
            return self.origin.elapsed_s
        durations_s = self.compute_row_durations()
        return np.cumsum(durations_s) - durations_s

    @property
    def rig(self) -> CameraRig | None:
        return self.vehicle.rig

    @cached_property
    def ground_mph(self) -> np.ndarray | None:
        """The logged speed or, in rows that have none, the measured speed."""
        if self.speed_mph is None:
            return self.measured_mph
        if self.measured_mph is None:
            return self.speed_mph
        return np.where(np.isnan(self.speed_mph), self.measured_mph, self.speed_mph)

    @property
    def row_interval_s(self) -> float:
        """The median time between consecutive rows."""
        durations_s = self.compute_row_durations()
        return float(np.median(durations_s[durations_s > 0])) if durations_s.any() else DEFAULT_ROW_INTERVAL_S

    def get_control_mask(self, *sources: ControlSource) -> np.ndarray:
        """Return a mask of the rows that any of `sources` steered."""
        if self.control_source is None:
            return np.full(len(self), ControlSource.MANUAL in sources)
        return np.isin(self.control_source, sources)

    def get_moving_mask(self) -> np.ndarray:
        """Return a mask of the rows in which the vehicle moves forward. Rows with no speed count as moving."""
        if self.ground_mph is None:
            return np.ones(len(self), bool)
        # A vehicle with unknown camera geometry may be a model car, so it gets the lower threshold.
        relative_size = self.vehicle.relative_size if self.rig else MODEL_CAR.relative_size
        return ~(self.ground_mph < MIN_MOVING_SPEED_MPH * relative_size)

    def has_speed(self, segment: range) -> bool:
        """Return whether `segment` has a logged or measured speed."""
        return self.ground_mph is not None and not np.isnan(self.ground_mph[segment.start])

    def get_logged_speed(self, row: int) -> float | None:
        """Return the logged speed of `row` in mph, or None if it has none."""
        return None if self.speed_mph is None or np.isnan(self.speed_mph[row]) else float(self.speed_mph[row])

    def compute_row_durations(self) -> np.ndarray:
        """Return the seconds from each row to the next, with 0 for the last row of a segment."""
        if self.time_s is None:
            durations_s = np.full(len(self), DEFAULT_ROW_INTERVAL_S)
        else:
            durations_s = np.diff(self.time_s, append=self.time_s[-1])
        durations_s[[segment[-1] for segment in self.segments]] = 0
        return durations_s

    def compute_row_distances(self) -> np.ndarray:
        """Return the meters traveled from each row to the next, with 0 where there is no speed."""
        if self.ground_mph is None:
            return np.zeros(len(self))
        return np.nan_to_num(self.ground_mph) * METERS_PER_SECOND_PER_MPH * self.compute_row_durations()

    def drop_rows(self, mask: np.ndarray) -> Self:
        """Return a recording without the rows in `mask`, or this recording if `mask` selects none."""
        return self.select_rows(np.flatnonzero(~mask)) if mask.any() else self

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return a recording of the row indices in `rows`. Each gap in `rows` starts a new segment."""

        def select_column(column: np.ndarray | None) -> np.ndarray | None:
            return None if column is None else column[rows]

        follows_gap = np.diff(rows, prepend=-2) != 1
        starts_segment = np.isin(rows, [segment.start for segment in self.segments])
        starts = np.flatnonzero(follows_gap | starts_segment).tolist()
        return replace(
            self,
            images={camera: [paths[row] for row in rows.tolist()] for camera, paths in self.images.items()},
            segments=tuple(map(range, starts, [*starts[1:], len(rows)])),
            origin=RowOrigin(self.row_numbers[rows], self.elapsed_s[rows]),
            steering=self.steering[rows],
            speed_mph=select_column(self.speed_mph),
            time_s=select_column(self.time_s),
            throttle=select_column(self.throttle),
            measured_mph=select_column(self.measured_mph),
            control_source=select_column(self.control_source),
            log_indices=select_column(self.log_indices),
        )


def find_true_ranges(mask: np.ndarray) -> list[range]:
    """Return the maximal index ranges in which `mask` is true."""
    boundaries = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(map(range, boundaries[::2], boundaries[1::2]))
