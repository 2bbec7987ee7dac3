"""Composites signs onto backgrounds: crops for the classifier, and scenes for the detector."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from cloning.signs.boxes import compute_area, compute_intersection, compute_iou
from cloning.signs.data.classes import BORDER_FRACTION
from cloning.signs.data.images import resize_square
from cloning.signs.data.synthesis.backgrounds import BackgroundSampler
from cloning.signs.data.synthesis.plates import OUTLINES, PLATE_SIDE_PX, Plate
from cloning.signs.data.synthesis.signs import SignGenerator, choose_item
from cloning.signs.detector.inference import SIGN_HEIGHT_RANGE_PX, scale_image

UNKNOWN_LABEL = -1
_CROP_SIDE_PX = 64  # crops are composited at this size, and then resized
_MIN_BORDER_PX = 5  # GTSRB's border around a small sign
_MAX_OVERLAP_FRACTION = 0.1


def paste_plate(
    rng: np.random.Generator, scene: np.ndarray, plate: Plate, center: np.ndarray, size: np.ndarray
) -> None:
    """Draw `plate` into `scene` with a random rotation and shear. `center` and `size` (x, y) set its bounding box."""
    roll = rng.normal(0, 0.11)
    shear_x, shear_y = rng.normal(0, 0.09, 2)
    transform = np.array([[math.cos(roll), shear_x - math.sin(roll)], [shear_y + math.sin(roll), math.cos(roll)]])
    # Area interpolation to about the final size comes first, since the affine warp alone would alias thin strokes.
    side = int(np.clip(size.max() * 1.4, 8, PLATE_SIDE_PX))
    vertices = ((BORDER_FRACTION + OUTLINES[plate.kind] * (1 - 2 * BORDER_FRACTION)) * side - 0.5) @ transform.T
    scale = size / np.ptp(vertices, axis=0)
    translation = center - 0.5 - (vertices.min(axis=0) + vertices.max(axis=0)) / 2 * scale
    if rng.random() < 0.6:
        _draw_pole(rng, scene, center, size)
    rgba = cv2.resize(plate.to_rgba(), (side, side), interpolation=cv2.INTER_AREA)
    warped = cv2.warpAffine(rgba, np.c_[transform * scale[:, None], translation], scene.shape[1::-1])
    foreground = cv2.convertScaleAbs(cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB), alpha=rng.uniform(0.55, 1.1))
    opacity = warped[..., 3].astype(np.float32) / 255
    scene[:] = cv2.blendLinear(foreground, scene, opacity, 1 - opacity)


def generate_crop(
    rng: np.random.Generator, generator: SignGenerator | None, backgrounds: BackgroundSampler, side: int
) -> tuple[np.ndarray, int]:
    """Return a classifier input and its label, which may be `UNKNOWN_LABEL`. Without a `generator` it has no sign."""
    image = backgrounds(rng, _CROP_SIDE_PX)
    selector = rng.random()
    if generator is None or selector < 0.08:
        return resize_square(image, side), UNKNOWN_LABEL
    if selector < 0.62:
        plate, label = generator.generate_known_sign(rng)
    else:
        plate = generator.generate_unknown_sign(rng)
        label = UNKNOWN_LABEL
    if selector < 0.14:  # too small to classify reliably; rejecting such an image sends it to the detector
        paste_plate(rng, image, plate, rng.uniform(12, 52, 2), rng.uniform(9, 21) * rng.uniform(0.85, 1.15, 2))
        return resize_square(image, side), UNKNOWN_LABEL
    size = _CROP_SIDE_PX * (1 - 2 * BORDER_FRACTION) * rng.uniform(0.92, 1.1) * rng.uniform(0.96, 1.04, 2)
    paste_plate(rng, image, plate, np.full(2, _CROP_SIDE_PX / 2), size)
    return resize_square(image, side), label


def generate_plate_scene(
    rng: np.random.Generator, plates: Sequence[Plate], backgrounds: BackgroundSampler, side: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return a detector input with some of `plates` in it, and its ground-truth boxes.

    Only signs whose height is in the detector's range get a box. Larger ones are detected at another pyramid level, and
    their parts must not be detected as signs. Boards get no box either, since they only supplement another sign.
    """
    scene = backgrounds(rng, side)
    if rng.random() < 0.4:
        horizon = int(rng.integers(side))
        scene[:horizon] = backgrounds(rng, side)[:horizon]
    if rng.random() < 0.15:  # an oversized sign
        paste_plate(rng, scene, choose_item(rng, plates), rng.uniform(0, side, 2), np.full(2, rng.uniform(72, 170)))
    occupied_boxes: list[np.ndarray] = []
    target_boxes = []
    for _ in range(rng.integers(4)):
        plate = choose_item(rng, plates)
        height = _sample_sign_height(rng)
        aspect_ratio = rng.uniform(0.5, 1) if rng.random() < 0.2 else math.exp(rng.normal(0.02, 0.1))
        size = np.array([height * aspect_ratio, height])
        center = rng.uniform(size * 0.3, side - size * 0.3)
        if occupied_boxes and rng.random() < 0.3:  # below the previous sign, on the same pole
            left, _top, right, bottom = occupied_boxes[-1]
            center = np.array([(left + right) / 2, bottom + height * 0.52])
        box = np.r_[center - size / 2, center + size / 2]
        if any(_has_overlap(box, other_box) for other_box in occupied_boxes):
            continue
        paste_plate(rng, scene, plate, center, size)
        occupied_boxes.append(box)
        if plate.kind != "board":
            target_boxes.append(box)
    return scene, target_boxes


def generate_photo_scene(
    rng: np.random.Generator, photos: Sequence[np.ndarray], backgrounds: BackgroundSampler, side: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return a detector input made from GTSRB's `photos`, and its ground-truth boxes.

    The photographs keep their blur, their exposure and the background in their border.
    """
    selected_photos = [choose_item(rng, photos) for _ in range(4)]
    scene = backgrounds(rng, side)
    brightness = np.exp(rng.normal(0, 0.3)) * np.mean([photo[[0, -1]].mean() for photo in selected_photos])
    scene = cv2.convertScaleAbs(scene, alpha=min(1.2, float(brightness / (scene.mean() + 1))))
    boxes: list[np.ndarray] = []
    for photo in selected_photos:
        border = np.maximum(BORDER_FRACTION, _MIN_BORDER_PX / np.array(photo.shape[1::-1]))
        scale = _sample_sign_height(rng) / (len(photo) * (1 - 2 * border[1]))
        size = np.rint(np.multiply(photo.shape[1::-1], scale)).astype(int).clip(4, side)
        top_left = rng.integers(side - size + 1)
        if scale > 1.5 or any(compute_intersection(box, np.r_[top_left, top_left + size]) for box in boxes):
            continue
        # Patches with no sign are pasted too, so that the detector cannot learn to detect the blending itself.
        is_negative = rng.random() < 0.45
        if is_negative:
            background = backgrounds(rng, len(photo))
            photo = cv2.convertScaleAbs(background, alpha=float(photo.mean() / (background.mean() + 1)))
        patch = cv2.resize(scale_image(photo, min(scale, 1)), size.tolist())[:, :: rng.choice([-1, 1])]
        _blend_patch(rng, scene, patch, top_left, border)
        if not is_negative:
            boxes.append(np.r_[top_left + size * border, top_left + size * (1 - border)])
    return scene, boxes


def _sample_sign_height(rng: np.random.Generator) -> float:
    """Return a height in pixels, log-uniform in the detector's range."""
    return math.exp(rng.uniform(*np.log(SIGN_HEIGHT_RANGE_PX)))


def _has_overlap(first_box: np.ndarray, second_box: np.ndarray) -> bool:
    """Return whether the intersection exceeds approximately `_MAX_OVERLAP_FRACTION` of the smaller box."""
    areas = (compute_area(first_box), compute_area(second_box))
    return bool(compute_iou(first_box, second_box) * max(areas) > _MAX_OVERLAP_FRACTION * min(areas))


def _draw_pole(rng: np.random.Generator, scene: np.ndarray, sign_center: np.ndarray, sign_size: np.ndarray) -> None:
    top = sign_center - (0, sign_size[1] * rng.uniform(0, 0.7))
    bottom = sign_center + sign_size * (rng.normal(0, 0.2), rng.uniform(1.5, 5))
    color = [rng.uniform(30, 220)] * 3
    width_px = max(1, int(sign_size[0] / rng.uniform(6, 14)))
    cv2.line(scene, top.astype(int).tolist(), bottom.astype(int).tolist(), color, width_px)


def _blend_patch(
    rng: np.random.Generator, scene: np.ndarray, patch: np.ndarray, top_left: np.ndarray, border: np.ndarray
) -> None:
    """Blend `patch` into `scene` in place, at a similar brightness, feathering the fractions (x, y) in `border`."""
    left, top = top_left
    height, width = patch.shape[:2]
    region = scene[top : top + height, left : left + width]
    gain = np.clip((region.mean() + 4) / (patch[[0, -1]].mean() + 4), 0.6, 2.5) ** rng.uniform(0.4, 1)
    opacity = np.outer(_compute_feathering(height, border[1]), _compute_feathering(width, border[0]))
    region[:] = cv2.blendLinear(cv2.convertScaleAbs(patch, alpha=float(gain)), region.copy(), opacity, 1 - opacity)


def _compute_feathering(length: int, border_fraction: float) -> np.ndarray:
    """Return opacities that rise linearly from 0 to 1 over `border_fraction` of `length` at each end."""
    ramp = np.minimum(1, (np.arange(length, dtype=np.float32) + 0.5) / np.float32(length * border_fraction))
    return np.minimum(ramp, ramp[::-1])
