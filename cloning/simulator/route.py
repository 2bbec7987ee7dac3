"""A track's closed center line.

Map coordinates have x east and y north. Headings run clockwise from north, so a right turn is positive. Road
coordinates are the distance along the center line and the offset to its right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

POINT_SPACING_M = 0.5
SMOOTHING_SIGMA_M = 3.0  # makes curvature change gradually, as on real roads
_ARC_POINT_COUNT = 200
_MAX_SEARCH_ITERATIONS = 8

type Corner = tuple[float, float, float]  # x, y and the fillet radius, in meters


class ElevationWave(NamedTuple):
    """One sinusoidal component of a route's elevation."""

    crests_per_lap: int
    max_grade: float
    phase_rad: float


@dataclass(frozen=True, eq=False)
class Route:
    """Points about `POINT_SPACING_M` apart, in driving order. Each array has one entry per point."""

    points_m: np.ndarray
    heading_rad: np.ndarray
    curvature: np.ndarray  # per meter
    elevation_m: np.ndarray
    grade: np.ndarray  # rise per meter driven
    length_m: float

    @property
    def step_m(self) -> float:
        return self.length_m / len(self.points_m)

    def get_index(self, along_m: float) -> int:
        """Return the index of the point that is nearest to `along_m`."""
        return round(along_m / self.step_m) % len(self.points_m)

    def interpolate_column(self, column: np.ndarray, along_m: float | np.ndarray) -> np.ndarray:
        """Return `column`, which has one value per point, linearly interpolated at `along_m`."""
        position = along_m / self.step_m
        index = np.intp(position // 1)
        start = column[index % len(column)]
        end = column[(index + 1) % len(column)]
        return start + (end - start) * (position - index)

    def to_map_coordinates(
        self, along_m: float | np.ndarray, offset_m: float | np.ndarray = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the x and y of the road coordinates `along_m` and `offset_m`."""
        nearest_index = np.rint(along_m / self.step_m).astype(int)
        x, y = self.points_m[nearest_index % len(self.points_m)].T
        heading_rad = self.heading_rad[nearest_index % len(self.points_m)]
        ahead_m = along_m - nearest_index * self.step_m
        sin = np.sin(heading_rad)
        cos = np.cos(heading_rad)
        return x + ahead_m * sin + offset_m * cos, y + ahead_m * cos - offset_m * sin

    def to_road_coordinates(self, x_m: float, y_m: float, initial_along_m: float) -> tuple[float, float]:
        """Return the distance along and the offset of a map position, searching from `initial_along_m`.

        Like `initial_along_m`, the distance is not wrapped at the end of a lap.
        """
        step_m = self.step_m
        along_m = initial_along_m
        offset_m = 0.0
        for _ in range(_MAX_SEARCH_ITERATIONS):
            unwrapped_index = round(along_m / step_m)
            index = unwrapped_index % len(self.points_m)
            east_m = x_m - self.points_m.item(index, 0)
            north_m = y_m - self.points_m.item(index, 1)
            heading_rad = self.heading_rad.item(index)
            sin = math.sin(heading_rad)
            cos = math.cos(heading_rad)
            ahead_m = east_m * sin + north_m * cos
            offset_m = east_m * cos - north_m * sin
            along_m = unwrapped_index * step_m + ahead_m
            if abs(ahead_m) <= step_m:
                break
        return along_m, offset_m


def build_route(corners: Sequence[Corner], elevation_waves: Sequence[ElevationWave] = ()) -> Route:
    """Return the route around a polygon with rounded `corners`. It starts midway between the last and the first."""
    outline = _resample_evenly(_round_corners(np.array(corners, float)))
    points = _resample_evenly(_smooth_points(outline))
    chords = np.roll(points, -1, axis=0) - np.roll(points, 1, axis=0)
    length_m = float(np.hypot(*(np.roll(points, -1, axis=0) - points).T).sum())
    heading_rad = np.arctan2(*chords.T)
    curvature = wrap_angle(np.roll(heading_rad, -1) - np.roll(heading_rad, 1)) / np.hypot(*chords.T)
    lap_angle = np.linspace(0, math.tau, len(points), endpoint=False)
    elevation_m = np.zeros(len(points))
    grade = np.zeros(len(points))
    for wave in elevation_waves:
        phase = wave.crests_per_lap * lap_angle + wave.phase_rad
        elevation_m += wave.max_grade * length_m / (math.tau * wave.crests_per_lap) * np.sin(phase)
        grade += wave.max_grade * np.cos(phase)
    return Route(points, heading_rad, curvature, elevation_m, grade, length_m)


def compute_max_radii(vertices: np.ndarray) -> np.ndarray:
    """Return, for each of a polygon's `vertices`, the largest fillet radius that uses at most half of either side."""
    sides, turn_angles = _compute_sides_and_turns(vertices)
    lengths = np.hypot(*sides.T)
    return np.minimum(lengths, np.roll(lengths, -1)) / 2 / np.tan(np.abs(turn_angles) / 2)


def wrap_angle[Angle: (float, np.ndarray)](angle_rad: Angle) -> Angle:
    """Return the equivalent angle in -pi..pi."""
    return (angle_rad + math.pi) % math.tau - math.pi


def _compute_sides_and_turns(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the side that ends at each vertex, and the turn angle at that vertex."""
    sides = vertices - np.roll(vertices, 1, axis=0)
    headings = np.arctan2(*sides.T)
    return sides, wrap_angle(np.roll(headings, -1) - headings)


def _round_corners(corners: np.ndarray) -> np.ndarray:
    """Return a polyline in which each corner is replaced with a circular arc."""
    vertices = corners[:, :2]
    radii = corners[:, 2]
    arcs = []
    for vertex, radius, side, turn_angle in zip(vertices, radii, *_compute_sides_and_turns(vertices), strict=True):
        arc_start = vertex - side / np.hypot(*side) * radius * math.tan(abs(turn_angle) / 2)
        headings = math.atan2(*side) + np.linspace(0, turn_angle, _ARC_POINT_COUNT)
        right_normals = np.column_stack([np.cos(headings), -np.sin(headings)])
        arcs.append(arc_start + math.copysign(radius, turn_angle) * (right_normals[0] - right_normals))
    return np.vstack([(arcs[-1][-1] + arcs[0][0]) / 2, *arcs])


def _resample_evenly(points: np.ndarray) -> np.ndarray:
    closed_points = np.vstack([points, points[:1]])
    along_m = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(closed_points, axis=0).T))])
    samples_m = np.linspace(0, along_m[-1], round(along_m[-1] / POINT_SPACING_M), endpoint=False)
    return np.column_stack([np.interp(samples_m, along_m, column) for column in closed_points.T])


def _smooth_points(points: np.ndarray) -> np.ndarray:
    """Apply a circular Gaussian filter to the evenly spaced `points` of a closed curve."""
    gaussian = np.exp(-2 * (math.pi * np.fft.rfftfreq(len(points), POINT_SPACING_M) * SMOOTHING_SIGMA_M) ** 2)
    return np.fft.irfft(np.fft.rfft(points, axis=0) * gaussian[:, None], len(points), axis=0)
