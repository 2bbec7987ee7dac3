"""Composition of geometric and photometric transforms, and validation of custom transforms."""

import inspect
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cloning.arguments import ensure_list
from cloning.augment.geometry import GeometricTransform, Size, Warp, compute_crop_matrix, sample_warp, warp_image
from cloning.augment.light import PhotometricTransform, Sometimes
from cloning.errors import CloningError


@dataclass(frozen=True)
class Augmenter:
    """Applies the `geometry` transforms in one resampling, and then the `light` transforms."""

    geometry: Sequence[GeometricTransform] = ()
    light: Sequence[PhotometricTransform] = ()

    def __call__(self, rng: np.random.Generator, image: np.ndarray, size: Size) -> tuple[np.ndarray, Warp]:
        """Return the augmented image, resized to `size`, and the warp that was sampled."""
        height, width = image.shape[:2]
        warp = sample_warp(self.geometry, rng, (height, width))
        resize_matrix = compute_crop_matrix(0, height, 0, width, size)
        warped = warp_image(image, resize_matrix @ warp.matrix, size)
        return self.apply_photometric(rng, warped), warp

    def apply_photometric(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        """Apply only the `light` transforms, in order."""
        for transform in self.light:
            image = transform(rng, image)
        return image


@dataclass(frozen=True)
class CustomTransform:
    """Wraps a caller's photometric transform: validates its signature and output, and converts the output to uint8."""

    transform: PhotometricTransform

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.transform).bind(None, None)
        except (TypeError, ValueError):
            raise CloningError(
                f"the augmentation step {self.name} must take (rng, image) and return an image"
            ) from None

    @property
    def name(self) -> str:
        """The name of the wrapped function, or of the wrapped object's class."""
        return getattr(self.transform, "__name__", type(self.transform).__name__)

    def __call__(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        output = self.transform(rng, image.copy())
        if np.shape(output) != image.shape:
            raise CloningError(
                f"the augmentation step {self.name} must return the shape {image.shape}, not {np.shape(output)}"
            )
        output = np.asarray(output)
        if output.dtype == np.uint8:
            return output
        if 0 < output.max() <= 1 and image.max() > 100:
            raise CloningError(f"the augmentation step {self.name} must return pixels from 0 to 255, not from 0 to 1")
        return np.rint(output).clip(0, 255).astype(np.uint8)


def wrap_custom_transforms(
    augment: PhotometricTransform | Iterable[PhotometricTransform] | None,
) -> list[CustomTransform]:
    """Wrap each transform of the public `augment` argument."""
    return [CustomTransform(transform) for transform in ensure_list(augment)]


def format_transform_name(transform: object) -> str:
    """Return a caption for `transform`, such as "motion blur" for `MotionBlur`."""
    if isinstance(transform, Sometimes):
        transform = transform.transform
    if isinstance(transform, CustomTransform):
        return transform.name
    return re.sub(r"\B([A-Z])", r" \1", type(transform).__name__).lower()
