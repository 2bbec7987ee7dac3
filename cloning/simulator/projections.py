"""The level view that the renderer draws into, and its warp into the camera frame.

The level view has no pitch or roll, so each of its columns is a vertical fan of rays over one line on the ground, and
upright objects stay upright. It is stored transposed, indexed by column and then by height from the bottom, so that
each column is contiguous in memory.
"""

import math
from typing import Protocol

import cv2
import numpy as np

from cloning.driving.camera import CameraRig

MAX_FOCAL_PX = 128.0


class Projection(Protocol):
    """The geometry of a level view. `slope_rotation` is the vehicle's pitch on a slope, as a 3x3 matrix."""

    focal_px: float
    column_count: int
    row_count: int
    min_depth_m: float
    ray_right: np.ndarray  # with `ray_ahead`, each column's horizontal direction, per meter of depth
    ray_ahead: np.ndarray

    def project_points(self, right_m: np.ndarray, ahead_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's depth, and its distance in meters from the center column at that depth."""
        ...

    def compute_horizon_height(self, slope_rotation: np.ndarray) -> float:
        """Return the horizon's height in the level view, in pixels."""
        ...

    def warp_to_frame(self, view: np.ndarray, slope_rotation: np.ndarray, horizon_px: float) -> np.ndarray:
        """Resample the level `view` into the frame of the pitched and rolled camera."""
        ...


class PlanarProjection:
    """A pinhole level view, which one homography maps to the frame. It suits cameras like the Unity car's."""

    def __init__(self, rig: CameraRig) -> None:
        self._rig = rig
        self._inverse_projection = rig.inverse_projection
        self.focal_px = MAX_FOCAL_PX
        self.column_count = 344
        self.row_count = 160
        self.min_depth_m = 1.6
        self.ray_right = _make_centered_range(self.column_count) / self.focal_px
        self.ray_ahead: np.ndarray = np.ones(self.column_count, np.float32)

    def project_points(self, right_m: np.ndarray, ahead_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return ahead_m, right_m

    def compute_horizon_height(self, slope_rotation: np.ndarray) -> float:
        """Return the height that aligns the frame's top edge with the view's."""
        top_corners = [[0, self._rig.width_px], [0, 0], [1, 1]]
        _, down, ahead = slope_rotation @ self._inverse_projection @ top_corners
        return self.row_count - 1 + self.focal_px * float((down / ahead).min())

    def warp_to_frame(self, view: np.ndarray, slope_rotation: np.ndarray, horizon_px: float) -> np.ndarray:
        center_column = (self.column_count - 1) / 2
        intrinsics = np.array([[0, -self.focal_px, horizon_px], [self.focal_px, 0, center_column], [0, 0, 1]])
        return cv2.warpPerspective(
            view,
            intrinsics @ (slope_rotation @ self._inverse_projection),
            (self._rig.width_px, self._rig.height_px),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )


class CylindricalProjection:
    """A level view on a cylinder around the camera, for fields of view that are too wide for a plane."""

    def __init__(self, rig: CameraRig) -> None:
        rows, columns = np.indices(rig.frame_shape)
        self._pixel_rays = np.tensordot(rig.inverse_projection, rig.lens.undistort_points(columns, rows), 1)
        azimuth, down_slope = self._compute_cylinder_coordinates(np.eye(3))
        self._max_down_slope = min(max(down_slope.max(), 0) + 0.15, 2.2)
        max_up_slope = min(max(-down_slope.min(), 0) + 0.15, 1.2)
        self.focal_px = min(rig.focal_px, MAX_FOCAL_PX)
        self.column_count = 2 * math.ceil(self.focal_px * (np.abs(azimuth).max() + 0.1))
        self.row_count = math.ceil(self.focal_px * (self._max_down_slope + max_up_slope))
        self.min_depth_m = 0.8 * rig.height_m / self._max_down_slope
        column_azimuths = _make_centered_range(self.column_count) / self.focal_px
        self.ray_right: np.ndarray = np.sin(column_azimuths)
        self.ray_ahead: np.ndarray = np.cos(column_azimuths)

    def project_points(self, right_m: np.ndarray, ahead_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth_m = np.hypot(right_m, ahead_m)
        return depth_m, depth_m * np.arctan2(right_m, ahead_m)

    def compute_horizon_height(self, slope_rotation: np.ndarray) -> float:
        return float(self.focal_px * self._max_down_slope)

    def warp_to_frame(self, view: np.ndarray, slope_rotation: np.ndarray, horizon_px: float) -> np.ndarray:
        azimuth, down_slope = self._compute_cylinder_coordinates(slope_rotation)
        heights = horizon_px - self.focal_px * down_slope
        columns = self.focal_px * azimuth + (self.column_count - 1) / 2
        return cv2.remap(view, heights, columns, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def _compute_cylinder_coordinates(self, slope_rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each frame pixel's azimuth to the right, and its downward slope."""
        right, down, ahead = np.tensordot(slope_rotation, self._pixel_rays, 1).astype(np.float32)
        return np.arctan2(right, ahead), down / (np.hypot(right, ahead) + 1e-6)


def create_projection(rig: CameraRig) -> Projection:
    """Return the planar projection, which is faster, if it covers the field of view of `rig`."""
    fits_plane = rig.width_px < 2.6 * rig.focal_px and rig.height_px < 1.25 * rig.focal_px
    return PlanarProjection(rig) if fits_plane and not rig.radial_distortion else CylindricalProjection(rig)


def _make_centered_range(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.float32) - (count - 1) / 2
