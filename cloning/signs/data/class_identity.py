"""Identifies numbered classes by comparing their numbers with a classifier's predictions for their images."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np

from cloning.errors import CloningError
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.classes import GTSRB_NAMES, contains_all_classes, find_class_indexes, parse_class_numbers
from cloning.signs.data.dataset import SignDataset, SignSplit, group_by_label
from cloning.signs.data.images import resize_square
from cloning.signs.detector.inference import create_sign_cropper, scale_image

logger = logging.getLogger(__name__)

type ImagesByNumber = Mapping[int, Sequence[np.ndarray]]

SAMPLES_PER_CLASS = 4
_MIN_PROBABILITY = 0.5
_MIN_CLASS_FRACTION = 0.9
_MIN_SAMPLES_TO_REFUTE = 3  # a classifier may misclassify one or two images of a class that it was trained on


@dataclass(frozen=True)
class Agreement:
    """The count of numbered classes for whose images a classifier predicts that same class number."""

    agreeing_count: int
    class_count: int
    is_refuted: bool  # one class has several images, and none of them agrees

    @property
    def is_confirmed(self) -> bool:
        return not self.is_refuted and self.agreeing_count >= max(1, _MIN_CLASS_FRACTION * self.class_count)


def sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return up to `count` evenly spaced items, since adjacent images may be frames of one sign."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def limit_image_size(image: np.ndarray, max_side: int = 640) -> np.ndarray:
    """Downscale `image` to at most `max_side`, which bounds memory use and detection time."""
    return scale_image(image, max_side / max(image.shape)) if max(image.shape) > max_side else image


def measure_agreement(classifier: SignClassifier, crops_by_number: ImagesByNumber) -> Agreement:
    """Classify `crops_by_number`, which holds a few crops of each class at the classifier's input size."""
    matches_by_class = [
        classifier.predict_probabilities(np.stack(crops))[:, number] >= _MIN_PROBABILITY
        for number, crops in crops_by_number.items()
        if crops
    ]
    return Agreement(
        agreeing_count=sum(bool(matches.any()) for matches in matches_by_class),
        class_count=len(matches_by_class),
        is_refuted=any(len(matches) >= _MIN_SAMPLES_TO_REFUTE and not matches.any() for matches in matches_by_class),
    )


def report_agreement(source: str, agreement: Agreement, classifier: SignClassifier, name_file_hint: str) -> None:
    """Log whether the classes of `source` are the classifier's. `name_file_hint` describes a file that names them."""
    classes = "GTSRB's" if classifier.class_names == GTSRB_NAMES else f"those of {classifier.name}"
    evidence = f"{classifier.name} agrees with {agreement.agreeing_count} of {agreement.class_count} class numbers"
    if agreement.is_confirmed:
        logger.warning("%s: the numbered classes are assumed to be %s, since %s.", source, classes, evidence)
    elif agreement.class_count:
        message = "%s: the numbered classes are not assumed to be %s, since %s. To name them, add %s."
        logger.warning(message, source, classes, evidence, name_file_hint)


def name_classes_by_agreement(dataset: SignDataset, classifier: SignClassifier) -> SignDataset:
    """Give numbered classes the classifier's class names, if its predictions agree with their numbers."""
    number_by_label = parse_class_numbers(dataset.names, len(classifier.class_names))
    images = _sample_images(_get_first_split(dataset), number_by_label)
    crops = _map_images(lambda image: resize_square(image, classifier.input_size), images)
    agreement = measure_agreement(classifier, crops)
    if not agreement.is_confirmed and classifier.class_names == GTSRB_NAMES:  # one widespread copy of GTSRB is BGR
        swapped_crops = _map_images(lambda crop: crop[..., ::-1], crops)
        agreement = _select_confirmed(agreement, measure_agreement(classifier, swapped_crops))
    is_cropped = agreement.is_confirmed
    cropper = create_sign_cropper(not is_cropped)
    if cropper:  # the images may be uncropped photographs
        detected_crops = _map_images(lambda image: cropper.crop(image, classifier.input_size), images)
        agreement = _select_confirmed(agreement, measure_agreement(classifier, detected_crops))
    report_agreement(dataset.source, agreement, classifier, "a labels.csv with the columns ClassId and Name")
    if not agreement.is_confirmed:
        return dataset

    names = [
        classifier.class_names[number_by_label[label]] if label in number_by_label else name
        for label, name in enumerate(dataset.names)
    ]
    # Uncropped photographs get only the names: with GTSRB's full catalog they would be trained on as crops.
    uses_all_classes = is_cropped and contains_all_classes(classifier.class_names, names)
    return dataset.rename_classes(names, classifier.class_names if uses_all_classes else None)


def contradicts_gtsrb(dataset: SignDataset) -> bool:
    """Return whether most numbered classes are confidently classified as GTSRB classes with other numbers."""
    split = _get_first_split(dataset)
    if len(np.unique(split.labels)) == len(GTSRB_NAMES):
        return False  # other data rarely has exactly 43 classes, so the common case skips inference
    classifier = SignClassifier()
    images_by_number = _sample_images(split, parse_class_numbers(dataset.names, len(GTSRB_NAMES)))
    contradicted_count = 0
    for number, images in images_by_number.items():
        crops = np.stack([resize_square(image, classifier.input_size) for image in images])
        probabilities = classifier.predict_probabilities(crops)
        is_recognized = probabilities.max() >= _MIN_PROBABILITY
        contradicted_count += bool(is_recognized and probabilities[:, number].max() < _MIN_PROBABILITY)
    return 2 * contradicted_count > len(images_by_number)


def match_model_classes(dataset: SignDataset, classifier: SignClassifier) -> SignDataset:
    """Return `dataset` with the classifier's class names, where the names or its predictions establish a match."""
    dataset = dataset.select_naming(classifier.class_names)
    is_unknown = find_class_indexes(classifier.class_names, dataset.names) < 0
    has_unknown_numbers = any(name.isdecimal() for name in compress(dataset.names, is_unknown))
    # Agreement with GTSRB's numbers was measured when the data set was read.
    if has_unknown_numbers and classifier.class_names != GTSRB_NAMES:
        return name_classes_by_agreement(dataset, classifier)
    return dataset


def _get_first_split(dataset: SignDataset) -> SignSplit:
    """Return the first split that is not empty."""
    return dataset.train or dataset.validation or dataset.test


def _sample_images(split: SignSplit, number_by_label: Mapping[int, int]) -> ImagesByNumber:
    """Read a few images of each class in `number_by_label`."""
    images_by_number: dict[int, list[np.ndarray]] = {}
    for indexes in group_by_label(split.labels):
        number = number_by_label.get(int(split.labels[indexes[0]]))
        if number is None:
            continue
        for index in sample_evenly(indexes.tolist(), SAMPLES_PER_CLASS):
            with suppress(CloningError):  # reported when the whole split is decoded
                image = limit_image_size(split.read_image(index))
                images_by_number.setdefault(number, []).append(image)
    return images_by_number


def _map_images(transform: Callable[[np.ndarray], np.ndarray], images_by_number: ImagesByNumber) -> ImagesByNumber:
    return {number: list(map(transform, images)) for number, images in images_by_number.items()}


def _select_confirmed(default: Agreement, alternative: Agreement) -> Agreement:
    return alternative if alternative.is_confirmed else default
