from dataclasses import replace

import pytest

from cloning.steering.comparison import CORRECTIONS, DrivingMetrics, MetricsChange, add_changes_to_verdict
from cloning.steering.split import RecordingSubset
from cloning.steering.validation import ValidationEvaluator
from cloning.steering.verdict import InterventionCounts, Verdict
from tests.synthetic_road import LanePilot


class ConstantPilot(LanePilot):
    def steer(self, frame, speed_mph):
        return 0.3


@pytest.fixture(scope="module")
def short_evaluator(centered_recording):
    return ValidationEvaluator([RecordingSubset(centered_recording, [range(60)])])


def test_create_verdict_states_measured_offset_without_lane(short_evaluator):
    scores = short_evaluator.compute_scores(LanePilot)
    text = short_evaluator.create_verdict(scores).text
    assert "learned" not in text
    assert f"{scores['mean_offset_m']:.2f} m" in text


def test_create_verdict_with_short_validation_rejects_model_that_fails_training_laps(short_evaluator):
    scores = short_evaluator.compute_scores(ConstantPilot)
    verdict = short_evaluator.create_verdict(scores, replay_training_data=lambda: InterventionCounts(55, 60))
    assert verdict.grade == "bad"


@pytest.mark.parametrize(
    ("trained_fraction", "expected_grade", "expected_text"),
    [(0.0, "good", "never saw"), (None, "good", "may have seen"), (0.5, "warning", "trained on 50%")],
)
def test_create_verdict_reports_validation_leakage(short_evaluator, trained_fraction, expected_grade, expected_text):
    scores = {"interventions": 0, "mean_offset_m": 0.1, "distance_m": 50.0}
    verdict = short_evaluator.create_verdict(scores, trained_fraction, "middle", lambda: InterventionCounts(0, 60))
    assert verdict.grade == expected_grade
    assert expected_text in verdict.text


def test_create_verdict_offline_does_not_credit_constant_turn(centered_recording):
    circuit = replace(centered_recording, speed_mph=None, steering=0.3 + centered_recording.steering / 4)
    evaluator = ValidationEvaluator([RecordingSubset(circuit, [range(60)])])
    scores = evaluator.compute_scores(ConstantPilot)
    assert scores["cost"] == scores["balanced_mae"]
    text = evaluator.create_verdict(scores).text
    assert text.startswith("It does little better than a constant")
    assert "no speed" in text


@pytest.mark.parametrize("has_speed", [True, False])
def test_evaluate_segment_costs_sum_to_cost(right_lane_recording, has_speed):
    recording = right_lane_recording if has_speed else replace(right_lane_recording, speed_mph=None)
    subsets = [RecordingSubset(recording, [rows]) for rows in (range(90), range(200, 260))]
    validation = ValidationEvaluator(subsets).evaluate(ConstantPilot, "right")
    assert len(validation.segment_costs) == 5 + validation.scores.get("lane_places", 0)
    assert sum(validation.segment_costs) == pytest.approx(validation.scores["cost"])


@pytest.mark.parametrize(
    ("error_after", "is_collapsed", "is_learned"), [(0.3, False, True), (0.499, False, False), (0.0, True, False)]
)
def test_add_changes_to_verdict_claims_corrections_only_after_clear_improvement(error_after, is_collapsed, is_learned):
    changes = {CORRECTIONS: MetricsChange(60, DrivingMetrics(0.5, None), DrivingMetrics(error_after, None))}
    verdict = add_changes_to_verdict(Verdict("good", ""), changes, is_collapsed)
    assert ("It has learned" in verdict.text) == is_learned
