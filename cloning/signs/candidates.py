"""Detections with class probabilities, and the suppression of nested ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cloning.signs.boxes import compute_area, compute_intersection
from cloning.signs.classifier.inference import MIN_CONFIDENCE
from cloning.signs.detector.inference import compute_prominence

_MIN_NESTED_FRACTION = 0.6  # of the smaller box's area
_HIGH_DETECTION_SCORE = 0.9
_MIN_FOREGROUND_AREA_RATIO = 50


class Candidate(NamedTuple):
    """A box that may contain a sign."""

    box: np.ndarray
    score: float  # from the detector
    probabilities: np.ndarray  # from the classifier

    @property
    def class_id(self) -> int:
        """The most probable class."""
        return int(self.probabilities.argmax())

    @property
    def height_px(self) -> float:
        return self.box[3] - self.box[1]

    @property
    def is_confident(self) -> bool:
        """Whether the most probable class reaches `MIN_CONFIDENCE`, and is therefore reported."""
        return bool(self.probabilities.max() >= MIN_CONFIDENCE)

    @property
    def prominence(self) -> float:
        """The ranking key. It rises with class probability, but a large unknown sign outranks a small known one."""
        return compute_prominence(self.box, self.score) * (0.6 + float(self.probabilities.max()))


def create_full_image_candidate(image: np.ndarray, probabilities: np.ndarray) -> Candidate:
    """Return a candidate whose box is all of `image`, with a detection score derived from `probabilities`."""
    return Candidate(np.array([0, 0, *image.shape[1::-1]]), 0.9 * float(probabilities.max()), probabilities)


def sort_by_prominence(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return `candidates` most prominent first."""
    return sorted(candidates, key=lambda candidate: -candidate.prominence)


def suppress_nested_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return `candidates` most prominent first, without duplicate boxes and parts of other signs."""
    ranked = sort_by_prominence(candidates)
    boxes = np.reshape([candidate.box for candidate in ranked], (-1, 4))
    areas = compute_area(boxes)
    is_nested = compute_intersection(boxes[:, None], boxes) > _MIN_NESTED_FRACTION * np.minimum(areas[:, None], areas)
    is_retained = np.ones(len(ranked), bool)
    for first_index, second_index in np.argwhere(np.triu(is_nested, 1)).tolist():
        if not (is_retained[first_index] and is_retained[second_index]):
            continue
        first = ranked[first_index]
        second = ranked[second_index]
        if first.is_confident and second.is_confident and first.class_id == second.class_id:
            is_retained[second_index if first.score >= second.score else first_index] = False  # a duplicate
        elif first.is_confident or not second.is_confident:
            # The second is part of the first, such as the 0 of a 30, unless it is a tiny sign in front of a weak box.
            is_tiny = areas[first_index] > _MIN_FOREGROUND_AREA_RATIO * areas[second_index]
            is_retained[second_index] = first.score < _HIGH_DETECTION_SCORE and is_tiny
    return [ranked[index] for index in np.flatnonzero(is_retained).tolist()]
