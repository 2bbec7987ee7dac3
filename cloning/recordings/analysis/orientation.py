"""Detects a camera that is mounted upside down, from corner tracks.

The motion model in `calibration` fits frames that are rotated by 180 degrees equally well, with the pitch and the turns
negated. Two measurements break that symmetry. The ground is closer to the camera's height than most of what is above
the horizon, so its corners move faster; and a driving camera is pitched toward the road.
"""

import math
from collections.abc import Sequence

import numpy as np

from cloning.driving.camera import CameraRig
from cloning.recordings.analysis.calibration import MIN_INLIER_FRACTION, calibrate_camera, compute_rays
from cloning.recordings.camera import CameraSetup

ORIENTATION_PAIR_COUNT = 48  # frame pairs that suffice for `is_upside_down`
UPSIDE_DOWN_FIX = (
    "Rotate the images by 180 degrees, or mount the camera upright and record again. "
    "If it is upright and points up, give a negative `pitch_deg`."
)
_MIN_PAIR_COUNT = 12
_MAX_PAIR_COUNT = 120
_MIN_ELEVATION_RAD = 0.1  # closer to the horizon, tracking noise dominates
_MIN_CORNER_COUNT = 15  # on each side of the horizon
_SPEED_PERCENTILE = 80  # skips corners on the hood and on reflections, which barely move
_PITCH_PER_SCORE_DEG = 25.0
_MIN_DECISIVE_PITCH_DEG = 15.0  # used when one side of the horizon has too few corners
_MAX_UPSIDE_DOWN_SCORE = -0.3


def is_upside_down(tracks: Sequence[np.ndarray], frame_shape: tuple[int, int]) -> bool:
    """Return whether `tracks`, from `calibration.track_moving_corners`, show frames that are rotated by 180 degrees."""
    return _compute_upright_score(tracks, frame_shape) < _MAX_UPSIDE_DOWN_SCORE


def _compute_upright_score(tracks: Sequence[np.ndarray], frame_shape: tuple[int, int]) -> float:
    """Return a score that is positive for upright frames, negative for rotated ones, and 0 without evidence."""
    if len(tracks) < _MIN_PAIR_COUNT:
        return 0.0
    points = np.stack(tracks[:: math.ceil(len(tracks) / _MAX_PAIR_COUNT)])
    rotated_points = np.subtract(frame_shape[::-1], 1) - points
    # The fit starts from a downward pitch, and may not converge to a large upward one.
    calibration = calibrate_camera(list(points), frame_shape, CameraSetup())
    rotated_calibration = calibrate_camera(list(rotated_points), frame_shape, CameraSetup())
    if max(calibration.inlier_fraction, rotated_calibration.inlier_fraction) < MIN_INLIER_FRACTION:
        return 0.0
    if rotated_calibration.inlier_fraction > calibration.inlier_fraction:
        return -_score_orientation(rotated_points, rotated_calibration.rig)
    return _score_orientation(points, calibration.rig)


def _score_orientation(points: np.ndarray, rig: CameraRig) -> float:
    """Return the log ratio of corner speeds below and above the horizon, plus a term for downward pitch."""
    pitch_score = rig.pitch_deg / _PITCH_PER_SCORE_DEG
    speeds_below, speeds_above = _compute_approach_speeds(points, rig)
    if min(len(speeds_below), len(speeds_above)) < _MIN_CORNER_COUNT:
        return pitch_score if abs(rig.pitch_deg) > _MIN_DECISIVE_PITCH_DEG else 0.0
    speed_ratio = np.percentile(speeds_below, _SPEED_PERCENTILE) / np.percentile(speeds_above, _SPEED_PERCENTILE)
    return math.log(speed_ratio) + pitch_score


def _compute_approach_speeds(points: np.ndarray, rig: CameraRig) -> tuple[np.ndarray, np.ndarray]:
    """Return the displacement divided by each corner's height offset from the camera: below the horizon, and above."""
    rays = compute_rays((points - rig.lens.principal_point) / rig.width_px, rig)
    right, down, ahead = np.moveaxis(rays.directions, -1, 0)
    distance = np.hypot(right, ahead)
    depression_rad = np.arctan2(down, distance)
    # Distance over height is invariant to turns, and decreases by the displacement's component toward the corner.
    distance_in_heights = distance / np.maximum(np.abs(down), 1e-6)
    forward_component = np.maximum(np.cos(np.arctan2(right, ahead).mean(axis=-1)), 0.3)
    speeds = np.abs(np.diff(distance_in_heights)[..., 0]) / forward_component
    is_below = (depression_rad > _MIN_ELEVATION_RAD).all(axis=-1)
    is_above = (depression_rad < -_MIN_ELEVATION_RAD).all(axis=-1)
    return speeds[is_below], speeds[is_above]
