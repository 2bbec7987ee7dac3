import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloning.driving.wire import Command
from cloning.errors import CloningError
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World


@given(st.floats(-2000, 4000), st.floats(-5, 5))
def test_route_coordinates_round_trip(along_m, offset_m):
    route = make_track("hills").route
    x_m, y_m = route.to_map_coordinates(along_m, offset_m)
    assert route.to_road_coordinates(x_m, y_m, along_m + 1) == pytest.approx((along_m, offset_m), abs=0.2)


@settings(max_examples=12)
@given(st.integers(0, 2**40))
def test_random_track_is_drivable_at_top_speed(seed):
    world = World(make_track(f"random:{seed}"), delay_ms=60)
    expert = ExpertPilot(world)
    while world.along_m < world.track.route.length_m:
        world.send_command(Command(expert.compute_steering(), 1))
        world.advance_frame()
        assert abs(world.offset_m) < 1


@pytest.mark.parametrize(
    "name",
    ["", "Lake", "random", "random:", "random:-1", "random:1.5", "random:" + "9" * 5000],
    ids=lambda name: name[:12],
)
def test_make_track_rejects_an_unknown_name_and_lists_the_choices(name):
    with pytest.raises(CloningError, match="lake, hills, switchbacks or random:SEED"):
        make_track(name)
