"""The validation split and the sampling probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.signs.data.dataset import SignDataset, SignSplit, compute_sampling_probabilities


@given(st.lists(st.integers(2, 12), min_size=1, max_size=6), st.floats(0.01, 0.5))
def test_split_train_validation_separates_tracks_and_trains_every_class(track_counts, fraction):
    labels = np.repeat(np.repeat(range(len(track_counts)), track_counts), 3)
    full_split = SignSplit(np.arange(len(labels)), labels, np.arange(len(labels)) // 3)
    train, validation = SignDataset("", ("a",) * len(track_counts), full_split).split_train_validation(fraction)
    assert len(validation) > 0
    assert len(train) + len(validation) == len(full_split)
    assert not set(train.tracks) & set(validation.tracks)
    assert set(train.labels) == set(labels)


@pytest.mark.parametrize(("balance", "rare_probability"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_compute_sampling_probabilities_follows_balance(balance, rare_probability):
    assert compute_sampling_probabilities(np.array([0] * 9 + [1]), balance)[-1] == pytest.approx(rare_probability)
