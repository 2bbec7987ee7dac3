import math

import pytest

from cloning.driving.vehicle import UNITY
from cloning.driving.wire import Command
from cloning.simulator.physics import CarState


def make_car(**state):
    return CarState(UNITY, 0, 0, 0, **state)


def hold_command(car, command, duration_s, grade=0.0):
    """Apply `command` to `car` for `duration_s`, and return `car`."""
    for _ in range(round(duration_s * 50)):
        car.apply_command(command, grade, 0.02)
    return car


def test_car_reaches_a_top_speed_of_30_mph():
    assert hold_command(make_car(), Command(0, 1), 10).speed_mph == pytest.approx(30)


def test_car_is_slower_uphill():
    uphill_car = hold_command(make_car(), Command(0, 0.2), 5, grade=0.05)
    level_car = hold_command(make_car(), Command(0, 0.2), 5)
    assert uphill_car.speed_mph < level_car.speed_mph


def test_car_brake_latches_until_the_next_negative_throttle():
    car = make_car(speed_m_s=10)
    while car.speed_mph > 5:
        hold_command(car, Command(0, -0.05), 0.02)
    assert hold_command(car, Command(0, 1), 2).speed_mph == 0
    hold_command(car, Command(0, -0.001), 0.02)
    assert hold_command(car, Command(0, 1), 2).speed_mph > 15


def test_car_steering_follows_the_command_with_a_first_order_lag():
    assert hold_command(make_car(), Command(1, 0), 0.1).steering == pytest.approx(1 - 1 / math.e)


def test_car_follows_a_circle_at_constant_steering():
    car = hold_command(make_car(speed_m_s=10, steering=0.5), Command(0.5, 0.2), 3)
    radius_m = 1 / UNITY.steering_to_curvature(0.5)
    assert math.hypot(car.x_m - radius_m, car.y_m) == pytest.approx(radius_m, abs=0.01)
