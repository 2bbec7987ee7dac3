"""The `signs evaluate` command."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, override

from cloning.arguments import KerasModel, validate_arguments
from cloning.files.atomic import check_report_path
from cloning.files.paths import SHIPPED_MODEL_NAMES
from cloning.report.page import Page
from cloning.report.signs import (
    add_classification_metrics,
    add_detection_metrics,
    build_classification_table,
    build_detection_table,
)
from cloning.results import ReportResult
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.classifier.metrics import ClassificationMetrics, evaluate_classifier, select_evaluation_split
from cloning.signs.data.class_identity import match_model_classes
from cloning.signs.detector.metrics import DetectionMetrics, evaluate_scenes
from cloning.signs.prediction import SignReader
from cloning.signs.sources import SignsLike, open_scenes, open_signs

if TYPE_CHECKING:
    import pandas

logger = logging.getLogger(__name__)


@dataclass(repr=False)
class SignEvaluation(ReportResult):
    """The metrics of `model` on the cropped signs at `source`."""

    scores: ClassificationMetrics
    model: str
    source: str

    @property
    def accuracy(self) -> float:
        return self.scores.accuracy

    @property
    @override
    def ok(self) -> bool:
        return not self.scores.images.unreadable_count

    @property
    def table(self) -> "pandas.DataFrame":
        """A row for each class, with its precision and recall."""
        import pandas

        return pandas.DataFrame([row.to_dict() for row in self.scores.compute_class_metrics()]).set_index("class_id")

    @override
    def build_page(self) -> Page:
        page = Page("Sign evaluation", f"{self.model} on {self.source}")
        add_classification_metrics(page, self.scores)
        return page

    @override
    def format_lines(self) -> Iterator[str]:
        for class_id, name, image_count, precision, recall in build_classification_table(self.scores):
            yield f"{class_id:>5} {image_count:>7} {precision:>10} {recall:>8}  {name}"
        yield ""
        yield f"Scores of {self.model} on {self.source}."
        yield f"Test {self.scores.format_summary()}"

    @override
    def as_dict(self) -> dict[str, object]:
        return {
            "model": self.model,
            **self.scores.to_summary_dict(),
            "classes": [row.to_dict() for row in self.scores.compute_class_metrics()],
            "confusion": self.scores.confusion.tolist(),
            "mistakes": self.scores.serialize_errors(),
        }


@dataclass(repr=False)
class SceneEvaluation(ReportResult):
    """The metrics of a detector and the classifier `model` on the annotated scenes at `source`."""

    class_agnostic: DetectionMetrics
    class_aware: DetectionMetrics | None  # None unless the classifier has every annotated class
    model: str
    source: str

    @property
    def scores(self) -> DetectionMetrics:
        """The class-aware metrics if there are any, and otherwise the class-agnostic ones."""
        return self.class_aware or self.class_agnostic

    @property
    @override
    def ok(self) -> bool:
        return not self.scores.unreadable_count

    @property
    def table(self) -> "pandas.DataFrame":
        """A row for each class, with its precision, recall and average precision."""
        import pandas

        return pandas.DataFrame([row.to_dict() for row in self.scores.compute_class_metrics()])

    @override
    def build_page(self) -> Page:
        page = Page("Signs in scenes", f"{self.model} on {self.source}")
        add_detection_metrics(page, self.scores)
        if self.class_aware:
            page.add_paragraph(f"The detector alone: {self.class_agnostic.format_summary()}")
        return page

    @override
    def format_lines(self) -> Iterator[str]:
        for class_id, name, *cells in build_detection_table(self.scores):
            yield " ".join([f"{class_id:>5}", *(f"{cell:>9}" for cell in cells), f" {name}"])
        yield ""
        yield f"Scores of {self.model} on {self.source}."
        yield f"The detector alone: {self.class_agnostic.format_summary()}"
        if self.class_aware:
            yield f"With the classifier: {self.class_aware.format_summary()}"

    @override
    def as_dict(self) -> dict[str, object]:
        return {
            "model": self.model,
            "named": self.class_aware is not None,
            **self.scores.to_summary_dict(),
            "finding": self.class_agnostic.to_summary_dict(),
            "classes": [row.to_dict() for row in self.scores.compute_class_metrics()],
            "mistakes": self.scores.serialize_errors(),
        }


@validate_arguments
def evaluate_signs(
    data: SignsLike,
    model: str | Path | KerasModel | None = None,
    *,
    finder: str | Path | None = None,
    report: str | Path | None = None,
) -> SignEvaluation | SceneEvaluation:
    """Score the classifier `model` and the detector `finder` on the test split of `data`: cropped signs or scenes.

    Both default to the shipped models.
    """
    check_report_path(report)
    default_name = SHIPPED_MODEL_NAMES["signs"]
    if model is None and os.path.exists(default_name):
        logger.warning(
            "This scores the shipped model. To score the one in this directory, pass `model=%r`.", default_name
        )

    scenes = open_scenes(data, model)
    if scenes:
        reader = SignReader(model, finder)
        scene_metrics = evaluate_scenes(reader, scenes.test or scenes.validation or scenes.train, scenes.names)
        return SceneEvaluation(*scene_metrics, reader.classifier.name, scenes.source).save_report_if_requested(report)

    dataset = open_signs(data)
    classifier = SignClassifier(model, dataset.names)
    dataset = match_model_classes(dataset, classifier)
    metrics = evaluate_classifier(classifier, select_evaluation_split(dataset), dataset.names, finder)
    return SignEvaluation(metrics, classifier.name, dataset.source).save_report_if_requested(report)
