"""Approximate image motion between all consecutive frames, with no camera calibration.

Vehicle estimation assumes normal driving. This estimate does not, so anomaly detection can use it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from cloning.errors import CloningError
from cloning.files.cache import compute_cache_key, get_or_create_entry
from cloning.files.images import decode_rgb, read_image_bytes
from cloning.recordings.analysis.frame_content import (
    THUMBNAIL_SHAPE,
    estimate_noise,
    find_blank_frames,
    find_static_frames,
    make_thumbnail,
)
from cloning.recordings.analysis.frame_loading import ROWS_PER_CHUNK, map_with_progress
from cloning.recordings.analysis.optical_flow import CornerTracker, compute_frame_difference
from cloning.recordings.recording import Recording

_CACHE_VERSION = 2  # increment whenever the cached values change
_WIDTH_PX = 96
_ABOVE_HOOD_FRACTION = 0.82  # of the frame height
_ASSUMED_HORIZON_FRACTION = 0.35  # of the frame height
_ASSUMED_FOCAL_PX = 0.45 * _WIDTH_PX
_TRACKER = CornerTracker(max_corners=36, max_corners_per_width=20, window_px=7, max_iterations=8, epsilon_px=0.03)
_MIN_CORNER_COUNT = 5
_MIN_CORNER_SEPARATION_RAD = 0.3


class _Column(IntEnum):
    """The columns of the cached table, which has one row per frame."""

    FRAME_DIFFERENCE = 0
    TRACKED_FRACTION = 1
    TURN = 2
    PITCH = 3
    ROLL = 4
    ZOOM = 5
    PARALLAX = 6
    NOISE = 7
    GROUND_RED = 8
    GROUND_GREEN = 9
    GROUND_BLUE = 10


@dataclass(frozen=True, eq=False)
class Motion:
    """Image motion from each row to the next, with NaN where it cannot be estimated, and each frame's content."""

    frame_difference: np.ndarray  # mean absolute difference in gray levels
    tracked_fraction: np.ndarray  # of the corners, that are found in the next frame
    turn_rad: np.ndarray  # positive to the right
    pitch_rad: np.ndarray
    roll_rad: np.ndarray
    zoom: np.ndarray  # relative expansion of the image; negative in reverse
    parallax_rad: np.ndarray  # corner motion that rotation does not explain; near 0 if the car only vibrates
    ground_color: np.ndarray  # mean RGB just ahead of the car, in the row's frame
    is_blank: np.ndarray  # the row's frame has no detail
    is_static: np.ndarray  # the row is in a run of frames that do not change


@lru_cache(maxsize=64)
def estimate_motion(recording: Recording) -> Motion:
    """Analyze every center frame of `recording`, through the disk cache."""
    paths = recording.images["center"]

    def analyze_chunk(start: int) -> tuple[np.ndarray, np.ndarray]:
        table, thumbnails = _analyze_frames(paths[start : start + ROWS_PER_CHUNK + 1])
        return table[:ROWS_PER_CHUNK], thumbnails[:ROWS_PER_CHUNK]

    def write_entry(directory: Path) -> None:
        chunks = map_with_progress(analyze_chunk, range(0, len(paths), ROWS_PER_CHUNK), "checking the driving")
        np.save(directory / "motion.npy", np.concatenate([table for table, _ in chunks]))
        np.save(directory / "thumbnails.npy", np.concatenate([thumbnails for _, thumbnails in chunks]))

    directory = get_or_create_entry("motion", compute_cache_key(paths, str(_CACHE_VERSION)), write_entry)
    table = np.load(directory / "motion.npy")
    thumbnails = np.load(directory / "thumbnails.npy")
    return Motion(
        frame_difference=table[:, _Column.FRAME_DIFFERENCE],
        tracked_fraction=table[:, _Column.TRACKED_FRACTION],
        turn_rad=table[:, _Column.TURN],
        pitch_rad=table[:, _Column.PITCH],
        roll_rad=table[:, _Column.ROLL],
        zoom=table[:, _Column.ZOOM],
        parallax_rad=table[:, _Column.PARALLAX],
        ground_color=table[:, _Column.GROUND_RED :],
        is_blank=find_blank_frames(thumbnails, noise=table[:, _Column.NOISE]),
        is_static=find_static_frames(thumbnails, recording.row_interval_s),
    )


def _analyze_frames(paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the table and the thumbnails of `paths`, with NaN for an image that cannot be decoded."""
    table = np.full((len(paths), len(_Column)), np.nan)
    thumbnails = np.full((len(paths), *THUMBNAIL_SHAPE), np.nan, np.float32)
    previous_gray = None
    for row, path in enumerate(paths):
        try:
            frame = decode_rgb(read_image_bytes(path), min_width_px=_WIDTH_PX)
        except CloningError:
            previous_gray = None
            continue
        height, width = frame.shape[:2]
        frame = frame[: max(1, round(height * _ABOVE_HOOD_FRACTION))]
        ground_patch = frame[-1 - height // 10 :, width * 2 // 5 : width * 3 // 5 + 1]
        table[row, _Column.GROUND_RED :] = cv2.mean(ground_patch)[:3]
        size = (_WIDTH_PX, min(max(_WIDTH_PX * len(frame) // width, 1), _WIDTH_PX))
        gray = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        thumbnails[row] = make_thumbnail(gray)
        table[row, _Column.NOISE] = estimate_noise(gray)
        if previous_gray is not None:
            _fill_pair_columns(table[row - 1], previous_gray, gray)
        previous_gray = gray
    return table, thumbnails


def _fill_pair_columns(table_row: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Write the motion from `first` to `second` into `table_row`. With too few corners, some columns are not set."""
    table_row[_Column.FRAME_DIFFERENCE] = compute_frame_difference(first, second)
    corners = _TRACKER.track_corners(first, second)
    if len(corners) < _MIN_CORNER_COUNT:
        return
    tracks = corners[np.isfinite(corners[:, 1, 0])]
    table_row[_Column.TRACKED_FRACTION] = len(tracks) / len(corners)
    # On a cylinder around the camera, a turn shifts all corners equally. In complex coordinates on that cylinder,
    # zoom and roll are the real and imaginary parts of one ratio.
    horizon_row = _ASSUMED_HORIZON_FRACTION / _ABOVE_HOOD_FRACTION * len(first)
    right = (tracks[..., 0] - _WIDTH_PX / 2) / _ASSUMED_FOCAL_PX
    down = (tracks[..., 1] - horizon_row) / _ASSUMED_FOCAL_PX
    starts, ends = (np.arctan(right) + 1j * down / np.hypot(1, right)).T
    flow = ends - starts
    separations = starts[:, None] - starts
    is_separated = np.abs(separations) > _MIN_CORNER_SEPARATION_RAD
    if len(tracks) < _MIN_CORNER_COUNT or not is_separated.any():
        return
    similarity = _compute_complex_median((flow[:, None] - flow)[is_separated] / separations[is_separated])
    shift = _compute_complex_median(flow - similarity * starts)
    residuals = np.abs(flow - shift - 1j * similarity.imag * starts)
    table_row[_Column.TURN] = -shift.real
    table_row[_Column.PITCH] = shift.imag
    table_row[_Column.ROLL] = similarity.imag
    table_row[_Column.ZOOM] = similarity.real
    table_row[_Column.PARALLAX] = np.sort(residuals)[len(residuals) * 3 // 4]


def _compute_complex_median(values: np.ndarray) -> complex:
    """Return the medians of the real and imaginary parts. `np.median` is several times slower on so few values."""
    return complex(np.sort(values.real)[len(values) // 2], np.sort(values.imag)[len(values) // 2])
