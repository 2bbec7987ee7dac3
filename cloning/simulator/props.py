"""Positions the roadside props, which are billboards (upright images that face the camera), and casts their shadows."""

from dataclasses import dataclass

import cv2
import numpy as np

from cloning.simulator.prop_images import IMAGE_HEIGHT_PX, PROP_PAINTERS
from cloning.simulator.terrain import Terrain, get_sun_direction
from cloning.simulator.track_spec import Track

SIZE_FACTORS = (0.7, 0.85, 1.0, 1.15)  # each scatter has one image per factor


@dataclass(frozen=True, eq=False)
class Props:
    """A track's prop instances and the images that they share."""

    images: list[np.ndarray]  # RGBA, black where transparent
    heights_m: np.ndarray  # per image
    image_indices: np.ndarray  # per prop
    positions_m: np.ndarray  # per prop: the x, y and elevation of its base


def scatter_props(track: Track, terrain: Terrain, rng: np.random.Generator) -> Props:
    """Sample prop positions beside the road, dropping those that are in water or too close to any part of the road."""
    images: list[np.ndarray] = []
    heights_m = []
    image_indices = []
    positions_m = []
    for scatter in track.landscape.scatters:
        count = round(scatter.count_per_km * track.route.length_m / 1000)
        if not count:
            continue
        min_offset_m = track.half_width_m + scatter.from_m
        offset_m = min_offset_m + (scatter.to_m - scatter.from_m) * rng.random(count) ** 1.5
        along_m = rng.uniform(0, track.route.length_m, count)
        x, y = track.route.to_map_coordinates(along_m, (offset_m * rng.choice([-1, 1], count))[None])
        is_off_road = np.abs(terrain.sample_map(terrain.offset_m, x, y)) > min_offset_m - 0.2
        is_valid = is_off_road & (terrain.sample_map(terrain.water_mask.astype(np.float32), x, y) == 0)
        positions_m.append(np.stack([x, y, terrain.sample_map(terrain.height_m, x, y)], axis=-1)[is_valid])
        image_indices.append(len(images) + rng.integers(len(SIZE_FACTORS), size=count)[is_valid[0]])
        images += [PROP_PAINTERS[scatter.kind](rng, scatter.color) for _ in SIZE_FACTORS]
        heights_m += [scatter.height_m * factor for factor in SIZE_FACTORS]
    return Props(images, np.array(heights_m), np.concatenate(image_indices), np.vstack(positions_m))


def cast_prop_shadows(props: Props, track: Track, terrain: Terrain) -> np.ndarray:
    """Return the terrain's shadow map, at two cells per meter, with each prop's outline projected onto it."""
    shadow = cv2.resize(terrain.shadow, None, fx=2, fy=2)
    sun_east, sun_north, sun_up = get_sun_direction(track.lighting)
    outlines_m = [
        _extract_outline(image) * height_m for image, height_m in zip(props.images, props.heights_m, strict=True)
    ]
    ground_projection = np.array([[sun_north, -sun_east], [-sun_east / sun_up, -sun_north / sun_up]])
    for image_index, position_m in zip(props.image_indices, props.positions_m, strict=True):
        cells = (position_m[:2] + outlines_m[image_index] @ ground_projection - terrain.origin_m) * 2 + 0.5
        cv2.fillPoly(shadow, [np.rint(cells * 16).astype(np.int32)], 1.0, shift=4)
    return cv2.blur(shadow, (3, 3))


def _extract_outline(image: np.ndarray) -> np.ndarray:
    """Return the largest contour of `image`, as points to the right of and above its base, in image heights."""
    contours, _ = cv2.findContours(image[..., 3].copy(), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outline = cv2.approxPolyDP(max(contours, key=cv2.contourArea), 3, closed=True)[:, 0]
    return (outline - [image.shape[1] / 2, IMAGE_HEIGHT_PX]) * [1, -1] / IMAGE_HEIGHT_PX
