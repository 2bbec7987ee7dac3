import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.training.data_loader import DataLoader


def sample_batch(rng):
    return rng.random((4, 3)), rng.random((4, 1))


def read_inputs(loader, steps):
    with loader.open_dataset(steps) as dataset:
        return np.stack([inputs.numpy() for inputs, _ in dataset])


def test_data_loader_batch_depends_only_on_seed_and_step():
    inputs = read_inputs(DataLoader(sample_batch, seed=0), range(6))
    assert len(np.unique(inputs)) == inputs.size
    assert np.array_equal(read_inputs(DataLoader(sample_batch, seed=0), range(4, 6)), inputs[4:])
    assert np.array_equal(DataLoader(sample_batch, seed=0).get_inputs(5), inputs[5])
    assert not np.array_equal(DataLoader(sample_batch, seed=1).get_inputs(5), inputs[5])


def test_data_loader_raises_sampler_error_unwrapped():
    errors = []

    def sample_or_raise(rng):
        if errors:
            raise errors[0]
        return sample_batch(rng)

    loader = DataLoader(sample_or_raise, seed=0)
    errors.append(CloningError("the frame cache is damaged"))
    with pytest.raises(CloningError) as raised:
        read_inputs(loader, range(2))
    assert raised.value is errors[0]
