"""Speed limits along a road, from lateral acceleration and braking distance."""

import numpy as np

from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH


def compute_cornering_speed(lateral_m_s2: float | np.ndarray, curvature: float | np.ndarray) -> np.ndarray:
    """Return the speed in mph at which `curvature` causes a lateral acceleration of `lateral_m_s2`."""
    return np.sqrt(lateral_m_s2 / np.maximum(np.abs(curvature), 1e-9)) / METERS_PER_SECOND_PER_MPH


def apply_braking_limit(limit_mph: np.ndarray, along_m: np.ndarray, braking_m_s2: float) -> np.ndarray:
    """Return the maximum speed at each of `along_m` from which `braking_m_s2` meets every later `limit_mph`."""
    braking_mph_squared = 2 * braking_m_s2 * along_m / METERS_PER_SECOND_PER_MPH**2
    suffix_minimum = np.minimum.accumulate((limit_mph**2 + braking_mph_squared)[::-1])[::-1]
    return np.sqrt(np.maximum(suffix_minimum - braking_mph_squared, 0))
