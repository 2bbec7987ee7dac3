"""Verdicts from closed-loop validation of pilots with known behavior."""

import pytest

from cloning.driving.pilot import ZeroSteeringPilot
from cloning.steering.split import RecordingSubset
from cloning.steering.validation import ValidationEvaluator, count_training_interventions
from cloning.steering.verdict import InterventionCounts
from tests.evaluation.support import NearestLanePilot, create_right_lane_pilot
from tests.synthetic_road import LanePilot


@pytest.fixture(scope="module")
def evaluator(centered_recording):
    return ValidationEvaluator([RecordingSubset(centered_recording, centered_recording.segments)])


@pytest.fixture(scope="module")
def lane_pilot_scores(evaluator):
    return evaluator.compute_scores(LanePilot)


def test_create_verdict_grades_by_closed_loop_scores(evaluator, lane_pilot_scores):
    assert evaluator.create_verdict(lane_pilot_scores).grade == "good"
    assert evaluator.create_verdict(evaluator.compute_scores(ZeroSteeringPilot)).grade == "bad"


def test_create_verdict_warns_if_model_fails_training_laps(evaluator, lane_pilot_scores, centered_recording):
    passing_counts = count_training_interventions(LanePilot, centered_recording)
    assert evaluator.create_verdict(lane_pilot_scores, replay_training_data=lambda: passing_counts).grade == "good"

    failing_counts = count_training_interventions(ZeroSteeringPilot, centered_recording)
    verdict = evaluator.create_verdict(lane_pilot_scores, replay_training_data=lambda: failing_counts)
    assert verdict.grade == "warning"
    assert verdict.text.startswith("It may leave")


@pytest.mark.parametrize(
    ("counts", "expected_prefix"),
    [
        (InterventionCounts(model=0, baseline=60), "It should"),
        (InterventionCounts(model=9, baseline=60), "It may leave"),
        (InterventionCounts(model=0, baseline=8), "Too little"),
    ],
)
def test_create_verdict_with_short_validation_uses_training_laps(centered_recording, counts, expected_prefix):
    evaluator = ValidationEvaluator([RecordingSubset(centered_recording, [range(60)])])
    verdict = evaluator.create_verdict(evaluator.compute_scores(LanePilot), replay_training_data=lambda: counts)
    assert verdict.text.startswith(expected_prefix)


def test_create_verdict_warns_about_pilot_that_accepts_either_lane(right_lane_recording):
    evaluator = ValidationEvaluator([RecordingSubset(right_lane_recording, right_lane_recording.segments)])
    verdict = evaluator.create_verdict(evaluator.compute_scores(create_right_lane_pilot, "right"), lane="right")
    assert (verdict.grade, verdict.lane) == ("good", "right")
    assert "learned to keep to the right lane" in verdict.text

    verdict = evaluator.create_verdict(evaluator.compute_scores(NearestLanePilot, "right"), lane="right")
    assert verdict.grade == "warning"
    assert "has not learned" in verdict.text

    verdict = evaluator.create_verdict(evaluator.compute_scores(NearestLanePilot))
    assert verdict.grade == "warning"
    assert "driver kept to the right lane" in verdict.text
