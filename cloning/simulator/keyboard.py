"""Emulates arrow-key steering, for recordings that resemble those of a human with a keyboard."""

import math

from cloning.simulator.clocks import FRAME_HZ

AXIS_RATE_PER_S = 3.0  # the rate at which Unity's steering axis follows a key
KEY_PRESS_THRESHOLD = 0.45  # accumulated error, in steering units times frames


class KeyboardEmulator:
    """Converts continuous steering into key presses: zero most of the time, with short ramps."""

    def __init__(self) -> None:
        self._axis = 0.0
        self._accumulated_error = 0.0

    def quantize_steering(self, steering: float) -> float:
        """Advance by one frame, and return the axis value. Its mean over time follows `steering`."""
        self._accumulated_error += steering - self._axis
        step = AXIS_RATE_PER_S / FRAME_HZ
        # The axis also takes time to return to 0, so the key is released before the error reaches 0.
        is_key_held = self._axis * self._accumulated_error > abs(self._axis) ** 3 / (2 * step)
        is_new_press = self._axis == 0 and abs(self._accumulated_error) > KEY_PRESS_THRESHOLD
        if is_key_held or is_new_press:
            self._axis = min(max(self._axis + math.copysign(step, self._accumulated_error), -1.0), 1.0)
        else:
            magnitude = max(abs(self._axis) - step, 0.0)
            self._axis = round(math.copysign(magnitude, self._axis), 6) + 0.0  # adding 0.0 converts -0.0 to 0.0
        return self._axis
