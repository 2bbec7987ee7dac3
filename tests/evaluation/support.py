"""Pilots and models with known behavior, for evaluation tests."""

import json

import numpy as np

from cloning.models.metadata import FORMAT_VERSION, METADATA_KEY, ModelMetadata
from cloning.simulator.world import World
from tests.model_files import FRAME_SHAPE, make_layer, make_sequential, write_h5
from tests.simulator.support import stub_rendering
from tests.synthetic_road import LanePilot, render_road_frame

LANE_OFFSET_PX = 30  # from the road's center to the right lane's, in the image row that `LanePilot` reads


class ScriptedPilot:
    """Returns the values of `steering` in order, whatever the frame."""

    def __init__(self, steering):
        self._steering = iter(steering)

    def steer(self, frame, speed_mph):
        return next(self._steering)

    def reset(self):
        pass


class NearestLanePilot:
    """Follows whichever lane is nearer, as a model that was trained with plain horizontal flips does."""

    def steer(self, frame, speed_mph):
        aims_px = (-LANE_OFFSET_PX, LANE_OFFSET_PX)
        return min((LanePilot(aim_px).steer(frame, speed_mph) for aim_px in aims_px), key=abs)

    def reset(self):
        pass


def create_right_lane_pilot():
    return LanePilot(LANE_OFFSET_PX)


def stub_camera_frame(monkeypatch):
    """Replace the simulator's frames by one fixed frame, for models whose output does not depend on it."""
    frame = render_road_frame()
    stub_rendering(monkeypatch)
    monkeypatch.setattr(World, "render_frame", lambda *_: frame)


def write_constant_model(path, steering, **metadata_fields):
    """Write a model that outputs `steering` for every frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    layers = [make_layer("GlobalAveragePooling2D"), make_layer("Dense", units=1)]
    weights = {"dense": [np.zeros((3, 1)), np.full(1, steering)]}
    metadata = ModelMetadata(format_version=FORMAT_VERSION, task="steering", **metadata_fields)
    attributes = {METADATA_KEY: json.dumps(metadata.to_dict())}
    return write_h5(path, make_sequential(layers, FRAME_SHAPE), weights, **attributes)
