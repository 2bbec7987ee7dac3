"""Geometric transforms. Each samples an affine matrix, so that any number of them need only one resampling."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import cv2
import numpy as np

type Size = tuple[int, int]  # height, width

FRACTION_BITS = 4  # OpenCV's drawing functions take subpixel coordinates only in fixed point


@dataclass(frozen=True, eq=False)
class Warp:
    """A sampled affine transform, with the components that labels depend on."""

    matrix: np.ndarray  # 3x3, from input pixels to output pixels
    shift_px: float = 0.0  # to the right in the output, after any flip
    flipped: bool = False

    def compose_with(self, following: "Warp") -> "Warp":
        """Return the warp that applies this one and then `following`."""
        shift_px = -self.shift_px if following.flipped else self.shift_px
        return Warp(following.matrix @ self.matrix, shift_px + following.shift_px, self.flipped != following.flipped)


type GeometricTransform = Callable[[np.random.Generator, Size], Warp]

IDENTITY_WARP = Warp(np.eye(3))


@dataclass(frozen=True)
class Shift:
    """Translates by up to `max_horizontal_px` and `max_vertical_px` in either direction."""

    max_horizontal_px: float
    max_vertical_px: float

    def __call__(self, rng: np.random.Generator, size: Size) -> Warp:
        x_offset = rng.uniform(-self.max_horizontal_px, self.max_horizontal_px)
        y_offset = rng.uniform(-self.max_vertical_px, self.max_vertical_px)
        return Warp(np.array([[1, 0, x_offset], [0, 1, y_offset], [0, 0, 1]]), shift_px=x_offset)


@dataclass(frozen=True)
class Flip:
    """Mirrors horizontally with the given `probability`."""

    probability: float = 0.5

    def __call__(self, rng: np.random.Generator, size: Size) -> Warp:
        if rng.random() < self.probability:
            return Warp(_build_centered_matrix(size, -1, 0, 0, 1), flipped=True)
        return IDENTITY_WARP


@dataclass(frozen=True)
class Rotate:
    """Rotates about the center by up to `max_angle_deg` in either direction."""

    max_angle_deg: float

    def __call__(self, rng: np.random.Generator, size: Size) -> Warp:
        angle = math.radians(rng.uniform(-self.max_angle_deg, self.max_angle_deg))
        return Warp(_build_centered_matrix(size, math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle)))


@dataclass(frozen=True)
class Scale:
    """Scales about the center by a factor from `low` to `high`."""

    low: float
    high: float
    max_aspect_change: float = 0.0  # the fraction by which the horizontal factor may differ from the vertical one

    def __call__(self, rng: np.random.Generator, size: Size) -> Warp:
        y_scale = rng.uniform(self.low, self.high)
        x_scale = y_scale * (1 + rng.uniform(-self.max_aspect_change, self.max_aspect_change))
        return Warp(_build_centered_matrix(size, x_scale, 0, 0, y_scale))


@dataclass(frozen=True)
class Shear:
    """Shears along both axes, by independent factors of up to `max_shear`."""

    max_shear: float

    def __call__(self, rng: np.random.Generator, size: Size) -> Warp:
        x_shear, y_shear = rng.uniform(-self.max_shear, self.max_shear, 2)
        return Warp(_build_centered_matrix(size, 1, x_shear, y_shear, 1))


def sample_warp(transforms: Iterable[GeometricTransform], rng: np.random.Generator, size: Size) -> Warp:
    """Sample each of `transforms` in order, and return their composition."""
    warp = IDENTITY_WARP
    for transform in transforms:
        warp = warp.compose_with(transform(rng, size))
    return warp


def compute_crop_matrix(top: float, bottom: float, left: float, right: float, size: Size) -> np.ndarray:
    """Return the matrix that crops to `[top:bottom, left:right]` and resizes to `size`, with Keras's pixel centers."""
    y_scale = size[0] / (bottom - top)
    x_scale = size[1] / (right - left)
    return np.array([[x_scale, 0, (0.5 - left) * x_scale - 0.5], [0, y_scale, (0.5 - top) * y_scale - 0.5], [0, 0, 1]])


def warp_image(image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """Apply the affine `matrix`, which maps input pixels to output pixels. The border is replicated."""
    return cv2.warpAffine(image, matrix[:2], size[::-1], flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def to_fixed_point(coordinates: np.ndarray) -> np.ndarray:
    """Convert pixel `coordinates` for an OpenCV drawing call whose `shift` is `FRACTION_BITS`."""
    return np.rint(coordinates * 2**FRACTION_BITS).astype(np.int32)


def _build_centered_matrix(size: Size, xx: float, xy: float, yx: float, yy: float) -> np.ndarray:
    """Return the 3x3 matrix that applies the linear map `[[xx, xy], [yx, yy]]` about the image center."""
    center_y = (size[0] - 1) / 2
    center_x = (size[1] - 1) / 2
    x_offset = center_x - xx * center_x - xy * center_y
    y_offset = center_y - yx * center_x - yy * center_y
    return np.array([[xx, xy, x_offset], [yx, yy, y_offset], [0, 0, 1]])
