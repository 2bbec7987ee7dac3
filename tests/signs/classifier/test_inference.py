import numpy as np
import pytest

from cloning.signs.classifier.inference import SignClassifier
from tests.signs.support import draw_sign


def test_refine_probabilities_changes_only_uncertain_rows():
    images = np.stack([draw_sign(17), draw_sign(35)])
    probabilities = np.zeros((2, 43), np.float32)
    probabilities[:, 13] = [0.95, 0.6]
    refined = SignClassifier().refine_probabilities(images, probabilities)
    assert np.array_equal(refined[0], probabilities[0])
    assert refined[1].argmax() == 35
    assert refined[1, 13] == pytest.approx(0.6 / 9, abs=0.02)
