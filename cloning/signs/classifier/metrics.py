"""Classification metrics: how well `signs predict` classifies the images of a labeled split."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cloning.errors import CloningError
from cloning.signs.classifier.calibration import compute_calibration_error
from cloning.signs.classifier.inference import MIN_CONFIDENCE, SignClassifier
from cloning.signs.data.classes import find_class_indexes
from cloning.signs.data.dataset import SignDataset, SignSplit
from cloning.signs.data.images import CachedImages
from cloning.signs.detector.inference import create_sign_cropper
from cloning.signs.prediction import NO_SIGN_TEXT, SignReader

logger = logging.getLogger(__name__)

MAX_LISTED_ERRORS = 48
MIN_RELIABLE_IMAGE_COUNT = 200
NO_SIGN_LABEL = -1  # the predicted label of an image in which no sign was found
_Z_95 = 1.96


@dataclass(frozen=True)
class ClassMetrics:
    """The metrics of one class."""

    class_id: int
    name: str
    image_count: int
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if the class has no images

    def to_dict(self) -> dict[str, object]:
        return {
            "class_id": self.class_id,
            "name": self.name,
            "images": self.image_count,
            "precision": self.precision,
            "recall": self.recall,
        }


@dataclass(frozen=True, eq=False)
class ClassificationMetrics:
    """The predictions for each of `images`, and the metrics that follow from them."""

    class_names: tuple[str, ...]
    images: CachedImages
    predicted_labels: np.ndarray  # the most probable class at any confidence, or NO_SIGN_LABEL
    confidences: np.ndarray
    single_pass_labels: np.ndarray  # from the classifier alone, without test-time augmentation

    @property
    def labels(self) -> np.ndarray:
        return self.images.signs.labels

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted_labels == self.labels))

    @property
    def one_look_accuracy(self) -> float:
        """The accuracy of `single_pass_labels`."""
        return float(np.mean(self.single_pass_labels == self.labels))

    @property
    def low_confidence_count(self) -> int:
        return int(np.sum(self.confidences < MIN_CONFIDENCE))

    @property
    def calibration_error(self) -> float:
        return compute_calibration_error(self.confidences, self.predicted_labels == self.labels)

    @cached_property
    def confusion(self) -> np.ndarray:
        """The confusion matrix, with a row for each true class. It omits images in which no sign was found."""
        class_count = len(self.class_names)
        cell_indexes = (self.labels * class_count + self.predicted_labels)[self.predicted_labels != NO_SIGN_LABEL]
        return np.bincount(cell_indexes, minlength=class_count**2).reshape(class_count, class_count)

    @cached_property
    def error_indexes(self) -> np.ndarray:
        """The indexes of the misclassified images, in order of descending confidence."""
        indexes = np.flatnonzero(self.predicted_labels != self.labels)
        return indexes[np.argsort(-self.confidences[indexes], kind="stable")]

    def get_predicted_name(self, index: int) -> str:
        """Return the name of the class predicted for the image at `index`."""
        label = self.predicted_labels[index]
        return NO_SIGN_TEXT if label == NO_SIGN_LABEL else self.class_names[label]

    def compute_class_metrics(self) -> list[ClassMetrics]:
        """Return the metrics of every class, in order of class ID."""
        image_counts = np.bincount(self.labels, minlength=len(self.class_names)).tolist()
        correct_counts = self.confusion.diagonal().tolist()
        predicted_counts = self.confusion.sum(axis=0).tolist()
        return [
            ClassMetrics(
                class_id,
                name,
                image_counts[class_id],
                precision=compute_ratio(correct_counts[class_id], predicted_counts[class_id]),
                recall=compute_ratio(correct_counts[class_id], image_counts[class_id]),
            )
            for class_id, name in enumerate(self.class_names)
        ]

    def serialize_errors(self) -> list[dict[str, object]]:
        """Return the JSON records of the `MAX_LISTED_ERRORS` most confident errors."""
        return [
            {
                "file": self.images.signs.get_image_name(index),
                "class_id": int(self.labels[index]),
                "guess": None if self.predicted_labels[index] == NO_SIGN_LABEL else int(self.predicted_labels[index]),
                "probability": float(self.confidences[index]),
            }
            for index in self.error_indexes[:MAX_LISTED_ERRORS]
        ]

    def format_summary(self) -> str:
        """Return a sentence with the accuracy, to follow a word such as "Test"."""
        if len(self.labels) < MIN_RELIABLE_IMAGE_COUNT:
            return format_accuracy(self.accuracy, len(self.labels))
        return (
            f"accuracy {self.accuracy:.2%}: {len(self.error_indexes):,} of {len(self.labels):,} wrong "
            f"({self.one_look_accuracy:.2%} for the classifier alone, without test-time augmentation)."
        )

    def to_summary_dict(self) -> dict[str, object]:
        return {
            "accuracy": self.accuracy,
            "one_look_accuracy": self.one_look_accuracy,
            "images": len(self.labels),
            "wrong": len(self.error_indexes),
            "unsure": self.low_confidence_count,
            "unreadable": self.images.unreadable_count,
            "calibration_error": self.calibration_error,
        }


def compute_ratio(count: int, total: int) -> float | None:
    """Return `count / total`, or None if `total` is 0."""
    return count / total if total else None


def format_accuracy(accuracy: float, image_count: int) -> str:
    """Format `accuracy`. Below `MIN_RELIABLE_IMAGE_COUNT`, add the lower bound of the 95% Wilson score interval."""
    if image_count >= MIN_RELIABLE_IMAGE_COUNT:
        return f"accuracy {accuracy:.2%}, on {image_count:,} images."
    margin = _Z_95 * (accuracy * (1 - accuracy) / image_count + _Z_95**2 / (4 * image_count**2)) ** 0.5
    lower_bound = max(0.0, (accuracy + _Z_95**2 / (2 * image_count) - margin) / (1 + _Z_95**2 / image_count))
    return (
        f"accuracy: {round(accuracy * image_count)} of {image_count} correct. The sample is small: "
        f"on new images it could be as low as {lower_bound:.0%}."
    )


def select_evaluation_split(dataset: SignDataset) -> SignSplit:
    """Return the test split. Without one, warn and return the validation split, or else the training split."""
    if len(dataset.test):
        return dataset.test
    if dataset.catalog.has_official_test_split and not dataset.by_directory:
        raise CloningError(
            f"{dataset.source} has no labelled test images; add GTSRB's test set and its table of labels"
        )
    logger.warning(
        "There is no test directory, so %s. Any that were used to train the model inflate its accuracy.",
        "the validation images are scored" if len(dataset.validation) else "every image is scored",
    )
    return dataset.validation or dataset.train


def evaluate_classifier(
    classifier: SignClassifier, split: SignSplit, class_names: tuple[str, ...], detector_path: str | Path | None = None
) -> ClassificationMetrics:
    """Score the predictions that `signs predict` makes for `split`, whose labels index `class_names`."""
    cropper = create_sign_cropper(classifier.uses_detector_crops)
    images = CachedImages(relabel_for_classifier(classifier, split, class_names), classifier.input_size, cropper)
    predictions = SignReader(classifier, detector_path).read_sources(range(len(images)), images.read_original)
    predicted_labels = np.empty(len(images), int)
    confidences = np.empty(len(images))
    single_pass_labels = np.empty(len(images), int)
    for index, prediction in enumerate(predictions):
        if isinstance(prediction, CloningError):
            raise prediction
        predicted_labels[index] = prediction.top[0].class_id if prediction.has_candidate else NO_SIGN_LABEL
        confidences[index] = prediction.top[0].probability
        if prediction.single_pass_class_id is None or classifier.uses_detector_crops:
            single_pass_labels[index] = classifier.predict_probabilities(images[index][None]).argmax()
        else:
            single_pass_labels[index] = prediction.single_pass_class_id
    return ClassificationMetrics(classifier.class_names, images, predicted_labels, confidences, single_pass_labels)


def relabel_for_classifier(classifier: SignClassifier, split: SignSplit, class_names: tuple[str, ...]) -> SignSplit:
    """Convert the labels of `split`, which index `class_names`, to the class IDs of `classifier`."""
    class_ids = find_class_indexes(classifier.class_names, class_names)
    unknown_names = [class_names[label] for label in np.unique(split.labels) if class_ids[label] < 0]
    if unknown_names:
        raise CloningError(
            f"{classifier.name} has no class {unknown_names[0]!r}; use a model trained on this data's classes"
        )
    return replace(split, labels=class_ids[split.labels])
