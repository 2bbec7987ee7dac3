"""The throttle controller, which holds a target speed at any frame rate.

In recordings, the Unity car gains about 11 mph per second at full throttle, and drag removes a tenth of its speed per
second. The gains are tuned for that car, with margin for half or double its power and for 0.3 s of delay.
"""

import math

BRAKE_LATCH_MPH = 5.0  # brakes that are on as the car slows through this speed stay on until the next negative throttle

FEEDFORWARD_GAIN = 0.009  # throttle per mph of target speed
PROPORTIONAL_GAIN = 0.15  # throttle per mph of error
INTEGRAL_GAIN = 0.1  # throttle per mph-second of error
MAX_INTEGRATED_ERROR_MPH = 1.5  # the integral term compensates for slopes; the proportional term handles a launch
MAX_STEP_S = 0.25  # a gap between frames carries no information about the slope

SLOWDOWN_STEERING_THRESHOLD = 0.3  # about the steering for the lake track's tightest curve
FULL_LOCK_SPEED_FRACTION = 0.5

COASTING_BAND_MPH = 1.0
BRAKE_GAIN = 0.008  # brake per mph of excess speed
MAX_BRAKE = 0.03  # 0.05 is hard braking
MIN_BRAKING_MPH = BRAKE_LATCH_MPH + 3  # the margin covers commands that are still in transit
BRAKE_RELEASE_THROTTLE = -0.001
BRAKE_RELEASE_WINDOW_S = 0.5

STOPPING_THROTTLE = -0.25  # below BRAKE_LATCH_MPH, a negative throttle selects reverse gear instead of braking
STOPPED_MPH = 0.7


class SpeedController:
    """A PI controller with a feedforward term. `target_mph` may be changed at any time, and 0 stops the car."""

    def __init__(self, target_mph: float) -> None:
        self.target_mph = target_mph
        self.reset()

    def reset(self) -> None:
        self.integral_term = 0.0
        self._release_window_s = 0.0  # the remaining time in which recent braking may latch
        self._min_speed_mph = math.inf  # since the target became 0

    def compute_throttle(self, speed_mph: float, steering: float, elapsed_s: float, gain_scale: float = 1.0) -> float:
        """Return throttle in -1..1.

        `elapsed_s` is the time since the previous call. `gain_scale` above 1 tracks the target more tightly.
        """
        if self.target_mph <= 0:
            return self._compute_stopping_throttle(speed_mph)
        self._min_speed_mph = math.inf
        step_s = clamp_time_step(elapsed_s)
        setpoint_mph = self.target_mph * _compute_speed_fraction(steering)
        error_mph = setpoint_mph - speed_mph

        demand = FEEDFORWARD_GAIN * setpoint_mph + gain_scale * PROPORTIONAL_GAIN * error_mph + self.integral_term
        is_unsaturated = demand < 1 if error_mph > 0 else demand > 0
        if is_unsaturated:  # prevents integral windup
            clamped_error_mph = min(max(error_mph, -MAX_INTEGRATED_ERROR_MPH), MAX_INTEGRATED_ERROR_MPH)
            self.integral_term += INTEGRAL_GAIN * clamped_error_mph * step_s

        excess_mph = speed_mph - max(setpoint_mph + COASTING_BAND_MPH / gain_scale, MIN_BRAKING_MPH)
        if demand <= 0 and excess_mph > 0:
            self._release_window_s = BRAKE_RELEASE_WINDOW_S
            return -gain_scale * min(BRAKE_GAIN * excess_mph, MAX_BRAKE)
        if self._release_window_s > 0:
            self._release_window_s -= step_s
            if speed_mph <= BRAKE_LATCH_MPH:  # a crash or a gap between frames took the car through the margin
                return BRAKE_RELEASE_THROTTLE
        return min(max(demand, 0.0), 1.0)

    def _compute_stopping_throttle(self, speed_mph: float) -> float:
        self.integral_term = 0.0
        if speed_mph > BRAKE_LATCH_MPH:
            self._min_speed_mph = speed_mph
            self._release_window_s = BRAKE_RELEASE_WINDOW_S
            return -MAX_BRAKE
        # The reported speed is unsigned, so reverse gear is disengaged permanently once the speed stops decreasing.
        if STOPPED_MPH < speed_mph <= self._min_speed_mph:
            self._min_speed_mph = speed_mph
            return STOPPING_THROTTLE
        self._min_speed_mph = 0.0
        return 0.0


def clamp_time_step(elapsed_s: float) -> float:
    return min(max(elapsed_s, 0.0), MAX_STEP_S)


def _compute_speed_fraction(steering: float) -> float:
    """Return the fraction of the target speed to hold at `steering`. It falls linearly beyond the threshold."""
    excess_steering = max(0.0, min(abs(steering), 1.0) - SLOWDOWN_STEERING_THRESHOLD)
    sharpness = excess_steering / (1 - SLOWDOWN_STEERING_THRESHOLD)
    return 1 - sharpness * (1 - FULL_LOCK_SPEED_FRACTION)
