"""Renders camera frames by casting rays over the height map.

The sky, ground and props are drawn into a level view (see `projections`), which one resampling then warps into the
frame of the pitched and rolled camera.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cloning.driving.camera import CameraRig
from cloning.simulator.assets import SKY_HEADING_COUNT, SKY_SLOPES, build_track_assets
from cloning.simulator.hood import draw_hood
from cloning.simulator.projections import create_projection
from cloning.simulator.road_texture import HALF_SPAN_M, HEIGHT_PER_ALPHA_M
from cloning.simulator.texture_ops import blend_colors, to_uint8
from cloning.simulator.track_spec import Track

MAX_DEPTH_M = 230.0
DEPTH_COUNT = 128  # ground samples per ray fan
ROAD_MIPMAP_START_M = (0, 5, 9, 16, 28, 55)  # the depth from which each mipmap is used
FAR_GROUND_START_M = 40
MIN_PROP_DEPTH_M = 2.5
MIN_PROP_HEIGHT_PX = 5


@dataclass(frozen=True)
class CameraPose:
    """The pose of the center camera."""

    x_m: float
    y_m: float
    heading_rad: float
    road_elevation_m: float
    slope_rad: float  # the vehicle's pitch, positive uphill
    along_m: float


class _RayOrigin(NamedTuple):
    """The position of the camera that is being rendered, and the sine and cosine of its heading."""

    position_m: tuple[float, float, float]
    sin: float
    cos: float


class Renderer:
    """Renders the cameras of `rig` on `track`."""

    def __init__(self, track: Track, rig: CameraRig) -> None:
        self._lighting = track.lighting
        self._length_m = track.route.length_m
        self._rig = rig
        self._assets = build_track_assets(track)
        projection = create_projection(rig)
        self._projection = projection

        # The terrain varies slowly between columns, so two columns share a ray fan. Road markings are per column.
        self._fan_right = projection.ray_right.reshape(-1, 2).mean(axis=1)
        self._fan_ahead = projection.ray_ahead.reshape(-1, 2).mean(axis=1)
        self._fan_count = len(self._fan_right)
        # The depth step is about one pixel on near ground, and grows with distance.
        depth_powers = np.linspace(projection.min_depth_m**-0.3, MAX_DEPTH_M**-0.3, DEPTH_COUNT, dtype=np.float32)
        self._depths_m = depth_powers ** (-1 / 0.3)
        self._mipmap_bounds = np.searchsorted(self._depths_m, [*ROAD_MIPMAP_START_M, math.inf]).tolist()
        self._far_ground_index = int(np.searchsorted(self._depths_m, FAR_GROUND_START_M))
        columns = np.arange(projection.column_count, dtype=np.float32)
        self._column_map = np.repeat(columns[:, None], projection.row_count, axis=1)

        # Offsetting each fan's heights into a disjoint range lets one `np.interp` call search all fans.
        self._fan_offsets = np.arange(self._fan_count, dtype=np.float64)[:, None] * (projection.row_count + 4)
        self._pixel_heights = self._fan_offsets + np.arange(projection.row_count)
        # The last entry is out of range, which leaves the sky visible.
        self._depth_indices = np.tile(np.append(np.arange(DEPTH_COUNT - 1.0), 1e7), self._fan_count)

        # `along_m` is discontinuous at the start line, where interpolation would blur it. This copy wraps at mid-lap.
        along_m = self._assets.terrain.along_m
        self._signed_along_m = np.where(along_m > self._length_m / 2, along_m - self._length_m, along_m)

        haze_alpha = np.tile(1 - np.exp(-self._depths_m / self._lighting.visibility_m), (projection.column_count, 1))
        self._transmittance = to_uint8(blend_colors((255,) * 4, (0,) * 4, haze_alpha))
        self._haze_color = to_uint8(blend_colors((0,) * 4, (*self._lighting.horizon, 0), haze_alpha))

        self._aspect_ratios = np.array([image.shape[1] / len(image) for image in self._assets.props.images])
        self._sprite_cache: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._hood_cache: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def render_frame(self, pose: CameraPose, camera: str = "center") -> np.ndarray:
        """Return the RGB frame of `camera` when the center camera is at `pose`."""
        origin = self._get_ray_origin(pose, camera)
        slope_sin = math.sin(pose.slope_rad)
        slope_cos = math.cos(pose.slope_rad)
        slope_rotation = np.array([[1, 0, 0], [0, slope_cos, -slope_sin], [0, slope_sin, slope_cos]])
        horizon_px = self._projection.compute_horizon_height(slope_rotation)

        ground_color, ground_height_m = self._sample_ground(origin, pose.along_m)
        skyline = self._compute_skyline(ground_height_m - origin.position_m[2], horizon_px)
        view = self._render_sky(pose.heading_rad, horizon_px)
        self._draw_ground(view, ground_color, skyline)
        self._draw_props(view, skyline, origin, horizon_px)

        frame = cv2.cvtColor(self._projection.warp_to_frame(view, slope_rotation, horizon_px), cv2.COLOR_RGBA2RGB)
        if self._rig.hood_row < len(frame):
            if camera not in self._hood_cache:
                self._hood_cache[camera] = draw_hood(self._rig, camera, self._lighting)
            cv2.copyTo(*self._hood_cache[camera], frame[self._rig.hood_row :])
        return frame

    def _get_ray_origin(self, pose: CameraPose, camera: str) -> _RayOrigin:
        sin = math.sin(pose.heading_rad)
        cos = math.cos(pose.heading_rad)
        offset_m = self._rig.get_offset_m(camera)
        position_m = (pose.x_m + offset_m * cos, pose.y_m - offset_m * sin, pose.road_elevation_m + self._rig.height_m)
        return _RayOrigin(position_m, sin, cos)

    def _sample_ground(self, origin: _RayOrigin, along_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the ground's color by column and depth, and its height by fan and depth."""
        terrain = self._assets.terrain
        x = np.outer(self._fan_ahead * origin.sin + self._fan_right * origin.cos, self._depths_m)
        y = np.outer(self._fan_ahead * origin.cos - self._fan_right * origin.sin, self._depths_m)
        x += origin.position_m[0] - terrain.origin_m.item(0)
        y += origin.position_m[1] - terrain.origin_m.item(1)
        # `cv2.remap` is four times slower outside the image.
        np.clip(x, 0, terrain.height_m.shape[1] - 2, out=x)
        np.clip(y, 0, terrain.height_m.shape[0] - 2, out=y)

        near = np.s_[:, : self._far_ground_index]
        far = np.s_[:, self._far_ground_index :]
        fan_color = np.empty((self._fan_count, DEPTH_COUNT, 4), np.uint8)
        _sample_image(self._assets.near_ground, 2 * x[near] + 0.5, 2 * y[near] + 0.5, fan_color[near])
        _sample_image(self._assets.far_ground, x[far], y[far], fan_color[far])
        color = _upsample_to_columns(fan_color)
        self._draw_road(color, x, y, along_m)

        curb_height_m = cv2.extractChannel(color[::2], 3) * np.float32(HEIGHT_PER_ALPHA_M)
        height_m = _sample_image(terrain.height_m, x, y) + curb_height_m
        return cv2.add(cv2.multiply(color, self._transmittance, scale=1 / 255), self._haze_color), height_m

    def _draw_road(self, color: np.ndarray, x: np.ndarray, y: np.ndarray, camera_along_m: float) -> None:
        """Overwrite `color` with the road texture wherever the map cells `x` and `y` fall on it."""
        terrain = self._assets.terrain
        # Road coordinates vary smoothly, so they are sampled at every second depth.
        coarse_x = cv2.resize(x, (DEPTH_COUNT // 2, self._fan_count))
        coarse_y = cv2.resize(y, (DEPTH_COUNT // 2, self._fan_count))
        if 0.25 < camera_along_m / self._length_m % 1 < 0.75:
            along_m = _upsample_to_columns(_sample_image(terrain.along_m, coarse_x, coarse_y))
        else:
            along_m = _upsample_to_columns(_sample_image(self._signed_along_m, coarse_x, coarse_y))
            np.add(along_m, self._length_m, out=along_m, where=along_m < 0)
        across_m = _upsample_to_columns(_sample_image(terrain.offset_m, coarse_x, coarse_y) + HALF_SPAN_M)
        for level, mipmap in enumerate(self._assets.road_mipmaps):
            depth_range = np.s_[:, self._mipmap_bounds[level] : self._mipmap_bounds[level + 1]]
            columns = across_m[depth_range] * (mipmap.shape[1] / (2 * HALF_SPAN_M)) - 0.5
            rows = along_m[depth_range] * ((len(mipmap) - 2) / self._length_m) + 0.5
            _overlay_image(color[depth_range], mipmap, columns, rows)

    def _compute_skyline(self, relative_height_m: np.ndarray, horizon_px: float) -> np.ndarray:
        """Return, by fan and depth, the highest pixel that the ground covers up to that depth."""
        row_count = self._projection.row_count
        heights_px = relative_height_m * (self._projection.focal_px / self._depths_m) + horizon_px
        skyline = np.fmax.accumulate(np.clip(heights_px, -1, row_count, out=heights_px), axis=1)
        skyline[:, 0] = -2
        skyline[:, -1] = row_count + 1
        return skyline

    def _render_sky(self, heading_rad: float, horizon_px: float) -> np.ndarray:
        """Return a new level view that contains only the sky."""
        projection = self._projection
        headings = heading_rad + np.arctan2(projection.ray_right, projection.ray_ahead)
        sky_strips = self._assets.sky[(headings * (SKY_HEADING_COUNT / math.tau)).astype(int) % SKY_HEADING_COUNT]
        slope_step = float(SKY_SLOPES[1] - SKY_SLOPES[0])
        slope_indices = np.outer(
            1 / np.hypot(projection.ray_ahead, projection.ray_right),
            (np.arange(projection.row_count, dtype=np.float32) - horizon_px) / (projection.focal_px * slope_step),
        )
        slope_indices -= SKY_SLOPES[0] / slope_step
        return cv2.remap(
            sky_strips, slope_indices, self._column_map, cv2.INTER_NEAREST, borderValue=self._lighting.horizon
        )

    def _draw_ground(self, view: np.ndarray, ground_color: np.ndarray, skyline: np.ndarray) -> None:
        """Fill each pixel of `view` below the skyline with the color at the first depth that reaches its height."""
        row_count = min(max(math.ceil(skyline[:, -2].max()), 1), self._projection.row_count)
        depth_indices = np.interp(
            self._pixel_heights[:, :row_count], (skyline + self._fan_offsets).ravel(), self._depth_indices
        )
        depth_indices = np.minimum(depth_indices.astype(np.float32), 2 * DEPTH_COUNT).repeat(2, axis=0)
        _overlay_image(view[:, :row_count], ground_color, depth_indices, self._column_map[:, :row_count])

    def _draw_props(self, view: np.ndarray, skyline: np.ndarray, origin: _RayOrigin, horizon_px: float) -> None:
        """Draw the visible props from far to near, each clipped by the ground in front of it."""
        sprite_table = self._lay_out_sprites(skyline, origin, horizon_px)
        for image_index, height, width, left, bottom, column_start, column_stop, row_start, row_stop in sprite_table:
            cached_sprite = self._sprite_cache.get((image_index, height))
            sprite, mask = cached_sprite or self._make_sprite(image_index, height, width)
            if column_stop - column_start < width or row_stop - row_start < height:
                crop = np.s_[column_start - left : column_stop - left, row_start - bottom : row_stop - bottom]
                sprite = sprite[crop]
                mask = mask[crop]
            cv2.copyTo(sprite, mask, view[column_start:column_stop, row_start:row_stop])

    def _lay_out_sprites(self, skyline: np.ndarray, origin: _RayOrigin, horizon_px: float) -> list[list[int]]:
        """Return one row per visible prop, far to near: its image index, its size and position, and its clipped box."""
        props = self._assets.props
        projection = self._projection
        east_m, north_m, up_m = (props.positions_m - origin.position_m).T
        depth_m, right_m = projection.project_points(
            east_m * origin.cos - north_m * origin.sin, east_m * origin.sin + north_m * origin.cos
        )
        height_m = props.heights_m[props.image_indices]
        visible = self._find_visible_props(depth_m, right_m, height_m)

        px_per_m = projection.focal_px / depth_m[visible]
        center_column = np.rint(right_m[visible] * px_per_m + (projection.column_count - 1) / 2).astype(int)
        image_indices = props.image_indices[visible]
        exact_height = height_m[visible] * px_per_m
        height_step = np.maximum(exact_height // 40, 1)  # quantizing large sprites limits the cache size
        height = np.rint(exact_height / height_step) * height_step
        width = np.ceil(height * self._aspect_ratios[image_indices])
        left = center_column - width // 2
        bottom = np.rint(up_m[visible] * px_per_m + horizon_px)

        fan_indices = np.clip(center_column // 2, 0, self._fan_count - 1)
        occluded_height = skyline[fan_indices, np.searchsorted(self._depths_m, depth_m[visible]) - 1]
        column_start = np.maximum(left, 0)
        column_stop = np.minimum(left + width, projection.column_count)
        row_start = np.maximum(np.maximum(np.rint(occluded_height), bottom), 0)
        row_stop = np.minimum(bottom + height, projection.row_count)
        table = np.column_stack(
            [image_indices, height, width, left, bottom, column_start, column_stop, row_start, row_stop]
        ).astype(int)
        return table[(column_start < column_stop) & (row_start < row_stop)].tolist()

    def _find_visible_props(self, depth_m: np.ndarray, right_m: np.ndarray, height_m: np.ndarray) -> np.ndarray:
        """Return the indices, far to near, of the props that are in the field of view and large enough to draw."""
        projection = self._projection
        max_depth_m = np.minimum(
            height_m * (projection.focal_px / MIN_PROP_HEIGHT_PX), min(MAX_DEPTH_M, 4 * self._lighting.visibility_m)
        )
        max_right_m = depth_m * (projection.column_count - 1) / 2 / projection.focal_px + height_m / 2
        visible = np.flatnonzero(
            (depth_m > MIN_PROP_DEPTH_M) & (depth_m < max_depth_m) & (np.abs(right_m) < max_right_m)
        )
        return visible[np.argsort(-depth_m[visible])]

    def _make_sprite(self, image_index: int, height_px: int, width_px: int) -> tuple[np.ndarray, np.ndarray]:
        """Cache and return a resized prop image and its mask, with the haze of the depth at which it has that size."""
        props = self._assets.props
        lighting = self._lighting
        resized = cv2.resize(props.images[image_index], (width_px, height_px), interpolation=cv2.INTER_AREA)
        image = cv2.rotate(resized, cv2.ROTATE_90_CLOCKWISE)
        mask = (cv2.extractChannel(image, 3) > 100).view(np.uint8)
        depth_m = props.heights_m[image_index] * self._projection.focal_px / height_px
        transmittance = math.exp(-depth_m / lighting.visibility_m)
        color_transform = np.column_stack(
            [np.diag([*lighting.tint, 0]) * transmittance, np.multiply([*lighting.horizon, 0], 1 - transmittance)]
        )
        sprite = cv2.transform(cv2.cvtColor(image, cv2.COLOR_mRGBA2RGBA), color_transform)
        self._sprite_cache[image_index, height_px] = sprite, mask
        return sprite, mask


def _sample_image(
    image: np.ndarray, columns: np.ndarray, rows: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, dst=out, borderMode=cv2.BORDER_REPLICATE)


def _overlay_image(canvas: np.ndarray, image: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> None:
    """Sample `image` into `canvas`, leaving unchanged the pixels whose coordinates are outside `image`."""
    cv2.remap(image, columns, rows, cv2.INTER_LINEAR, dst=canvas, borderMode=cv2.BORDER_TRANSPARENT)


def _upsample_to_columns(fan_values: np.ndarray) -> np.ndarray:
    """Resize an array that is indexed by fan to one that is indexed by column, with `DEPTH_COUNT` depths."""
    return cv2.resize(fan_values, (DEPTH_COUNT, 2 * len(fan_values)))
