"""Linear regression that is robust to outliers."""

import numpy as np

_ITERATION_COUNT = 8


def fit_robust_linear(design: np.ndarray, targets: np.ndarray, min_residual_scale: float) -> np.ndarray:
    """Return the coefficients from iteratively reweighted least squares, with Cauchy weights.

    The weights' scale is three times the median absolute residual, plus `min_residual_scale`.
    """
    weights = np.ones(len(targets))
    for _ in range(_ITERATION_COUNT):
        coefficients = np.linalg.lstsq(design * weights[:, None], targets * weights)[0]
        residuals = targets - design @ coefficients
        weights = 1 / np.hypot(1, residuals / (3 * np.median(np.abs(residuals)) + min_residual_scale))
    return coefficients
