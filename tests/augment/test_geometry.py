import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.augment.geometry import Flip, Rotate, Scale, Shear, Shift, compute_crop_matrix, warp_image
from cloning.augment.pipeline import Augmenter

SEEDS = st.integers(0, 2**32 - 1)
NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def draw_dot(size, center):
    return cv2.circle(np.zeros((*size, 3), np.uint8), center, 3, (255, 255, 255), -1)


def compute_centroid(image):
    weights = image[..., 0].astype(float)
    rows, columns = np.indices(weights.shape)
    return np.array([np.average(columns, weights=weights), np.average(rows, weights=weights)])


@given(SEEDS)
def test_warp_matrix_maps_input_point_to_output_point(seed):
    augmenter = Augmenter([Shift(10, 5), Rotate(20), Flip(), Scale(0.8, 1.2, 0.1), Shear(0.2)])
    image, warp = augmenter(np.random.default_rng(seed), draw_dot((80, 100), (55, 35)), (80, 100))
    assert compute_centroid(image) == pytest.approx((warp.matrix @ (55, 35, 1))[:2], abs=0.3)


@given(SEEDS)
def test_warp_shift_is_measured_after_flip(seed):
    augmenter = Augmenter([Shift(30, 0), Flip()])
    image, warp = augmenter(np.random.default_rng(seed), draw_dot((41, 101), (50, 20)), (41, 101))
    assert compute_centroid(image)[0] - 50 == pytest.approx(warp.shift_px, abs=0.1)


def test_flip_mirrors_exactly():
    image, warp = Augmenter([Flip(1)])(np.random.default_rng(0), NOISE_IMAGE, (40, 60))
    assert warp.flipped
    assert np.array_equal(image, NOISE_IMAGE[:, ::-1])


def test_crop_matrix_equals_crop_and_resize():
    actual = warp_image(NOISE_IMAGE, compute_crop_matrix(8, 40, 10, 58, (16, 24)), (16, 24))
    expected = cv2.resize(NOISE_IMAGE[8:40, 10:58], (24, 16))
    assert np.abs(actual.astype(int) - expected).max() <= 1
