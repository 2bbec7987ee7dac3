"""Paints the road and its verges as one texture in road coordinates: rows are distance, and columns are offset."""

import cv2
import numpy as np

from cloning.simulator.terrain import Terrain
from cloning.simulator.texture_ops import (
    NEUTRAL_LIGHT,
    apply_light_map,
    blend_colors,
    generate_noise,
    smoothstep,
    to_uint8,
)
from cloning.simulator.track_spec import Section, Track

HALF_SPAN_M = 8.8  # from the center line to the texture's edge
COLUMN_COUNT = 352
ROW_SPACING_M = 0.08
TILE_ROW_COUNT = 256  # markings and grain repeat after this many rows
HEIGHT_PER_ALPHA_M = 1 / 200  # the alpha channel stores the height of curbs and walls
TERRAIN_STRIDE = 8  # the terrain's color and shadow are sampled at every eighth texel

_COLUMN_OFFSETS_M = (np.arange(COLUMN_COUNT, dtype=np.float32) + 0.5) * (2 * HALF_SPAN_M / COLUMN_COUNT) - HALF_SPAN_M


def paint_road(track: Track, terrain: Terrain, shadow_map: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the RGBA road texture with baked shadows. `shadow_map` has two cells per meter."""
    length_m = track.route.length_m
    row_count = round(length_m / ROW_SPACING_M / TILE_ROW_COUNT) * TILE_ROW_COUNT
    along_m = np.arange(TERRAIN_STRIDE / 2, row_count, TERRAIN_STRIDE) * length_m / row_count
    offset_m = _COLUMN_OFFSETS_M.reshape(-1, TERRAIN_STRIDE).mean(axis=1)[:, None]
    x, y = track.route.to_map_coordinates(along_m, offset_m)
    road = cv2.resize(terrain.sample_map(terrain.color, x.T, y.T), (COLUMN_COUNT, row_count))

    grain = generate_noise(rng, (TILE_ROW_COUNT, COLUMN_COUNT), 1, 2.5, 14, persistence=0.4)
    verge_light = to_uint8(NEUTRAL_LIGHT + 15 * grain)
    start_rows = [round(section.from_m / length_m * row_count) for section in track.sections]
    for section, start_row, stop_row in zip(track.sections, start_rows, [*start_rows[1:], row_count], strict=True):
        tile, opacity = _paint_tile(section, track.half_width_m, grain, rng)
        for row in range(start_row, stop_row, TILE_ROW_COUNT):
            count = min(TILE_ROW_COUNT, stop_row - row)
            verge = apply_light_map(road[row : row + count], verge_light[:count])
            road[row : row + count] = cv2.blendLinear(tile[:count], verge, opacity[:count], 1 - opacity[:count])

    # Shadows are upsampled from the map, then thresholded with noise to get a sharp, irregular edge.
    shadow = to_uint8(255 * terrain.sample_map(shadow_map, x.T, y.T, cells_per_m=2))
    shadow = cv2.resize(shadow, (COLUMN_COUNT, row_count))
    edge_noise = np.clip(24 * generate_noise(rng, grain.shape, 7, 3), -60, 60).astype(np.int16)
    shadow = cv2.add(shadow, np.tile(edge_noise, (row_count // TILE_ROW_COUNT, 1)), dtype=cv2.CV_8U)
    light_table = to_uint8(NEUTRAL_LIGHT * (1 - track.lighting.shadow_strength * smoothstep(np.arange(256), 100, 150)))
    return apply_light_map(road, cv2.LUT(shadow, light_table))


def _paint_tile(
    section: Section, half_width_m: float, grain: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `TILE_ROW_COUNT` rows of `section` as RGBA, and each texel's opacity over the verge."""
    surface = section.surface
    wear = 1 - 0.035 * np.cos(_COLUMN_OFFSETS_M * 2.1) + 0.025 * generate_noise(rng, (1, COLUMN_COUNT), 9)
    brightness = (wear + surface.grain * grain) * (_generate_cobbles(rng) if surface.is_cobbled else 1)
    tile = np.array([*surface.color, 0], np.float32) * brightness[..., None]
    surface_opacity = smoothstep(np.abs(_COLUMN_OFFSETS_M), half_width_m + 0.15, half_width_m + 0.05)
    opacity = np.tile(surface_opacity, (TILE_ROW_COUNT, 1))
    for outward_m, bands in ((-_COLUMN_OFFSETS_M, section.left), (_COLUMN_OFFSETS_M, section.right)):
        for band in bands:
            inside_m = np.minimum(outward_m - band.from_m, band.to_m - outward_m)
            column_alpha = smoothstep(inside_m, -band.blur_m, band.blur_m)
            columns = np.flatnonzero(column_alpha)
            alpha = _compute_dash_alpha(band.dash_m)[:, None] * column_alpha[columns]
            color = np.array([*band.color, 0], np.float32) * (1 + band.grain * grain[:, columns, None])
            # A wall starts slightly inside its band, so that its face gets the band's color instead of the road's.
            is_raised = outward_m[columns] > band.from_m + 0.3 * band.height_m
            color[..., 3] = is_raised * band.height_m / HEIGHT_PER_ALPHA_M
            # Alpha compositing: over unpainted texels, a soft edge blends with the verge only.
            combined_opacity = opacity[:, columns] + (1 - opacity[:, columns]) * alpha
            tile[:, columns] = blend_colors(tile[:, columns], color, alpha / np.maximum(combined_opacity, 1e-6))
            opacity[:, columns] = combined_opacity
    return to_uint8(tile), opacity


def _compute_dash_alpha(dash_m: float) -> np.ndarray:
    """Return the opacity of a dashed line at each row of a tile. `dash_m=0` is a solid line."""
    if not dash_m:
        return np.ones(TILE_ROW_COUNT, np.float32)
    dash_count = round(TILE_ROW_COUNT * ROW_SPACING_M / (2 * dash_m))
    wave = np.sin(np.arange(TILE_ROW_COUNT, dtype=np.float32) * (2 * np.pi * dash_count / TILE_ROW_COUNT))
    return smoothstep(wave * dash_m, -0.1, 0.1)


def _generate_cobbles(rng: np.random.Generator) -> np.ndarray:
    """Return a brightness tile of Voronoi cells about 0.3 m wide, with dark joints between them."""
    rows, columns = np.mgrid[2:TILE_ROW_COUNT:4, 2:COLUMN_COUNT:5]
    center_rows = rows + rng.integers(-1, 2, rows.shape)
    center_columns = (columns + rng.integers(-2, 3, rows.shape)) % COLUMN_COUNT
    background = np.ones((TILE_ROW_COUNT, COLUMN_COUNT), np.uint8)
    background[center_rows, center_columns] = 0
    _, labels = cv2.distanceTransformWithLabels(background, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    is_joint = (labels != np.roll(labels, 1, axis=0)) | (labels != np.roll(labels, 1, axis=1))
    return (rng.normal(1.1, 0.09, int(labels.max()) + 1)[labels.astype(int)] - 0.26 * is_joint).astype(np.float32)
