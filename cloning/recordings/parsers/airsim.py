"""The implicit units of AirSim's `airsim_rec.txt`: its speed is in m/s, and its timestamps are wall-clock time."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

logger = logging.getLogger(__name__)

POSITION_HEADINGS = ("pos x", "pos y", "pos z")  # meters
_CAR_HEADINGS = {"gear", "handbrake", "rpm", "speed"}
_MIN_SPEED_M_S = 1.0
_REAL_TIME_TOLERANCE = 0.05


def is_airsim_header(headings: Sequence[str]) -> bool:
    return _CAR_HEADINGS.issubset(headings)


def convert_to_simulated_time(
    path: Path, wall_time_s: np.ndarray, position_m: np.ndarray, speed_m_s: np.ndarray
) -> np.ndarray:
    """Rescale `wall_time_s` so that integrating `speed_m_s` gives the distances between the `position_m` rows.

    The simulation runs slower than real time under a `ClockSpeed` setting, or on a slow machine.
    """
    wall_interval_s = np.diff(wall_time_s)
    distance_m = np.linalg.norm(np.diff(position_m, axis=0), axis=1)
    mean_speed_m_s = np.abs(speed_m_s[1:] + speed_m_s[:-1]) / 2
    is_usable = (mean_speed_m_s > _MIN_SPEED_M_S) & (wall_interval_s > 0) & (distance_m > 0)
    if not is_usable.any():
        logger.warning("%s: its positions show no movement, so AirSim is assumed to have run in real time", path)
        return wall_time_s
    clock_speed = float(np.median(distance_m[is_usable] / mean_speed_m_s[is_usable] / wall_interval_s[is_usable]))
    if abs(clock_speed - 1) < _REAL_TIME_TOLERANCE:
        return wall_time_s
    logger.info("%s: by its positions and speeds, AirSim ran at %.2f times real time", path, clock_speed)
    start_s = np.nanmin(wall_time_s)
    return start_s + (wall_time_s - start_s) * clock_speed
