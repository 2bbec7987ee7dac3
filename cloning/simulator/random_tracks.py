"""Generates a track from a seed. Every track has visible road edges, and curves that are drivable at top speed.

The order of the random draws defines each seed's track, so it must not change.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cloning.simulator.route import ElevationWave, Route, build_route, compute_max_radii
from cloning.simulator.track_spec import Band, Color, Landscape, Lighting, Mound, Scatter, Section, Surface, Track

MIN_RADIUS_M = 20.0
MAX_RADIUS_M = 160
MIN_CLEARANCE_M = 34.0  # between non-adjacent parts of the road
MIN_EDGE_CONTRAST = 45.0  # gray levels between the road and the line or shoulder that marks its edge


class _Biome(NamedTuple):
    """The colors and prop kinds of a landscape."""

    ground: tuple[Color, Color, Color]
    rock: Color
    foliage: Color
    tall_prop: str
    short_prop: str


WHITE = (238, 238, 232)
YELLOW = (230, 200, 76)
SURFACES = (
    Surface((128, 130, 124), 0.16),
    Surface((82, 84, 90), 0.12),
    Surface((104, 104, 106), 0.07),
    Surface((158, 154, 148), 0.06),
    Surface((134, 116, 104), 0.12),
    Surface((150, 138, 128), 0.08, is_cobbled=True),
)
SHOULDER_COLORS = ((222, 216, 196), (206, 178, 128), (58, 54, 44), (188, 190, 190))
STRIPE_COLORS = ((214, 62, 56), (52, 88, 176), (40, 40, 44))
HOUSE_COLORS = ((226, 216, 196), (176, 96, 72))
WATER_COLOR = (110, 152, 188)
BIOMES = (
    _Biome(((96, 134, 60), (132, 150, 70), (66, 102, 48)), (128, 122, 106), (52, 92, 42), "broadleaf", "bush"),
    _Biome(((190, 168, 90), (170, 132, 80), (122, 120, 56)), (186, 166, 128), (66, 82, 42), "pine", "bush"),
    _Biome(((218, 184, 130), (200, 150, 100), (228, 206, 160)), (176, 112, 76), (92, 116, 58), "palm", "boulder"),
    _Biome(((138, 118, 58), (160, 104, 48), (92, 96, 48)), (104, 98, 92), (190, 108, 36), "broadleaf", "bush"),
    _Biome(((228, 232, 240), (204, 214, 228), (176, 180, 176)), (112, 114, 122), (40, 66, 54), "pine", "boulder"),
    _Biome(((62, 92, 48), (88, 104, 54), (44, 66, 42)), (92, 94, 86), (38, 68, 40), "pine", "broadleaf"),
)
# Zenith and horizon colors.
SKY_COLORS = (((84, 122, 190), (186, 212, 234)), ((150, 158, 172), (204, 208, 212)), ((96, 118, 168), (232, 208, 176)))


def generate_random_track(seed: int) -> Track:
    rng = np.random.default_rng(seed)
    route = _sample_route(rng)
    half_width_m = rng.uniform(3.8, 5.2)
    sections = _sample_sections(rng, route.length_m, half_width_m)
    landscape = _sample_landscape(rng, route.length_m)
    lighting = _sample_lighting(rng)
    return Track(f"random:{seed}", route, half_width_m, sections, landscape, lighting, seed)


def _sample_route(rng: np.random.Generator) -> Route:
    """Sample corners at random distances around the origin, until the route meets the radius and clearance limits."""
    while True:
        corner_count = int(rng.integers(7, 13))
        jittered_indices = np.arange(corner_count) + rng.uniform(-0.3, 0.3, corner_count)
        angles = jittered_indices * math.tau / corner_count * _choose_item(rng, (-1, 1))
        distances_m = rng.uniform(130, 190) * rng.uniform(0.45, 1.1, corner_count)
        vertices = np.column_stack([distances_m * np.cos(angles), distances_m * np.sin(angles)])
        max_radii_m = 0.98 * compute_max_radii(vertices)
        if max_radii_m.min() < MIN_RADIUS_M:
            continue
        exponents = rng.uniform(0.1, 1, corner_count)
        radii_m = MIN_RADIUS_M * (np.minimum(max_radii_m, MAX_RADIUS_M) / MIN_RADIUS_M) ** exponents
        max_grade = _choose_item(rng, (0.0, 0.02, 0.04)) * rng.uniform(0.6, 1)
        waves = [
            ElevationWave(int(rng.integers(*crest_range)), max_grade, rng.uniform(0, math.tau))
            for crest_range in ((1, 4), (4, 8))
        ]
        route = build_route([(x, y, radius_m) for (x, y), radius_m in zip(vertices, radii_m, strict=True)], waves)
        if _has_clearance(route):
            return route


def _has_clearance(route: Route) -> bool:
    """Return whether non-adjacent parts of `route` are more than `MIN_CLEARANCE_M` apart."""
    points = route.points_m[::10]
    along_m = np.arange(len(points)) * 10 * route.step_m
    road_distances_m = np.abs(along_m - along_m[:, None])
    is_non_adjacent = np.minimum(road_distances_m, route.length_m - road_distances_m) > 2 * MIN_CLEARANCE_M
    return bool(np.linalg.norm(points - points[:, None], axis=2)[is_non_adjacent].min() > MIN_CLEARANCE_M)


def _sample_sections(rng: np.random.Generator, length_m: float, half_width_m: float) -> tuple[Section, ...]:
    default_surface = _choose_item(rng, SURFACES)
    line_color = _choose_item(rng, (WHITE, WHITE, YELLOW))
    dashed_line = Band(-0.08, 0.08, line_color, dash_m=3.0)
    double_line = Band(0.06, 0.17, YELLOW)
    center_bands = _choose_item(rng, ((), (), (dashed_line,), (double_line,)))
    sections = []
    for from_m in np.arange(0, length_m - 50, length_m / rng.integers(2, 6)):
        surface = default_surface if rng.random() < 0.75 else _choose_item(rng, SURFACES)
        left = _sample_edge_bands(rng, surface, line_color, half_width_m)
        right = left if rng.random() < 0.7 else _sample_edge_bands(rng, surface, line_color, half_width_m)
        sections.append(Section(float(from_m), surface, (*center_bands, *left), (*center_bands, *right)))
    return tuple(sections)


def _sample_edge_bands(
    rng: np.random.Generator, surface: Surface, line_color: Color, edge_m: float
) -> tuple[Band, ...]:
    """Sample the bands of a road edge that is `edge_m` from the center line. They contrast with `surface`."""
    contrasting_colors = [
        color for color in SHOULDER_COLORS if abs(np.mean(color) - np.mean(surface.color)) >= MIN_EDGE_CONTRAST
    ]
    shoulder_color = _choose_item(rng, contrasting_colors)
    outer_m = edge_m + rng.uniform(0.7, 1.8)
    inset_m = rng.uniform(0.3, 0.9)
    stripe_color = _choose_item(rng, STRIPE_COLORS)
    stripe_m = rng.uniform(0.4, 1.5)

    line = Band(edge_m - inset_m, edge_m - inset_m + 0.18, line_color)
    gravel = Band(edge_m, outer_m, shoulder_color, 0.14, blur_m=0.2)
    curb = Band(edge_m, outer_m, shoulder_color, height_m=0.12)
    stripes = (Band(edge_m, edge_m + 1, WHITE), Band(edge_m, edge_m + 1, stripe_color, dash_m=stripe_m))
    shoulder = Band(edge_m, edge_m + 0.5, shoulder_color)
    wall = Band(edge_m + 0.5, edge_m + 1.1, shoulder_color, 0.08, height_m=0.7)
    return _choose_item(rng, ((gravel,), (line, gravel), (line, curb), stripes, (line, shoulder, wall)))


def _sample_landscape(rng: np.random.Generator, length_m: float) -> Landscape:
    biome = _choose_item(rng, BIOMES)
    short_prop_color = biome.rock if biome.short_prop == "boulder" else biome.foliage
    scatters = (
        Scatter(biome.tall_prop, biome.foliage, rng.uniform(7, 14), int(rng.integers(40, 340)), 4, 90),
        Scatter(biome.short_prop, short_prop_color, rng.uniform(1, 2.5), int(rng.integers(30, 150)), 4, 25),
        Scatter("post", WHITE, 1.1, _choose_item(rng, (0, 50)), 1.9, 2.0),
        Scatter("house", _choose_item(rng, HOUSE_COLORS), 6.0, _choose_item(rng, (0, 0, 25)), 12, 40),
    )
    mounds = tuple(
        Mound(rng.uniform(0, length_m), _choose_item(rng, (-50, 50)), rng.uniform(30, 55), rng.uniform(-14, 16))
        for _ in range(6)
    )
    water = _choose_item(rng, (None, WATER_COLOR))
    return Landscape(biome.ground, biome.rock, rng.uniform(2, 12), rng.uniform(14, 30), scatters, mounds, water)


def _sample_lighting(rng: np.random.Generator) -> Lighting:
    zenith, horizon = _choose_item(rng, SKY_COLORS)
    brightness = rng.uniform(0.7, 1.1)
    warmth = rng.uniform(-0.07, 0.07)
    return Lighting(
        zenith,
        horizon,
        sun_heading_deg=rng.uniform(0, 360),
        sun_elevation_deg=rng.uniform(25, 65),
        shadow_strength=rng.uniform(0.15, 0.6),
        cloud_opacity=rng.uniform(0, 0.8),
        tint=(brightness * (1 + warmth), brightness, brightness * (1 - warmth)),
        visibility_m=rng.uniform(200, 900),
    )


def _choose_item[Item](rng: np.random.Generator, items: Sequence[Item]) -> Item:
    """Return a uniformly random element of `items`. `rng.choice` would convert them to an array."""
    return items[int(rng.integers(len(items)))]
