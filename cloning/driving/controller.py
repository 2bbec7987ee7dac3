"""Combines a pilot's steering with speed control, and recovers a stuck car by reversing."""

import logging
import math

from cloning.arguments import Auto
from cloning.driving.pilot import Pilot, get_target_speed
from cloning.driving.speed_controller import BRAKE_RELEASE_THROTTLE, SpeedController, clamp_time_step
from cloning.driving.wire import Command
from cloning.errors import CloningError

logger = logging.getLogger(__name__)

DEFAULT_SPEED_MPH = 15
AUTO_SPEED_GAIN_SCALE = 1.6  # a pilot's target changes continuously, and drops only shortly before a curve

# The car is stuck if it stays below this speed, above this throttle, for this long.
STUCK_MPH = 1.0
STUCK_THROTTLE = 0.5
STUCK_TIMEOUT_S = 2.5

REVERSE_DURATION_S = 2.0
REVERSE_THROTTLE = -0.5
MAX_REVERSE_MPH = 3.5  # safely below the speed at which a negative throttle applies the brakes
RECOVERED_AFTER_S = 5.0  # moving for this long resets the attempt count


class VehicleController:
    """Converts a pilot's steering into commands. A stuck car reverses, and then control returns to the pilot."""

    def __init__(self, pilot: Pilot) -> None:
        self._pilot = pilot
        self._speed_controller = SpeedController(0.0)
        self.reset()

    def reset(self) -> None:
        self._speed_controller.reset()
        self._attempt_count = 0
        self._is_rolling_backward = False
        self._stuck_s = 0.0
        self._moving_s = 0.0
        self._reverse_remaining_s = 0.0
        self._reverse_steering = 0.0

    @property
    def is_reversing(self) -> bool:
        return self._reverse_remaining_s > 0

    def compute_command(self, steering: float, speed_mph: float, target_mph: float | Auto, elapsed_s: float) -> Command:
        """Return the command for one frame. Call it after the pilot's `steer`, which updates an "auto" target.

        `elapsed_s` is the time since the previous call.
        """
        step_s = clamp_time_step(elapsed_s)
        if not target_mph and (self.is_reversing or self._is_rolling_backward):
            self._reverse_remaining_s = 0.0
            self._is_rolling_backward = True
            # The normal stop uses reverse gear, which would accelerate a car that is moving backward.
            return Command(steering, 0.0, is_stop_requested=True)
        self._is_rolling_backward = False
        if self.is_reversing:
            self._reverse_remaining_s -= step_s
            throttle = REVERSE_THROTTLE if speed_mph < MAX_REVERSE_MPH else BRAKE_RELEASE_THROTTLE
            return Command(self._reverse_steering, throttle)

        throttle = self._compute_throttle(steering, speed_mph, target_mph, step_s)
        self._update_timers(speed_mph, throttle, step_s)
        if self._stuck_s > STUCK_TIMEOUT_S:
            self._start_reversing(steering)
        return Command(steering, throttle, is_stop_requested=not target_mph)

    def _compute_throttle(self, steering: float, speed_mph: float, target_mph: float | Auto, step_s: float) -> float:
        controller = self._speed_controller
        if not isinstance(target_mph, str):
            controller.target_mph = target_mph
            return controller.compute_throttle(speed_mph, steering, step_s)
        pilot_target_mph = get_target_speed(self._pilot)
        if pilot_target_mph is None:
            raise CloningError("the pilot does not choose its speed; set `speed_mph` to a number instead of auto")
        controller.target_mph = pilot_target_mph
        controller.integral_term = 0.0  # error that accumulates after one curve would delay braking for the next
        # The pilot's target already allows for the curve, so the steering is passed as 0.
        return controller.compute_throttle(speed_mph, 0.0, step_s, AUTO_SPEED_GAIN_SCALE)

    def _update_timers(self, speed_mph: float, throttle: float, step_s: float) -> None:
        self._stuck_s = self._stuck_s + step_s if speed_mph < STUCK_MPH and throttle > STUCK_THROTTLE else 0.0
        self._moving_s = self._moving_s + step_s if speed_mph >= STUCK_MPH else 0.0
        if self._moving_s > RECOVERED_AFTER_S:
            self._attempt_count = 0

    def _start_reversing(self, steering: float) -> None:
        # In reverse, opposite lock turns the car toward `steering`. Later attempts last longer and vary the lock.
        self._reverse_steering = math.copysign(1, steering) * (-1, 0, 1)[self._attempt_count % 3]
        self._attempt_count += 1
        self._reverse_remaining_s = REVERSE_DURATION_S * min(self._attempt_count, 3) ** 0.5
        self._stuck_s = 0.0
        self._speed_controller.reset()
        logger.warning("the car is stuck; reversing before a retry (attempt %d)", self._attempt_count)
