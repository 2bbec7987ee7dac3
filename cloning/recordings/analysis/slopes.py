"""Estimates the slope of the road ahead, by stereo matching between the center camera and a side camera."""

from functools import lru_cache

import cv2
import numpy as np

from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.recordings.analysis.frame_loading import sample_row_images
from cloning.recordings.recording import Recording

_CANDIDATE_SLOPES = np.linspace(-0.14, 0.14, 15)
_SAMPLE_FRAME_COUNT = 100


@lru_cache(maxsize=64)
def estimate_slopes(recording: Recording) -> np.ndarray:
    """Return the road slope at a sample of moving rows. The result is empty without a rig and a left camera."""
    rig = recording.rig
    if not rig or "left" not in recording.images:
        return np.empty(0)
    moving_rows = np.flatnonzero(recording.get_moving_mask())
    samples = sample_row_images(recording, moving_rows, _SAMPLE_FRAME_COUNT, ["center", "left"])
    return np.array([estimate_road_slope(center, left, rig, "left") for _, (center, left) in samples])


def estimate_road_slope(center_image: np.ndarray, side_image: np.ndarray, rig: CameraRig, camera: str) -> float:
    """Return the rise per meter, relative to the car, that best aligns `side_image` from `camera` with the center."""
    center_points, side_points = _project_road_grid(rig, camera)
    center_gradients = _sample_gradients(center_image, center_points)
    side_gradients = _sample_gradients(side_image, side_points).reshape(len(_CANDIDATE_SLOPES), *center_gradients.shape)
    errors = np.abs(side_gradients - center_gradients).mean(axis=(1, 2))
    # The penalty selects a slope of 0 on a road with too little texture.
    return float(_CANDIDATE_SLOPES[np.argmin((errors + 0.01) * (1 + np.abs(_CANDIDATE_SLOPES)))])


def _sample_gradients(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the horizontal gray-level differences between adjacent `points`, sampled at half resolution."""
    half_size = cv2.pyrDown(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    samples = cv2.remap(
        half_size, points[..., 0] / 2, points[..., 1] / 2, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return np.diff(samples.astype(np.float32))


@lru_cache(maxsize=8)
def _project_road_grid(rig: CameraRig, camera: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels of a grid on the near road: in the center image, and in `camera` for each candidate slope."""
    right, down = np.meshgrid(np.linspace(-0.7, 0.7, 48), UNITY_RIG.height_m / np.geomspace(4, 12, 10))
    baseline = rig.get_offset_m(camera) / rig.height_m
    disparities = [baseline * np.maximum(down + slope, 0) for slope in _CANDIDATE_SLOPES]
    center_points = rig.project_directions(right, down, 1)
    side_points = np.concatenate([rig.project_directions(right - disparity, down, 1) for disparity in disparities])
    return center_points.astype(np.float32), side_points.astype(np.float32)
