"""Snapshot tests for the tracks. Published scores are comparable only while the tracks stay unchanged.

Do not fix a failure by updating the snapshot: give the changed track a new name.
"""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from cloning.simulator.tracks import make_track
from cloning.simulator.world import World

SNAPSHOT = json.loads(Path(__file__).with_name("frozen_tracks.json").read_text())


def measure_geometry(track_name):
    """Return the track's length, half width, minimum radius and shadow strength, and eight points on its route."""
    track = make_track(track_name)
    route = track.route
    along_m = np.linspace(0, route.length_m, 8, endpoint=False)
    min_radius_m = 1 / np.abs(route.curvature).max()
    scalars = [route.length_m, track.half_width_m, min_radius_m, 100 * track.lighting.shadow_strength]
    elevation_m = route.interpolate_column(route.elevation_m, along_m)
    return np.concatenate([scalars, *route.to_map_coordinates(along_m), elevation_m])


def measure_appearance(track_name):
    """Return the mean colors of six blocks of the frame, and its standard deviation, at twelve positions."""
    world = World(make_track(track_name))
    statistics = []
    for along_m in np.linspace(0, world.track.route.length_m, 12, endpoint=False):
        world.teleport_car(along_m)
        frame = world.render_frame()[40:136]
        statistics += [*cv2.resize(frame, (3, 2), interpolation=cv2.INTER_AREA).ravel(), frame.std()]
    return np.array(statistics)


@pytest.mark.parametrize("track_name", SNAPSHOT["geometry"])
def test_track_geometry_matches_the_snapshot(track_name):
    np.testing.assert_allclose(measure_geometry(track_name), SNAPSHOT["geometry"][track_name], atol=0.02)


@pytest.mark.parametrize("track_name", SNAPSHOT["look"])
def test_track_appearance_matches_the_snapshot(track_name):
    difference = np.abs(measure_appearance(track_name) - SNAPSHOT["look"][track_name])
    assert difference.max() < 4
    assert difference.mean() < 1
