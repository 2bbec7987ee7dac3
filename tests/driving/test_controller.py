import numpy as np
import pytest

from cloning.driving.controller import VehicleController
from cloning.driving.pilot import ZeroSteeringPilot
from cloning.driving.speed_controller import BRAKE_LATCH_MPH
from cloning.errors import CloningError
from tests.driving.support import TICK_S, FakeCar


def drive_toward_wall(car, duration_s, wall_m, steering=0.4, target_mph=15):
    """Return the steering, throttle, speed and position at each tick. As in Unity, the reported speed is unsigned."""
    controller = VehicleController(ZeroSteeringPilot())
    position_m = 0.0
    rows = []
    for _ in range(round(duration_s / TICK_S)):
        command = controller.compute_command(steering, abs(car.speed_mph), target_mph, TICK_S)
        car.apply_throttle(command.throttle)
        position_m += car.speed_mph * 0.447 * TICK_S
        if position_m >= wall_m:
            position_m = wall_m
            car.speed_mph = min(car.speed_mph, 0.0)
        rows.append((command.steering, command.throttle, car.speed_mph, position_m))
    return np.array(rows).T


def test_controller_reverses_a_stuck_car_on_opposite_lock_and_retries(caplog):
    steering, throttle, speed_mph, position_m = drive_toward_wall(FakeCar(), 30, wall_m=0)
    reverse_ticks = np.flatnonzero(throttle < 0)
    assert 2 < reverse_ticks[0] * TICK_S < 3
    assert steering[reverse_ticks[0]] == -1
    assert set(steering[reverse_ticks]) == {-1, 0, 1}  # later attempts vary the lock
    assert position_m.min() < -2.5
    assert speed_mph.min() > -BRAKE_LATCH_MPH
    assert np.all(steering[throttle > 0] == 0.4)
    assert speed_mph.max() > 3
    assert caplog.text.count("stuck") >= 3


@pytest.mark.parametrize(("car", "target_mph"), [(FakeCar(6, slope=4), 15), (FakeCar(), 1), (FakeCar(), 0)])
def test_controller_does_not_reverse_on_a_slow_start_or_a_low_target(caplog, car, target_mph):
    _, throttle, _, _ = drive_toward_wall(car, 20, wall_m=1e9, target_mph=target_mph)
    assert throttle.min() >= 0
    assert "stuck" not in caplog.text


def test_controller_stops_reversing_at_a_zero_target():
    controller = VehicleController(ZeroSteeringPilot())
    while not controller.is_reversing:
        controller.compute_command(0, 0, 15, 0.1)
    assert controller.compute_command(0, 3, 0, 0.1).throttle == 0
    assert controller.compute_command(0, 0, 15, 0.1).throttle == 1


def test_controller_rejects_auto_speed_for_a_pilot_without_a_target():
    with pytest.raises(CloningError, match="speed_mph"):
        VehicleController(ZeroSteeringPilot()).compute_command(0, 0, "auto", 0.1)
