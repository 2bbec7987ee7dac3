"""Selecting the steering output of a model that has several."""

import numpy as np
import pytest

import cloning
from cloning.models.backend import keras
from tests.model_files import make_random_images, randomize_weights


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_open_model_selects_steering_output_after_inline_preprocess_input(tmp_path, suffix):
    image = keras.Input((4, 4, 3))
    features = keras.layers.Flatten()(keras.applications.vgg16.preprocess_input(image))
    outputs = [keras.layers.Dense(1, name=name)(features) for name in ("gas", "steering")]
    keras_model = randomize_weights(keras.Model(image, outputs))
    path = tmp_path / f"model{suffix}"
    keras_model.save(path)
    images = make_random_images((4, 4, 3))
    model = cloning.open_model(path, frame_shape=(4, 4))
    np.testing.assert_allclose(model.predict(images), keras_model(images)[1][:, 0], rtol=1e-4)
