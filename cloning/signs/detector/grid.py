"""Converts between boxes and the detector's output grid.

Each cell has an objectness logit, the offset of the box center from the cell center, and the log of the box size.
A training target has a sixth channel, the cell's loss weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cloning.signs.boxes import compute_iou

CELL_PX = 8
OBJECTNESS_CHANNEL = 0
OFFSET_CHANNELS = slice(1, 3)
LOG_SIZE_CHANNELS = slice(3, 5)
BOX_CHANNELS = slice(1, 5)
WEIGHT_CHANNEL = 5

_ANCHOR_PX = 24  # a typical sign size, which keeps the regression targets near zero
_MIN_MERGE_IOU = 0.55
_MIN_SUPPRESSION_IOU = 0.35


class Detection(NamedTuple):
    """A box of left, top, right and bottom in pixels, and its score from 0 to 1."""

    box: np.ndarray
    score: float


def encode_boxes(boxes: Sequence[np.ndarray], side: int, ignored_boxes: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Return the target grid for an image of `side` x `side` pixels.

    Cells near the center of one of `boxes` are positive. Cells near the center of one of `ignored_boxes` get weight 0.
    """
    cell_indexes = np.arange(side // CELL_PX)
    cell_centers = (np.stack(np.meshgrid(cell_indexes, cell_indexes), axis=-1) + 0.5) * CELL_PX
    targets = np.zeros((*cell_centers.shape[:2], 6), np.float32)
    targets[..., WEIGHT_CHANNEL] = 1
    for index, box in enumerate([*boxes, *ignored_boxes]):
        offsets = (box[:2] + box[2:]) / 2 - cell_centers
        size = box[2:] - box[:2]
        distances = np.abs(offsets / np.maximum(size * 0.22, CELL_PX * 0.7)).max(axis=-1)
        # Cells just outside the positive region are ambiguous, so they do not count as negatives.
        targets[(distances < 1.7) & (targets[..., OBJECTNESS_CHANNEL] == 0), WEIGHT_CHANNEL] = 0
        if index < len(boxes):
            is_positive = distances <= 1
            targets[is_positive, OBJECTNESS_CHANNEL] = 1
            targets[is_positive, OFFSET_CHANNELS] = offsets[is_positive] / _ANCHOR_PX
            targets[is_positive, LOG_SIZE_CHANNELS] = np.log(size / _ANCHOR_PX)
            targets[is_positive, WEIGHT_CHANNEL] = 1
    return targets


def decode_boxes(grid: np.ndarray, min_score: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes and scores of the cells of `grid` whose objectness probability exceeds `min_score`."""
    rows, columns = np.nonzero(grid[..., OBJECTNESS_CHANNEL] > np.log(min_score / (1 - min_score)))
    cells = grid[rows, columns]
    centers = (np.c_[columns, rows] + 0.5) * CELL_PX + cells[:, OFFSET_CHANNELS] * _ANCHOR_PX
    half_sizes = np.exp(cells[:, LOG_SIZE_CHANNELS].clip(-2, 2)) * _ANCHOR_PX / 2
    scores = 1 / (1 + np.exp(-cells[:, OBJECTNESS_CHANNEL]))
    return np.c_[centers - half_sizes, centers + half_sizes], scores


def merge_boxes(boxes: np.ndarray, scores: np.ndarray, max_count: int) -> list[Detection]:
    """Apply non-maximum suppression with box voting, and return up to `max_count` detections, highest score first.

    The weighted mean of overlapping boxes is more accurate than any one of them. A detection's score is half the sum
    of the two highest scores, so a single cell reaches at most 0.5.
    """
    detections: list[Detection] = []
    while len(scores) and len(detections) < max_count:
        ious = compute_iou(boxes[scores.argmax()], boxes)
        is_merged = ious > _MIN_MERGE_IOU
        box = np.average(boxes[is_merged], axis=0, weights=scores[is_merged] ** 2)
        detections.append(Detection(box, float(np.sort(scores[is_merged])[-2:].sum() / 2)))
        is_remaining = ious < _MIN_SUPPRESSION_IOU
        boxes = boxes[is_remaining]
        scores = scores[is_remaining]
    return sorted(detections, key=lambda detection: -detection.score)
