import pytest

from cloning.driving.wire import Command
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World
from tests.simulator.support import make_short_track


@pytest.mark.parametrize(("delay_ms", "frame_count"), [(0, 1), (100, 2), (300, 5)])
def test_world_applies_a_command_after_its_delay(delay_ms, frame_count):
    world = World(make_short_track(), delay_ms)
    world.send_command(Command(1, 0))
    for _ in range(frame_count):
        assert world.car.steering == 0
        world.advance_frame()
    assert world.car.steering > 0


@pytest.mark.parametrize(
    ("offset_m", "heading_error_rad", "expected"), [(3.7, 0, False), (3.8, 0, True), (-3.8, 0, True), (3.4, 0.2, True)]
)
def test_world_is_off_road_when_any_wheel_crosses_the_edge(offset_m, heading_error_rad, expected):
    world = World(make_track("lake"))
    world.teleport_car(5, offset_m, heading_error_rad)
    assert world.is_off_road is expected
