from dataclasses import replace

import numpy as np
import pytest

from cloning.models.backend import keras
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.classifier.network import build_classifier
from cloning.signs.recipe import COLOR_MODES, NETWORKS, RECIPES
from tests.signs.support import draw_sign


@pytest.mark.parametrize(("network", "color_mode"), list(zip(NETWORKS, ("rgb", *COLOR_MODES), strict=True)))
def test_saved_classifier_matches_keras_in_both_runtimes(tmp_path, network, color_mode):
    recipe = replace(RECIPES[network], colour=color_mode)
    model = build_classifier(recipe, 3, "softmax")
    path = tmp_path / "model.h5"
    save_model(model, path, ModelMetadata(task="signs", class_names=["a", "b", "c"]))
    images = np.stack([draw_sign(17, recipe.side), draw_sign(35, recipe.side)])
    expected = model(images.astype(np.float32)).numpy()
    np.testing.assert_allclose(SignClassifier(path).predict_probabilities(images), expected, atol=2e-3)
    np.testing.assert_allclose(keras.models.load_model(path)(images).numpy(), expected, atol=1e-5)
