"""The two geometric augmentations, each with its rule for adjusting the labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from cloning.augment.geometry import Flip, GeometricTransform, Rotate, Shift, Size, sample_warp, warp_image
from cloning.augment.reprojection import reproject_image
from cloning.augment.road_painter import RoadPainter
from cloning.driving.camera import UNITY_RIG, CameraRig, Lens, make_yaw_rotation
from cloning.driving.speed_limits import compute_cornering_speed
from cloning.driving.vehicle import Vehicle
from cloning.steering.input_transform import InputTransform
from cloning.steering.labels import Labels, compute_lookahead_m
from cloning.steering.recipe import Recipe

FIELDS_REQUIRING_CAMERA = ("bend_per_m", "road_stretch", "markings", "borders")  # set to 0 if the camera is unknown

_SIDE_STEERING_SIGNS = {"center": 0, "left": 1, "right": -1}
_MAX_STANDARD_DEVIATIONS = 2.3
_HALF_WIDTH_RANGE_M = (3.5, 5.5)  # of a road between painted borders
_BORDER_SIDES = np.array([(-1, 0), (0, 1), (-1, 1), (-1, 1)])  # left, right, or (twice as often) both
_JITTER_MATRIX_COUNT = 2048
# Side cameras are shifted away from the center on average, so that their real parallax contributes more.
_OUTWARD_SHIFT_GAIN = 0.8
_MAX_LINE_OFFSET_M = 2.0  # from the driver's path, so that painted lines stay on the road
_FLIP_PROBABILITY = 0.5
_LANE_FLIP_PROBABILITY = 0.3  # a mirrored lane is the wrong lane, which needs fewer samples
_HEADING_TOLERANCE_RAD = 0.08  # an outward heading up to this does not lower the speed label
_LANE_DAMPING = 1.4  # the gain on heading; a lane leaves no room to overshoot
_MAX_CORRECTED_OFFSET_WIDTHS = 1.2  # of the car; steering against a larger offset would make the tires slide


@dataclass(frozen=True, eq=False)
class FrameBatch:
    """Frames from the frame cache, with their labels before augmentation."""

    frames: Sequence[np.ndarray]
    cameras: Sequence[str]
    labels: Labels
    traveled_m: np.ndarray  # since the first frame of each frame's sequence


class GeometricAugmenter(Protocol):
    """Transforms cached frames into network inputs, and adjusts their labels to match."""

    def render(self, rng: np.random.Generator, batch: FrameBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the images, and a (steering, speed) row for each.

        With `rng` in the same state, another batch of the same size gets the same transforms.
        """
        ...


def create_augmenter(
    recipe: Recipe, input_transform: InputTransform, vehicle: Vehicle, lane_offset_m: float = 0.0
) -> GeometricAugmenter:
    """Return the augmenter that `recipe` selects. `lane_offset_m` is the target lane, right of the road's center."""
    if recipe.viewpoint:
        return ViewpointAugmenter(recipe, input_transform, vehicle, lane_offset_m)
    return PixelShiftAugmenter(recipe, input_transform)


class PixelShiftAugmenter:
    """The classic augmentation: constant steering offsets for the side cameras and for each pixel of shift."""

    def __init__(self, recipe: Recipe, input_transform: InputTransform) -> None:
        self._recipe = recipe
        self._input_transform = input_transform
        height, width = input_transform.frame_shape
        self._width_scale = width / UNITY_RIG.width_px
        shift = Shift(recipe.shift_px * self._width_scale, recipe.shift_rows * height / UNITY_RIG.height_px)
        self._transforms: list[GeometricTransform] = [shift, Flip(_FLIP_PROBABILITY if recipe.flip else 0)]
        self._cache_to_frame = np.linalg.inv(input_transform.frame_to_cache)

    def render(self, rng: np.random.Generator, batch: FrameBatch) -> tuple[np.ndarray, np.ndarray]:
        input_transform = self._input_transform
        images = []
        steering_labels = []
        for frame, camera, steering in zip(batch.frames, batch.cameras, batch.labels.steering.tolist(), strict=True):
            warp = sample_warp(self._transforms, rng, input_transform.frame_shape)
            steering += self._recipe.side_steering * _SIDE_STEERING_SIGNS[camera]
            if warp.flipped:
                steering = -steering
            steering_labels.append(steering + warp.shift_px / self._width_scale * self._recipe.shift_steering)
            cache_to_input = input_transform.frame_to_input @ warp.matrix @ self._cache_to_frame
            images.append(warp_image(frame, cache_to_input, input_transform.size))
        return np.stack(images), np.column_stack([steering_labels, batch.labels.speed_mph])


class _Viewpoints(NamedTuple):
    """The sampled road and car pose of each view. Offsets are to the right of the driver's path."""

    road_scale: np.ndarray  # lateral; negative mirrors the road
    added_curvature: np.ndarray
    curvature: np.ndarray  # of the driver's path on the transformed road
    lookahead_m: np.ndarray
    target_offset_m: np.ndarray  # where the car should be
    has_line: np.ndarray
    shift_m: np.ndarray  # of the virtual camera from the real one
    camera_offset_m: np.ndarray  # of the virtual camera
    heading_rad: np.ndarray
    max_corrected_offset_m: np.ndarray
    pixel_to_ray: np.ndarray


class ViewpointAugmenter:
    """Shifts and turns the car, curves and scales the road, and labels each view with the steering that recovers."""

    def __init__(
        self, recipe: Recipe, input_transform: InputTransform, vehicle: Vehicle, lane_offset_m: float = 0.0
    ) -> None:
        rig = vehicle.rig
        if rig is None:
            # Labels from an assumed camera are approximate, so pose changes are halved and the road is unchanged.
            rig = _create_assumed_rig(input_transform)
            halved = {"offset_m": recipe.offset_m / 2, "heading_rad": recipe.heading_rad / 2}
            recipe = recipe.changed(halved | dict.fromkeys(FIELDS_REQUIRING_CAMERA, 0.0))
        self._recipe = recipe
        self._input_transform = input_transform
        self._vehicle = vehicle
        self._rig = rig
        self._lane_offset_m = lane_offset_m
        self._ray_to_cache = input_transform.frame_to_cache @ rig.projection
        self._cache_lens = rig.lens.apply_window(input_transform.frame_to_cache)
        self._input_lens = rig.lens.apply_window(input_transform.frame_to_input)

        # Unity's camera is pitched further down when driving than when recording, so jitter is centered between them.
        driving_rig = vehicle.with_autonomous_pitch().rig or rig
        virtual_rig = replace(rig, pitch_deg=(rig.pitch_deg + driving_rig.pitch_deg) / 2)
        max_shift_rows = recipe.shift_rows * rig.height_px / UNITY_RIG.height_px
        jitter = _sample_jitter_matrices(max_shift_rows, recipe.roll_deg, input_transform.frame_shape, recipe.seed)
        input_to_frame = np.linalg.inv(input_transform.frame_to_input)
        self._jittered_pixel_to_ray = np.linalg.inv(virtual_rig.projection) @ jitter @ input_to_frame

    def render(self, rng: np.random.Generator, batch: FrameBatch) -> tuple[np.ndarray, np.ndarray]:
        viewpoints = self._sample_viewpoints(rng, batch)
        images = self._warp_frames(rng, batch.frames, viewpoints)
        self._paint_road(rng, images, viewpoints, allows_borders=batch.labels.offset_m == 0)
        steering = self._compute_steering(batch.labels, viewpoints)
        speed_mph = np.minimum(batch.labels.speed_mph, self._compute_safe_speed(batch.labels, viewpoints))
        return images, np.column_stack([steering, speed_mph])

    def _sample_viewpoints(self, rng: np.random.Generator, batch: FrameBatch) -> _Viewpoints:
        recipe = self._recipe
        labels = batch.labels
        count = len(batch.frames)
        noise = rng.normal(size=(3, count)).clip(-_MAX_STANDARD_DEVIATIONS, _MAX_STANDARD_DEVIATIONS)
        shift_noise, heading_noise, curvature_noise = noise

        # A flip scales the road by -1. Mirroring the world instead of the image preserves the camera's yaw and roll.
        road_scale = (1 + recipe.road_stretch) ** rng.uniform(-1, 1, count)
        flip_probability = np.where(labels.offset_m, _LANE_FLIP_PROBABILITY, _FLIP_PROBABILITY)
        road_scale[recipe.flip & (rng.random(count) < flip_probability)] *= -1
        added_curvature = curvature_noise * recipe.bend_per_m
        curvature = self._vehicle.steering_to_curvature(labels.steering) * road_scale + added_curvature
        max_curvature = np.maximum(np.abs(curvature), labels.curvature)
        lookahead_m = compute_lookahead_m(recipe, self._vehicle, max_curvature)
        target_offset_m, has_line, lane_shift_m = self._sample_targets(rng, labels.offset_m * road_scale)

        # The shift is relative to the real camera, so warp artifacts reveal only part of the car's offset.
        real_offset_m = road_scale * [self._rig.get_offset_m(camera) for camera in batch.cameras]
        shift_m = shift_noise * recipe.offset_m + _OUTWARD_SHIFT_GAIN * real_offset_m + lane_shift_m
        heading_rad = heading_noise * recipe.heading_rad
        max_corrected_offset_m = np.full(count, np.inf)
        if self._lane_offset_m:
            error_m = real_offset_m + shift_m - target_offset_m
            heading_rad += self._sample_lane_change_heading(rng, error_m, lookahead_m)
            max_corrected_offset_m = self._compute_max_corrected_offset(error_m, curvature, max_curvature)
        shift_m += batch.traveled_m * heading_rad / 2
        jittered_pixel_to_ray = self._jittered_pixel_to_ray[rng.integers(_JITTER_MATRIX_COUNT, size=count)]
        return _Viewpoints(
            road_scale=road_scale,
            added_curvature=added_curvature,
            curvature=curvature,
            lookahead_m=lookahead_m,
            target_offset_m=target_offset_m,
            has_line=has_line,
            shift_m=shift_m,
            camera_offset_m=real_offset_m + shift_m,
            heading_rad=heading_rad,
            max_corrected_offset_m=max_corrected_offset_m,
            pixel_to_ray=make_yaw_rotation(heading_rad) @ jittered_pixel_to_ray,
        )

    def _sample_targets(
        self, rng: np.random.Generator, path_offset_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each view's target offset from the driver's path, whether it gets a line, and a shift toward the lane.

        The target is off the path in a mirrored lane, which gives real images from the wrong lane, and where a road
        without lanes gets a painted center line.
        """
        count = len(path_offset_m)
        lane_offset_m = self._lane_offset_m
        line_draw = np.where(path_offset_m == 0, rng.random(count), np.inf)
        has_line = line_draw < self._recipe.markings
        target_offset_m = np.where(has_line, lane_offset_m, np.copysign(path_offset_m, lane_offset_m)) - path_offset_m
        # As many unmarked roads as marked ones are seen from the lane, so that the position does not predict a line.
        lane_shift_m = (line_draw < 2 * self._recipe.markings) * lane_offset_m * rng.random(count)
        return target_offset_m, has_line, lane_shift_m

    def _sample_lane_change_heading(
        self, rng: np.random.Generator, error_m: np.ndarray, lookahead_m: np.ndarray
    ) -> np.ndarray:
        """Return a heading that is mostly toward the target lane, since the car may already be returning to it."""
        width_m = self._vehicle.axle_width_m
        return -rng.uniform(-0.3, 1.1, len(error_m)) * error_m.clip(-width_m, width_m) / lookahead_m

    def _compute_max_corrected_offset(
        self, error_m: np.ndarray, curvature: np.ndarray, max_curvature: np.ndarray
    ) -> np.ndarray:
        """Limit a lane change, more so toward the outside of a curve, where little steering remains to complete it."""
        curve_lock_fraction = np.minimum(np.abs(self._vehicle.curvature_to_steering(max_curvature)), 1)
        lock_fraction = np.where(error_m * curvature > 0, curve_lock_fraction, 0)
        return np.asarray(_MAX_CORRECTED_OFFSET_WIDTHS * self._vehicle.axle_width_m * (1 - 0.55 * lock_fraction))

    def _warp_frames(
        self, rng: np.random.Generator, frames: Sequence[np.ndarray], viewpoints: _Viewpoints
    ) -> np.ndarray:
        width = self._input_transform.cache_size[1]
        # A warp repeats the edge pixels where it leaves the frame. Random cuts do too, so that cannot leak the label.
        cuts = np.maximum(0, rng.uniform(-1, 1, (2, len(frames)))) * self._recipe.edge_cut * width
        left_cuts, right_cuts = cuts.astype(int)
        projections = np.repeat(self._ray_to_cache[None], len(frames), axis=0)
        projections[..., 0] /= viewpoints.road_scale[:, None]
        projections[:, 0] -= left_cuts[:, None] * projections[:, 2]
        # `reproject_image` measures lengths in camera heights.
        lateral_offsets = (viewpoints.shift_m / self._rig.height_m).tolist()
        curvatures = (viewpoints.added_curvature * self._rig.height_m).tolist()
        lens = self._cache_lens
        center_column, center_row = lens.principal_point

        images = []
        for index, (left_cut, right_cut) in enumerate(zip(left_cuts.tolist(), right_cuts.tolist(), strict=True)):
            image = reproject_image(
                frames[index][:, left_cut : width - right_cut],
                viewpoints.pixel_to_ray[index],
                projections[index],
                self._input_transform.size,
                lateral_offsets[index],
                curvatures[index],
                0,
                self._input_lens,
                Lens(lens.radial_distortion, lens.focal_px, (center_column - left_cut, center_row)),
            )
            images.append(image)
        return np.stack(images)

    def _paint_road(
        self, rng: np.random.Generator, images: np.ndarray, viewpoints: _Viewpoints, allows_borders: np.ndarray
    ) -> None:
        """Paint lines and borders on `images`, in place."""
        scale = self._vehicle.relative_size
        painter = RoadPainter(
            images,
            np.linalg.inv(viewpoints.pixel_to_ray),
            self._rig.height_m / scale,
            -viewpoints.camera_offset_m / scale,
            viewpoints.curvature * scale,
            self._input_lens,
        )
        # With a target lane, a line divides the lanes. Without one, its offset is random, so the model ignores it.
        max_offset_m = 0.0 if self._lane_offset_m else _MAX_LINE_OFFSET_M
        line_indexes = np.flatnonzero(viewpoints.has_line)
        painter.paint_lines(rng, line_indexes, rng.uniform(-max_offset_m, max_offset_m, len(line_indexes)))

        count = len(images)
        sides = _BORDER_SIDES[rng.integers(len(_BORDER_SIDES), size=count)] * allows_borders[:, None]
        image_indexes, side_indexes = np.nonzero((sides != 0) & (rng.random((count, 1)) < self._recipe.borders))
        half_widths_m = rng.uniform(*_HALF_WIDTH_RANGE_M, count)
        painter.paint_borders(rng, image_indexes, sides[image_indexes, side_indexes] * half_widths_m[image_indexes])

    def _compute_steering(self, labels: Labels, viewpoints: _Viewpoints) -> np.ndarray:
        """Return the steering that follows the road and returns to the target offset."""
        # The car turns about its rear axle, which has advanced by the time that a command takes effect.
        camera_lead_m = self._rig.ahead_of_axle_m - labels.latency_distance_m
        error_m = viewpoints.camera_offset_m - camera_lead_m * viewpoints.heading_rad - viewpoints.target_offset_m
        error_m = error_m.clip(-viewpoints.max_corrected_offset_m, viewpoints.max_corrected_offset_m)
        damping = _LANE_DAMPING if self._lane_offset_m else 1
        recovery = compute_recovery_curvature(error_m, damping * viewpoints.heading_rad, viewpoints.lookahead_m)
        return np.asarray(self._vehicle.curvature_to_steering(viewpoints.curvature + recovery))

    def _compute_safe_speed(self, labels: Labels, viewpoints: _Viewpoints) -> np.ndarray:
        """Apply the driver's cornering limit to the added curvature, and to recovery from a large offset or heading."""
        width_m = self._vehicle.axle_width_m
        curvature = viewpoints.curvature
        error_m = viewpoints.camera_offset_m - viewpoints.target_offset_m
        excess_offset_m = np.clip(np.abs(error_m) - width_m / 2, 0, width_m)
        outward_heading_rad = np.maximum(-np.sign(curvature) * viewpoints.heading_rad - _HEADING_TOLERANCE_RAD, 0)
        road_curvature = np.maximum(np.abs(curvature), labels.curvature * (outward_heading_rad > 0))
        recovery = compute_recovery_curvature(excess_offset_m, outward_heading_rad, viewpoints.lookahead_m)
        return np.asarray(compute_cornering_speed(labels.cornering_m_s2, road_curvature - recovery))


def compute_recovery_curvature(offset_m: np.ndarray, heading_rad: np.ndarray, lookahead_m: np.ndarray) -> np.ndarray:
    """Return the extra curvature with which pure pursuit rejoins the path `lookahead_m` ahead."""
    return -2 * (offset_m + lookahead_m * heading_rad) / lookahead_m**2


@lru_cache(maxsize=8)
def _sample_jitter_matrices(max_shift_rows: float, max_roll_deg: float, frame_shape: Size, seed: int) -> np.ndarray:
    """Return a pool of random pitch and roll matrices, which is faster to index than sampling one for each view."""
    rng = np.random.default_rng(seed)
    transforms = (Shift(0, max_shift_rows), Rotate(max_roll_deg))
    return np.stack([sample_warp(transforms, rng, frame_shape).matrix for _ in range(_JITTER_MATRIX_COUNT)])


def _create_assumed_rig(input_transform: InputTransform) -> CameraRig:
    """Return a camera with Unity's field of view, and its horizon at the top of the crop or a third of the way down."""
    height, width = input_transform.frame_shape
    focal_px = UNITY_RIG.focal_px * width / UNITY_RIG.width_px
    horizon_row = input_transform.top or height // 3
    pitch_deg = math.degrees(math.atan((height / 2 - horizon_row) / focal_px))
    return CameraRig(width, height, focal_px, pitch_deg=pitch_deg, yaw_deg=0, roll_deg=0, hood_row=height)
