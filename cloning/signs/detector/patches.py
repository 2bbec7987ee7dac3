"""Extracts training patches from annotated scenes: around signs, around false positives, and at random."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cloning.process.threads import map_in_threads
from cloning.signs.boxes import compute_intersection, compute_iou
from cloning.signs.data.scenes import SignScene
from cloning.signs.detector.inference import SIGN_HEIGHT_RANGE_PX, SignDetector, compute_initial_scale, scale_image

MAX_SCENES_PER_EPOCH = 600  # so that memory use does not grow with the dataset
_PATCH_PX = 112  # larger than a sample, which is cropped from it at a random offset
_PATCH_BOX = np.array([0, 0, _PATCH_PX, _PATCH_PX])
_MAX_REPEAT_COUNT = 8
_MAX_SIGN_PATCHES = 9  # these three counts are per scene and repeat
_MAX_FALSE_POSITIVE_PATCHES = 6
_RANDOM_PATCHES = 3
_MIN_MATCH_IOU = 0.3
_MAX_FALSE_POSITIVE_SCORE = 0.85  # an unmatched detection above this is usually an unannotated sign of another class
_MIN_HEIGHT_PX, _MAX_HEIGHT_PX = SIGN_HEIGHT_RANGE_PX


class Patch(NamedTuple):
    """A square image with the boxes to detect, and the boxes that the loss ignores."""

    image: np.ndarray
    boxes: np.ndarray
    ignored_boxes: np.ndarray


def extract_patches(
    rng: np.random.Generator, scenes: Sequence[SignScene], detector: SignDetector | None
) -> list[Patch]:
    """Return patches from up to `MAX_SCENES_PER_EPOCH` random `scenes`.

    With a `detector`, its false positives are included, and each scene of a small dataset is used several times.
    """
    selected_scenes = [scenes[index] for index in rng.permutation(len(scenes))[:MAX_SCENES_PER_EPOCH]]
    repeat_count = min(_MAX_REPEAT_COUNT, MAX_SCENES_PER_EPOCH // max(1, len(selected_scenes))) if detector else 1
    scene_rngs = rng.spawn(len(selected_scenes))

    def extract_scene_patches(index: int) -> list[Patch]:
        return list(_generate_scene_patches(scene_rngs[index], selected_scenes[index], detector, repeat_count))

    patches_by_scene = map_in_threads(extract_scene_patches, range(len(selected_scenes)))
    return [patch for patches in patches_by_scene for patch in patches]


def crop_and_flip_patch(rng: np.random.Generator, patch: Patch, side: int) -> Patch:
    """Return a random crop of `patch` of `side` x `side` pixels, flipped horizontally with probability 0.5."""
    left, top = rng.integers(_PATCH_PX - side + 1, size=2)
    image = patch.image[top : top + side, left : left + side]
    boxes = patch.boxes - (left, top, left, top)
    ignored_boxes = patch.ignored_boxes - (left, top, left, top)
    if rng.random() < 0.5:
        image = image[:, ::-1]
        boxes = _flip_boxes(boxes, side)
        ignored_boxes = _flip_boxes(ignored_boxes, side)
    return Patch(np.ascontiguousarray(image), boxes, ignored_boxes)


def _flip_boxes(boxes: np.ndarray, image_width: int) -> np.ndarray:
    return boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (image_width, 0, image_width, 0)


def _generate_scene_patches(
    rng: np.random.Generator, scene: SignScene, detector: SignDetector | None, repeat_count: int
) -> Iterator[Patch]:
    image, boxes = scene.read_image_and_boxes()
    detections = detector.detect_boxes(image) if detector else []
    unmatched = [
        detection for detection in detections if not (compute_iou(detection.box, boxes) > _MIN_MATCH_IOU).any()
    ]
    ignored_boxes = np.reshape([box for box, score in unmatched if score > _MAX_FALSE_POSITIVE_SCORE], (-1, 4))
    false_positives = [box for box, score in unmatched if score <= _MAX_FALSE_POSITIVE_SCORE]
    sign_boxes = np.resize(rng.permutation(boxes), (min(_MAX_SIGN_PATCHES, 5 * len(boxes)), 4))
    for _ in range(repeat_count):
        for box in (*sign_boxes, *false_positives[:_MAX_FALSE_POSITIVE_PATCHES]):
            scale = _sample_scale(rng, box_height=box[3] - box[1])
            center = (box[:2] + box[2:]) / 2 + rng.uniform(-16, 16, 2) / scale
            yield _crop_patch(image, center, scale, boxes, ignored_boxes)
        for _ in range(_RANDOM_PATCHES):
            scale = compute_initial_scale(image) / 2 ** (3 * rng.random() ** 2)
            yield _crop_patch(image, rng.uniform(0, image.shape[1::-1]), scale, boxes, ignored_boxes)


def _sample_scale(rng: np.random.Generator, box_height: float) -> float:
    """Return a log-uniform scale that brings `box_height` into `SIGN_HEIGHT_RANGE_PX`."""
    max_height = min(_MAX_HEIGHT_PX, max(1.4 * box_height, 1.5 * _MIN_HEIGHT_PX))  # upscaling adds no detail
    return math.exp(rng.uniform(math.log(_MIN_HEIGHT_PX), math.log(max_height))) / box_height


def _crop_patch(
    image: np.ndarray, center: np.ndarray, scale: float, boxes: np.ndarray, ignored_boxes: np.ndarray
) -> Patch:
    """Return the patch of `image` around `center`, scaled and padded in the same way as in `SignDetector`."""
    origin = center - _PATCH_PX / scale / 2
    image_size = np.array(image.shape[1::-1])
    start = np.floor(origin).astype(int).clip(0, image_size - 1)
    end = np.ceil(origin + _PATCH_PX / scale).astype(int).clip(start + 1, image_size)
    region = scale_image(image[start[1] : end[1], start[0] : end[0]], scale)
    offset = np.rint((start - origin) * scale)
    padded = cv2.warpAffine(region, np.c_[np.eye(2), offset], (_PATCH_PX, _PATCH_PX), borderMode=cv2.BORDER_REPLICATE)

    exact_scale = np.tile(region.shape[1::-1] / (end - start), 2)
    boxes = (boxes - np.tile(start, 2)) * exact_scale + np.tile(offset, 2)
    ignored_boxes = (ignored_boxes - np.tile(start, 2)) * exact_scale + np.tile(offset, 2)
    heights = boxes[:, 3] - boxes[:, 1]
    is_in_range = (heights > 0.9 * _MIN_HEIGHT_PX) & (heights < 1.1 * _MAX_HEIGHT_PX)
    # A sign that is too small or slightly too large is neither a positive nor a negative.
    ignored_boxes = np.vstack([ignored_boxes, boxes[~is_in_range & (heights < 1.5 * _MAX_HEIGHT_PX)]])
    return Patch(padded, _select_visible_boxes(boxes[is_in_range]), _select_visible_boxes(ignored_boxes))


def _select_visible_boxes(boxes: np.ndarray) -> np.ndarray:
    return boxes[compute_intersection(boxes, _PATCH_BOX) > 0]
