from collections import deque

import numpy as np
import pytest

from cloning.driving.speed_controller import SpeedController
from tests.driving.support import TICK_S, FakeCar


def simulate_speeds(controller, car, duration_s, ticks_per_frame=2, delay_ticks=5, steering=0.0):
    """Return the speed of `car` at each tick under `controller`."""
    delayed_throttles = deque([0.0] * delay_ticks)
    throttle = 0.0
    speeds_mph = []
    for tick in range(round(duration_s / TICK_S)):
        if tick % ticks_per_frame == 0:
            throttle = controller.compute_throttle(abs(car.speed_mph), steering, ticks_per_frame * TICK_S)
        delayed_throttles.append(throttle)
        car.apply_throttle(delayed_throttles.popleft())
        speeds_mph.append(car.speed_mph)
    return np.array(speeds_mph)


@pytest.mark.parametrize("target_mph", [9, 15, 30])
@pytest.mark.parametrize("power", [6, 11.5, 22])
@pytest.mark.parametrize(("ticks_per_frame", "delay_ticks"), [(1, 0), (5, 10)])
def test_speed_controller_holds_the_target_at_any_engine_power(target_mph, power, ticks_per_frame, delay_ticks):
    speeds_mph = simulate_speeds(SpeedController(target_mph), FakeCar(power), 25, ticks_per_frame, delay_ticks)
    assert np.abs(speeds_mph[-250:] - target_mph).max() < 0.25
    assert speeds_mph.max() < target_mph + 4


@pytest.mark.parametrize("slope", [-4, 4])
def test_speed_controller_holds_the_target_on_a_slope(slope):
    speeds_mph = simulate_speeds(SpeedController(15), FakeCar(slope=slope), 25)
    assert np.abs(speeds_mph[-250:] - 15).max() < 2


def test_speed_controller_is_insensitive_to_the_frame_rate():
    high_rate_mph = simulate_speeds(SpeedController(15), FakeCar(slope=3), 10, ticks_per_frame=1, delay_ticks=0)
    low_rate_mph = simulate_speeds(SpeedController(15), FakeCar(slope=3), 10, ticks_per_frame=5, delay_ticks=0)
    assert np.abs(high_rate_mph - low_rate_mph).max() < 0.5


def test_speed_controller_has_no_integral_windup_while_the_car_is_blocked():
    controller = SpeedController(15)
    assert {controller.compute_throttle(0.0, 0.0, 0.05) for _ in range(1200)} == {1.0}
    assert simulate_speeds(controller, FakeCar(), 15).max() < 16.5


def test_speed_controller_slows_only_at_large_steering():
    assert simulate_speeds(SpeedController(20), FakeCar(), 20, steering=0.2)[-1] == pytest.approx(20, abs=0.2)
    assert 10 < simulate_speeds(SpeedController(20), FakeCar(), 20, steering=-0.8)[-1] < 15


def test_speed_controller_slows_below_the_latch_speed_without_latching():
    speeds_mph = simulate_speeds(SpeedController(4), FakeCar(speed_mph=30), 30, delay_ticks=10)
    assert speeds_mph[-1] == pytest.approx(4, abs=0.3)


def test_speed_controller_releases_brakes_that_a_crash_latched():
    controller = SpeedController(9)
    car = FakeCar(speed_mph=25)
    simulate_speeds(controller, car, 0.3, delay_ticks=0)
    assert car.brake
    car.speed_mph = 0.0
    assert simulate_speeds(controller, car, 15, delay_ticks=0)[-1] == pytest.approx(9, abs=0.3)


def test_speed_controller_stops_at_a_zero_target_and_resumes():
    controller = SpeedController(0)
    car = FakeCar(speed_mph=30)
    speeds_mph = simulate_speeds(controller, car, 8)
    assert np.abs(speeds_mph[-100:]).max() < 0.7
    assert speeds_mph.min() > -0.3
    controller.target_mph = 15
    assert simulate_speeds(controller, car, 15)[-1] == pytest.approx(15, abs=0.3)
