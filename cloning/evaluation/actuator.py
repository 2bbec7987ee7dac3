"""The steering actuator of closed-loop replay: a transport delay, followed by a first-order lag."""

from typing import NamedTuple

from cloning.driving.vehicle import Vehicle


class _PendingCommand(NamedTuple):
    remaining_delay_s: float
    command: float


class SteeringActuator:
    """The front wheels. `delay_s` adds to the vehicle's steering delay."""

    def __init__(self, vehicle: Vehicle, steering: float, delay_s: float = 0.0) -> None:
        self.steering = steering
        self._vehicle = vehicle
        self._active_command = steering
        self._delay_s = delay_s + vehicle.steering_delay_s
        self._pending_commands: list[_PendingCommand] = []

    def apply_command(self, command: float, duration_s: float) -> float:
        """Queue `command`, advance by `duration_s`, and return the steering at the midpoint of that interval."""
        self._pending_commands.append(_PendingCommand(self._delay_s, command))
        midpoint_steering, _ = self._predict_state(duration_s / 2)
        self.steering, self._active_command = self._predict_state(duration_s)
        self._pending_commands = [
            _PendingCommand(pending.remaining_delay_s - duration_s, pending.command)
            for pending in self._pending_commands
            if pending.remaining_delay_s > duration_s
        ]
        return midpoint_steering

    def _predict_state(self, duration_s: float) -> tuple[float, float]:
        """Return the steering and the active command after `duration_s`."""
        steering = self.steering
        command = self._active_command
        elapsed_s = 0.0
        for remaining_delay_s, next_command in self._pending_commands:
            if remaining_delay_s > duration_s:
                break
            if remaining_delay_s > elapsed_s:
                steering = self._vehicle.apply_steering_lag(steering, command, remaining_delay_s - elapsed_s)
            command = next_command
            elapsed_s = remaining_delay_s
        return self._vehicle.apply_steering_lag(steering, command, duration_s - elapsed_s), command
