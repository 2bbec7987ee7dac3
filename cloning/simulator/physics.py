"""Vehicle dynamics: the Unity car's throttle, brakes and steering on a kinematic bicycle model."""

import math
from dataclasses import dataclass

from cloning.driving.speed_controller import BRAKE_LATCH_MPH
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH, Vehicle
from cloning.driving.wire import Command

BRAKE_GAIN_M_S2 = 120.0  # per unit of negative throttle, so 0.05 is hard braking
MAX_BRAKING_M_S2 = 9.0
GRAVITY_M_S2 = 9.81


@dataclass
class CarState:
    """The dynamic state of a car. The position is that of the center of the rear axle."""

    vehicle: Vehicle
    x_m: float
    y_m: float
    heading_rad: float
    speed_m_s: float = 0.0
    steering: float = 0.0  # the actual position in -1..1, which lags the command
    brake: float = 0.0

    @property
    def speed_mph(self) -> float:
        return self.speed_m_s / METERS_PER_SECOND_PER_MPH

    def get_point_ahead(self, distance_m: float) -> tuple[float, float]:
        return self.x_m + distance_m * math.sin(self.heading_rad), self.y_m + distance_m * math.cos(self.heading_rad)

    def apply_command(self, command: Command, grade: float, elapsed_s: float, grip_m_s2: float = math.inf) -> None:
        """Integrate the state over one time step of `elapsed_s`."""
        self._update_speed(command.throttle, grade, elapsed_s)
        self._update_pose(command.steering, elapsed_s, grip_m_s2)

    def _update_speed(self, throttle: float, grade: float, elapsed_s: float) -> None:
        vehicle = self.vehicle
        engine_throttle = max(throttle, 0.0)
        # As in Unity, the brake changes only above the latch speed, or on a negative throttle, which is reverse gear.
        if self.speed_mph > BRAKE_LATCH_MPH:
            self.brake = max(-throttle, 0.0)
        elif throttle < 0:
            self.brake = 0.0
            engine_throttle = throttle
        braking_m_s2 = min(BRAKE_GAIN_M_S2 * self.brake, MAX_BRAKING_M_S2)
        engine_m_s2 = 0.0 if self.brake else vehicle.engine_m_s2 * engine_throttle
        acceleration_m_s2 = engine_m_s2 - braking_m_s2 - vehicle.drag_per_s * self.speed_m_s - GRAVITY_M_S2 * grade
        top_speed_m_s = vehicle.top_speed_mph * METERS_PER_SECOND_PER_MPH
        self.speed_m_s = min(max(self.speed_m_s + acceleration_m_s2 * elapsed_s, 0.0), top_speed_m_s)

    def _update_pose(self, steering_command: float, elapsed_s: float, grip_m_s2: float) -> None:
        self.steering = self.vehicle.apply_steering_lag(self.steering, steering_command, elapsed_s)
        distance_m = self.speed_m_s * elapsed_s
        max_curvature = grip_m_s2 / max(self.speed_m_s**2, 1e-9)  # beyond it, the tires slide and the car understeers
        curvature = min(max(float(self.vehicle.steering_to_curvature(self.steering)), -max_curvature), max_curvature)
        half_turn_rad = curvature * distance_m / 2
        self.heading_rad += half_turn_rad
        self.x_m, self.y_m = self.get_point_ahead(distance_m)
        self.heading_rad += half_turn_rad
