"""The `Pilot` protocol that the bridge, replay and the simulator drive with, and two basic implementations."""

import math
from typing import Protocol

import numpy as np

# The lane return test starts the car in the wrong lane this many times, and allows this long for each return.
LANE_RETURN_TRIAL_COUNT = 10
LANE_RETURN_TIMEOUT_S = 5.0


class Pilot(Protocol):
    """A steering policy. `target_mph` and `rows_read` are optional attributes; see the functions below."""

    def steer(self, frame: np.ndarray, speed_mph: float) -> float:
        """Return steering in -1..1, positive to the right, for a raw RGB `frame` (height x width x 3, uint8)."""
        ...

    def reset(self) -> None:
        """Discard the state from previous frames, because the car has been moved."""
        ...


def get_target_speed(pilot: Pilot) -> float | None:
    """Return the `target_mph` that `pilot` chose at its latest frame, or None if that is absent or not finite."""
    target_mph = getattr(pilot, "target_mph", None)
    if target_mph is None or not math.isfinite(target_mph):
        return None
    return float(target_mph)


def get_rows_read(pilot: Pilot) -> range | None:
    """Return the frame rows that `pilot` declares as its input, or None. Replay renders only those rows."""
    return getattr(pilot, "rows_read", None)


class ZeroSteeringPilot:
    """The zero-steering baseline, which every model should outperform."""

    def steer(self, frame: np.ndarray, speed_mph: float) -> float:
        return 0.0

    def reset(self) -> None:
        pass


class MirroredPilot:
    """Runs `pilot` on horizontally flipped frames, and reflects its steering about `steering_bias`."""

    def __init__(self, pilot: Pilot, steering_bias: float = 0.0) -> None:
        self._pilot = pilot
        self._steering_bias = steering_bias
        self.rows_read = get_rows_read(pilot)

    def steer(self, frame: np.ndarray, speed_mph: float) -> float:
        return 2 * self._steering_bias - self._pilot.steer(np.fliplr(frame).copy(), speed_mph)

    def reset(self) -> None:
        self._pilot.reset()


def is_frame_independent(pilot: Pilot) -> bool:
    """Return whether rendering can be skipped for `pilot`. A subclass of the baseline may read its frames."""
    return type(pilot) is ZeroSteeringPilot
