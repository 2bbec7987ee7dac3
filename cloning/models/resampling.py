"""Resizing along one axis as a matrix of (old size, new size), which reproduces TensorFlow, OpenCV or Pillow."""

from typing import Literal

import numpy as np

# What the two pixel grids share: pixel centers (TensorFlow 2), the origin (TensorFlow 1) or both corners.
type GridAlignment = Literal["centers", "origin", "corners"]

MAX_SIDE_PX = 4096
TF_RESIZE_METHODS = ("bilinear", "nearest", "bicubic", "area")  # indexed by TensorFlow 1's ResizeMethod values


def check_side_lengths(*sides_px: int) -> None:
    """Raise ValueError unless every side is an int from 1 to `MAX_SIDE_PX`, which bounds the matrix size."""
    if not all(type(side) is int and 0 < side <= MAX_SIDE_PX for side in sides_px):
        raise ValueError(f"sizes are whole numbers from 1 to {MAX_SIDE_PX}, not {sides_px}")


def compute_resize_matrix(
    old_size: int, new_size: int, method: str, alignment: GridAlignment = "centers", antialias: bool = False
) -> np.ndarray:
    """Return the matrix of TensorFlow's resize by `method`, one of `TF_RESIZE_METHODS`."""
    check_side_lengths(old_size, new_size)
    if method not in TF_RESIZE_METHODS:
        raise ValueError(f"resizing by {method!r} is not supported")
    aligns_corners = alignment == "corners" and new_size > 1
    step = np.float32((old_size - 1) / (new_size - 1) if aligns_corners else old_size / new_size)
    sources = np.arange(old_size, dtype=np.float32)[:, None]
    targets = np.arange(new_size, dtype=np.float32)
    positions = (targets + 0.5) * step - 0.5 if alignment == "centers" else targets * step
    if method == "bicubic" and not antialias:
        positions = np.rint(positions * 1024) / 1024  # TensorFlow uses a lookup table of 1024 weights

    if method == "nearest":
        nearest = np.floor(positions if alignment == "origin" else positions + 0.5)
        weights = (sources == np.minimum(nearest, old_size - 1)).astype(np.float32)
    elif method == "area":
        overlaps = np.minimum(sources + 1, (targets + 1) * step) - np.maximum(sources, targets * step)
        weights = np.maximum(overlaps, 0)
    elif method == "bicubic" and alignment != "centers":
        # TensorFlow 1 uses a sharper kernel, and repeats the edge pixel where TensorFlow 2 drops the tap.
        taps = np.arange(-2, old_size + 2)
        weights = np.zeros((old_size, new_size))
        np.add.at(weights, taps.clip(0, old_size - 1), _evaluate_cubic_kernel(np.abs(taps[:, None] - positions), -0.75))
    else:
        kernel_scale = max(float(step), 1) if antialias else 1
        distances = np.abs(sources - np.minimum(positions, old_size - 0.5)) / kernel_scale
        weights = _evaluate_cubic_kernel(distances, -0.5) if method == "bicubic" else np.maximum(1 - distances, 0)
    return weights / weights.sum(axis=0)


def compute_opencv_matrices(old_sizes: tuple[int, ...], new_sizes: tuple[int, ...], method: str) -> list[np.ndarray]:
    """Return the row and column matrices of `cv2.resize`, by applying it to identity matrices."""
    import cv2  # deferred: loading a model that has no such step must not import OpenCV

    flags = {"area": cv2.INTER_AREA, "nearest": cv2.INTER_NEAREST, "bicubic": cv2.INTER_CUBIC}
    if method not in flags:
        raise ValueError(f"{method!r} is not a resize method")
    size_pairs = list(zip(old_sizes, new_sizes, strict=True))
    # INTER_AREA changes its algorithm on both axes when either is enlarged, so the unused axis is enlarged too.
    is_enlarged = method == "area" and any(new_size > old_size for old_size, new_size in size_pairs)
    factor = 2 if is_enlarged else 1
    matrices = []
    for old_size, new_size in size_pairs:
        identity = np.eye(old_size, dtype=np.float32)
        matrices.append(cv2.resize(identity, (new_size, old_size * factor), interpolation=flags[method])[::factor])
    return matrices


def compute_pillow_matrices(old_sizes: tuple[int, ...], new_sizes: tuple[int, ...], method: str) -> list[np.ndarray]:
    """Return the row and column matrices of `Image.resize`, for a `method` such as "pil-bilinear"."""
    from PIL import Image

    resampling = Image.Resampling.__members__.get(method.removeprefix("pil-").upper())
    if resampling is None:
        raise ValueError(f"{method!r} is not a resize method")
    return [
        np.asarray(Image.fromarray(np.eye(old_size, dtype=np.float32)).resize((new_size, old_size), resampling))
        for old_size, new_size in zip(old_sizes, new_sizes, strict=True)
    ]


def _evaluate_cubic_kernel(distance: np.ndarray, sharpness: float) -> np.ndarray:
    """Evaluate Keys' cubic convolution kernel, whose parameter `a` is `sharpness`."""
    inner = ((sharpness + 2) * distance - (sharpness + 3)) * distance**2 + 1
    outer = sharpness * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, inner, np.where(distance < 2, outer, 0))
