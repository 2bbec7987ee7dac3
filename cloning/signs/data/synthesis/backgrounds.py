"""Background images with no sign: patches of the user's photographs, or synthetic clutter."""

from collections.abc import Sequence

import cv2
import numpy as np

from cloning.augment.geometry import compute_crop_matrix, warp_image
from cloning.signs.data.scenes import SignScene

MAX_PHOTOS = 400
_SOURCE_SIDE_PX = 384
_SKY_COLORS = np.array([[70, 130, 220], [150, 190, 240], [235, 238, 242], [150, 155, 165], [30, 60, 150]])
_GROUND_COLORS = np.array(
    [[60, 100, 40], [120, 150, 60], [25, 40, 20], [110, 110, 110], [150, 110, 80], [170, 60, 45], [230, 230, 225]]
)


class BackgroundSampler:
    """Samples square backgrounds from `photos` and from `synthetic_count` generated images."""

    def __init__(self, rng: np.random.Generator, photos: Sequence[SignScene] = (), synthetic_count: int = 60) -> None:
        sources = [
            cv2.resize(photo.read_background(), (_SOURCE_SIDE_PX, _SOURCE_SIDE_PX), interpolation=cv2.INTER_AREA)
            for photo in photos[:: len(photos) // MAX_PHOTOS + 1]
        ]
        sources += [_generate_clutter(rng) for _ in range(synthetic_count)]
        self._pyramids = list(map(_build_pyramid, sources))
        # Saturated images cause the most false positives, so they are sampled more often.
        weights = np.sqrt([np.ptp(pyramid[-1], axis=2).mean() + 4 for pyramid in self._pyramids])
        self._cumulative_probabilities = np.cumsum(weights) / weights.sum()

    def __call__(self, rng: np.random.Generator, side: int) -> np.ndarray:
        """Return a random `side` x `side` RGB background."""
        selector = rng.random()
        if selector < 0.06:  # a solid color, as behind clip art
            color = (255, 255, 255) if selector < 0.045 else rng.integers(0, 256, 3)
            return np.full((side, side, 3), color, np.uint8)
        if selector < 0.16:
            return _generate_sky(rng, side)
        pyramid = self._pyramids[np.searchsorted(self._cumulative_probabilities[:-1], rng.random())]
        source = pyramid[rng.integers(len(pyramid))]
        extent = min(len(source), side * rng.uniform(0.6, 1.5))
        top, left = rng.uniform(0, len(source) - extent, 2)
        patch = warp_image(
            source, compute_crop_matrix(top, top + extent, left, left + extent, (side, side)), (side, side)
        )
        if rng.random() < 0.3:  # permute the color channels
            patch = cv2.transform(patch, np.eye(3)[rng.permutation(3)])
        return cv2.flip(patch, int(rng.integers(-1, 2))) if rng.random() < 0.6 else patch


def _build_pyramid(image: np.ndarray) -> list[np.ndarray]:
    """Return `image` at full, half and quarter size."""
    half_size_image = cv2.pyrDown(image)
    return [image, half_size_image, cv2.pyrDown(half_size_image)]


def _generate_sky(rng: np.random.Generator, side: int) -> np.ndarray:
    sky_color, cloud_color = _SKY_COLORS[rng.integers(len(_SKY_COLORS), size=2)]
    cloud_opacity = rng.random((*rng.integers(2, 6, 2), 1)) ** 2
    coarse_image = (sky_color + cloud_opacity * (cloud_color - sky_color)).astype(np.uint8)
    return cv2.resize(coarse_image, (side, side), interpolation=cv2.INTER_CUBIC)


def _generate_clutter(rng: np.random.Generator) -> np.ndarray:
    """Draw overlapping shapes whose sizes follow a power law, as those of objects in photographs do."""
    image = _generate_sky(rng, _SOURCE_SIDE_PX)
    count = int(rng.integers(100, 1500))
    palette = np.vstack([_GROUND_COLORS[rng.integers(len(_GROUND_COLORS), size=5)], rng.integers(0, 256, (2, 3))])
    colors = np.clip(palette[rng.integers(len(palette), size=count)] * rng.uniform(0.4, 1.4, (count, 1)), 0, 255)
    sizes = np.sort(np.minimum(3 / rng.random(count) ** 0.7, 120))[::-1].astype(int)
    positions = rng.integers(0, _SOURCE_SIDE_PX, (count, 2))
    extents = rng.integers(-2 * sizes[:, None], 2 * sizes[:, None] + 1, (count, 2))
    selectors = rng.random(count)
    shapes = zip(colors.tolist(), sizes.tolist(), positions.tolist(), extents.tolist(), selectors.tolist(), strict=True)
    for color, size, (x, y), (dx, dy), selector in shapes:
        if selector < 0.45:
            cv2.ellipse(image, (x, y), (size, abs(dy) // 2), 400 * selector, 0, 360, color, -1)
        elif selector < 0.7:
            cv2.rectangle(image, (x, y), (x + dx, y + dy), color, -1)
        elif selector < 0.97:
            cv2.line(image, (x, y), (x + 3 * dx, y + 3 * dy), color, 1 + size // 8)
        else:
            cv2.putText(image, f"{abs(dx * dy):X}", (x, y), cv2.FONT_HERSHEY_SIMPLEX, size / 10, color, 2)
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.5))
