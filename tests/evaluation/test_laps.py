"""Closed-loop laps and lane-return trials in the built-in simulator."""

import json
import math
from dataclasses import replace

import pytest

from cloning.driving.pilot import ZeroSteeringPilot
from cloning.driving.wire import Command
from cloning.errors import CloningError
from cloning.evaluation.laps import drive_laps, lane_returns
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.scoring import LapScorer
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World
from cloning.steering.pilot import open_model
from tests.evaluation.support import ScriptedPilot
from tests.simulator.support import make_short_track, stub_rendering


class OracleLanePilot:
    """Follows `lane`, whichever lane is scored. It receives the `World` in place of a frame."""

    def __init__(self, lane):
        self._lane = lane

    def steer(self, world, speed_mph):
        expert = ExpertPilot(world)
        expert.swerve_m = world.track.get_lane_offset_m(self._lane) - world.lane_offset_m
        return max(-0.5, min(0.5, expert.compute_steering()))

    def reset(self):
        pass


@pytest.fixture
def world_as_frame(monkeypatch):
    """Pass the `World` itself as each frame."""
    stub_rendering(monkeypatch)
    monkeypatch.setattr(World, "render_frame", lambda world: world)


def test_drive_laps_with_expert_holds_requested_speed(world_as_frame):
    track = make_short_track()
    score = drive_laps(None, track, laps=2, speed_mph=30, delay_ms=100)
    assert score.passed
    assert (score.laps, score.departures) == (2, 0)
    assert score.lap_time_s == pytest.approx(track.route.length_m / 13.4, rel=0.08)
    assert score.mean_cross_track_m < score.max_cross_track_m < 0.5
    assert json.loads(json.dumps(score.as_dict()))["passed"]


def test_drive_laps_counts_reports_and_resets_each_departure(world_as_frame):
    moments = []
    reset_indices = []
    pilot = ZeroSteeringPilot()
    pilot.reset = lambda: reset_indices.append(len(moments))
    score = drive_laps(pilot, make_short_track(), speed_mph=30, watcher=moments.append)
    assert (score.passed, score.laps, score.lap_time_s) == (False, 0, None)
    assert score.departures == sum(moment.failed for moment in moments) == len(reset_indices) - 1
    assert score.departures > 3


def test_lap_scorer_finishes_when_car_stalls(world_as_frame):
    world = World(make_short_track())
    scorer = LapScorer(world, laps=1)
    while not scorer.is_finished:
        world.send_command(Command(0, 0))
        scorer.advance_frame(None, 0)
    score = scorer.compute_score()
    assert score.stalled
    assert not score.passed


def test_drive_laps_rejects_nan_steering(world_as_frame):
    with pytest.raises(CloningError, match="steered nan"):
        drive_laps(ScriptedPilot([math.nan]), make_short_track())


@pytest.mark.parametrize(("name", "value"), [("laps", 0), ("speed_mph", 0), ("delay_ms", -1)])
def test_drive_laps_rejects_out_of_range_option(name, value):
    with pytest.raises(CloningError, match=f"`{name}`"):
        drive_laps(None, make_short_track(), **{name: value})


def test_drive_laps_rejects_auto_speed_for_pilot_without_target(world_as_frame):
    with pytest.raises(CloningError, match="does not choose its speed"):
        drive_laps(ZeroSteeringPilot(), make_short_track(), speed_mph="auto")


@pytest.mark.parametrize(
    ("driven_lane", "expected_laps", "expected_returns"), [("left", 1, 10), (None, 0, 0), ("right", 0, 0)]
)
def test_drive_laps_counts_only_laps_in_requested_lane(world_as_frame, driven_lane, expected_laps, expected_returns):
    score = drive_laps(OracleLanePilot(driven_lane), make_short_track(), lane="left")
    assert (score.laps, score.departures) == (expected_laps, 0)
    assert score.out_of_lane_s == pytest.approx(0 if expected_laps else score.time_s, abs=3)
    assert lane_returns(OracleLanePilot(driven_lane), make_short_track(), "left") == expected_returns


@pytest.mark.parametrize("lane", ["left", "right"])
def test_drive_laps_on_switchbacks_rewards_speed_control(world_as_frame, lane):
    auto_score, slow_score, fast_score = (
        drive_laps(None, "switchbacks", speed_mph=speed_mph, lane=lane) for speed_mph in ("auto", 17, 25)
    )
    assert auto_score.passed
    assert slow_score.passed
    assert fast_score.departures
    assert auto_score.lap_time_s < 0.8 * slow_score.lap_time_s
    infinite_grip_track = replace(make_track("switchbacks"), grip_m_s2=math.inf)
    assert drive_laps(None, infinite_grip_track, speed_mph=25, lane=lane).passed


@pytest.mark.slow
def test_drive_laps_passes_lake_with_model_trained_in_unity(real_data_directory):
    model = open_model(real_data_directory / "models" / "steven" / "model.h5")
    assert drive_laps(model.pilot(), "lake", speed_mph=30).passed
