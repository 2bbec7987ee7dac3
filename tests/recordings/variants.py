"""Helpers that simulate a weaving drive and write modified copies of it."""

from dataclasses import replace

import numpy as np

from cloning.driving.vehicle import Vehicle
from cloning.driving.wire import Command
from cloning.files.images import encode_jpeg, read_rgb
from cloning.recordings.reader import read_recording
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.world import World
from tests.recordings.support import format_timestamp, write_lines
from tests.simulator.support import make_short_track

WEAVING_ROW_COUNT = 180
WEAVING_SPEED_M_S = 6.0  # at full size
WEAVING_SPEED_MPH = 13.4


def simulate_weaving(vehicle, row_count=WEAVING_ROW_COUNT):
    """Return the frames and steering of an expert drive with random steering noise, which makes the lag observable."""
    world = World(make_short_track(), vehicle=vehicle)
    expert = ExpertPilot(world)
    world.car.speed_m_s = WEAVING_SPEED_M_S
    frames = []
    steering = []
    for noise in np.random.default_rng(0).uniform(-0.4, 0.4, row_count // 3).repeat(3):
        steering.append(expert.compute_steering() + noise)
        frames.append(world.render_frame())
        world.send_command(Command(steering[-1], 0.115))
        world.advance_frame()
    return frames, steering


def read_rows(source):
    """Return the frames, the steering and the logged speed."""
    recording = read_recording(source)
    return [read_rgb(path) for path in recording.images["center"]], recording.steering, recording.speed_mph


def write_log(directory, frames, steering, speed_mph=None, start_s=0):
    """Write a driving log at 15 rows per second, with a speed column only if `speed_mph` is set."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = ["center,steering" if speed_mph is None else "center,steering,speed"]
    for row, frame in enumerate(frames):
        name = f"center_{format_timestamp(start_s + row / 15)}.jpg"
        (directory / name).write_bytes(encode_jpeg(np.clip(frame, 0, 255).astype(np.uint8)))
        speed_field = "" if speed_mph is None else f",{np.broadcast_to(speed_mph, len(frames))[row]:.2f}"
        lines.append(f"{name},{steering[row]:.4f}{speed_field}")
    write_lines(directory / "driving_log.csv", lines)
    return directory


def remove_vehicle(recording):
    """Return a model car's recording as it was before vehicle estimation."""
    return replace(recording, vehicle=Vehicle(), measurement=None, measured_mph=None)


def get_topics(summary):
    return {advice.topic for advice in summary.advice}
