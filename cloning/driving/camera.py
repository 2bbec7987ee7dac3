"""Camera geometry: the rig's pose on the vehicle, its projection, and its lens distortion.

Vehicle axes have x to the right, y down and z forward, with the origin at the center camera.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cloning.driving.serialization import merge_with_defaults

type Coordinates = float | np.ndarray  # a scalar, or an array that is broadcast with the other arguments
type HomogeneousPoints = tuple[np.ndarray, np.ndarray, np.ndarray]  # column, row and depth

CAMERAS = ("center", "left", "right")

_HORIZONTAL_PROJECTION = np.diag([1, 0, 1])
_VERTICAL_PROJECTION = np.diag([0, 1, 0])
_YAW_GENERATOR = np.array([[0, 0, 1], [0, 0, 0], [-1, 0, 0]])


@dataclass(frozen=True)
class Lens:
    """The radial distortion of an image relative to a pinhole camera, by Fitzgibbon's division model.

    The pixel that is (u, v) focal lengths from the principal point has the viewing direction
    (u, v, 1 - radial_distortion * (u² + v²)).
    """

    radial_distortion: float = 0.0
    focal_px: tuple[float, float] = (1, 1)  # horizontal, vertical
    principal_point: tuple[float, float] = (0, 0)  # column, row

    def apply_window(self, window: np.ndarray) -> "Lens":
        """Return the lens of an image that the 3x3 matrix `window` has cropped and resized."""
        scale = np.diag(window)[:2]
        focal_px = scale * self.focal_px
        principal_point = scale * self.principal_point + window[:2, 2]
        return Lens(self.radial_distortion, tuple(focal_px.tolist()), tuple(principal_point.tolist()))

    def distort_points(self, column: np.ndarray, row: np.ndarray, depth: np.ndarray) -> HomogeneousPoints:
        """Convert a pinhole camera's homogeneous pixel coordinates to this lens's."""
        if not self.radial_distortion:
            return column, row, depth
        radius_squared = self._compute_radius_squared(column, row, depth)
        distorted_depth = _compute_distorted_depth(depth, radius_squared, self.radial_distortion)
        return self._change_depth(column, row, depth, distorted_depth)

    def undistort_points(self, column: np.ndarray, row: np.ndarray) -> HomogeneousPoints:
        """Convert this lens's pixel coordinates to a pinhole camera's homogeneous coordinates."""
        undistorted_depth = 1 - self.radial_distortion * self._compute_radius_squared(column, row, 1)
        return self._change_depth(column, row, 1, undistorted_depth)

    def _compute_radius_squared(self, column: np.ndarray, row: np.ndarray, depth: Coordinates) -> np.ndarray:
        """Return the squared distance from the optical axis, in focal lengths."""
        x = column - self.principal_point[0] * depth
        y = row - self.principal_point[1] * depth
        return (x / self.focal_px[0]) ** 2 + (y / self.focal_px[1]) ** 2

    def _change_depth(
        self, column: np.ndarray, row: np.ndarray, depth: Coordinates, new_depth: np.ndarray
    ) -> HomogeneousPoints:
        """Move homogeneous points parallel to the optical axis, from `depth` to `new_depth`."""
        depth_change = new_depth - depth
        return column + self.principal_point[0] * depth_change, row + self.principal_point[1] * depth_change, new_depth


@dataclass(frozen=True)
class CameraRig:
    """Up to three parallel cameras. The defaults are the Unity car's, estimated from its recordings."""

    width_px: int = 320
    height_px: int = 160
    focal_px: float = 138.56
    height_m: float = 1.25
    pitch_deg: float = 7.8  # positive is down
    yaw_deg: float = 0.72  # positive is to the right
    roll_deg: float = 1.2  # positive lowers the horizon on the right
    left_m: float = -0.806
    right_m: float = 0.825
    ahead_of_axle_m: float = 2.60
    hood_row: int = 136  # the first row that the hood covers
    radial_distortion: float = 0.0  # 0 is a pinhole camera, and a fisheye lens has 0.3 or more

    def to_dict(self) -> dict[str, float]:
        """Return the fields under the keys that model files and caches store."""
        return {
            "width_px": self.width_px,
            "height_px": self.height_px,
            "focal_px": self.focal_px,
            "height_m": self.height_m,
            "pitch_deg": self.pitch_deg,
            "yaw_deg": self.yaw_deg,
            "roll_deg": self.roll_deg,
            "left_m": self.left_m,
            "right_m": self.right_m,
            "ahead_of_axle_m": self.ahead_of_axle_m,
            "bonnet_row": self.hood_row,
            "bulge": self.radial_distortion,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_dict`. A missing key takes its default, and an unknown key raises `ValueError`."""
        values = merge_with_defaults(stored, cls().to_dict())
        return cls(
            width_px=int(values["width_px"]),
            height_px=int(values["height_px"]),
            focal_px=float(values["focal_px"]),
            height_m=float(values["height_m"]),
            pitch_deg=float(values["pitch_deg"]),
            yaw_deg=float(values["yaw_deg"]),
            roll_deg=float(values["roll_deg"]),
            left_m=float(values["left_m"]),
            right_m=float(values["right_m"]),
            ahead_of_axle_m=float(values["ahead_of_axle_m"]),
            hood_row=int(values["bonnet_row"]),
            radial_distortion=float(values["bulge"]),
        )

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.height_px, self.width_px

    @property
    def horizon_row(self) -> float:
        slope = math.tan(math.radians(self.pitch_deg))
        depth = float(_compute_distorted_depth(1, slope**2, self.radial_distortion))
        return self.height_px / 2 - self.focal_px * slope / depth

    @property
    def field_of_view_deg(self) -> float:
        """The horizontal field of view."""
        half_width = self.width_px / 2 / self.focal_px  # in focal lengths
        return 2 * math.degrees(math.atan2(half_width, 1 - self.radial_distortion * half_width**2))

    @property
    def lens(self) -> Lens:
        principal_point = ((self.width_px - 1) / 2, (self.height_px - 1) / 2)
        return Lens(self.radial_distortion, (self.focal_px, self.focal_px), principal_point)

    @cached_property
    def rotation(self) -> np.ndarray:
        """The rotation from vehicle axes to camera axes."""
        return self._compose_with_rotation(np.eye(3))

    @cached_property
    def projection(self) -> np.ndarray:
        """The 3x3 matrix from a direction in vehicle axes to homogeneous pixel coordinates, before distortion."""
        column, row = self.lens.principal_point
        intrinsics = np.array([[self.focal_px, 0, column], [0, self.focal_px, row], [0, 0, 1]])
        return self._compose_with_rotation(intrinsics)

    @cached_property
    def inverse_projection(self) -> np.ndarray:
        return np.linalg.inv(self.projection)

    def get_offset_m(self, camera: str) -> float:
        """Return the distance of `camera`, one of `CAMERAS`, to the right of the center camera."""
        return {"center": 0.0, "left": self.left_m, "right": self.right_m}[camera]

    def with_field_of_view(self, field_of_view_deg: float) -> Self:
        """Return a copy with the focal length that gives a horizontal field of view of `field_of_view_deg`."""
        half_angle = math.radians(field_of_view_deg) / 2
        depth = _compute_distorted_depth(math.cos(half_angle), math.sin(half_angle) ** 2, self.radial_distortion)
        half_width = math.sin(half_angle) / float(depth)  # in focal lengths
        return replace(self, focal_px=self.width_px / 2 / half_width)

    def project_directions(self, right: Coordinates, down: Coordinates, ahead: Coordinates) -> np.ndarray:
        """Return the center camera's pixel coordinates (... x 2, column then row) of directions in vehicle axes."""
        directions = np.stack(np.broadcast_arrays(right, down, ahead))
        column, row, depth = self.lens.distort_points(*np.tensordot(self.projection, directions, 1))
        return np.stack([column, row], axis=-1) / np.maximum(depth, 1e-6)[..., None]

    def project_ground_points(self, right_m: np.ndarray, ahead_m: np.ndarray) -> np.ndarray:
        """Return the pixel coordinates (N x 2, column then row) of flat-ground points ahead of the center camera."""
        return self.project_directions(right_m, self.height_m, ahead_m)

    def _compose_with_rotation(self, intrinsics: np.ndarray) -> np.ndarray:
        """Return `intrinsics` multiplied by the roll, pitch and yaw rotations."""
        pitch = math.radians(self.pitch_deg)
        roll = math.radians(self.roll_deg)
        pitch_rotation = np.array(
            [[1, 0, 0], [0, math.cos(pitch), -math.sin(pitch)], [0, math.sin(pitch), math.cos(pitch)]]
        )
        roll_rotation = np.array([[math.cos(roll), -math.sin(roll), 0], [math.sin(roll), math.cos(roll), 0], [0, 0, 1]])
        return intrinsics @ roll_rotation @ pitch_rotation @ make_yaw_rotation(math.radians(self.yaw_deg)).T


UNITY_RIG = CameraRig()


def make_yaw_rotation(heading_rad: float | np.ndarray) -> np.ndarray:
    """Return the rotation from the axes of a vehicle that is turned right by `heading_rad` to the unrotated axes.

    An array of headings gives a stack of matrices.
    """
    angle = np.asarray(heading_rad)[..., None, None]
    return np.cos(angle) * _HORIZONTAL_PROJECTION + np.sin(angle) * _YAW_GENERATOR + _VERTICAL_PROJECTION


def _compute_distorted_depth(depth: Coordinates, radius_squared: Coordinates, radial_distortion: float) -> np.ndarray:
    """Solve the division model for the homogeneous depth after distortion."""
    return (depth + np.sqrt(np.maximum(depth * depth + 4 * radial_distortion * radius_squared, 0))) / 2
