"""The result of training a sign classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, override

from cloning.signs.classifier.metrics import ClassificationMetrics, format_accuracy
from cloning.signs.recipe import SignRecipe
from cloning.training.result import TrainingResult


@dataclass(repr=False, kw_only=True)
class ClassifierTrainingResult(TrainingResult[SignRecipe]):
    """A training result with the saved model's metrics on the test split."""

    test: ClassificationMetrics | None  # None if the dataset has no test split
    validation_images: int
    findings: Sequence[str]  # the sentences that are printed, and that open the report

    @override
    def format_lines(self) -> Iterator[str]:
        yield from super().format_lines()
        yield from self.findings

    @override
    def as_dict(self) -> dict[str, Any]:
        test_summary = self.test.to_summary_dict() if self.test else None
        return super().as_dict() | {"test": test_summary, "validation_images": self.validation_images}


def create_classifier_result(
    run: TrainingResult[SignRecipe], test_metrics: ClassificationMetrics | None, validation_image_count: int
) -> ClassifierTrainingResult:
    """Extend `run` with `test_metrics`, and a sentence each for the validation and test accuracy."""
    findings = [
        f"Validation {format_accuracy(run.best.scores['validation_accuracy'], validation_image_count)}",
        f"Test {test_metrics.format_summary()}" if test_metrics else "The data has no test split.",
    ]
    return ClassifierTrainingResult.from_run(
        run, test=test_metrics, validation_images=validation_image_count, findings=findings
    )
