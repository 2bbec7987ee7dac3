"""Loads the images of a split at a network's input size, through the frame cache."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from cloning.errors import CloningError
from cloning.files.images import decode_rgb, read_image_bytes, read_rgb
from cloning.signs.data.dataset import SignDataset, SignSplit, group_by_label
from cloning.skipped import SkippedInput, format_skipped, report_skipped
from cloning.training.frame_cache import FrameCache, StoredFrames

_EXAMPLE_CANDIDATES_PER_CLASS = 12


class ImageCropper(NamedTuple):
    """Locates the sign in an uncropped photograph."""

    crop: Callable[[np.ndarray, int], np.ndarray]  # `(image, side)` to a square crop of that size
    name: str  # part of the cache key


def resize_square(image: np.ndarray, side: int) -> np.ndarray:
    """Resize `image` to `side` x `side`. Training and inference must both use this function."""
    is_downscaling = image.shape[0] * image.shape[1] > side * side
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)


class CachedImages:
    """The readable images of a split, at `side` x `side`. Indexes refer to `signs`, which omits unreadable ones."""

    def __init__(
        self, signs: SignSplit, side: int, cropper: ImageCropper | None = None, *, report_unreadable: bool = True
    ) -> None:
        """Raise if no image is readable. With `report_unreadable`, log a warning if only some are."""
        self.side = side
        self._frames: StoredFrames
        if signs.pixels is None:
            cache = _open_cache(signs, side, cropper)
            if report_unreadable or not cache.usable.any():
                report_unreadable_images(signs.images[~cache.usable].tolist(), len(signs))
            self._frames = cache
            self._frame_indexes = np.flatnonzero(cache.usable)
            self.signs = signs.select_images(cache.usable)
        else:
            self._frames = signs.pixels
            self._frame_indexes = signs.images
            self.signs = signs
        self.unreadable_count = len(signs) - len(self.signs)

    def __len__(self) -> int:
        return len(self.signs)

    def __getitem__(self, index: int) -> np.ndarray:
        image = self.signs.convert_to_rgb(self._frames[self._frame_indexes[index]])
        return image if image.shape[:2] == (self.side, self.side) else resize_square(image, self.side)

    def read_original(self, index: int) -> np.ndarray:
        """Return an image at its original size."""
        return self.signs.read_image(index)

    def stack_images(self, indexes: Iterable[int]) -> np.ndarray:
        return np.stack([self[index] for index in indexes])

    def iterate_batches(self, batch_size: int = 256) -> Iterator[np.ndarray]:
        return map(self.stack_images, batched(range(len(self)), batch_size, strict=False))

    def compute_digests(self) -> list[bytes]:
        """Return a hash of each image's pixels, which is equal for duplicates with different file names."""
        return [sha256(self[index].data).digest() for index in range(len(self))]

    def retain_images(self, selection: np.ndarray) -> None:
        """Drop all images but those at `selection`, which is a boolean mask or an array of indexes."""
        self._frame_indexes = self._frame_indexes[selection]
        self.signs = self.signs.select_images(selection)


def load_training_images(
    dataset: SignDataset, validation_fraction: float, side: int, cropper: ImageCropper | None = None
) -> tuple[CachedImages, CachedImages]:
    """Return the training and validation images. Duplicates of validation or test images are not trained on."""
    training_split, validation_split = _split_readable_images(dataset, validation_fraction)
    training = CachedImages(training_split, side, cropper)
    validation = CachedImages(validation_split, side, cropper)
    unreadable_labels = set(dataset.train.labels) - set(training.signs.labels)
    if unreadable_labels:
        class_name = dataset.names[min(unreadable_labels)]
        raise CloningError(f"no training image of {class_name!r} can be read; replace its images, or remove the class")

    held_out_digests = set(validation.compute_digests())
    if len(dataset.test):
        # Unreadable test images are reported when the test split is evaluated.
        test = CachedImages(dataset.test, side, cropper, report_unreadable=False)
        held_out_digests.update(test.compute_digests())
    _drop_duplicates(dataset, training, held_out_digests)
    return training, validation


def select_example_images(signs: SignSplit) -> dict[int, np.ndarray]:
    """Return an image for each label: among a few candidates, the one with the best size and contrast."""
    image_by_label = {}
    for indexes in group_by_label(signs.labels):
        stride = max(1, len(indexes) // _EXAMPLE_CANDIDATES_PER_CLASS)
        candidates = []
        for index in indexes[::-stride]:
            with suppress(CloningError):
                candidates.append(signs.read_image(index))
        if candidates:
            image_by_label[int(signs.labels[indexes[0]])] = max(candidates, key=_compute_legibility)
    return image_by_label


def report_unreadable_images(paths: Sequence[str], image_count: int) -> None:
    """Log why `paths` cannot be decoded. Raise instead if they are all of the `image_count` images."""
    if not len(paths):
        return
    stale_reason = "the image could not be read when it was cached; run `cloning cache --clear`"
    skipped = [SkippedInput(path, _find_decoding_error(path) or stale_reason, "image") for path in paths]
    if len(paths) == image_count:
        raise CloningError(f"none of the {image_count:,} images can be read: {'; '.join(format_skipped(skipped))}")
    report_skipped(os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths]), skipped)


def _open_cache(signs: SignSplit, side: int, cropper: ImageCropper | None) -> FrameCache:
    transform = cropper.crop if cropper else resize_square
    # Changing either string invalidates existing cache entries.
    transform_key = f"sign framed by {cropper.name}" if cropper else "sign"
    paths = signs.images.tolist()
    return FrameCache(paths, lambda path: transform(read_rgb(path), side), (side, side, 3), transform_key)


def _drop_duplicates(dataset: SignDataset, training: CachedImages, held_out_digests: set[bytes]) -> None:
    """Remove and report the images of `training` whose digest is in `held_out_digests`."""
    is_duplicate = np.array([digest in held_out_digests for digest in training.compute_digests()], bool)
    if not is_duplicate.any():
        return
    labels = training.signs.labels
    emptied_labels = set(labels[is_duplicate]) - set(labels[~is_duplicate])
    if emptied_labels:
        class_name = dataset.names[min(emptied_labels)]
        raise CloningError(f"every training image of {class_name!r} is also a validation or test image; add others")
    reason = "a copy of a validation or test image"
    image_names = map(training.signs.get_image_name, np.flatnonzero(is_duplicate).tolist())
    report_skipped(dataset.source, [SkippedInput(name, reason, "training image") for name in image_names])
    training.retain_images(~is_duplicate)


def _compute_legibility(image: np.ndarray) -> float:
    """Return the product of the height, up to 100 pixels, and the contrast of the central region."""
    return min(len(image), 100) * float(resize_square(image, 32)[8:24, 8:24].std())


def _find_decoding_error(path: str) -> str | None:
    try:
        decode_rgb(read_image_bytes(path))
    except CloningError as error:
        return str(error)
    return None


def _split_readable_images(dataset: SignDataset, validation_fraction: float) -> tuple[SignSplit, SignSplit]:
    """Split `dataset`. If no validation image is readable, drop the unreadable images and split it again."""
    training, validation = dataset.split_train_validation(validation_fraction)
    if len(dataset.validation) or validation.pixels is not None:
        return training, validation
    if not all(map(_find_decoding_error, validation.images)):
        return training, validation
    is_readable = np.array([_find_decoding_error(path) is None for path in dataset.train.images])
    report_unreadable_images(dataset.train.images[~is_readable].tolist(), len(dataset.train))
    return replace(dataset, train=dataset.train.select_images(is_readable)).split_train_validation(validation_fraction)
