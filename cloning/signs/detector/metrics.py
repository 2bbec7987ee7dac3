"""Detection metrics on annotated scenes: precision, recall and average precision."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from cloning.signs.boxes import compute_iou
from cloning.signs.candidates import Candidate
from cloning.signs.classifier.metrics import MAX_LISTED_ERRORS, compute_ratio
from cloning.signs.data.classes import find_class_indexes
from cloning.signs.data.scenes import SignScene, map_scenes
from cloning.signs.detector.inference import MIN_DETECTION_SCORE
from cloning.signs.prediction import SignReader

logger = logging.getLogger(__name__)

MIN_MATCH_IOU = 0.5


class ScoredDetection(NamedTuple):
    """A candidate, and whether it matches an annotated sign."""

    box: np.ndarray
    class_id: int
    confidence: float
    is_reported: bool  # confident enough for `predict` to report
    is_true_positive: bool = False


class DetectionFailure(NamedTuple):
    """A false negative ("missed") or a false positive ("false")."""

    kind: Literal["missed", "false"]
    file: str
    class_id: int
    box: list[int]

    def to_dict(self) -> dict[str, object]:
        return {"kind": self.kind, "file": self.file, "class_id": self.class_id, "box": self.box}


@dataclass(frozen=True)
class DetectionCounts:
    """The numbers of annotated signs and of reported detections."""

    sign_count: int
    true_positive_count: int
    false_positive_count: int

    @property
    def precision(self) -> float | None:
        return compute_ratio(self.true_positive_count, self.true_positive_count + self.false_positive_count)

    @property
    def recall(self) -> float | None:
        return compute_ratio(self.true_positive_count, self.sign_count)

    def to_dict(self) -> dict[str, object]:
        return {
            "signs": self.sign_count,
            "right": self.true_positive_count,
            "false": self.false_positive_count,
            "precision": self.precision,
            "recall": self.recall,
        }


@dataclass(frozen=True)
class ClassDetectionMetrics:
    """The metrics of one class."""

    class_id: int
    name: str
    counts: DetectionCounts
    average_precision: float | None  # None if the class has no annotated sign

    def to_dict(self) -> dict[str, object]:
        return {
            "class_id": self.class_id,
            "name": self.name,
            **self.counts.to_dict(),
            "average_precision": self.average_precision,
        }


@dataclass(eq=False)
class DetectionMetrics:
    """Accumulates matches over scenes. With no `class_names` it is class-agnostic, and scores only the detector."""

    class_names: tuple[str, ...] = ()
    scene_count: int = 0
    unreadable_count: int = 0
    labels: list[int] = field(default_factory=list)  # of the annotated signs
    detections: list[ScoredDetection] = field(default_factory=list)
    failures: list[DetectionFailure] = field(default_factory=list)

    @property
    def counts(self) -> DetectionCounts:
        """The counts over all classes."""
        return _count_detections(self.detections, len(self.labels))

    def add_scene(self, path: str, boxes: np.ndarray, labels: np.ndarray, candidates: Sequence[Candidate]) -> None:
        """Match each annotated box to the most confident candidate of its class with an IoU above `MIN_MATCH_IOU`."""
        if not self.class_names:
            labels = np.zeros(len(labels), int)
        is_unmatched = np.ones(len(labels), bool)
        is_reported = np.zeros(len(labels), bool)
        detections = map(self._convert_candidate, candidates)
        for detection in sorted(detections, key=lambda detection: (-detection.is_reported, -detection.confidence)):
            ious = np.where(is_unmatched & (labels == detection.class_id), compute_iou(detection.box, boxes), 0)
            is_match = bool(ious.max(initial=0) > MIN_MATCH_IOU)
            self.detections.append(detection._replace(is_true_positive=is_match))
            if is_match:
                is_unmatched[ious.argmax()] = False
                is_reported[ious.argmax()] = detection.is_reported
            elif detection.is_reported:
                self.failures.append(DetectionFailure("false", path, detection.class_id, _round_box(detection.box)))
        for box, label in zip(boxes[~is_reported], labels[~is_reported].tolist(), strict=True):
            self.failures.append(DetectionFailure("missed", path, label, _round_box(box)))
        self.labels += labels.tolist()
        self.scene_count += 1

    def get_class_name(self, class_id: int) -> str:
        return self.class_names[class_id] if self.class_names else "sign"

    def compute_class_metrics(self) -> list[ClassDetectionMetrics]:
        """Return the metrics of each class that is annotated or reported at least once."""
        reported_class_ids = {detection.class_id for detection in self.detections if detection.is_reported}
        rows = []
        for class_id in sorted(reported_class_ids.union(self.labels)):
            detections = [detection for detection in self.detections if detection.class_id == class_id]
            sign_count = self.labels.count(class_id)
            counts = _count_detections(detections, sign_count)
            average_precision = _compute_average_precision(detections, sign_count)
            rows.append(ClassDetectionMetrics(class_id, self.get_class_name(class_id), counts, average_precision))
        return rows

    def compute_mean_average_precision(self) -> float | None:
        """Return the mAP over the annotated classes, or None if there are none."""
        values = [row.average_precision for row in self.compute_class_metrics() if row.average_precision is not None]
        return float(np.mean(values)) if values else None

    def serialize_errors(self) -> list[dict[str, object]]:
        """Return the JSON records of the first `MAX_LISTED_ERRORS` failures."""
        return [failure.to_dict() for failure in self.failures[:MAX_LISTED_ERRORS]]

    def format_percentages(self) -> dict[str, str]:
        """Return the precision, recall and mAP as percentages, by label."""
        return {
            "precision": format_percent(self.counts.precision),
            "recall": format_percent(self.counts.recall),
            "mAP": format_percent(self.compute_mean_average_precision()),
        }

    def format_summary(self) -> str:
        """Return a sentence with the counts, precision, recall and mAP."""
        counts = self.counts
        outcome = "detected and classified" if self.class_names else "detected"
        percentages = ", ".join(f"{label} {value}" for label, value in self.format_percentages().items())
        plural = "" if counts.false_positive_count == 1 else "s"
        return (
            f"{counts.true_positive_count:,} of {counts.sign_count:,} signs {outcome} in {self.scene_count:,} scenes, "
            f"with {counts.false_positive_count:,} false positive{plural} ({percentages})."
        )

    def to_summary_dict(self) -> dict[str, object]:
        return {
            "scenes": self.scene_count,
            "unreadable": self.unreadable_count,
            **self.counts.to_dict(),
            "map": self.compute_mean_average_precision(),
        }

    def _convert_candidate(self, candidate: Candidate) -> ScoredDetection:
        if not self.class_names:
            return ScoredDetection(candidate.box, 0, candidate.score, candidate.score >= MIN_DETECTION_SCORE)
        confidence = candidate.score * float(candidate.probabilities.max())
        return ScoredDetection(candidate.box, candidate.class_id, confidence, candidate.is_confident)


class SceneMetrics(NamedTuple):
    """The result of `evaluate_scenes`."""

    class_agnostic: DetectionMetrics
    class_aware: DetectionMetrics | None  # None unless the classifier has every annotated class


def format_percent(fraction: float | None, decimals: int = 1) -> str:
    """Format `fraction` as a percentage, or None as a dash."""
    return "-" if fraction is None else f"{fraction:.{decimals}%}"


def evaluate_scenes(reader: SignReader, scenes: Sequence[SignScene], class_names: Sequence[str] = ()) -> SceneMetrics:
    """Score `reader` on `scenes`, whose labels index `class_names`. Without names, only the detector is scored."""
    classifier = reader.classifier
    class_ids = find_class_indexes(classifier.class_names, class_names)
    labels = sorted({int(label) for scene in scenes for label in scene.labels})
    unknown_names = [class_names[label] for label in labels if class_names and class_ids[label] < 0]
    if unknown_names:
        logger.warning("%s has no class %r, so only detection is scored.", classifier.name, unknown_names[0])

    results = map_scenes(lambda image, boxes: (boxes, reader.detect_candidates(image)), scenes)
    unreadable_count = len(scenes) - len(results)
    class_agnostic = DetectionMetrics(unreadable_count=unreadable_count)
    for scene, (boxes, candidates) in results:
        class_agnostic.add_scene(scene.path, boxes, scene.labels, candidates)
    if not class_names or unknown_names:
        return SceneMetrics(class_agnostic, None)
    class_aware = DetectionMetrics(classifier.class_names, unreadable_count=unreadable_count)
    for scene, (boxes, candidates) in results:
        class_aware.add_scene(scene.path, boxes, class_ids[scene.labels], candidates)
    return SceneMetrics(class_agnostic, class_aware)


def _round_box(box: np.ndarray) -> list[int]:
    return box.round().astype(int).tolist()


def _count_detections(detections: Sequence[ScoredDetection], sign_count: int) -> DetectionCounts:
    matches = [detection.is_true_positive for detection in detections if detection.is_reported]
    return DetectionCounts(sign_count, sum(matches), len(matches) - sum(matches))


def _compute_average_precision(detections: Sequence[ScoredDetection], sign_count: int) -> float | None:
    """Return the area under the interpolated precision-recall curve, as Pascal VOC has defined it since 2010."""
    if not sign_count:
        return None
    ranked = sorted(detections, key=lambda detection: -detection.confidence)
    is_true_positive = np.array([detection.is_true_positive for detection in ranked], bool)
    precisions = np.cumsum(is_true_positive) / np.arange(1, len(ranked) + 1)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(interpolated_precisions[is_true_positive].sum() / sign_count)
