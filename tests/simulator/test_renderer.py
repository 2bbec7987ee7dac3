from dataclasses import replace

import numpy as np
import pytest

from cloning.driving.camera import CAMERAS, UNITY_RIG
from cloning.driving.vehicle import MODEL_CAR, UNITY_AUTONOMOUS, Vehicle
from cloning.simulator.assets import build_track_assets
from cloning.simulator.track_spec import Band, Section, Surface
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World
from tests.simulator.support import make_short_track


@pytest.fixture(scope="module")
def red_line_track():
    """Return a track with a black road and a red line 2 m to the right of its center."""
    section = Section(0, Surface((0, 0, 0), 0), (), (Band(1.9, 2.1, (255, 0, 0), 0),))
    return replace(make_short_track(), route=make_track("lake").route, sections=(section,))


@pytest.mark.parametrize("rig", [UNITY_RIG, UNITY_AUTONOMOUS.rig])
def test_renderer_draws_a_road_line_where_the_rig_projects_it(red_line_track, rig):
    world = World(red_line_track, vehicle=Vehicle(rig))
    for camera in CAMERAS:
        frame = world.render_frame(camera).astype(int)
        for column, row in rig.project_ground_points(np.full(3, 2 - rig.get_offset_m(camera)), np.array([4.0, 6, 9])):
            red_columns = np.flatnonzero(frame[round(row), :, 0] - frame[round(row), :, 1] > 90)
            assert red_columns.mean() == pytest.approx(column, abs=1.5)


def test_renderer_uses_the_frame_shape_of_a_fisheye_rig():
    frame = World(make_short_track(), vehicle=MODEL_CAR).render_frame()
    assert frame.shape == (*MODEL_CAR.rig.frame_shape, 3)
    assert frame.std() > 10


def test_renderer_output_depends_only_on_the_pose():
    world = World(make_short_track())
    start_frame = world.render_frame()
    world.teleport_car(90)
    assert np.abs(world.render_frame() - start_frame.astype(int)).mean() > 3
    build_track_assets.cache_clear()
    assert np.array_equal(World(make_short_track()).render_frame(), start_frame)


def test_renderer_darkens_dusk_and_hides_the_distance_in_fog():
    day_frame = World(make_track("random:5")).render_frame()
    dusk_frame = World(make_track("random:5", dusk=True)).render_frame()
    fog_frame = World(make_track("random:5", fog=True)).render_frame()
    assert dusk_frame.mean() < 0.7 * day_frame.mean()
    assert fog_frame[:55].std() < 0.5 * day_frame[:55].std()
