"""The simulation state: one car on one track, stepped at Unity's physics and frame rates."""

import copy
import math
from collections import deque
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cloning.arguments import Lane
from cloning.driving.vehicle import UNITY_AUTONOMOUS, Vehicle
from cloning.driving.wire import Command
from cloning.errors import CloningError
from cloning.simulator.clocks import FRAME_HZ, PHYSICS_HZ
from cloning.simulator.physics import CarState
from cloning.simulator.renderer import CameraPose, Renderer
from cloning.simulator.route import wrap_angle
from cloning.simulator.track_spec import Track


class _PendingCommand(NamedTuple):
    due_tick: int
    command: Command


class World:
    """A car that starts at rest in `lane`, or on the center line. Commands take effect after `delay_ms`."""

    def __init__(
        self, track: Track, delay_ms: float = 0.0, vehicle: Vehicle = UNITY_AUTONOMOUS, lane: Lane | None = None
    ) -> None:
        vehicle = vehicle.scale_lengths(vehicle.simulator_scale)
        if vehicle.rig is None:
            raise CloningError("the simulator requires a `vehicle` with a camera rig, but its rig is None")
        self.track = track
        self.vehicle = vehicle
        self.rig = vehicle.rig
        self.lane = lane
        self.lane_offset_m = track.get_lane_offset_m(lane)
        self._delay_ms = delay_ms + 1000 * vehicle.steering_delay_s
        self.restart()

    def restart(self, along_m: float = 0.0) -> None:
        """Reset the clock, and put the car at rest at `along_m`."""
        self._tick_count = 0
        self._frame_time = 0.0  # in periods of FRAME_HZ
        self.command = Command(0.0, 0.0)
        self.car = CarState(self.vehicle, 0.0, 0.0, 0.0)
        self.teleport_car(along_m)

    def teleport_car(self, along_m: float, offset_m: float = 0.0, heading_error_rad: float = 0.0) -> None:
        """Move the car to `offset_m` right of its lane center. It keeps its speed, and pending commands are dropped."""
        route = self.track.route
        x_m, y_m = route.to_map_coordinates(along_m, self.lane_offset_m + offset_m)
        heading_rad = route.heading_rad.item(route.get_index(along_m)) + heading_error_rad
        self.car = CarState(self.vehicle, float(x_m), float(y_m), heading_rad, self.car.speed_m_s)
        self.command = Command(0.0, self.command.throttle)
        self._pending_commands: deque[_PendingCommand] = deque()
        self.along_m = along_m  # of the rear axle, accumulated over laps
        self._update_road_coordinates()

    def send_command(self, command: Command, latency_ms: float = 0.0) -> None:
        """Queue the reply to the current frame, which arrived `latency_ms` after that frame was captured."""
        due_tick = self._tick_count + math.ceil((self._delay_ms + latency_ms) * PHYSICS_HZ / 1000)
        clamped = Command(min(max(command.steering, -1.0), 1.0), min(max(command.throttle, -1.0), 1.0))
        self._pending_commands.append(_PendingCommand(due_tick, clamped))

    def advance_frame(self, frame_hz: int = FRAME_HZ) -> None:
        """Run the physics steps up to the next frame."""
        self._frame_time += FRAME_HZ / frame_hz
        route = self.track.route
        grade = route.grade.item(route.get_index(self.along_m)) * math.cos(self.heading_error_rad)
        while self._tick_count < round(self._frame_time * PHYSICS_HZ / FRAME_HZ):
            while self._pending_commands and self._pending_commands[0].due_tick <= self._tick_count:
                self.command = self._pending_commands.popleft().command
            self.car.apply_command(self.command, grade, 1 / PHYSICS_HZ, self.track.grip_m_s2)
            self._tick_count += 1
        self._update_road_coordinates()

    def render_frame(self, camera: str = "center") -> np.ndarray:
        """Return the current RGB frame of `camera`."""
        route = self.track.route
        rear_elevation_m = route.interpolate_column(route.elevation_m, self.along_m)
        front_elevation_m = route.interpolate_column(route.elevation_m, self._front_along_m)
        slope = float(front_elevation_m - rear_elevation_m) / self.vehicle.wheelbase_m
        x_m, y_m = self.car.get_point_ahead(self.rig.ahead_of_axle_m)
        road_elevation_m = float(rear_elevation_m) + slope * self.rig.ahead_of_axle_m
        pose = CameraPose(x_m, y_m, self.car.heading_rad, road_elevation_m, math.atan(slope), self.along_m)
        return self._renderer.render_frame(pose, camera)

    def take_snapshot(self) -> Self:
        """Return a copy of the current state that can be rendered later, or in another thread."""
        snapshot = copy.copy(self)
        snapshot.car = copy.copy(self.car)
        snapshot._renderer = self._renderer  # creates it if needed, so that all snapshots share one
        return snapshot

    @property
    def time_s(self) -> float:
        return self._tick_count / PHYSICS_HZ

    @property
    def heading_error_rad(self) -> float:
        route = self.track.route
        return wrap_angle(self.car.heading_rad - route.heading_rad.item(route.get_index(self.along_m)))

    @property
    def offset_m(self) -> float:
        """The distance of the car's center to the right of its lane center."""
        return sum(self._axle_offsets_m) / 2 - self.lane_offset_m

    @property
    def is_off_road(self) -> bool:
        """Whether any wheel is beyond the road edge."""
        return max(map(abs, self._axle_offsets_m)) + self._wheel_offset_m > self.track.half_width_m

    @property
    def is_out_of_lane(self) -> bool:
        """Whether a lane is set and any wheel is beyond the center line."""
        if not self.lane:
            return False
        side = math.copysign(1, self.lane_offset_m)
        return min(side * offset_m for offset_m in self._axle_offsets_m) < self._wheel_offset_m

    @property
    def _wheel_offset_m(self) -> float:
        """The distance from the center of an axle to a wheel, measured across the road."""
        return self.vehicle.axle_width_m / 2 * abs(math.cos(self.heading_error_rad))

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.track, self.rig)

    def _update_road_coordinates(self) -> None:
        route = self.track.route
        wheelbase_m = self.vehicle.wheelbase_m
        self.along_m, rear_offset_m = route.to_road_coordinates(self.car.x_m, self.car.y_m, self.along_m)
        front_x_m, front_y_m = self.car.get_point_ahead(wheelbase_m)
        self._front_along_m, front_offset_m = route.to_road_coordinates(
            front_x_m, front_y_m, self.along_m + wheelbase_m
        )
        self._axle_offsets_m = (rear_offset_m, front_offset_m)
