"""A track's textures and maps, which are built once and shared by every renderer."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from cloning.simulator.props import Props, cast_prop_shadows, scatter_props
from cloning.simulator.road_texture import paint_road
from cloning.simulator.terrain import Terrain, build_terrain
from cloning.simulator.texture_ops import (
    NEUTRAL_LIGHT,
    apply_light_map,
    blend_colors,
    generate_noise,
    smoothstep,
    to_uint8,
)
from cloning.simulator.track_spec import Track

SKY_HEADING_COUNT = 1024
SKY_SLOPES = np.linspace(-0.1, 0.7, 128, dtype=np.float32)  # tangents of the elevation angle
ROAD_MIPMAP_COUNT = 6


@dataclass(frozen=True, eq=False)
class TrackAssets:
    """Everything that the renderer samples."""

    terrain: Terrain
    props: Props
    near_ground: np.ndarray  # RGBA, two cells per meter
    far_ground: np.ndarray  # RGBA, one cell per meter
    road_mipmaps: list[np.ndarray]  # each has half the rows of the previous, plus a wraparound row at both ends
    sky: np.ndarray  # RGBA, by heading and slope


@lru_cache(maxsize=2)  # about 60 MB each
def build_track_assets(track: Track) -> TrackAssets:
    terrain_rng, prop_rng, road_rng, ground_rng, sky_rng = np.random.default_rng(track.seed).spawn(5)
    terrain = build_terrain(track, terrain_rng)
    props = scatter_props(track, terrain, prop_rng)
    shadow = cast_prop_shadows(props, track, terrain)
    tint = (*track.lighting.tint, 1)

    land_mask = cv2.resize((~terrain.water_mask).astype(np.float32), None, fx=2, fy=2)
    grain = 1 + 0.08 * land_mask * generate_noise(ground_rng, shadow.shape, 1.5)
    light_map = to_uint8(NEUTRAL_LIGHT * ((1 - track.lighting.shadow_strength * shadow) * grain))
    ground = cv2.multiply(apply_light_map(cv2.resize(terrain.color, None, fx=2, fy=2), light_map), tint)

    road = cv2.multiply(paint_road(track, terrain, shadow, road_rng), tint)
    return TrackAssets(terrain, props, ground, cv2.pyrDown(ground), _build_mipmaps(road), _paint_sky(track, sky_rng))


def _build_mipmaps(road: np.ndarray) -> list[np.ndarray]:
    mipmaps = [road]
    for level in range(1, ROAD_MIPMAP_COUNT):
        # Perspective compresses the road's length far more than its width, so the first levels keep every column.
        column_scale = 0.5 if level > 2 else 1
        mipmaps.append(cv2.resize(mipmaps[-1], None, fx=column_scale, fy=0.5, interpolation=cv2.INTER_LINEAR))
    return [cv2.copyMakeBorder(mipmap, 1, 1, 0, 0, cv2.BORDER_WRAP) for mipmap in mipmaps]


def _paint_sky(track: Track, rng: np.random.Generator) -> np.ndarray:
    """Return the panorama: a color gradient, clouds and two distant ranges of hills."""
    lighting = track.lighting
    slope = np.tile(SKY_SLOPES, (SKY_HEADING_COUNT, 1))
    sky = blend_colors(lighting.horizon, lighting.zenith, 1 - np.exp(-np.maximum(slope, 0) / 0.17))

    headings = np.linspace(0, math.tau, SKY_HEADING_COUNT, endpoint=False, dtype=np.float32)[:, None]
    cloud_noise = generate_noise(rng, (SKY_HEADING_COUNT // 3, len(SKY_SLOPES)), 18, 7, 3)
    cloud_noise = cv2.resize(cloud_noise, slope.shape[::-1])
    cloud_noise *= smoothstep(np.minimum(headings, math.tau - headings), 0, 0.2)  # no clouds at the seam
    cloud_color = np.minimum(np.add(lighting.horizon, 55), 250)
    cloud_alpha = lighting.cloud_opacity * smoothstep(cloud_noise, 0.2, 1.6) * smoothstep(slope, 0.02, 0.15)
    sky = blend_colors(sky, cloud_color, cloud_alpha)

    hill_color = np.multiply(track.landscape.ground[2], lighting.tint)
    frequencies = np.arange(2, 40)
    for distance_m, mean_slope in ((1300, 0.05), (650, 0.025)):
        phases = rng.uniform(0, math.tau, len(frequencies))
        skyline = (np.sin(headings * frequencies + phases) / frequencies).sum(axis=1, keepdims=True)
        hazy_color = blend_colors(lighting.horizon, hill_color, np.exp(np.array(-distance_m / lighting.visibility_m)))
        sky = blend_colors(sky, hazy_color, smoothstep(mean_slope * (1 + 0.8 * skyline) - slope, -0.004, 0.004))
    return cv2.cvtColor(to_uint8(sky), cv2.COLOR_RGB2RGBA)
