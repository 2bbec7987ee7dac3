"""Detects blank frames and static frames, from small grayscale thumbnails.

Sensor noise is independent between thumbnail pixels and a scene is not, so detail is measured as the covariance of
neighboring pixels.
"""

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

THUMBNAIL_SHAPE = (12, 24)
_MIN_DETAIL = 0.8  # gray levels; the darkest real frames measured have over 3
_NOISE_LEAKAGE = 0.1  # the fraction of the pixel noise that is measured as detail by chance
_STATIC_LAG_S = 1.0
_MIN_STATIC_LAG_ROWS = 10
# Changes are fractions of the thumbnail's contrast. Unrelated frames differ by 1.4.
_NEGLIGIBLE_CHANGE = 0.08
_MAX_SCENE_CHANGE = 0.2
_MAX_NOISE = 0.7
_MAX_VARIANCE_RATIO = 1.3  # between the change at the whole lag and at a lag of one row
_CHANCE_CORRELATION = 0.2  # between neighboring pixels of pure noise


def make_thumbnail(gray: np.ndarray) -> np.ndarray:
    """Downsample `gray` to THUMBNAIL_SHAPE as float32."""
    return cv2.resize(gray.astype(np.float32), THUMBNAIL_SHAPE[::-1], interpolation=cv2.INTER_AREA)


def estimate_noise(gray: np.ndarray) -> float:
    """Return an upper bound on the standard deviation of the pixel noise, which includes texture."""
    return cv2.norm(gray[:, 1:], gray[:, :-1], cv2.NORM_L2) / math.sqrt(2 * gray.size)


def find_blank_frames(thumbnails: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Flag frames that contain only a color, a smooth gradient or noise. A NaN thumbnail is not flagged."""
    return _compute_neighbor_covariance(_remove_shading(thumbnails)) < (_MIN_DETAIL + _NOISE_LEAKAGE * noise) ** 2


def find_static_frames(thumbnails: np.ndarray, row_interval_s: float) -> np.ndarray:
    """Flag runs of at least twice `get_static_lag(row_interval_s)` frames that differ only by noise and exposure."""
    lag = get_static_lag(row_interval_s)
    if len(thumbnails) < 2 * lag:
        return np.zeros(len(thumbnails), bool)
    detail = _remove_shading(thumbnails)
    detail /= detail.std(axis=(1, 2), keepdims=True) + 1e-3
    change = detail[lag:] - detail[:-lag]
    variance = change.var(axis=(1, 2))
    scene_change = _compute_neighbor_covariance(change) - _CHANCE_CORRELATION * variance
    is_similar = (scene_change < _MAX_SCENE_CHANGE**2) & (variance < _MAX_NOISE**2)
    # A straight road looks similar too, but its change grows with the lag, and that of noise does not.
    step_variance = np.diff(detail, axis=0).var(axis=(1, 2))
    noise_variance = _compute_window_means(step_variance, 2 * lag - 1)
    is_noise = _compute_window_means(variance, lag) < _MAX_VARIANCE_RATIO * noise_variance + _NEGLIGIBLE_CHANGE**2
    starts_run = is_noise & sliding_window_view(is_similar, lag).all(axis=1)
    return np.convolve(starts_run, np.ones(2 * lag)) > 0


def get_static_lag(row_interval_s: float) -> int:
    """Return how many rows apart frames are compared."""
    return max(_MIN_STATIC_LAG_ROWS, round(_STATIC_LAG_S / row_interval_s))


def _compute_window_means(values: np.ndarray, window_size: int) -> np.ndarray:
    return np.asarray(sliding_window_view(values, window_size).mean(axis=1))


def _remove_shading(thumbnails: np.ndarray) -> np.ndarray:
    """Subtract a low-order polynomial, which fits vignetting and the glow through a covered lens."""
    height, width = THUMBNAIL_SHAPE
    columns, rows = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    polynomials = np.polynomial.legendre.legvander2d(columns.ravel(), rows.ravel(), [4, 2])
    basis = np.linalg.qr(polynomials).Q.astype(np.float32)
    pixels = thumbnails.reshape(len(thumbnails), -1)
    return np.asarray(pixels - pixels @ basis @ basis.T).reshape(thumbnails.shape)


def _compute_neighbor_covariance(images: np.ndarray) -> np.ndarray:
    """Return the larger of the horizontal and vertical covariances, since a thin line correlates only along itself."""
    horizontal = np.mean(images[:, :, 1:] * images[:, :, :-1], axis=(1, 2))
    vertical = np.mean(images[:, 1:] * images[:, :-1], axis=(1, 2))
    return np.asarray(np.maximum(horizontal, vertical))
