"""Estimates the driver's lateral offset from the middle of the road, by detecting the road edges.

Distances are in camera heights unless their names have a unit, so that they apply to a vehicle of any size.
"""

from functools import lru_cache

import cv2
import numpy as np

from cloning.driving.camera import CameraRig
from cloning.recordings.analysis.curvature import compute_curvature
from cloning.recordings.analysis.frame_loading import sample_row_images
from cloning.recordings.recording import Recording
from cloning.recordings.sessions import split_into_drives

LANE_SIGNS = {"left": -1, "middle": 0, "right": 1}
_LATERAL_OFFSETS = np.arange(-37, 38) * 0.2
_FORWARD_OFFSETS = np.array([3.6, 4.2, 4.8, 5.6, 6.4, 7.2])
_ON_PATH_MASK = np.abs(_LATERAL_OFFSETS) < 0.7
_MAX_MARKING_WIDTH = 5  # in lateral samples; a narrower feature is a road marking, and not an edge
_ROWS_PER_SAMPLE = 16
_MIN_FRAME_COUNT = 20
_WINDOW_FRAME_COUNT = 100
_MIN_EDGE_CONTRAST = 0.08
_MIN_LANE_OFFSET_FRACTION = 0.15  # of the road width; the center of a lane is at 0.25


def classify_lane(offsets_m: np.ndarray) -> str:
    """Return the side that most nonzero `offsets_m` are on, or "middle" if all are 0."""
    if not offsets_m.any():
        return "middle"
    return "right" if np.sign(offsets_m).sum() >= 0 else "left"


@lru_cache(maxsize=64)
def estimate_lane_offsets(recording: Recording) -> np.ndarray:
    """Return the driver's sustained offset to the right of the road's middle around each row, in meters.

    The offset is 0 near the middle, for an unknown camera, and where the road edges cannot be detected.
    """
    if recording.rig is None or not recording.vehicle.profile.has_lanes:
        return np.zeros(len(recording))
    curvature = compute_curvature(recording)
    # The track or the lane can change during a pause.
    drives = split_into_drives(recording)
    return np.concatenate([_estimate_drive_offsets(recording, recording.rig, drive, curvature) for drive in drives])


def _estimate_drive_offsets(recording: Recording, rig: CameraRig, drive: range, curvature: np.ndarray) -> np.ndarray:
    """Return the offset in meters for each row of `drive`, from a sample of its straighter rows."""
    rows = drive.start + np.flatnonzero(recording.get_moving_mask()[drive])
    if len(rows):
        abs_curvature = np.abs(curvature[rows])
        rows = rows[abs_curvature <= np.median(abs_curvature)]  # drivers cut corners in curves
    samples = sample_row_images(recording, rows, max(len(drive) // _ROWS_PER_SAMPLE, _WINDOW_FRAME_COUNT), ["center"])
    contrast_by_row = {row: _compute_road_contrast(frame, rig, curvature[row]) for row, (frame,) in samples}
    frame_count = len(contrast_by_row)
    if frame_count < _MIN_FRAME_COUNT:
        return np.zeros(len(drive))

    # Each frame uses a window around it, since a driver can change lanes without a pause.
    contrasts = np.stack(list(contrast_by_row.values()))
    last_start = max(0, frame_count - _WINDOW_FRAME_COUNT)
    window_starts = np.clip(np.arange(frame_count) - _WINDOW_FRAME_COUNT // 2, 0, last_start)
    window_offsets = [
        _estimate_offset(contrasts[start : start + _WINDOW_FRAME_COUNT]) for start in range(window_starts[-1] + 1)
    ]
    offsets = np.array(window_offsets)[window_starts]
    for is_on_side in (offsets < 0, offsets > 0):
        is_sustained = is_on_side.sum() >= min(_WINDOW_FRAME_COUNT, frame_count) / 2  # a brief offset is drift
        offsets[is_on_side] = np.median(offsets[is_on_side]) if is_sustained else 0
    frame_indices = np.minimum(np.searchsorted(list(contrast_by_row), drive), frame_count - 1)
    return offsets[frame_indices] * rig.height_m


def _compute_road_contrast(frame: np.ndarray, rig: CameraRig, curvature: float) -> np.ndarray:
    """Return the color distance from the ground on the driver's path, by forward and lateral offset.

    Points outside the frame or behind the hood are NaN.
    """
    ahead_m = np.repeat(_FORWARD_OFFSETS * rig.height_m, len(_LATERAL_OFFSETS))
    path_right_m = curvature * (ahead_m + rig.ahead_of_axle_m) ** 2 / 2
    right_m = np.tile(_LATERAL_OFFSETS * rig.height_m, len(_FORWARD_OFFSETS)) + path_right_m
    grid_shape = (len(_FORWARD_OFFSETS), len(_LATERAL_OFFSETS), 2)
    pixels = rig.project_ground_points(right_m, ahead_m).reshape(grid_shape).astype(np.float32)
    # In log space, shade changes the brightness and not the hue.
    log_color = np.log(cv2.remap(frame, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) + 8.0)
    color_change = log_color - np.median(log_color[:, _ON_PATH_MASK], axis=(0, 1))
    brightness_change = color_change.mean(axis=-1)
    hue_change = np.abs(color_change - brightness_change[..., None]).sum(axis=-1)
    is_visible = ((pixels >= 0) & (pixels < (rig.width_px, rig.hood_row))).all(axis=-1)
    return np.where(is_visible, np.minimum(np.abs(brightness_change), 0.5) + np.minimum(hue_change, 0.3), np.nan)


def _estimate_offset(contrasts: np.ndarray) -> float:
    """Return the offset from the midpoint of the road edges, where the mean of `contrasts` reaches half its peak."""
    profile = np.nansum(contrasts, axis=(0, 1)) / np.maximum(np.isfinite(contrasts).sum(axis=(0, 1)), 1)
    profile = cv2.morphologyEx(profile[None], cv2.MORPH_OPEN, np.ones((1, _MAX_MARKING_WIDTH)))[0]
    center = len(profile) // 2
    side_profiles = np.stack([profile[center::-1], profile[center:]]) - profile[center]
    peaks = side_profiles.max(axis=1, keepdims=True)
    if peaks.min() < _MIN_EDGE_CONTRAST:
        return 0.0
    left_distance, right_distance = _LATERAL_OFFSETS[center + np.argmax(side_profiles > peaks / 2, axis=1)]
    offset = float(left_distance - right_distance) / 2
    return offset if abs(offset) > _MIN_LANE_OFFSET_FRACTION * (left_distance + right_distance) else 0.0
