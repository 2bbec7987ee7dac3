import numpy as np
import pytest

from cloning.evaluation.probe import add_shifted_frames, describe_collapse, describe_head
from tests.synthetic_road import LanePilot, render_road_frame


@pytest.mark.parametrize(
    ("steering", "expected"), [([0.1, 0.1], "is constant"), ([1.5, 3.0], "is constant"), ([0.1, 0.12], "nearly")]
)
def test_describe_collapse_names_constant_output(steering, expected):
    assert expected in describe_collapse(np.array(steering))


def test_describe_collapse_accepts_working_pilot_on_straight_road():
    frames = add_shifted_frames(render_road_frame()[None])
    assert describe_collapse(np.array([LanePilot().steer(frame, 0) for frame in frames])) is None


def test_describe_head_states_measured_outputs():
    assert "a constant 20.0 mph" in describe_head("speed", np.full(3, 20.0), None)
    text = describe_head("throttle", np.array([0.2, 0.4]), np.array([0.2, 0.3]))
    assert "0.20 to 0.40" in text
    assert "by 0.050" in text
