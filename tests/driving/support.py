"""A longitudinal model of the Unity car, for controller tests."""

from cloning.driving.speed_controller import BRAKE_LATCH_MPH

TICK_S = 0.02


class FakeCar:
    """The Unity car's speed dynamics, including the brake latch. `power` and `slope` are in mph per second."""

    def __init__(self, power=11.5, slope=0.0, speed_mph=0.0):
        self.power = power
        self.slope = slope
        self.speed_mph = speed_mph
        self.brake = 0.0

    def apply_throttle(self, throttle):
        """Advance by `TICK_S`."""
        if self.speed_mph > BRAKE_LATCH_MPH:
            self.brake = max(-throttle, 0)
            throttle = max(throttle, 0)
        elif throttle < 0:
            self.brake = 0.0
        braking = 2 + 400 * self.brake if self.brake else 0
        acceleration = self.power * throttle - 0.1 * self.speed_mph - self.slope - braking
        min_speed_mph = 0 if self.brake else -30
        self.speed_mph = min(max(self.speed_mph + acceleration * TICK_S, min_speed_mph), 30.2)
