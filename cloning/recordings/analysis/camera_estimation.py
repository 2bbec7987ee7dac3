"""Estimates a recording's camera from a sample of frame pairs: its calibration, focal length and hood row."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cloning.recordings.analysis.calibration import (
    MIN_INLIER_FRACTION,
    Calibration,
    calibrate_camera,
    track_moving_corners,
)
from cloning.recordings.analysis.frame_loading import get_downscale_factor, read_grayscale
from cloning.recordings.analysis.odometry import estimate_focal_correction
from cloning.recordings.camera import CameraSetup
from cloning.recordings.measurement import CameraEstimate
from cloning.recordings.recording import Recording

_STEERING_HISTORY_S = 1.0  # required before each sampled pair, to fit the steering response
# One threshold per refinement pass. Body roll biases the correction slightly, so a smaller one is ignored.
_MIN_FOCAL_CORRECTIONS = (1.2, 1.05, 1.05)
_MIN_HOOD_EDGE_CONSISTENCY = 0.4


@dataclass(frozen=True, eq=False)
class TrackedPairs:
    """Pairs of consecutive frames with enough moving corners. Each list has one entry per pair."""

    rows: list[int]  # the index of the first frame
    frames: list[tuple[np.ndarray, np.ndarray]]  # as `read_grayscale` returns them
    tracks: list[np.ndarray]  # in full-size pixels


class CameraFit(NamedTuple):
    """A camera estimate, and the calibration that it was derived from."""

    camera: CameraEstimate
    calibration: Calibration


def count_history_rows(recording: Recording) -> int:
    """Return the number of rows that precede each sampled pair in its segment, at minimum."""
    return math.ceil(_STEERING_HISTORY_S / recording.row_interval_s)


def sample_tracked_pairs(recording: Recording, max_count: int, rotate: bool = False) -> TrackedPairs:
    """Track corners in up to `max_count` evenly spaced frame pairs. `rotate` turns the frames 180 degrees."""
    history_row_count = count_history_rows(recording)
    downscale_factor = get_downscale_factor(recording.frame_shape)
    candidate_rows = [row for segment in recording.segments for row in segment[history_row_count:-1]]
    pairs = TrackedPairs(rows=[], frames=[], tracks=[])
    for row in candidate_rows[:: len(candidate_rows) // max_count + 1]:
        paths = recording.images["center"][row : row + 2]
        first, second = (read_grayscale(path, recording.frame_shape, rotate) for path in paths)
        if first is None or second is None:
            continue
        tracks = track_moving_corners(first, second)
        if tracks is not None:
            pairs.rows.append(row)
            pairs.frames.append((first, second))
            pairs.tracks.append((tracks + 0.5) * downscale_factor - 0.5)
    return pairs


def estimate_camera(pairs: TrackedPairs, frame_shape: tuple[int, int], setup: CameraSetup) -> CameraFit | None:
    """Estimate the parameters that `setup` leaves unset. Return None if `pairs` do not fit the motion model."""
    calibration = calibrate_camera(pairs.tracks, frame_shape, setup)
    downscale_factor = get_downscale_factor(frame_shape)
    first_frames = np.stack([first for first, _ in pairs.frames])
    downscaled_hood_row = _detect_hood_row(first_frames, calibration.rig.horizon_row / downscale_factor)
    hood_row = setup.bonnet_row or (downscaled_hood_row and downscaled_hood_row * downscale_factor)

    # Corners overestimate a narrow field of view, so the ground motion refines the focal length.
    focal_px = None
    if not setup.field_of_view_deg and calibration.inlier_fraction >= MIN_INLIER_FRACTION:
        for min_correction in _MIN_FOCAL_CORRECTIONS:
            rig = replace(calibration.rig, hood_row=hood_row or calibration.rig.height_px)
            correction = estimate_focal_correction(pairs.frames, calibration.turns_rad, rig)
            if correction < min_correction:
                break
            focal_px = correction * rig.focal_px
            calibration = calibrate_camera(pairs.tracks, frame_shape, setup, focal_px)

    midpoint = len(pairs.tracks) // 2
    halves = (pairs.tracks[:midpoint], pairs.tracks[midpoint:])
    rigs = [calibration.rig, *(calibrate_camera(half, frame_shape, setup, focal_px).rig for half in halves)]
    estimates = np.array([(rig.horizon_row - 0.5, rig.field_of_view_deg) for rig in rigs])
    if calibration.inlier_fraction < MIN_INLIER_FRACTION or not np.isfinite(estimates).all():
        return None
    horizon_row, field_of_view_deg = estimates[0].tolist()
    horizon_uncertainty_rows, field_of_view_uncertainty_deg = np.abs(estimates[1] - estimates[2]).tolist()
    camera = CameraEstimate(
        horizon_row=horizon_row,
        horizon_uncertainty_rows=horizon_uncertainty_rows,
        field_of_view_deg=field_of_view_deg,
        field_of_view_uncertainty_deg=field_of_view_uncertainty_deg,
        pitch_deg=calibration.rig.pitch_deg,
        yaw_deg=calibration.rig.yaw_deg,
        roll_deg=calibration.rig.roll_deg,
        radial_distortion=calibration.rig.radial_distortion,
        hood_row=hood_row,
        inlier_fraction=calibration.inlier_fraction,
    )
    return CameraFit(camera, calibration)


def _detect_hood_row(frames: np.ndarray, horizon_row: float) -> int | None:
    """Return the first row with a horizontal edge that is static across `frames`, in the lower middle of the ground."""
    height, width = frames.shape[1:]
    edges = np.diff(frames[:, :, width * 2 // 5 : width * 3 // 5 + 1].astype(np.float32), axis=1)
    consistency = np.abs(edges.mean(axis=0)).mean(axis=1) / (np.abs(edges).mean(axis=(0, 2)) + 1)
    is_near_ground = np.arange(height - 1) > (horizon_row + height) / 2
    rows = np.flatnonzero((consistency > _MIN_HOOD_EDGE_CONSISTENCY) & is_near_ground)
    return int(rows[0]) + 1 if len(rows) else None
