"""Procedurally drawn RGBA images of trees, rocks, posts and houses."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from cloning.simulator.texture_ops import generate_noise
from cloning.simulator.track_spec import Color

IMAGE_HEIGHT_PX = 192
BARK_COLOR = (66, 50, 38)

type _Point = tuple[float, float]  # to the right of and above the bottom center, in image heights


class _Canvas:
    """A transparent image to draw on. All lengths are in image heights."""

    def __init__(self, width: float) -> None:
        self.image = np.zeros((IMAGE_HEIGHT_PX, round(width * IMAGE_HEIGHT_PX), 4), np.uint8)

    def draw_line(self, start: _Point, end: _Point, width: float, color: Color) -> None:
        width_px = max(1, round(width * IMAGE_HEIGHT_PX))
        cv2.line(self.image, self._to_pixel(start), self._to_pixel(end), (*color, 255), width_px)

    def fill_polygon(self, points: list[_Point], color: Color) -> None:
        cv2.fillPoly(self.image, [np.array([self._to_pixel(point) for point in points])], (*color, 255))

    def draw_foliage(
        self,
        rng: np.random.Generator,
        center: _Point,
        radii: tuple[float, float],
        leaf_count: int,
        leaf_size: float,
        color: Color,
    ) -> None:
        """Fill an ellipse with randomly placed leaves, lit from the upper left."""
        for radius_squared, turn_fraction, jitter in rng.random((leaf_count, 3)).tolist():
            right = math.sqrt(radius_squared) * math.cos(math.tau * turn_fraction)
            up = math.sqrt(radius_squared) * math.sin(math.tau * turn_fraction)
            point = (center[0] + right * radii[0], center[1] + up * radii[1])
            self.draw_line(point, point, leaf_size, _scale_color(color, 0.55 + 0.8 * jitter + 0.3 * up - 0.2 * right))

    def _to_pixel(self, point: _Point) -> tuple[int, int]:
        return round(self.image.shape[1] / 2 + point[0] * IMAGE_HEIGHT_PX), round((1 - point[1]) * IMAGE_HEIGHT_PX)


def _scale_color(color: Color, brightness: float) -> Color:
    return color[0] * brightness, color[1] * brightness, color[2] * brightness


def _draw_pine(rng: np.random.Generator, color: Color) -> np.ndarray:
    canvas = _Canvas(0.46)
    canvas.draw_line((0, 0), (0, 0.92), 0.022, BARK_COLOR)
    for height in np.linspace(rng.uniform(0.28, 0.45), 0.95, 9):
        radius = 0.02 + 0.24 * (1 - height) * rng.uniform(0.6, 1.1)
        canvas.draw_foliage(rng, (rng.normal(0, 0.012), height), (radius, 0.035), int(8 + 260 * radius), 0.026, color)
    return canvas.image


def _draw_broadleaf(rng: np.random.Generator, color: Color) -> np.ndarray:
    canvas = _Canvas(0.84)
    canvas.draw_line((0, 0), (0, 0.6), 0.05, BARK_COLOR)
    for angle in np.linspace(0, math.tau, 7) + rng.uniform(0, 1):
        center = (0.2 * math.cos(angle) * rng.uniform(0.6, 1), 0.64 + 0.18 * math.sin(angle))
        canvas.draw_line((0, 0.35), center, 0.02, BARK_COLOR)
        canvas.draw_foliage(rng, center, (0.18, 0.15), 80, 0.04, color)
    return canvas.image


def _draw_palm(rng: np.random.Generator, color: Color) -> np.ndarray:
    canvas = _Canvas(0.8)
    crown_x = rng.uniform(-0.07, 0.07)
    canvas.draw_line((0, 0), (crown_x, 0.8), 0.028, _scale_color(BARK_COLOR, 1.5))
    for angle in np.linspace(-0.2, math.pi + 0.2, 11):
        frond_color = _scale_color(color, rng.uniform(0.6, 1.4))
        for radius in np.linspace(0.02, 0.32, 16):
            x = crown_x + radius * math.cos(angle)
            y = 0.8 + radius * math.sin(angle) - 1.5 * radius**2
            canvas.draw_line((x, y), (x + 0.015 * math.cos(angle), y - 0.045), 0.012, frond_color)
    return canvas.image


def _draw_bush(rng: np.random.Generator, color: Color) -> np.ndarray:
    canvas = _Canvas(2.0)
    for x, height in ((0, 0.48), (-0.45, rng.uniform(0.25, 0.4)), (0.45, rng.uniform(0.25, 0.4))):
        canvas.draw_foliage(rng, (x, 0.85 * height), (0.48, height), 130, 0.11, color)
    return canvas.image


def _draw_boulder(rng: np.random.Generator, color: Color) -> np.ndarray:
    canvas = _Canvas(2.0)
    angles = np.linspace(0, math.pi, 9)
    radii = rng.uniform(0.8, 1, 9)
    outline = list(zip(radii * np.cos(angles), radii * np.sin(angles), strict=True))
    for index in range(8):
        canvas.fill_polygon([(0.15, 0), outline[index], outline[index + 1]], _scale_color(color, 0.62 + 0.06 * index))
    brightness = 1 + 0.1 * generate_noise(rng, canvas.image.shape, 30, 8)
    canvas.image[..., :3] = np.clip(canvas.image[..., :3] * brightness[..., None], 0, 255)
    return canvas.image


def _draw_post(rng: np.random.Generator, color: Color) -> np.ndarray:
    canvas = _Canvas(0.12)
    canvas.draw_line((0, 0), (0, 0.95), 0.11, color)
    canvas.draw_line((0, 0.72), (0, 0.8), 0.11, (190, 40, 36))
    return canvas.image


def _draw_house(rng: np.random.Generator, color: Color) -> np.ndarray:
    canvas = _Canvas(1.6)
    canvas.fill_polygon([(-0.7, 0), (0.7, 0), (0.7, 0.62), (-0.7, 0.62)], _scale_color(color, rng.uniform(0.8, 1)))
    canvas.fill_polygon([(-0.8, 0.6), (0.8, 0.6), (0.5, 1), (-0.5, 1)], (104, 62, 52))
    for left in (-0.52, -0.1, 0.32):
        canvas.fill_polygon([(left, 0.22), (left + 0.2, 0.22), (left + 0.2, 0.46), (left, 0.46)], (48, 60, 76))
    return canvas.image


PROP_PAINTERS: dict[str, Callable[[np.random.Generator, Color], np.ndarray]] = {
    "pine": _draw_pine,
    "broadleaf": _draw_broadleaf,
    "palm": _draw_palm,
    "bush": _draw_bush,
    "boulder": _draw_boulder,
    "post": _draw_post,
    "house": _draw_house,
}
