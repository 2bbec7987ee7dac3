import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloning.signs.classifier.samples import SignSampler, create_sign_augmenter, synthesize_crops
from cloning.signs.data.classes import GTSRB_CATALOG, ClassCatalog
from cloning.signs.data.dataset import SignSplit
from cloning.signs.data.images import CachedImages
from cloning.signs.data.synthesis.backgrounds import BackgroundSampler
from cloning.signs.data.synthesis.signs import SignGenerator
from cloning.signs.layouts import read_signs
from cloning.signs.recipe import SignRecipe
from tests.signs.support import CLASS_IDS, draw_sign

CUSTOM_CATALOG = ClassCatalog(tuple(f"class {number}" for number in range(43)))


@pytest.mark.parametrize(
    ("label", "catalog", "expected_labels"),
    [(33, GTSRB_CATALOG, {33, 34}), (1, GTSRB_CATALOG, {1}), (33, CUSTOM_CATALOG, {33})],
)
def test_sampler_flips_image_exactly_when_label_changes(label, catalog, expected_labels):
    pixels = np.zeros((1, 32, 32, 3), np.uint8)
    pixels[:, :, :16] = 255
    source_images = CachedImages(SignSplit(np.array([0]), np.array([label]), np.array([0]), pixels), 32)
    rng = np.random.default_rng(0)
    recipe = SignRecipe(side=32, augmentation=0, composed_share=0)
    sampler = SignSampler(source_images, catalog, recipe, BackgroundSampler(rng, synthetic_count=1))
    images, targets = sampler.sample_batch(rng)
    labels = targets.argmax(axis=1)
    is_flipped = images[:, 0, 0, 0] != 255
    assert set(labels) == expected_labels
    assert np.array_equal(is_flipped, labels != label)


@settings(max_examples=60)
@given(st.integers(0, 2**31), st.sampled_from([0, 3, 255, None]))
def test_sign_augmenter_is_seeded_and_preserves_input(seed, fill_value):
    image = draw_sign(17) if fill_value is None else np.full((48, 48, 3), fill_value, np.uint8)
    original = image.copy()
    augmenter = create_sign_augmenter(2, 48, rare_cases=True)
    first, second = (augmenter(np.random.default_rng(seed), image, (48, 48))[0] for _ in range(2))
    assert (first.shape, first.dtype) == (image.shape, np.uint8)
    assert np.array_equal(first, second)
    assert np.array_equal(image, original)


def test_synthesize_crops_uses_only_training_classes_and_other_label(gtsrb):
    rng = np.random.default_rng(0)
    generator = SignGenerator(CachedImages(read_signs(gtsrb).train, 48))
    _, labels = synthesize_crops(rng, generator, BackgroundSampler(rng, synthetic_count=2), 48, 150, other_label=43)
    assert set(labels) == {*CLASS_IDS, 43}
