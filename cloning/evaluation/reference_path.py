"""Smooths the human's path, so that a pilot that does not copy a swerve gets no intervention for it."""

import cv2
import numpy as np

_GRID_STEP_M = 0.5
_SMOOTHING_SIGMA_M = 12.0
_MAX_SWERVE_M = 1.5


def compute_smoothed_path_offsets(curvature: np.ndarray, row_distances_m: np.ndarray) -> np.ndarray:
    """Return the smoothed path's offset to the right of the human's path, for each row of one segment."""
    positions_m = np.cumsum(row_distances_m) - row_distances_m
    grid_m = np.arange(0, positions_m[-1] + _GRID_STEP_M, _GRID_STEP_M)
    heading_changes_rad = curvature * row_distances_m
    headings_rad = np.interp(grid_m, positions_m, np.cumsum(heading_changes_rad) - heading_changes_rad)
    # The second pass preserves a constant-radius curve, which a single pass would cut.
    heading_residuals_rad = _apply_high_pass(_apply_high_pass(headings_rad))
    lateral_residuals_m = _apply_high_pass(np.cumsum(heading_residuals_rad) * _GRID_STEP_M)
    return np.clip(-np.interp(positions_m, grid_m, lateral_residuals_m), -_MAX_SWERVE_M, _MAX_SWERVE_M)


def _apply_high_pass(values: np.ndarray) -> np.ndarray:
    """Subtract the Gaussian-smoothed `values`. The padding continues the slope at each end."""
    radius = int(3 * _SMOOTHING_SIGMA_M / _GRID_STEP_M)
    kernel = cv2.getGaussianKernel(2 * radius + 1, _SMOOTHING_SIGMA_M / _GRID_STEP_M).ravel()
    padded_values = np.pad(values, radius, "reflect", reflect_type="odd")
    return values - np.convolve(padded_values, kernel, "valid")
