"""The result of training a sign detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, override

from cloning.signs.detector.metrics import DetectionMetrics
from cloning.signs.recipe import DetectorRecipe
from cloning.training.result import TrainingResult


@dataclass(repr=False, kw_only=True)
class DetectorTrainingResult(TrainingResult[DetectorRecipe]):
    """A training result with the saved detector's metrics on held-out scenes."""

    test: DetectionMetrics | None  # None if the data has no annotated scenes
    findings: Sequence[str]  # the sentences that are printed, and that open the report

    @override
    def format_lines(self) -> Iterator[str]:
        yield from super().format_lines()
        yield from self.findings

    @override
    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"test": self.test.to_summary_dict() if self.test else None}


def create_detector_result(
    run: TrainingResult[DetectorRecipe], test_metrics: DetectionMetrics | None
) -> DetectorTrainingResult:
    """Extend `run` with `test_metrics`, a sentence that summarizes them, and one on how to use the detector."""
    findings = [f"On held-out scenes: {test_metrics.format_summary()}"] if test_metrics else []
    findings.append(f"Use it by adding to predict: `finder={str(run.model_path)!r}`")
    return DetectorTrainingResult.from_run(run, test=test_metrics, findings=findings)
