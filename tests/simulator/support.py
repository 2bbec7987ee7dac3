"""A short track and a rendering stub, which make simulator tests fast."""

from dataclasses import replace
from functools import cache

import numpy as np

from cloning.simulator.route import build_route
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World


@cache
def make_short_track():
    """Return a 200 m track with the lake track's appearance."""
    lake = make_track("lake")
    route = build_route([(30, 0, 25), (30, 60, 25), (-30, 60, 25), (-30, 0, 25)])
    landscape = replace(lake.landscape, mounds=())
    return replace(lake, name="short", route=route, sections=lake.sections[:1], landscape=landscape)


def stub_rendering(monkeypatch):
    """Replace every frame with a black 8x8 image, and skip building the track's textures."""
    monkeypatch.setattr(World, "render_frame", lambda *_: np.zeros((8, 8, 3), np.uint8))
    monkeypatch.setattr("cloning.simulator.world.Renderer", lambda *_: None)
