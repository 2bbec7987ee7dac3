"""The per-frame record that replay and the simulator pass to callbacks, such as video writers and reports."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Moment:
    """The state of a drive at one frame."""

    frame: np.ndarray  # the RGB image that the pilot received
    time_s: float
    speed_mph: float | None
    steering: float | None  # the pilot's output
    human_steering: float | None = None  # the recorded steering or, in the simulator, the expert's
    distance_m: float = 0.0  # along the route
    offset_m: float = 0.0  # to the right of the recorded path or the lane center
    position_m: tuple[float, float] | None = None  # map coordinates in the simulator
    failed: bool = False  # whether an intervention or a departure starts at this frame
    row: int | None = None  # the row number in the recording


type MomentCallback = Callable[[Moment], None]
