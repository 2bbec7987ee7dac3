"""Draws the plates of signs, with GTSRB's border, and draws symbols on them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from cloning.signs.data.classes import BORDER_FRACTION
from cloning.signs.data.synthesis.symbols import Symbol

type Color = tuple[float, ...]

PLATE_SIDE_PX = 96
# The ends of the range in which each color is sampled. Values outside 0 to 255 make pure white and black more likely.
_COLOR_RANGES = {
    "red": ((150, 35, 40), (255, 10, 10)),
    "blue": ((20, 60, 130), (10, 110, 240)),
    "yellow": ((225, 150, 20), (255, 225, 10)),
    "green": ((10, 90, 60), (30, 160, 70)),
    "white": ((205, 205, 205), (265, 265, 265)),
    "gray": ((40, 40, 40), (150, 150, 150)),
    "black": ((-5, -5, -5), (45, 45, 45)),
}


def _compute_regular_polygon(vertex_count: int, phase: float = 0.0) -> np.ndarray:
    """Return the vertices, scaled to the unit square. `phase` rotates them by that fraction of one edge."""
    angles = (np.arange(vertex_count) + phase) * 2 * np.pi / vertex_count
    vertices = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    return vertices / np.abs(vertices).max() / 2 + 0.5


_TRIANGLE = np.array([[0.47, 0], [0.53, 0], [1, 0.93], [0.97, 1], [0.03, 1], [0, 0.93]])
_CIRCLE = _compute_regular_polygon(40)
# The vertices of each plate kind, as fractions of the sign's bounding box.
OUTLINES = {
    **dict.fromkeys(("ring", "blue", "end", "no-entry", "no-parking"), _CIRCLE),
    **dict.fromkeys(("priority", "diamond"), _compute_regular_polygon(4)),
    "warning": _TRIANGLE,
    "yield": 1 - _TRIANGLE,
    "stop": _compute_regular_polygon(8, 0.5),
    "board": _compute_regular_polygon(4, 0.5),
}


class _PlateDesign(NamedTuple):
    bands: list[tuple[float, Color]]  # the scale and color of concentric outlines; the innermost is the face
    ink_color: Color


@dataclass(frozen=True, eq=False)
class Plate:
    """A frontal image of a sign, with or without its symbol."""

    kind: str  # a key of `OUTLINES`
    image: np.ndarray  # PLATE_SIDE_PX x PLATE_SIDE_PX x 3
    face_mask: np.ndarray  # the region that a symbol may cover
    ink_color: Color  # the color of its symbol

    def draw_symbol(self, rng: np.random.Generator, symbol: Symbol) -> "Plate":
        """Return a copy with `symbol` on the face, at a slightly randomized size."""
        left, top, width, height = cv2.boundingRect(self.face_mask)
        size = np.multiply(symbol.size, (width, height)) * rng.uniform(0.92, 1.06) * rng.uniform(0.96, 1.04, 2)
        top_left = np.multiply(symbol.center, (width, height)) + np.array([left, top]) - size / 2
        size_px = np.maximum(2, size.round().astype(int)).tolist()
        opacity = cv2.resize(symbol.opacity, size_px, interpolation=cv2.INTER_AREA)
        opacity = cv2.warpAffine(opacity, np.c_[np.eye(2), top_left], (PLATE_SIDE_PX, PLATE_SIDE_PX))
        opacity = opacity * self.face_mask[..., None]
        image = self.image + opacity * (np.array(self.ink_color, np.float32) - self.image)
        return replace(self, image=image.astype(np.uint8))

    def draw_diagonals(self, color: Color, offsets: tuple[float, ...], width_px: int, rising: bool) -> "Plate":
        """Return a copy with diagonal lines across the face. `offsets` are vertical, as fractions of the side."""
        lined_image = self.image.copy()
        for offset in offsets:
            top = round(offset * PLATE_SIDE_PX)
            bottom = top + PLATE_SIDE_PX
            left_y, right_y = (bottom, top) if rising else (top, bottom)
            cv2.line(lined_image, (0, left_y), (PLATE_SIDE_PX, right_y), color, width_px, cv2.LINE_AA)
        return replace(self, image=cv2.copyTo(lined_image, self.face_mask, self.image.copy()))

    def to_rgba(self) -> np.ndarray:
        """Return the image with an alpha channel that is 0 outside the plate."""
        return np.dstack([self.image, _draw_mask(self.kind, 1.0)])


def sample_color(rng: np.random.Generator, color_name: str) -> Color:
    """Return a random RGB shade of a sign color, in the range that photographs and drawings show."""
    start, end = _COLOR_RANGES[color_name]
    color = np.add(start, rng.random() * np.subtract(end, start)) + rng.normal(0, 4, 3)
    return tuple(np.clip(color, 0, 255).tolist())


def draw_blank_plate(rng: np.random.Generator, kind: str) -> Plate:
    """Draw a plate with no symbol, in random shades and proportions."""
    white, red, black, yellow, blue = (sample_color(rng, name) for name in ("white", "red", "black", "yellow", "blue"))
    rim = float(rng.choice([1.0, rng.uniform(0.93, 0.98)], p=[0.3, 0.7]))  # below 1, the plate has a white edge
    face_color = yellow if rng.random() < 0.05 else white  # as in Poland and Sweden, and at road works
    board_color_name = str(rng.choice(["blue", "white", "yellow", "green", "red"], p=[0.4, 0.3, 0.15, 0.1, 0.05]))
    board_ink = black if board_color_name in ("white", "yellow") else white
    # Every design is sampled, whatever `kind` is. Sampling only one would change the results for a given seed.
    designs = {
        "ring": _PlateDesign([(rim, red), (rng.uniform(0.68, 0.8), face_color)], black),
        "warning": _PlateDesign([(rim, red), (rng.uniform(0.62, 0.75), face_color)], black),
        "yield": _PlateDesign([(rim, red), (rng.uniform(0.55, 0.74), face_color)], black),
        "blue": _PlateDesign([(rim, blue)], white),
        "end": _PlateDesign([(rim, black), (rim - rng.uniform(0.01, 0.05), white)], sample_color(rng, "gray")),
        "priority": _PlateDesign(
            [(rim, black), (rim - 0.03, white), (0.62, black), (rng.uniform(0.57, 0.63), yellow)], black
        ),
        "stop": _PlateDesign([(rng.uniform(0.9, 0.97), red)], white),
        "no-entry": _PlateDesign([(rim, red)], white),
        "no-parking": _PlateDesign([(rim, red), (rng.uniform(0.7, 0.8), blue)], red),
        "diamond": _PlateDesign([(rim, black), (rim - 0.05, yellow)], black),
        "board": _PlateDesign([(rim, board_ink), (rim - 0.05, sample_color(rng, board_color_name))], board_ink),
    }
    bands, ink_color = designs[kind]
    _, rim_color = bands[0]
    face_scale, _ = bands[-1]
    edge_color = white if rim < 1 or kind == "stop" else rim_color
    image = np.full((PLATE_SIDE_PX, PLATE_SIDE_PX, 3), edge_color, np.uint8)
    for scale, color in bands:
        _fill_outline(image, kind, scale, color)
    return Plate(kind, image, _draw_mask(kind, face_scale) // 128, ink_color)


def erase_symbol(kind: str, image: np.ndarray, face_mask: np.ndarray) -> Plate:
    """Return a photographed plate whose face is filled with its background color."""
    inner_mask = cv2.erode(face_mask, np.ones((3, 3), np.uint8))
    face_pixels = image[inner_mask > 0]
    if kind == "blue":
        face_color, ink_color = np.percentile(face_pixels, [20, 97], axis=0)
    else:
        ink_color, face_color = np.percentile(face_pixels, [3, 75], axis=0)
    blank_image = np.where(inner_mask[..., None], face_color.astype(np.uint8), image)
    return Plate(kind, blank_image, inner_mask, tuple(ink_color.tolist()))


def _draw_mask(kind: str, scale: float) -> np.ndarray:
    """Return an antialiased mask, from 0 to 255, of the outline at `scale`."""
    return _fill_outline(np.zeros((PLATE_SIDE_PX, PLATE_SIDE_PX), np.uint8), kind, scale, (255,))


def _fill_outline(image: np.ndarray, kind: str, scale: float, color: Color) -> np.ndarray:
    """Fill the outline of `kind`, scaled about its center, in place."""
    center = OUTLINES[kind].mean(axis=0)
    vertices = center + (OUTLINES[kind] - center) * scale
    vertices_px = (BORDER_FRACTION + vertices * (1 - 2 * BORDER_FRACTION)) * PLATE_SIDE_PX - 0.5
    # `shift=4` gives the coordinates four fractional bits.
    return cv2.fillConvexPoly(image, (vertices_px * 16).astype(np.int32), color, cv2.LINE_AA, shift=4)
