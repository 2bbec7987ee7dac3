"""The notes that accompany the score tables."""

import pytest

from cloning.evaluation.gains import SteeringGains
from cloning.evaluation.records import EvaluationRecord, RecordingMetrics
from cloning.report.scores import collect_notes


@pytest.mark.parametrize(
    ("warped_gain", "ratio", "expects_note"),
    [
        (0.2, 0.0, True),
        (0.2, -0.5, True),
        (0.2, 0.69, True),
        (0.2, 0.7, False),
        (0.2, None, False),  # the recording has no side cameras
        (-0.2, 0.0, False),
    ],
)
def test_collect_notes_reports_overestimate_for_low_real_to_warped_ratio(warped_gain, ratio, expects_note):
    gains = SteeringGains(
        gain_per_meter=warped_gain,
        gain_per_radian=1.0,
        real_gain_per_meter=None if ratio is None else ratio * warped_gain,
        real_to_warped_ratio=ratio,
        steering_bias=0.0,
    )
    record = EvaluationRecord("model.h5", "laps", "model.h5", metrics=RecordingMetrics(gains=gains))
    assert any("replay overestimates" in note for note in collect_notes([record])) == expects_note
