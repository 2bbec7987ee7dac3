"""Samples the detector's training batches from patches of real scenes and from synthetic scenes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cloning.augment import corruptions, light
from cloning.augment.light import Sometimes
from cloning.augment.pipeline import Augmenter
from cloning.signs.data.dataset import compute_sampling_probabilities
from cloning.signs.data.images import CachedImages
from cloning.signs.data.synthesis.backgrounds import BackgroundSampler
from cloning.signs.data.synthesis.plates import Plate
from cloning.signs.data.synthesis.scenes import generate_photo_scene, generate_plate_scene
from cloning.signs.data.synthesis.signs import SignGenerator, choose_item
from cloning.signs.detector.grid import encode_boxes
from cloning.signs.detector.patches import Patch, crop_and_flip_patch

_SAMPLE_PX = 96
_REAL_SAMPLE_FRACTION = 0.5
_PHOTO_SAMPLE_FRACTION = 0.55  # of the synthetic samples
_KNOWN_PLATE_FRACTION = 0.6
_MAX_PHOTO_COUNT = 12_000
_PHOTO_CLASS_BALANCE = 0.3
# Few classes have these plates, and those with no red or blue are the hardest to detect.
_OVERSAMPLED_PLATE_KINDS = ("end", "priority", "stop", "yield", "board")
_PHOTO_AUGMENTER = Augmenter(
    light=[
        Sometimes(0.2, corruptions.DappledLight()),
        Sometimes(0.15, light.Blur(1.0)),
        Sometimes(0.3, light.Sharpen(1.5)),
        Sometimes(0.3, light.Brightness(0.4, 1.5)),
        Sometimes(0.4, light.Gamma(1.6)),
        Sometimes(0.25, light.Contrast(0.25, 1.3)),
        Sometimes(0.4, corruptions.Saturation(0.4, 1.6)),
        Sometimes(0.3, light.Tint(0.15)),
        Sometimes(0.1, corruptions.Noise(0.2)),
    ]
)
# Rendered plates also need occlusions, which photos already have.
_PLATE_AUGMENTER = Augmenter(
    light=[
        Sometimes(0.3, corruptions.EdgeOcclusion()),
        Sometimes(0.3, corruptions.Sticker(0.01)),
        *_PHOTO_AUGMENTER.light,
    ]
)


@dataclass
class SamplePool:
    """The source images of a split's samples."""

    backgrounds: BackgroundSampler
    plates: Sequence[Plate]
    photos: Sequence[np.ndarray] = ()  # of one cropped sign each
    patches: Sequence[Patch] = ()

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `batch_size` images and their target grids."""
        images, targets = zip(*(self._draw_sample(rng) for _ in range(batch_size)), strict=True)
        return np.stack(images), np.stack(targets)

    def _draw_sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self.patches and rng.random() < _REAL_SAMPLE_FRACTION:
            patch = crop_and_flip_patch(rng, choose_item(rng, self.patches), _SAMPLE_PX)
            target = encode_boxes(list(patch.boxes), _SAMPLE_PX, list(patch.ignored_boxes))
            return _PHOTO_AUGMENTER.apply_photometric(rng, patch.image), target
        if self.photos and rng.random() < _PHOTO_SAMPLE_FRACTION:
            image, boxes = generate_photo_scene(rng, self.photos, self.backgrounds, _SAMPLE_PX)
            return _PHOTO_AUGMENTER.apply_photometric(rng, image), encode_boxes(boxes, _SAMPLE_PX)
        image, boxes = generate_plate_scene(rng, self.plates, self.backgrounds, _SAMPLE_PX)
        return _PLATE_AUGMENTER.apply_photometric(rng, image), encode_boxes(boxes, _SAMPLE_PX)


def create_sample_pool(
    rng: np.random.Generator,
    backgrounds: BackgroundSampler,
    images: CachedImages | None,
    plate_count: int,
    include_boards: bool,
) -> SamplePool:
    """Return a pool of about `plate_count` rendered plates and, if there are `images`, three times as many photos."""
    generator = SignGenerator(images)
    plates = [_generate_plate(rng, generator) for _ in range(plate_count)]
    plates += [plate for plate in plates if plate.kind in _OVERSAMPLED_PLATE_KINDS]
    if not include_boards:
        plates = [plate for plate in plates if plate.kind != "board"] or plates
    if not images:
        return SamplePool(backgrounds, plates)
    probabilities = compute_sampling_probabilities(images.signs.labels, _PHOTO_CLASS_BALANCE)
    photo_indexes = rng.choice(len(images), min(_MAX_PHOTO_COUNT, 3 * plate_count), p=probabilities)
    return SamplePool(backgrounds, plates, [images.read_original(index) for index in photo_indexes])


def _generate_plate(rng: np.random.Generator, generator: SignGenerator) -> Plate:
    if rng.random() < _KNOWN_PLATE_FRACTION:
        plate, _ = generator.generate_known_sign(rng)
        return plate
    return generator.generate_unknown_sign(rng)
