"""Closed-loop evaluation of a pilot in the built-in simulator."""

import math

import numpy as np

from cloning.arguments import Auto, Lane
from cloning.driving.controller import DEFAULT_SPEED_MPH, VehicleController
from cloning.driving.moment import MomentCallback
from cloning.driving.pilot import LANE_RETURN_TIMEOUT_S, LANE_RETURN_TRIAL_COUNT, Pilot, is_frame_independent
from cloning.driving.rollout import RolloutOptions
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH, UNITY, Vehicle
from cloning.errors import CloningError
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.scoring import LapScore, LapScorer
from cloning.simulator.track_spec import Track
from cloning.simulator.tracks import resolve_track
from cloning.simulator.world import World


def drive_laps(
    pilot: Pilot | None,
    track: Track | str,
    laps: int = 1,
    speed_mph: float | Auto = DEFAULT_SPEED_MPH,
    delay_ms: float = 0,
    watcher: MomentCallback | None = None,
    vehicle: Vehicle = UNITY,
    lane: Lane | None = None,
) -> LapScore:
    """Drive from rest with the drive server's speed control. After a departure, the pilot is reset and continues.

    If `pilot` is None, the simulator's expert drives. The `watcher` callback receives a `Moment` for each frame.
    """
    options = RolloutOptions(laps=laps, speed_mph=speed_mph, lane=lane, delay_ms=delay_ms, vehicle=vehicle)
    return run_laps(pilot, resolve_track(track), options, watcher)


def lane_returns(
    pilot: Pilot,
    track: Track | str,
    lane: Lane,
    speed_mph: float | Auto = DEFAULT_SPEED_MPH,
    delay_ms: float = 0,
    vehicle: Vehicle = UNITY,
) -> int:
    """Start in the wrong lane at ten positions, and count the trials that end fully in `lane` after five seconds."""
    options = RolloutOptions(speed_mph=speed_mph, lane=lane, delay_ms=delay_ms, vehicle=vehicle)
    return count_lane_returns(pilot, resolve_track(track), options)


def run_laps(
    pilot: Pilot | None, track: Track, options: RolloutOptions, callback: MomentCallback | None = None
) -> LapScore:
    """Run the rollout of `drive_laps`. `track` already includes the weather of `options`."""
    _check_options(options)
    world = _create_world(track, options)
    if pilot is None:
        pilot = ExpertPilot(world)
    scorer = LapScorer(world, options.resolved_laps, callback)
    controller = VehicleController(pilot)
    pilot.reset()
    while not scorer.is_finished:
        frame = _render_frame(world, pilot, has_callback=callback is not None)
        steering = _send_pilot_command(world, pilot, controller, frame, options.resolved_speed_mph)
        has_departed = scorer.advance_frame(frame, steering)
        if has_departed:
            pilot.reset()
    return scorer.compute_score()


def count_lane_returns(pilot: Pilot, track: Track, options: RolloutOptions) -> int:
    """Run the trials of `lane_returns`, for the lane of `options`."""
    world = _create_world(track, options)
    expert = ExpertPilot(world)
    speed_mph = options.resolved_speed_mph
    max_initial_mph = math.inf if speed_mph == "auto" else speed_mph
    return_count = 0
    for position_m in np.linspace(0, world.track.route.length_m, LANE_RETURN_TRIAL_COUNT, endpoint=False).tolist():
        world.restart(position_m)
        world.teleport_car(position_m, -2 * world.lane_offset_m)
        # Above the expert's speed, a hairpin could not be driven in either lane.
        world.car.speed_m_s = min(expert.target_mph, max_initial_mph) * METERS_PER_SECOND_PER_MPH
        pilot.reset()
        controller = VehicleController(pilot)
        while world.time_s < LANE_RETURN_TIMEOUT_S and not world.is_off_road:
            _send_pilot_command(world, pilot, controller, _render_frame(world, pilot), speed_mph)
            world.advance_frame()
        return_count += not (world.is_off_road or world.is_out_of_lane)
    return return_count


def _check_options(options: RolloutOptions) -> None:
    speed_mph = options.resolved_speed_mph
    if options.resolved_laps < 1:
        raise CloningError(f"`laps` must be at least 1, not {options.laps}")
    if not (speed_mph == "auto" or speed_mph > 0):
        raise CloningError(f"`speed_mph` must be greater than 0 or 'auto', not {speed_mph}")
    if not options.resolved_delay_ms >= 0:
        raise CloningError(f"`delay_ms` must be at least 0, not {options.delay_ms}")


def _create_world(track: Track, options: RolloutOptions) -> World:
    vehicle = (options.vehicle or UNITY).with_autonomous_pitch()
    return World(track, options.resolved_delay_ms, vehicle, options.lane)


def _render_frame(world: World, pilot: Pilot, has_callback: bool = False) -> np.ndarray:
    """Render the camera frame, or return an empty array if nothing reads it."""
    return world.render_frame() if has_callback or not is_frame_independent(pilot) else np.empty(0)


def _send_pilot_command(
    world: World, pilot: Pilot, controller: VehicleController, frame: np.ndarray, speed_mph: float | Auto
) -> float:
    """Send the command for the pilot's steering on `frame`, and return that steering."""
    steering = float(pilot.steer(frame, world.car.speed_mph))
    if not math.isfinite(steering):
        raise CloningError(f"the pilot steered {steering} at {world.along_m:.0f} m; expected a number in -1..1")
    world.send_command(controller.compute_command(steering, world.car.speed_mph, speed_mph, 1 / FRAME_HZ))
    return steering
