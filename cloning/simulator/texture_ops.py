"""Noise, blending and lighting operations for procedural textures."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

NEUTRAL_LIGHT = 128  # the light map value that leaves a color unchanged


def generate_noise(
    rng: np.random.Generator, shape: tuple[int, ...], *cell_sizes_px: float, persistence: float = 0.55
) -> np.ndarray:
    """Return smooth noise with a standard deviation of about 1, and one octave for each of `cell_sizes_px`.

    Each octave's amplitude is `persistence` times that of the previous one.
    """
    row_count, column_count = shape[:2]
    weights = persistence ** np.arange(len(cell_sizes_px))
    noise = np.zeros((row_count, column_count), np.float32)
    for cell_px, weight in zip(cell_sizes_px, weights / np.linalg.norm(weights), strict=True):
        grid = rng.standard_normal((round(row_count / cell_px) + 1, round(column_count / cell_px) + 1), np.float32)
        noise += cv2.resize(grid * np.float32(1.15 * weight), (column_count, row_count), interpolation=cv2.INTER_CUBIC)
    return noise


def smoothstep(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return 0 at `start`, 1 at `end`, and cubic Hermite interpolation between them. `start` may exceed `end`."""
    fraction = np.clip((values - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def blend_colors(background: ArrayLike, foreground: ArrayLike, alpha: np.ndarray) -> np.ndarray:
    """Return `foreground` over `background`, each a color or an image, with the per-pixel opacity `alpha`."""
    background = np.asarray(background, np.float32)
    foreground = np.asarray(foreground, np.float32)
    return background + (foreground - background) * alpha[..., None]


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Round `image` and clip it to 0..255."""
    return np.clip(image + 0.5, 0, 255).astype(np.uint8)


def apply_light_map(image: np.ndarray, light_map: np.ndarray) -> np.ndarray:
    """Return the RGBA `image` with its color channels multiplied by `light_map / NEUTRAL_LIGHT`."""
    factors = cv2.merge([light_map, light_map, light_map, np.full_like(light_map, NEUTRAL_LIGHT)])
    return cv2.multiply(image, factors, scale=1 / NEUTRAL_LIGHT)
