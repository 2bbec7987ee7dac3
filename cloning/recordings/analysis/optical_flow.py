"""Sparse optical flow between consecutive frames, for both camera calibration and motion estimation."""

from dataclasses import dataclass

import cv2
import numpy as np

REPEATED_FRAME_THRESHOLD = 0.05  # mean absolute difference in gray levels, at or below which a frame is a repeat
_CORNER_QUALITY = 0.005  # relative to the strongest corner
_PYRAMID_LEVELS = 3
_MAX_ROUND_TRIP_ERROR_PX = 0.4


@dataclass(frozen=True, kw_only=True)
class CornerTracker:
    """Tracks Shi-Tomasi corners by pyramidal Lucas-Kanade, with a forward-backward consistency check."""

    max_corners: int
    max_corners_per_width: int  # the minimum corner spacing is the frame width divided by this
    window_px: int
    max_iterations: int = 30
    epsilon_px: float = 0.01

    def track_corners(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return positions in two grayscale frames, of shape (corner, frame, xy). A lost corner ends at NaN."""
        min_distance_px = first.shape[1] / self.max_corners_per_width
        starts = cv2.goodFeaturesToTrack(first, self.max_corners, _CORNER_QUALITY, min_distance_px)
        if starts is None:
            return np.empty((0, 2, 2))
        ends, forward_status = self._compute_flow(first, second, starts)
        returns, backward_status = self._compute_flow(second, first, ends)
        round_trip_errors_px = np.linalg.norm(returns - np.asarray(starts), axis=-1)
        is_tracked = np.logical_and(forward_status, backward_status) & (round_trip_errors_px < _MAX_ROUND_TRIP_ERROR_PX)
        return np.concatenate([starts, np.where(is_tracked[..., None], ends, np.nan)], axis=1)

    def _compute_flow(
        self, source: np.ndarray, target: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions in `target` of `points` in `source`, and whether each was found."""
        positions, status, _ = cv2.calcOpticalFlowPyrLK(
            source,
            target,
            points,
            None,
            winSize=(self.window_px, self.window_px),
            maxLevel=_PYRAMID_LEVELS,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, self.max_iterations, self.epsilon_px),
        )
        return positions, status


def compute_frame_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean absolute difference between two grayscale frames."""
    return cv2.norm(first, second, cv2.NORM_L1) / first.size
