"""The rule by which a SPEC search selects its winner."""

import numpy as np

from cloning.models.preprocessing_search import SpecTrial, select_winner

HUMAN, NOISE, OTHER_NOISE = np.random.default_rng(0).normal(size=(3, 300))


def select_spec(**steering_by_spec):
    """Return the winning SPEC, or None if there is no winner."""
    trials = [
        SpecTrial(spec, steering, np.corrcoef(steering, HUMAN)[0, 1], rms_error=0.0)
        for spec, steering in steering_by_spec.items()
    ]
    winner = select_winner(trials, HUMAN).winner
    return winner.spec if winner else None


def test_select_winner_ignores_tie_with_equivalent_spec():
    assert select_spec(poor=HUMAN + 3 * OTHER_NOISE, good=HUMAN + NOISE, equivalent=HUMAN + 1.02 * NOISE) == "good"


def test_select_winner_rejects_tie_between_different_steering():
    assert select_spec(first=HUMAN + NOISE, second=HUMAN + OTHER_NOISE) is None
    assert select_spec(original=HUMAN + NOISE, doubled=2 * (HUMAN + NOISE)) is None


def test_select_winner_requires_minimum_correlation():
    assert select_spec(weak=HUMAN + 4 * NOISE, inverted=-HUMAN) is None


def test_select_winner_prefers_raw_frame_unless_significantly_worse():
    assert select_spec(none=HUMAN + 1.05 * NOISE, bgr=HUMAN + OTHER_NOISE) == "none"
    assert select_spec(none=HUMAN + 2 * NOISE, bgr=HUMAN + OTHER_NOISE / 2) == "bgr"


def test_select_winner_prefers_preset_only_if_close_to_best():
    steering_by_spec = {"best": HUMAN + 0.8 * OTHER_NOISE, "close": HUMAN + 1.2 * NOISE, "weak": HUMAN + 4 * NOISE}
    trials = [SpecTrial.from_predictions(spec, steering / 9, HUMAN / 9) for spec, steering in steering_by_spec.items()]
    assert select_winner(trials, HUMAN / 9, presets=["close"]).winner.spec == "close"
    assert select_winner(trials, HUMAN / 9, presets=["weak"]).winner.spec == "best"
