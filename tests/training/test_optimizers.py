import numpy as np
import pytest

from cloning.models.backend import keras
from cloning.training.optimizers import create_optimizer


@pytest.mark.parametrize(("row_count", "column_count"), [(300, 40), (20, 200), (400, 600)])
def test_muon_update_is_nearly_orthogonal_with_adam_magnitude(row_count, column_count):
    rng = np.random.default_rng(0)
    gradient = rng.normal(size=(row_count, column_count)) * np.geomspace(1, 0.2, column_count)
    weights = keras.Variable(np.zeros((row_count, column_count), np.float32))
    create_optimizer("muon", 0.01, 0).apply([keras.ops.convert_to_tensor(gradient, "float32")], [weights])

    update = -weights.numpy()
    assert np.sqrt(np.mean(update**2)) == pytest.approx(0.2 * 0.01, rel=0.3)
    for start in range(0, column_count, 256):
        block = np.s_[:, start : start + 256]
        assert np.linalg.cond(update[block]) < 2.5
        assert np.sum(update[block] * gradient[block]) > 0
