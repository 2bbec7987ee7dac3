import numpy as np
import pytest

import cloning
from cloning.errors import CloningError
from cloning.models.backend import keras
from tests.steering.support import PROBE_FRAMES, build_small_network


def test_batches_feed_custom_fit_and_save_model_that_takes_raw_frames(short_recording, tmp_path):
    batches = cloning.batches(short_recording, samples=32, epochs=2, batch_size=8, input_height=32, input_width=64)
    _, first_labels = batches[0]
    model = build_small_network(batches.input_shape, keras.layers.Rescaling(1 / 255))
    model.compile("adam", "mse")
    assert "val_loss" in model.fit(batches, validation_data=batches.validation, epochs=2, verbose=0).history
    assert len(list(batches)) == 2
    assert not np.array_equal(batches[0][1], first_labels)
    assert np.isfinite(cloning.open_model(batches.save(model, tmp_path / "model.h5")).predict(PROBE_FRAMES)).all()


def test_batches_rejects_override_that_custom_loop_ignores(short_recording):
    with pytest.raises(CloningError, match="learning_rate would have no effect"):
        cloning.batches(short_recording, learning_rate=0.1)
