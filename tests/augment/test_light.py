import numpy as np
import pytest

from cloning.augment import light
from cloning.augment.pipeline import format_transform_name

NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
TRANSFORMS = [
    light.Brightness(0.3, 0.9),
    light.Contrast(0.3, 0.9),
    light.Gamma(2),
    light.Tint(0.3),
    light.Blur(2),
    light.Sharpen(2),
    light.Shadow(),
    light.Recolour(),
    light.Retone(),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=format_transform_name)
def test_photometric_transform_is_seeded_and_preserves_input(transform):
    image = NOISE_IMAGE.copy()
    first, same_seed, other_seed = (transform(np.random.default_rng(seed), image) for seed in (1, 1, 2))
    assert np.array_equal(image, NOISE_IMAGE)
    assert (first.shape, first.dtype) == (NOISE_IMAGE.shape, np.uint8)
    assert np.array_equal(first, same_seed)
    assert not np.array_equal(first, other_seed)
