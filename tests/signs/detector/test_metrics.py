import numpy as np

from cloning.signs.candidates import Candidate
from cloning.signs.detector.metrics import DetectionMetrics


def make_box(left):
    return np.array([left, 0, left + 10, 10])


def make_candidate(left, score, probability=1.0):
    """Return a candidate of class 0."""
    return Candidate(make_box(left), score, np.array([probability, 0]))


def test_detection_metrics_compute_precision_recall_and_average_precision():
    candidates = [
        make_candidate(0, score=0.9),  # a true positive
        make_candidate(1, score=0.8),  # a duplicate
        make_candidate(20, score=0.7, probability=0.5),  # below the confidence threshold
        make_candidate(40, score=0.9),  # the wrong class
    ]
    metrics = DetectionMetrics(("a", "b"))
    metrics.add_scene("scene.png", np.array([make_box(left) for left in (0, 20, 40)]), np.array([0, 0, 1]), candidates)
    summary = metrics.to_summary_dict()
    assert [summary[key] for key in ("right", "false", "precision", "recall")] == [1, 2, 1 / 3, 1 / 3]
    assert [row.average_precision for row in metrics.compute_class_metrics()] == [(1 + 2 / 4) / 2, 0]
    assert [failure.kind for failure in metrics.failures] == ["false", "false", "missed", "missed"]
