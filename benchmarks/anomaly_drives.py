"""Drives with labeled anomalies: simulated ones, and synthetic rows to splice into a real recording."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from cloning.driving.controller import VehicleController
from cloning.driving.vehicle import Vehicle
from cloning.driving.wire import Command
from cloning.files.images import read_rgb
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.physics import CarState
from cloning.simulator.tracks import resolve_track
from cloning.simulator.world import World

ANOMALY_KINDS = ("long crash", "crash", "veer", "stuck", "reversing", "carried")
TARGET_SPEED_MPH = 15
REVERSE_SPEED_MPH = 5.0


class LabeledRow(NamedTuple):
    frame: np.ndarray | str  # an RGB image, or the path of one
    steering: float
    throttle: float
    speed_mph: float
    is_anomalous: bool


def transform_frame(
    frame: np.ndarray, shift_right: float, shift_down: float, roll_deg: float = 0, zoom: float = 1
) -> np.ndarray:
    """Rotate and zoom about the approximate horizon, then shift by fractions of the frame's width."""
    height, width = frame.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, 0.4 * height), roll_deg, zoom)
    matrix[:, 2] += shift_right * width, shift_down * width
    return cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def synthesize_anomaly(
    kind: str, rows: Sequence[LabeledRow], start_index: int, rng: np.random.Generator
) -> Iterator[LabeledRow]:
    """Yield rows to insert before `rows[start_index]`. They end at the pose where they began."""
    source_rows = rows[start_index : start_index + (100 if kind == "long crash" else 30)]
    frames = [read_rgb(str(row.frame)) for row in source_rows]
    first_row = source_rows[0]
    match kind:
        case "carried":
            yield from _generate_carried_rows(frames, first_row.throttle, phase=start_index)
            return
        case "stuck":
            yield from _generate_stuck_rows(frames[0], len(frames), rng)
            return
        case "crash" | "long crash":
            steering_values = np.repeat(rng.choice([-1, 1], len(frames)) * rng.uniform(0.7, 1, len(frames)), 6)
            for frame, steering in zip(frames, steering_values, strict=False):
                yield first_row._replace(frame=frame, steering=steering, is_anomalous=True)
            yield from _generate_stuck_rows(frames[-1], len(frames), rng)
        case "veer":
            frames = [
                transform_frame(frame, -0.4 * (index / len(frames)) ** 2, 0) for index, frame in enumerate(frames)
            ]
            for frame, row in zip(frames, source_rows, strict=True):
                yield first_row._replace(frame=frame, steering=row.steering, is_anomalous=True)
            yield from _generate_stuck_rows(frames[-1], len(frames), rng)
        case "reversing":  # normal driving, which is then reversed
            for frame, row in zip(frames, source_rows, strict=True):
                yield row._replace(frame=frame)
    for frame in reversed(frames):
        yield LabeledRow(frame, -0.5, -1.0, REVERSE_SPEED_MPH, is_anomalous=True)


def simulate_crashes(track_name: str, vehicle: Vehicle, seed: int) -> Iterator[LabeledRow]:
    """Yield a drive in which, twice, the car runs off the road, pushes against an obstacle and reverses back."""
    world = World(resolve_track(track_name), vehicle=vehicle)
    rng = np.random.default_rng(seed)
    expert = ExpertPilot(world)
    controller = VehicleController(expert)
    for _ in range(2):
        for _ in range(rng.integers(400, 600)):
            yield _drive_frame(world, controller, expert.compute_steering(), is_anomalous=False)
        crash_steering = math.copysign(rng.uniform(0.15, 0.6), -expert.compute_steering())
        car_states = []
        while abs(world.offset_m) < world.track.half_width_m + 1.5:
            car_states.append(replace(world.car, speed_m_s=0))
            yield _drive_frame(world, controller, crash_steering, is_anomalous=True)
        for _ in range(rng.integers(30, 90)):
            yield LabeledRow(world.render_frame(), -crash_steering, 1.0, 0.0, is_anomalous=True)
        yield from _reverse_along_path(world, [*car_states, world.car], crash_steering)
        controller.reset()
    for _ in range(400):
        yield _drive_frame(world, controller, expert.compute_steering(), is_anomalous=False)


def simulate_excursion(track_name: str, vehicle: Vehicle) -> Iterator[LabeledRow]:
    """Yield a drive in which the car leaves the road, drives beside it and returns, once on each side."""
    world = World(resolve_track(track_name), vehicle=vehicle)
    expert = ExpertPilot(world)
    controller = VehicleController(expert)
    for row_index in range(1200):
        direction = (300 < row_index < 450) - (800 < row_index < 950)
        expert.swerve_m = (world.track.half_width_m + 2.5) * direction
        yield _drive_frame(world, controller, expert.compute_steering(), is_anomalous=world.is_off_road)


def _drive_frame(world: World, controller: VehicleController, steering: float, is_anomalous: bool) -> LabeledRow:
    """Record the current frame, then advance `world` by one frame with `steering`."""
    command = controller.compute_command(steering, world.car.speed_mph, TARGET_SPEED_MPH, 1 / FRAME_HZ)
    row = LabeledRow(world.render_frame(), command.steering, command.throttle, world.car.speed_mph, is_anomalous)
    world.send_command(command)
    world.advance_frame()
    return row


def _reverse_along_path(world: World, car_states: Sequence[CarState], steering: float) -> Iterator[LabeledRow]:
    """Move the car backward through `car_states`, at a third of its forward speed."""
    for start, end in reversed(list(itertools.pairwise(car_states))):
        for fraction in (0.67, 0.33, 0):
            world.car = replace(
                start,
                x_m=start.x_m * (1 - fraction) + end.x_m * fraction,
                y_m=start.y_m * (1 - fraction) + end.y_m * fraction,
                heading_rad=start.heading_rad * (1 - fraction) + end.heading_rad * fraction,
            )
            world.send_command(Command(0, 0))
            world.advance_frame()
            yield LabeledRow(world.render_frame(), steering, -0.5, REVERSE_SPEED_MPH, is_anomalous=True)


def _generate_carried_rows(frames: Sequence[np.ndarray], throttle: float, phase: float) -> Iterator[LabeledRow]:
    """Yield the swaying view from a model car that is carried by hand."""
    for index in range(2 * len(frames)):
        sway = np.sin(index * np.array([0.23, 0.37, 0.31]) + phase) * (0.15, 0.1, 20)
        yield LabeledRow(transform_frame(frames[index // 10], *sway), 0.0, throttle, 0.0, is_anomalous=True)


def _generate_stuck_rows(frame: np.ndarray, row_count: int, rng: np.random.Generator) -> Iterator[LabeledRow]:
    """Yield `frame` with vibration and sensor noise, at full throttle and full lock."""
    for _ in range(row_count):
        shifted_frame = transform_frame(frame, *rng.normal(0, 0.002, 2))
        noisy_frame = (shifted_frame + rng.normal(0, 3, shifted_frame.shape)).clip(0, 255).astype(np.uint8)
        yield LabeledRow(noisy_frame, float(rng.choice([-1, 1])), 1, 0, is_anomalous=True)
