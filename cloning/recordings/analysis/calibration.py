"""Estimates a camera's orientation and lens from corners tracked between consecutive frames.

A car on level ground can only turn and move forward. Each static point then moves along an epipolar curve that depends
on the camera's geometry, and not on the point's depth. That geometry is fitted jointly with each frame pair's rotation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cloning.driving.camera import CameraRig
from cloning.recordings.analysis.optical_flow import CornerTracker
from cloning.recordings.camera import CameraSetup

MIN_INLIER_FRACTION = 0.6  # below this, the frames do not fit the motion model
_TRACKER = CornerTracker(max_corners=80, max_corners_per_width=28, window_px=11)
_MIN_MOVING_CORNERS = 15
_MIN_DISPLACEMENT_PX = 0.4
_TRACKING_NOISE_PX = 0.25  # a corner with many times this residual is on a moving object
_MAX_INLIER_RESIDUAL = 2  # in units of the tracking noise

# The camera parameter vector starts with pitch, yaw and roll in radians. The other indices are:
_LOG_FOCAL = 3  # the logarithm of the focal length in frame widths
_DISTORTION = 4
_SIDESLIP = 5  # see `Calibration.sideslip`
_CAMERA_PRIOR_MEAN = np.array([0.25, 0.0, 0.0, math.log(0.45), 0.1, 2.0])
_CAMERA_PRIOR_STD = np.array([0.5, 0.1, 0.1, 0.22, 0.3, 10.0])
_FIXED_LOG_FOCAL_STD = 0.01
# For each frame pair's yaw, pitch and roll. With a tighter prior, hills bias the lens estimate.
_ROTATION_PRIOR_STD_RAD = np.array([1.0, 0.1, 0.1])
_ITERATION_COUNT = 18
_FINITE_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Calibration:
    """The result of `calibrate_camera`."""

    rig: CameraRig  # with Unity's lengths, since a single camera gives no absolute scale
    turns_rad: np.ndarray  # for each frame pair, positive to the right
    sideslip: float  # the tangent of the camera's direction of travel, per radian of turn between two frames
    inlier_fraction: float  # of the corners


class CornerRays(NamedTuple):
    """The viewing rays of tracked corners, in car axes."""

    directions: np.ndarray  # shape (pair, corner, frame, xyz)
    jacobians: np.ndarray  # of the second frame's direction, by image column and row: shape (pair, corner, 2, xyz)


def track_moving_corners(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Return the tracks of the corners that move, padded with NaN to a fixed count. Return None for too few."""
    corners = _TRACKER.track_corners(first, second)
    # A stationary corner is on the car itself, or else the car is parked.
    moving_corners = corners[np.linalg.norm(corners[:, 1] - corners[:, 0], axis=-1) > _MIN_DISPLACEMENT_PX]
    if len(moving_corners) < _MIN_MOVING_CORNERS:
        return None
    tracks = np.full((_TRACKER.max_corners, 2, 2), np.nan)
    tracks[: len(moving_corners)] = moving_corners
    return tracks


def calibrate_camera(
    tracks: Sequence[np.ndarray], frame_shape: tuple[int, int], setup: CameraSetup, focal_px: float | None = None
) -> Calibration:
    """Fit the camera to `tracks` from `track_moving_corners` by Gauss-Newton, holding the fields of `setup` fixed.

    Corners constrain the focal length weakly, so `focal_px` can supply a better estimate as a tight prior.
    """
    points = np.stack(tracks)
    is_tracked = np.isfinite(points[:, :, 0, 0])
    base_rig = CameraRig(frame_shape[1], frame_shape[0], hood_row=frame_shape[0])
    normalized_points = (np.nan_to_num(points) - base_rig.lens.principal_point) / base_rig.width_px
    noise = _TRACKING_NOISE_PX / base_rig.width_px

    prior_mean = _CAMERA_PRIOR_MEAN.copy()
    prior_std = _CAMERA_PRIOR_STD.copy()
    if focal_px:
        prior_mean[_LOG_FOCAL] = math.log(focal_px / base_rig.width_px)
        prior_std[_LOG_FOCAL] = _FIXED_LOG_FOCAL_STD
    # Tracking errors are correlated, so the prior's weight grows with the number of pairs.
    prior_precision = len(points) / prior_std**2 / 10

    def cast_rays(parameters: np.ndarray) -> CornerRays:
        return compute_rays(normalized_points, _build_rig(parameters, base_rig, setup))

    camera = prior_mean
    rotations = np.zeros((len(points), 3))
    horizontal_flow = np.where(is_tracked, normalized_points[:, :, 1, 0] - normalized_points[:, :, 0, 0], np.nan)
    rotations[:, 0] = -np.nanmedian(horizontal_flow, axis=1) / math.exp(camera[_LOG_FOCAL])
    for iteration in range(_ITERATION_COUNT):
        rays = cast_rays(camera)
        residuals = _compute_residuals(rays, camera, rotations) / noise
        perturbed_residuals = [
            *(_compute_residuals(rays, camera, rotations + delta) for delta in _FINITE_DIFFERENCE_STEP * np.eye(3)),
            *(
                _compute_residuals(cast_rays(perturbed_camera), perturbed_camera, rotations)
                for perturbed_camera in camera + _FINITE_DIFFERENCE_STEP * np.eye(len(camera))
            ),
        ]
        jacobian = (np.stack(perturbed_residuals, axis=-1) / noise - residuals[..., None]) / _FINITE_DIFFERENCE_STEP
        # The scale of the Cauchy weights is annealed, because every initial residual is large.
        weights = is_tracked / (1 + (residuals / max(1, 8 * 0.6**iteration)) ** 2)
        weighted_transpose = (jacobian * weights[..., None]).mT
        hessian = weighted_transpose @ jacobian
        descent = -weighted_transpose @ residuals[..., None]
        descent[:, :3, 0] -= rotations / _ROTATION_PRIOR_STD_RAD**2

        # Eliminate each pair's rotation by the Schur complement. Column 0 of each system is its right-hand side.
        pair_solutions = np.linalg.solve(
            hessian[:, :3, :3] + np.diag(_ROTATION_PRIOR_STD_RAD**-2), np.dstack([descent[:, :3], hessian[:, :3, 3:]])
        )
        camera_rows = np.dstack([descent[:, 3:], hessian[:, 3:, 3:]])
        reduced_system = (camera_rows - hessian[:, 3:, :3] @ pair_solutions).sum(axis=0)
        camera_update = np.linalg.solve(
            reduced_system[:, 1:] + np.diag(prior_precision),
            reduced_system[:, 0] - prior_precision * (camera - prior_mean),
        )
        camera = camera + camera_update
        rotations = rotations + pair_solutions[..., 0] - pair_solutions[..., 1:] @ camera_update
    return Calibration(
        rig=_build_rig(camera, base_rig, setup),
        turns_rad=rotations[:, 0],
        sideslip=float(camera[_SIDESLIP]),
        inlier_fraction=float(np.mean(np.abs(residuals[is_tracked]) < _MAX_INLIER_RESIDUAL)),
    )


def compute_rays(normalized_points: np.ndarray, rig: CameraRig) -> CornerRays:
    """Return the rays through `normalized_points`, which are in frame widths from the principal point."""
    focal_widths = rig.focal_px / rig.width_px
    image_points = normalized_points / focal_widths
    depths = 1 - rig.radial_distortion * (image_points[..., :1] ** 2 + image_points[..., 1:] ** 2)
    distortion_term = np.tensordot(image_points[:, :, 1], 2 * rig.radial_distortion / focal_widths * rig.rotation[2], 0)
    return CornerRays(
        directions=np.tensordot(np.concatenate([image_points, depths], axis=-1), rig.rotation, 1),
        jacobians=rig.rotation[:2] / focal_widths - distortion_term,
    )


def _build_rig(camera: np.ndarray, base_rig: CameraRig, setup: CameraSetup) -> CameraRig:
    """Convert the parameter vector `camera` to a rig, and apply `setup`."""
    pitch_deg, yaw_deg, roll_deg = np.degrees(camera[:3]).tolist()
    rig = replace(
        base_rig,
        focal_px=math.exp(camera[_LOG_FOCAL]) * base_rig.width_px,
        pitch_deg=pitch_deg,
        yaw_deg=yaw_deg,
        roll_deg=roll_deg,
        radial_distortion=float(camera[_DISTORTION]),
    )
    return setup.override_rig(rig)


def _compute_residuals(rays: CornerRays, camera: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return each corner's signed distance from its epipolar curve in the second frame, in frame widths."""
    yaw, pitch, roll = rotations.T[..., None]
    course = np.arctan(camera[_SIDESLIP] * yaw)
    x, y, z = np.moveaxis(rays.directions[:, :, 0], -1, 0)
    # The normal of the epipolar plane, which contains the camera's path and the corner.
    normal_x = -y * np.cos(course)
    normal_y = x * np.cos(course) - z * np.sin(course)
    normal_z = y * np.sin(course)
    # Rotate it into the second frame's axes: exactly for yaw, and to first order for pitch and roll.
    yawed_x = normal_x * np.cos(yaw) - normal_z * np.sin(yaw)
    yawed_z = normal_x * np.sin(yaw) + normal_z * np.cos(yaw)
    normal = np.stack(
        [yawed_x + roll * normal_y, normal_y - roll * yawed_x + pitch * yawed_z, yawed_z - pitch * normal_y], axis=-1
    )
    image_gradient = np.einsum("pcij,pcj->pci", rays.jacobians, normal)
    plane_distance = np.einsum("pci,pci->pc", normal, rays.directions[:, :, 1])
    return plane_distance / np.sqrt(image_gradient[..., 0] ** 2 + image_gradient[..., 1] ** 2 + 1e-9)
