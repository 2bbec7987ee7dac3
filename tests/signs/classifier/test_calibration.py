import numpy as np
import pytest

from cloning.signs.classifier.calibration import compute_calibration_error, compute_softmax, fit_temperature


def test_fit_temperature_corrects_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    overconfident_logits = 3 * logits
    temperature = fit_temperature(overconfident_logits, labels)
    assert temperature == pytest.approx(3, rel=0.1)

    is_correct = logits.argmax(axis=1) == labels
    assert compute_calibration_error(compute_softmax(overconfident_logits).max(axis=1), is_correct) > 0.15
    assert compute_calibration_error(compute_softmax(overconfident_logits / temperature).max(axis=1), is_correct) < 0.03
