import functools

import numpy as np

from cloning.training.provenance import hash_values


def create_gain_transform(gain):
    return lambda rng, image: image * gain


def add_offset(rng, image, offset):
    return image + offset


class Blur:
    def __init__(self, radius):
        self.radius = radius
        self.parent = self

    def __call__(self, rng, image):
        return image


def create_values():
    return [
        lambda rng, image: image + 1,
        lambda rng, image: image + 2,
        lambda rng, image: np.flipud(image),
        lambda rng, image: np.fliplr(image),
        *map(create_gain_transform, (0.5, 2)),
        *(functools.partial(add_offset, offset=offset) for offset in (1, 2)),
        *map(Blur, (1, 2)),
        np.zeros(3),
        np.ones(3),
    ]


def test_hash_values_is_repeatable_and_separates_code_of_one_name():
    hashes = [hash_values([value]) for value in create_values()]
    assert len(set(hashes)) == len(hashes)
    assert hashes == [hash_values([value]) for value in create_values()]
