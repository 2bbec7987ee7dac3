import numpy as np
import pytest

from cloning.models.backend import keras
from cloning.training.batch_norm import update_batch_norm_statistics


def get_inputs(step):
    return np.random.default_rng(step).normal(5, 0.1, (64, 3))


def test_update_batch_norm_statistics_changes_only_trainable_statistics():
    stale = keras.layers.BatchNormalization()
    frozen = keras.layers.BatchNormalization(trainable=False)
    nested = keras.Sequential([keras.Input((3,)), stale, keras.layers.Dropout(0.5, seed=0)])
    model = keras.Sequential([keras.Input((3,)), nested, frozen])
    other_variables = [variable for variable in model.variables if not variable.path.count(f"{stale.name}/moving")]
    expected = [variable.numpy() for variable in other_variables]

    update_batch_norm_statistics(model, get_inputs, range(10), 64)

    inputs = np.concatenate([get_inputs(step) for step in range(10)])
    assert stale.moving_mean.numpy() == pytest.approx(inputs.mean(axis=0), abs=1e-4)
    assert stale.moving_variance.numpy() == pytest.approx(inputs.var(axis=0), rel=0.05)
    assert stale.momentum == 0.99
    assert all(map(np.array_equal, [variable.numpy() for variable in other_variables], expected))


def test_update_batch_norm_statistics_skips_epoch_much_longer_than_moving_average():
    model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization(momentum=0.95)])
    update_batch_norm_statistics(model, pytest.fail, range(703), 128)  # an epoch of the default sign recipe
