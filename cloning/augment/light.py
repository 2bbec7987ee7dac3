"""Photometric transforms. They take and return uint8 RGB images, and never change a label."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

PhotometricTransform = Callable[[np.random.Generator, np.ndarray], np.ndarray]

_NORMALIZED_LEVELS = np.arange(256, dtype=np.float32) / 255
_CENTERING_MATRIX = np.eye(3) - 1 / 3


@dataclass(frozen=True)
class Sometimes:
    """Applies `transform` with the given `probability`."""

    probability: float
    transform: PhotometricTransform

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        return self.transform(rng, image) if rng.random() < self.probability else image


@dataclass(frozen=True)
class Brightness:
    """Multiplies every pixel value by a gain from `low` to `high`."""

    low: float
    high: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        return cv2.convertScaleAbs(image, alpha=rng.uniform(self.low, self.high))


@dataclass(frozen=True)
class Contrast:
    """Multiplies each pixel value's difference from the image mean by a gain from `low` to `high`."""

    low: float
    high: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        gain = rng.uniform(self.low, self.high)
        mean = sum(cv2.mean(image)) / 3
        return cv2.addWeighted(image, gain, image, 0, mean * (1 - gain))


@dataclass(frozen=True)
class Gamma:
    """Applies gamma correction with an exponent from `1 / max_exponent` to `max_exponent`."""

    max_exponent: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        exponent = self.max_exponent ** rng.uniform(-1, 1)
        return cv2.LUT(image, (_NORMALIZED_LEVELS**exponent * 255 + 0.5).astype(np.uint8))


@dataclass(frozen=True)
class Tint:
    """Multiplies each channel by an independent gain within `max_gain_change` of 1."""

    max_gain_change: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        return cv2.transform(image, np.diag(1 + rng.uniform(-self.max_gain_change, self.max_gain_change, 3)))


@dataclass(frozen=True)
class Blur:
    """Applies a Gaussian blur with a standard deviation from 0.3 to `max_sigma_px`."""

    max_sigma_px: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, self.max_sigma_px))


@dataclass(frozen=True)
class Sharpen:
    """Applies an unsharp mask with an amount of up to `max_amount`."""

    max_amount: float

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        amount = rng.uniform(0, self.max_amount)
        return cv2.addWeighted(image, 1 + amount, cv2.blur(image, (3, 3)), -amount, 0)


@dataclass(frozen=True)
class Shadow:
    """Darkens a random quadrilateral, which may extend past the border, by a gain from `min_gain` to 0.85."""

    min_gain: float = 0.3

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        corners = rng.uniform(-0.4, 1.4, (4, 2)) * (width, height)
        mask = np.zeros((height, width), np.uint8)
        cv2.fillPoly(mask, [corners.astype(np.int32)], (1,))
        darkened = cv2.convertScaleAbs(image, alpha=rng.uniform(self.min_gain, 0.85))
        return cv2.copyTo(darkened, mask, image.copy())


@dataclass(frozen=True)
class Recolour:
    """Mixes the channels with a random matrix, which changes hue, saturation and the brightness of colored pixels.

    Use it only for tasks in which color carries no information.
    """

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        mixing_matrix = rng.normal(0, rng.uniform(0.1, 1.0), (3, 3)) + rng.normal(0, 0.8, 3)
        # Each row of the final matrix sums to 1, which preserves gray pixels.
        return cv2.transform(image, mixing_matrix @ _CENTERING_MATRIX + 1 / 3)


@dataclass(frozen=True)
class Retone:
    """Applies a random tone curve that need not be monotonic, so that dark regions can become bright.

    Use it only for tasks in which color carries no information.
    """

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        tone_curve = np.interp(np.arange(256), (0, 64, 128, 192, 255), rng.uniform(0, 255, 5))
        return cv2.LUT(image, tone_curve.astype(np.uint8))
