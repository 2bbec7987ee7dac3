"""Detects and classifies every sign in a tight crop, a loosely framed photo or a street scene."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from cloning.arguments import KerasModel
from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.process.threads import map_in_threads
from cloning.signs.boxes import compute_area, compute_iou, crop_box
from cloning.signs.candidates import Candidate, create_full_image_candidate, suppress_nested_candidates
from cloning.signs.classifier.inference import HIGH_CONFIDENCE, SignClassifier
from cloning.signs.data.classes import get_class_catalog
from cloning.signs.data.colors import has_red
from cloning.signs.data.images import resize_square
from cloning.signs.detector.grid import Detection
from cloning.signs.detector.inference import MAX_SINGLE_SIGN_PX, MIN_DETECTION_SCORE, SignDetector

TOP_CLASS_COUNT = 5
OTHER_CLASS_NAME = "none of these"
NO_SIGN_TEXT = "no sign found"

type Box = tuple[int, int, int, int]  # left, top, right, bottom, after EXIF orientation is applied

_MAX_BATCH_SIZE = 64
_MAX_CROP_PX = 270  # GTSRB's largest image
_MAX_CROP_ASPECT = 3.0  # a sign seen from the side is narrow: GTSRB's training crops reach 2.7
_MAX_NEAR_SQUARE_ASPECT = 1.5
_MIN_FULL_IMAGE_IOU = 0.3  # above this IoU with the whole image, a detection fills the image
_MIN_CROP_PROBABILITY = 0.01  # 96% of sign-free patches of street scenes score less
_MIN_SIGN_PX = 15.5  # a smaller sign cannot be classified reliably
_MIN_LARGE_BOX_SCORE = 0.2
_MIN_LARGE_BOX_FRACTION = 0.025  # of the image area
_OTHER_CLASS_PENALTY = 100  # at a detection score of 0.9, this weights "none of these" 11 times
_MISSING_RED_FACTOR = 0.01
_CROP_ZOOM = 0.95  # leaves a slightly wider border than GTSRB's
_TEST_TIME_ZOOMS = (0.85, 1.05)  # detected boxes are imprecise, so uncertain ones are also classified at these zooms


@dataclass(frozen=True, slots=True)
class ClassScore:
    """A class and its probability."""

    class_id: int
    name: str
    probability: float

    def to_dict(self) -> dict[str, object]:
        return {"class_id": self.class_id, "name": self.name, "probability": self.probability}


@dataclass(frozen=True, slots=True)
class Sign(ClassScore):
    """A classified sign and its bounding box."""

    box: Box

    @override
    def to_dict(self) -> dict[str, object]:
        return ClassScore.to_dict(self) | {"box": self.box}


class RankedClass(NamedTuple):
    """A row of `Prediction.rank_classes`."""

    class_id: int | None  # None for "none of these"
    name: str
    probability: float


@dataclass(frozen=True, slots=True)
class Prediction:
    """The result for one image. Every field but `signs` describes the most prominent candidate."""

    class_id: int | None  # None if no class reaches `MIN_CONFIDENCE`
    top: tuple[ClassScore, ...]
    other_probability: float  # that it is none of the classes
    box: Box
    signs: tuple[Sign, ...] = ()  # every candidate that reaches `MIN_CONFIDENCE`
    # The top class of the whole image, before test-time augmentation and detection. None for a scene.
    single_pass_class_id: int | None = field(default=None, kw_only=True, repr=False, compare=False)

    @property
    def has_candidate(self) -> bool:
        """Whether anything in the image resembles a sign."""
        return self.top[0].probability > 0

    @property
    def has_additional_signs(self) -> bool:
        """Whether `signs` has any sign besides the most prominent candidate."""
        return len(self.signs) > (0 if self.class_id is None else 1)

    def format_label(self) -> str:
        """Return the class name of the most prominent candidate, or the reason why there is none."""
        if self.class_id is not None:
            return self.top[0].name
        if not self.has_candidate:
            return NO_SIGN_TEXT
        return OTHER_CLASS_NAME if self.other_probability > 0.5 else "unsure"

    def rank_classes(self) -> list[RankedClass]:
        """Return the `top` classes and "none of these", in order of descending probability."""
        if not self.has_candidate:
            return []
        rows = [RankedClass(score.class_id, score.name, score.probability) for score in self.top]
        if self.other_probability > 1e-5:
            rows.append(RankedClass(None, OTHER_CLASS_NAME, self.other_probability))
        return sorted(rows, key=lambda row: -row.probability)

    def to_dict(self) -> dict[str, object]:
        return {
            "class_id": self.class_id,
            "top": [score.to_dict() for score in self.top],
            "other_probability": self.other_probability,
            "box": self.box,
            "signs": [sign.to_dict() for sign in self.signs],
        }


class SignReader:
    """Combines the classifier `model` with the detector `finder`, by default the shipped ones. Thread-safe."""

    def __init__(
        self, model: str | Path | KerasModel | SignClassifier | None = None, finder: str | Path | None = None
    ) -> None:
        self.classifier = model if isinstance(model, SignClassifier) else SignClassifier(model)
        self._catalog = get_class_catalog(self.classifier.class_names)
        if finder:
            self.detector = SignDetector(finder)

    @cached_property
    def detector(self) -> SignDetector:
        """The shipped detector, loaded on first use because tight crops do not need it."""
        return SignDetector()

    def read(self, image: np.ndarray) -> Prediction:
        """Return the prediction for an RGB `image`."""
        return self._predict_crops([image])[0] if _is_crop_sized(image) else self._predict_scene(image)

    def crop_prominent_sign(self, image: np.ndarray) -> np.ndarray:
        """Return the classifier's input for the most prominent sign in `image`."""
        box = self.read(image).box
        if box == (0, 0, *image.shape[1::-1]):
            return resize_square(image, self.classifier.input_size)
        return crop_box(image, np.array(box), self.classifier.input_size)

    def read_files(self, paths: Sequence[str | Path]) -> Iterator[Prediction | CloningError]:
        """Yield a prediction for each image file, or the error that reading it raised."""
        return self.read_sources(paths, read_rgb)

    def read_sources[Source](
        self, sources: Sequence[Source], load_image: Callable[[Source], np.ndarray]
    ) -> Iterator[Prediction | CloningError]:
        """Yield a prediction for each source, or the error that `load_image` raised for it. Crops are batched."""
        batch_size = min(_MAX_BATCH_SIZE, len(sources) // 32 + 1)
        batches = batched(sources, batch_size, strict=False)
        for predictions in map_in_threads(partial(self._predict_batch, load_image), batches):
            yield from predictions

    def detect_candidates(self, image: np.ndarray) -> list[Candidate]:
        """Detect and classify the boxes in a scene. Return them most prominent first, without nested duplicates."""
        detections = [
            detection for detection in self.detector.detect_boxes(image) if _is_classifiable(detection, image)
        ]
        if not detections:
            return []
        size = self.classifier.input_size
        crops = np.stack([crop_box(image, detection.box, size, _CROP_ZOOM) for detection in detections])
        batch_probabilities = self.classifier.predict_probabilities(crops)
        candidates = []
        for (box, score), crop, probabilities in zip(detections, crops, batch_probabilities, strict=True):
            if 0.1 < probabilities.max() < 0.97:
                zoomed_crops = np.stack([crop_box(image, box, size, zoom) for zoom in _TEST_TIME_ZOOMS])
                zoomed_probabilities = self.classifier.predict_probabilities(zoomed_crops)
                probabilities[:] = np.vstack([probabilities, zoomed_probabilities]).mean(axis=0)
            if not _is_large_box(box, image):  # a lower detection score makes "none of these" more probable
                probabilities /= 1 + _OTHER_CLASS_PENALTY * (1 - score) * max(0.0, 1 - probabilities.sum())
            if self._is_missing_red(image, crop, probabilities):
                probabilities *= _MISSING_RED_FACTOR
            candidates.append(Candidate(box, score, probabilities))
        return suppress_nested_candidates(candidates)

    def build_prediction(self, candidates: Sequence[Candidate], image_size: Sequence[int]) -> Prediction:
        """Convert `candidates`, most prominent first, to a prediction. `image_size` is (width, height)."""
        if candidates:
            primary = candidates[0]
        else:
            primary = Candidate(np.array([0, 0, *image_size]), 0.0, np.zeros(len(self.classifier.class_names)))
        top = self._select_top_classes(primary.probabilities, TOP_CLASS_COUNT)
        return Prediction(
            class_id=top[0].class_id if primary.is_confident else None,
            top=top,
            other_probability=max(0.0, 1 - float(primary.probabilities.sum())),
            box=_round_box(primary.box, image_size),
            signs=tuple(self.build_sign(candidate, image_size) for candidate in candidates if candidate.is_confident),
        )

    def build_sign(self, candidate: Candidate, image_size: Sequence[int]) -> Sign:
        """Return the most probable class of `candidate`, with its box clipped to `image_size` (width, height)."""
        (score,) = self._select_top_classes(candidate.probabilities, 1)
        return Sign(score.class_id, score.name, score.probability, _round_box(candidate.box, image_size))

    def _select_top_classes(self, probabilities: np.ndarray, count: int) -> tuple[ClassScore, ...]:
        names = self.classifier.class_names
        class_ids = np.argsort(-probabilities, kind="stable")[:count].tolist()
        return tuple(ClassScore(class_id, names[class_id], float(probabilities[class_id])) for class_id in class_ids)

    def _is_missing_red(self, image: np.ndarray, crop: np.ndarray, probabilities: np.ndarray) -> bool:
        """Return whether the top class is a red sign, `image` is in color, and `crop` has no red.

        The classifier also accepts grayscale signs, so it can classify a pylon's arm or a triangle of sky as Yield.
        """
        if probabilities.argmax() not in self._catalog.red_labels or has_red(crop):
            return False
        is_color_image = np.ptp(image[::16, ::16], axis=2).mean() > 1
        return bool(is_color_image)

    def _predict_batch[Source](
        self, load_image: Callable[[Source], np.ndarray], sources: Sequence[Source]
    ) -> list[Prediction | CloningError]:
        """Classify the crops in one batch, and each scene as it is loaded, so that few large images are in memory."""
        results: dict[int, Prediction | CloningError] = {}
        crops = {}
        for index, source in enumerate(sources):
            try:
                image = load_image(source)
            except CloningError as error:
                results[index] = error
                continue
            if _is_crop_sized(image):
                crops[index] = image
            else:
                results[index] = self._predict_scene(image)
        if crops:
            results.update(zip(crops, self._predict_crops(list(crops.values())), strict=True))
        return [results[index] for index in range(len(sources))]

    def _predict_crops(self, images: Sequence[np.ndarray]) -> list[Prediction]:
        inputs = np.stack([resize_square(image, self.classifier.input_size) for image in images])
        single_pass = self.classifier.predict_probabilities(inputs)
        refined = self.classifier.refine_probabilities(inputs, single_pass)
        predictions = []
        for image, probabilities, class_id in zip(images, refined, single_pass.argmax(axis=1).tolist(), strict=True):
            prediction = self.build_prediction(self._select_crop_candidates(image, probabilities), image.shape[1::-1])
            predictions.append(replace(prediction, single_pass_class_id=class_id))
        return predictions

    def _select_crop_candidates(self, image: np.ndarray, probabilities: np.ndarray) -> list[Candidate]:
        """Choose between the whole `image`, which has the class `probabilities`, and the boxes detected in it."""
        full_image = create_full_image_candidate(image, probabilities)
        has_high_confidence = probabilities.max() >= HIGH_CONFIDENCE
        is_small = max(image.shape[:2]) <= MAX_SINGLE_SIGN_PX
        if has_high_confidence and is_small and _is_near_square(image):  # a narrow image can hold two stacked signs
            return [full_image]

        detected = self.detect_candidates(image)
        confident_count = sum(candidate.is_confident for candidate in detected)
        is_filled = any(compute_iou(candidate.box, full_image.box) > _MIN_FULL_IMAGE_IOU for candidate in detected)
        if confident_count:
            return [full_image] if confident_count == 1 and is_filled and has_high_confidence else detected
        if probabilities.max() < _MIN_CROP_PROBABILITY:
            return [full_image] if is_small and not detected else detected
        if is_filled:
            return [full_image]

        # The detector misses blurred, dark and narrow signs, but this image may also be a small scene with no sign.
        if not is_small:
            # A classifier with no "none of these" output is confident of any image.
            if self._catalog.is_detectable and not self.classifier.has_other_class:
                return detected
            if self._is_missing_red(image, image, probabilities):
                full_image = create_full_image_candidate(image, probabilities * _MISSING_RED_FACTOR)
        is_most_probable = all(full_image.probabilities.max() > candidate.probabilities.max() for candidate in detected)
        return [full_image] if is_most_probable else detected

    def _predict_scene(self, image: np.ndarray) -> Prediction:
        candidates = self.detect_candidates(image)
        if self._needs_full_image_fallback(image, candidates):
            inputs = resize_square(image, self.classifier.input_size)[None]
            probabilities = self.classifier.predict_probabilities(inputs)[0]
            if probabilities.max() >= HIGH_CONFIDENCE:
                candidates = suppress_nested_candidates(
                    [*candidates, create_full_image_candidate(image, probabilities)]
                )
        return self.build_prediction(candidates, image.shape[1::-1])

    def _needs_full_image_fallback(self, image: np.ndarray, candidates: Sequence[Candidate]) -> bool:
        """Return whether `image` may show a custom class that the detector was not trained on, such as a board."""
        if self._catalog.is_detectable:
            return False
        if any(candidate.is_confident or candidate.score >= MIN_DETECTION_SCORE for candidate in candidates):
            return False
        return self.classifier.uses_detector_crops or _is_near_square(image)


def _is_classifiable(detection: Detection, image: np.ndarray) -> bool:
    """Return whether `detection` has the size and score to be passed to the classifier."""
    box, score = detection
    min_score = _MIN_LARGE_BOX_SCORE if _is_large_box(box, image) else MIN_DETECTION_SCORE
    return max(box[2:] - box[:2]) >= _MIN_SIGN_PX and score >= min_score


def _is_large_box(box: np.ndarray, image: np.ndarray) -> bool:
    """Return whether `box` is large relative to `image`. Large false positives are far rarer than small ones."""
    return bool(compute_area(box) > _MIN_LARGE_BOX_FRACTION * image.shape[0] * image.shape[1])


def _round_box(box: np.ndarray, image_size: Sequence[int]) -> Box:
    left, top, right, bottom = box.round().clip(0, [*image_size, *image_size]).astype(int).tolist()
    return left, top, right, bottom


def _is_crop_sized(image: np.ndarray) -> bool:
    short_side, long_side = sorted(image.shape[:2])
    return long_side <= min(_MAX_CROP_PX, short_side * _MAX_CROP_ASPECT)


def _is_near_square(image: np.ndarray) -> bool:
    short_side, long_side = sorted(image.shape[:2])
    return long_side <= short_side * _MAX_NEAR_SQUARE_ASPECT
