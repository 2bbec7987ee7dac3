"""The expert pilot, which drives from the simulator's ground-truth state instead of from frames."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cloning.driving.speed_limits import apply_braking_limit, compute_cornering_speed
from cloning.simulator.clocks import FRAME_HZ

if TYPE_CHECKING:
    from cloning.simulator.world import World

# The expert aims to reach its lane center this far ahead: a fixed distance plus a travel time.
LOOKAHEAD_M = 5.0
LOOKAHEAD_S = 0.45
# The accelerations of a careful driver.
MAX_LATERAL_M_S2 = 3.0
MAX_DECELERATION_M_S2 = 2.4
SPEED_PREVIEW_S = 0.6  # about the response time of the speed controller


class ExpertPilot:
    """A `Pilot` that follows the road's curvature, corrects its lateral offset, and slows before curves."""

    def __init__(self, world: "World") -> None:
        self._world = world
        self.swerve_m = 0.0  # the target offset to the right of the lane center

    @property
    def target_mph(self) -> float:
        world = self._world
        along_m = world.along_m + np.array([0, SPEED_PREVIEW_S * world.car.speed_m_s])
        return float(world.track.route.interpolate_column(self._speed_limits_mph, along_m).min())

    def compute_steering(self) -> float:
        """Return feedforward steering for the road's curvature, plus a pure-pursuit correction."""
        world = self._world
        route = world.track.route
        speed_m_s = world.car.speed_m_s
        latency_s = world.vehicle.steering_delay_s + world.vehicle.steering_lag_s + 0.5 / FRAME_HZ
        route_index = route.get_index(world.along_m + speed_m_s * latency_s)
        lane_curvature = self._to_lane_curvature(route.curvature.item(route_index))
        lookahead_m = LOOKAHEAD_M + LOOKAHEAD_S * speed_m_s
        predicted_error_m = world.offset_m - self.swerve_m + lookahead_m * math.sin(world.heading_error_rad)
        correction = -2 * predicted_error_m / lookahead_m**2
        return min(max(float(world.vehicle.curvature_to_steering(lane_curvature + correction)), -1.0), 1.0)

    def steer(self, frame: np.ndarray, speed_mph: float) -> float:
        return self.compute_steering()

    def reset(self) -> None:
        pass

    @cached_property
    def _speed_limits_mph(self) -> np.ndarray:
        """The safe speed at each route point."""
        route = self._world.track.route
        curvature = np.tile(self._to_lane_curvature(route.curvature), 2)  # two laps, so braking wraps around the start
        limit_mph = np.minimum(compute_cornering_speed(MAX_LATERAL_M_S2, curvature), self._world.vehicle.top_speed_mph)
        along_m = np.arange(len(curvature)) * route.step_m
        return apply_braking_limit(limit_mph, along_m, MAX_DECELERATION_M_S2)[: len(route.curvature)]

    def _to_lane_curvature[Curvature: (float, np.ndarray)](self, center_curvature: Curvature) -> Curvature:
        return center_curvature / (1 - center_curvature * self._world.lane_offset_m)
