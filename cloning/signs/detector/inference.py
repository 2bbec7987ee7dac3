"""Runs a trained sign detector on an image pyramid, without TensorFlow."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from cloning.arguments import KerasModel
from cloning.files.cache import compute_cache_key
from cloning.files.paths import get_shipped_model_path
from cloning.models.loading import load_network
from cloning.signs.boxes import compute_area, compute_intersection, crop_box
from cloning.signs.data.images import ImageCropper, resize_square
from cloning.signs.detector.grid import CELL_PX, Detection, decode_boxes, merge_boxes

SIGN_HEIGHT_RANGE_PX = (11, 48)  # the heights that it is trained on; the pyramid scales larger signs into this range
MIN_DETECTION_SCORE = 0.5  # the threshold for a box that no classifier verifies
MAX_SINGLE_SIGN_PX = 100  # an image with no longer side is treated as one cropped sign
_MAX_LEVEL_PX = 1200  # so the smallest detectable sign is about 1% of the longer side
_FINE_STEP_MAX_PX = 320  # smaller levels are cheap, so they use a finer scale step, which localizes large signs better
_MIN_LEVEL_PX = 16
_MIN_CELL_SCORE = 0.05
_MAX_DETECTIONS = 200
_MIN_VISIBLE_FRACTION = 0.55  # of a box's area that lies inside the image


class SignDetector:
    """Detects signs of any class. `model` defaults to the shipped detector. Thread-safe."""

    def __init__(self, model: str | Path | KerasModel | None = None) -> None:
        self.network = load_network(model or get_shipped_model_path("sign-finder"), "sign-finder")
        recipe = self.network.model_metadata.recipe or {}
        self.network_name = recipe.get("network", "wide")  # release 0.1.0 had only this network, and stored no name

    def detect_boxes(self, image: np.ndarray) -> list[Detection]:
        """Return the detections in the pixel coordinates of `image`, highest score first."""
        boxes_by_level = [np.empty((0, 4))]
        scores_by_level = [np.empty(0)]
        for level in _generate_pyramid(image):
            level_boxes, level_scores = self._detect_in_level(level)
            scale = np.divide(image.shape[1::-1], level.shape[1::-1])
            boxes_by_level.append(level_boxes * np.tile(scale, 2))
            scores_by_level.append(level_scores)
        boxes = np.concatenate(boxes_by_level)
        scores = np.concatenate(scores_by_level)
        visible_areas = compute_intersection(boxes, np.array([0, 0, *image.shape[1::-1]]))
        is_visible = visible_areas > _MIN_VISIBLE_FRACTION * compute_area(boxes)
        return merge_boxes(boxes[is_visible], scores[is_visible], _MAX_DETECTIONS)

    def _detect_in_level(self, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes and scores of one pyramid `level`, which is padded to whole cells plus a one-cell border."""
        bottom_padding, right_padding = (CELL_PX + -length % CELL_PX for length in level.shape[:2])
        padded = cv2.copyMakeBorder(level, CELL_PX, bottom_padding, CELL_PX, right_padding, cv2.BORDER_REPLICATE)
        boxes, scores = decode_boxes(self.network.predict(padded[None])[0], _MIN_CELL_SCORE)
        return boxes - CELL_PX, scores


def create_sign_cropper(enabled: bool) -> ImageCropper | None:
    """Return a cropper that extracts a photo's most prominent sign, or None if not `enabled`.

    A classifier that trains on these crops gets the same kind of input as in `predict`.
    """
    if not enabled:
        return None
    detector = SignDetector()

    def crop_sign(image: np.ndarray, side: int) -> np.ndarray:
        detections = detector.detect_boxes(image) if max(image.shape) > MAX_SINGLE_SIGN_PX else []
        primary = max(detections, key=lambda detection: compute_prominence(*detection), default=None)
        if primary is None or primary.score < MIN_DETECTION_SCORE:
            return resize_square(image, side)
        return crop_box(image, primary.box, side)

    return ImageCropper(crop_sign, compute_cache_key([str(path) for path in detector.network.source_files], "finder"))


def compute_prominence(box: np.ndarray, score: float) -> float:
    """Return a ranking key that grows with `score` and the area of `box`. The highest is the subject of a photo."""
    return score**2 * math.sqrt(math.sqrt(compute_area(box)))


def compute_initial_scale(image: np.ndarray) -> float:
    """Return the scale of the first and largest pyramid level of `image`."""
    return min(1.0, _MAX_LEVEL_PX / max(image.shape[:2]))


def scale_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Resize `image` by `scale`. Repeated halving avoids aliasing in a fifth of the time of `cv2.INTER_AREA`."""
    width, height = (math.ceil(length * scale) for length in image.shape[1::-1])
    while image.shape[1] > 2 * width and image.shape[0] > 2 * height:
        image = cv2.resize(image, None, fx=0.5, fy=0.5)
    return cv2.resize(image, (width, height))


def _generate_pyramid(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yield successively smaller copies of `image`, down to a shorter side of `_MIN_LEVEL_PX`."""
    scale = compute_initial_scale(image)
    while min(image.shape[:2]) * scale >= _MIN_LEVEL_PX:
        image = scale_image(image, scale)
        scale = 0.5 if max(image.shape) > _FINE_STEP_MAX_PX else 0.71
        yield image
