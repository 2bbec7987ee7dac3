"""The terrain around a track, as maps with one cell per meter. Rows are y and columns are x, from `origin_m`."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cloning.simulator.route import Route
from cloning.simulator.texture_ops import blend_colors, generate_noise, smoothstep, to_uint8
from cloning.simulator.track_spec import Lighting, Track

MARGIN_M = 130  # from the route's bounding box to the map's edge
FLAT_VERGE_M = 2.6
WATER_BELOW_ROAD_M = 1.0


@dataclass(frozen=True, eq=False)
class Terrain:
    """Per-cell maps of the ground."""

    origin_m: np.ndarray
    height_m: np.ndarray
    along_m: np.ndarray  # with `offset_m`, the road coordinates of each cell
    offset_m: np.ndarray
    water_mask: np.ndarray
    color: np.ndarray  # RGBA with zero alpha, before shadows
    shadow: np.ndarray  # 0..1, cast by the terrain itself

    def sample_map(self, values: np.ndarray, x_m: np.ndarray, y_m: np.ndarray, cells_per_m: int = 1) -> np.ndarray:
        """Return the map `values`, bilinearly interpolated at the 2-D arrays of positions `x_m` and `y_m`."""
        columns, rows = (
            ((position_m - origin_m + 0.5) * cells_per_m - 0.5).astype(np.float32)
            for position_m, origin_m in zip((x_m, y_m), self.origin_m, strict=True)
        )
        return cv2.remap(values, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def build_terrain(track: Track, rng: np.random.Generator) -> Terrain:
    route = track.route
    landscape = track.landscape
    origin_m = np.floor(route.points_m.min(axis=0)) - MARGIN_M
    column_count, row_count = (np.ceil(route.points_m.max(axis=0)) + MARGIN_M - origin_m).astype(int)
    x, y = np.meshgrid(np.arange(column_count, dtype=np.float32), np.arange(row_count, dtype=np.float32))
    along_m, offset_m = _compute_road_coordinates(route, origin_m, x, y)
    beyond_verge_m = np.abs(offset_m) - np.float32(track.half_width_m + FLAT_VERGE_M)

    relief_m = landscape.relief_m * (0.45 + 0.5 * generate_noise(rng, x.shape, 60, 24, 9, 4, persistence=0.42))
    # A ring of hills hides the map's edge.
    relief_m += smoothstep(beyond_verge_m, 60, MARGIN_M) * (7 + 4 * generate_noise(rng, x.shape, 70, 25))
    for mound in landscape.mounds:
        mound_x, mound_y = (np.array(route.to_map_coordinates(mound.along_m, mound.offset_m)) - origin_m).tolist()
        distance_m = np.hypot(x - mound_x, y - mound_y)
        relief_m += mound.height_m * smoothstep(distance_m, 1.25 * mound.radius_m, 0.3 * mound.radius_m)
    # The nearest road's elevation is discontinuous midway between two roads, so it is blurred away from them.
    road_elevation_m = route.interpolate_column(route.elevation_m, along_m).astype(np.float32)
    blur_change_m = (cv2.blur(road_elevation_m, (31, 31)) - road_elevation_m) * smoothstep(beyond_verge_m, 0, 9)
    height_m = road_elevation_m + blur_change_m + relief_m * smoothstep(beyond_verge_m, 0, landscape.bank_m)

    water_level_m = float(route.elevation_m.min()) - WATER_BELOW_ROAD_M if landscape.water else -math.inf
    water_mask = height_m < water_level_m
    height_m = np.maximum(height_m, water_level_m)
    color = _paint_ground(track, rng, height_m, water_mask)
    return Terrain(origin_m, height_m, along_m, offset_m, water_mask, color, _cast_shadows(height_m, track.lighting))


def get_sun_direction(lighting: Lighting) -> tuple[float, float, float]:
    """Return the east, north and up components of the direction to the sun, per meter of horizontal distance."""
    heading_rad = math.radians(lighting.sun_heading_deg)
    return math.sin(heading_rad), math.cos(heading_rad), math.tan(math.radians(lighting.sun_elevation_deg))


def _compute_road_coordinates(
    route: Route, origin_m: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's distance along `route` and offset from it, refined from the nearest route point."""
    points = (route.points_m - origin_m).astype(np.float32)
    nearest_indices = _find_nearest_points(points, x.shape)
    east = x - points[:, 0][nearest_indices]
    north = y - points[:, 1][nearest_indices]
    sin = np.sin(route.heading_rad).astype(np.float32)[nearest_indices]
    cos = np.cos(route.heading_rad).astype(np.float32)[nearest_indices]
    curvature = route.curvature.astype(np.float32)[nearest_indices]
    ahead = east * sin + north * cos
    right = east * cos - north * sin
    ahead /= np.maximum(1 - curvature * right, 0.3)  # the inside of a curve is shorter than its center line
    offset_m = np.where(np.abs(right) < 12, right - curvature * ahead**2 / 2, np.copysign(np.hypot(east, north), right))
    return ((nearest_indices * route.step_m + ahead) % route.length_m).astype(np.float32), offset_m


def _find_nearest_points(points: np.ndarray, map_shape: tuple[int, ...]) -> np.ndarray:
    """Return, for each cell, the index of the approximately nearest of `points`, by a distance transform."""
    columns, rows = np.rint(points).astype(int).T
    off_route_mask = np.ones(map_shape, np.uint8)
    off_route_mask[rows, columns] = 0
    _, raw_labels = cv2.distanceTransformWithLabels(off_route_mask, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    labels: np.ndarray = raw_labels.astype(int)
    index_by_label = np.zeros(int(labels.max()) + 1, int)
    index_by_label[labels[rows, columns]] = np.arange(len(points))
    return index_by_label[labels]


def _paint_ground(track: Track, rng: np.random.Generator, height_m: np.ndarray, water_mask: np.ndarray) -> np.ndarray:
    """Return the RGBA ground color, with rock on steep slopes and diffuse shading."""
    landscape = track.landscape
    base_color, *patch_colors = landscape.ground
    color = np.asarray(base_color)
    for patch_color in patch_colors:
        color = blend_colors(color, patch_color, smoothstep(generate_noise(rng, height_m.shape, 28, 9, 3), 0.1, 1.0))
    slope_north, slope_east = np.gradient(height_m)
    slope = np.hypot(slope_east, slope_north)
    fine_noise = generate_noise(rng, height_m.shape, 5, 2, persistence=0.9)
    rock_fraction = smoothstep(slope + 0.12 * fine_noise, 0.45, 0.8)
    color = blend_colors(color, landscape.rock, rock_fraction)

    sun_east, sun_north, sun_up = get_sun_direction(track.lighting)
    diffuse = (1 - (slope_east * sun_east + slope_north * sun_north) / sun_up) / np.hypot(1, slope)
    color *= ((0.5 + 0.5 * np.clip(diffuse, 0, 1.3)) * (1 + (0.04 + 0.12 * rock_fraction) * fine_noise))[..., None]
    if landscape.water:
        color[water_mask] = landscape.water
    return cv2.merge([to_uint8(color), np.zeros(height_m.shape, np.uint8)])


def _cast_shadows(height_m: np.ndarray, lighting: Lighting) -> np.ndarray:
    """Return the shadow map. Each pass propagates shadow heights away from the sun by twice the previous distance."""
    sun_east, sun_north, sun_up = get_sun_direction(lighting)
    shadow_height_m = height_m
    for distance_m in (1, 2, 4, 8, 16, 32):
        shift = np.array([[1, 0, -sun_east * distance_m], [0, 1, -sun_north * distance_m]])
        occluder_m = cv2.warpAffine(shadow_height_m, shift, height_m.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        shadow_height_m = np.maximum(shadow_height_m, occluder_m - sun_up * distance_m)
    return smoothstep(shadow_height_m - height_m, 0, 0.8)
