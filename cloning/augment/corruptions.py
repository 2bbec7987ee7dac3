"""Photometric transforms that simulate weather, occlusion and camera defects. They never change a label."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

_GRAYSCALE_MATRIX = np.tile([0.299, 0.587, 0.114], (3, 1))
_RANDOM_BYTE_MEAN = 127.5
_RANDOM_BYTE_STD = 74


@dataclass(frozen=True)
class Saturation:
    """Multiplies the saturation by a gain from `low` to `high`."""

    low: float
    high: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        gain = rng.uniform(self.low, self.high)
        return cv2.transform(image, gain * np.eye(3) + (1 - gain) * _GRAYSCALE_MATRIX)


@dataclass(frozen=True)
class Glare:
    """Overexposes an image of any brightness, and adds bloom around its highlights."""

    max_gain: float  # relative to the gain that brings the mean to 128

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        gain = max(1.0, rng.uniform(1, self.max_gain) * 128 / (1 + sum(cv2.mean(image)) / 3))
        bloom_weight = rng.uniform(0, 0.5)
        dilated = cv2.dilate(image, np.ones((2, 2)))
        return cv2.addWeighted(image, gain * (1 - bloom_weight), dilated, gain * bloom_weight, 0)


@dataclass(frozen=True)
class MotionBlur:
    """Blurs along a line of up to `max_length_px`."""

    max_length_px: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        radius = rng.uniform(0, self.max_length_px / 2)
        angle = rng.normal(0, 0.8)  # mostly horizontal, as from a moving vehicle
        center = math.ceil(radius)
        x_offset = round(radius * math.cos(angle))
        y_offset = round(radius * math.sin(angle))
        kernel = np.zeros((2 * center + 1, 2 * center + 1), np.float32)
        cv2.line(kernel, (center - x_offset, center - y_offset), (center + x_offset, center + y_offset), (1,))
        return cv2.filter2D(image, -1, kernel / kernel.sum())


@dataclass(frozen=True)
class Downscale:
    """Downscales by a factor from `min_scale` to 0.9 and upscales again, to simulate a more distant camera."""

    min_scale: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        scale = rng.uniform(self.min_scale, 0.9)
        downscaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return cv2.resize(downscaled, image.shape[1::-1])


@dataclass(frozen=True)
class Noise:
    """Adds uniform noise to every pixel value."""

    max_relative_std: float  # as a fraction of the image's standard deviation

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        noise_std = rng.uniform(0, self.max_relative_std) * float(cv2.meanStdDev(image)[1].mean())
        noise = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape)
        gain = noise_std / _RANDOM_BYTE_STD
        return cv2.addWeighted(image, 1, noise, gain, -_RANDOM_BYTE_MEAN * gain)


@dataclass(frozen=True)
class DappledLight:
    """Multiplies by a smooth random gain from `min_gain` to 1, to simulate uneven illumination under trees."""

    min_gain: float = 0.3

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        noise = _generate_smooth_noise(rng, image, min_cells=2, max_cells=9)
        gain = np.clip(0.8 + noise, rng.uniform(self.min_gain, 0.7), 1)
        return cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


@dataclass(frozen=True)
class Sticker:
    """Occludes a rotated rectangle with a solid color."""

    max_area_fraction: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        side_fraction = math.sqrt(rng.uniform(0.1, 1) * self.max_area_fraction)
        elongation = math.exp(rng.uniform(0, 1.2))
        center = (rng.uniform(0.1, 0.9) * width, rng.uniform(0.1, 0.9) * height)
        size = (side_fraction * elongation * width, side_fraction / elongation * height)
        corners = cv2.boxPoints((center, size, rng.uniform(0, 180)))
        return cv2.fillConvexPoly(image.copy(), corners.astype(np.int32), _sample_occluder_color(rng, image))


@dataclass(frozen=True)
class StickerCluster:
    """Occludes the center with 2 to `max_count` small, mostly pale rectangles."""

    max_count: int

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        image_size = np.array([width, height])
        white_level = float(image[height // 4 : -height // 4, width // 4 : -width // 4].max())
        cluster_center = rng.normal(0.5, 0.1, 2)
        occluded = image.copy()
        for _ in range(rng.integers(2, self.max_count + 1)):
            center = rng.normal(cluster_center, 0.12) * image_size
            size = rng.uniform(0.04, 0.15, 2) * image_size
            corners = cv2.boxPoints((center.tolist(), size.tolist(), rng.uniform(0, 180)))
            color = white_level * np.sqrt(rng.random()) * rng.uniform(0.8, 1, 3)
            cv2.fillConvexPoly(occluded, corners.astype(np.int32), color.tolist())
        return occluded


@dataclass(frozen=True)
class RedFade:
    """Shifts red through orange toward white, to simulate sun-bleached paint."""

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        red, green, blue = cv2.split(image)
        redness = cv2.subtract(red, green)
        fade_fraction = rng.uniform(0.3, 1)
        green = cv2.addWeighted(green, 1, redness, fade_fraction, 0)
        blue = cv2.addWeighted(blue, 1, redness, fade_fraction**2, 0)
        return cv2.merge([red, green, blue])


@dataclass(frozen=True)
class EdgeOcclusion:
    """Occludes an irregular region on one side, to simulate leaves, snow or dirt."""

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        angle = rng.uniform(0, 2 * math.pi)
        gradient = np.linspace(-1, 1, height)[:, None] * math.sin(angle) + np.linspace(-1, 1, width) * math.cos(angle)
        noise = _generate_smooth_noise(rng, image, min_cells=6, max_cells=24)
        mask = noise + rng.uniform(0, 1.5) * gradient > rng.uniform(0.55, 1.0)
        texture = cv2.convertScaleAbs(image[::-1, ::-1], alpha=0.1)
        occluder = cv2.add(texture, (*_sample_occluder_color(rng, image), 0))
        return cv2.copyTo(occluder, mask.view(np.uint8), image.copy())


def _generate_smooth_noise(rng: np.random.Generator, image: np.ndarray, min_cells: int, max_cells: int) -> np.ndarray:
    """Return noise from about -1 to 1, interpolated from a coarse random grid to the size of `image`."""
    grid = rng.uniform(-1, 1, rng.integers(min_cells, max_cells, 2)).astype(np.float32)
    return cv2.resize(grid, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _sample_occluder_color(rng: np.random.Generator, image: np.ndarray) -> list[float]:
    """Return white, leaf green or a random color, scaled to the brightness of `image`."""
    base_colors = (np.ones(3), np.array([0.55, 0.8, 0.35]), rng.random(3))
    base_color = base_colors[rng.integers(3)]
    max_brightness = min(255, 2.5 * sum(cv2.mean(image)) / 3)
    return (base_color * rng.uniform(0.1, 1) * max_brightness).tolist()
