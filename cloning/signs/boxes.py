"""Bounding boxes. A box is an array of left, top, right and bottom, in pixels."""

import cv2
import numpy as np

from cloning.augment.geometry import compute_crop_matrix, warp_image
from cloning.signs.data.classes import BORDER_FRACTION
from cloning.signs.data.images import resize_square


def compute_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)


def compute_intersection(box: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the area that `box` has in common with each of `other_boxes`."""
    top_left = np.maximum(box[..., :2], other_boxes[..., :2])
    bottom_right = np.minimum(box[..., 2:], other_boxes[..., 2:])
    return (bottom_right - top_left).clip(0).prod(axis=-1)


def compute_iou(box: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the intersection over union of `box` with each of `other_boxes`."""
    intersection = compute_intersection(box, other_boxes)
    return intersection / (compute_area(box) + compute_area(other_boxes) - intersection)


def crop_box(image: np.ndarray, box: np.ndarray, side: int, zoom: float = 1.0) -> np.ndarray:
    """Return `box` with GTSRB's border around it, as a `side` x `side` classifier input."""
    center = (box[:2] + box[2:]) / 2
    half_size = (box[2:] - box[:2]) / (1 - 2 * BORDER_FRACTION) / zoom / 2
    image_size = np.array(image.shape[1::-1])
    start = np.floor(center - half_size).astype(int).clip(0, image_size - 1)
    end = np.ceil(center + half_size).astype(int).clip(start + 1, image_size)
    # Area interpolation down to twice the output size comes first, since the affine warp alone would alias.
    patch_size = np.minimum(end - start, 2 * side)
    patch = cv2.resize(image[start[1] : end[1], start[0] : end[0]], patch_size.tolist(), interpolation=cv2.INTER_AREA)
    left, top = (center - half_size - start) * patch_size / (end - start)
    right, bottom = (center + half_size - start) * patch_size / (end - start)
    warp_size = (2 * side, 2 * side)
    return resize_square(warp_image(patch, compute_crop_matrix(top, bottom, left, right, warp_size), warp_size), side)
