"""Records the expert's laps, in Unity's format or, for a model car, as a Donkeycar tub."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloning.arguments import (
    Auto,
    Lane,
    LapCount,
    PositiveFloat,
    Seed,
    validate_arguments,
)
from cloning.driving.camera import CAMERAS
from cloning.driving.controller import VehicleController
from cloning.driving.vehicle import UNITY, Vehicle
from cloning.driving.wire import Command
from cloning.errors import CloningError
from cloning.files.atomic import check_writable
from cloning.files.images import encode_jpeg
from cloning.process.threads import map_in_threads
from cloning.simulator import tub_writer, unity_writer
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.keyboard import KeyboardEmulator
from cloning.simulator.progress import show_lap_progress
from cloning.simulator.track_spec import Track
from cloning.simulator.tracks import resolve_track
from cloning.simulator.world import World

DEFAULT_EXPERT_MPH = 20
RECOVERY_INTERVAL_RANGE_M = (50, 90)
RECOVERY_MARGIN_M = 2.0  # from the car's center to the road edge
MAX_RECOVERY_HEADING_RAD = 0.1
RECOVERY_PAUSE_S = 3.0  # a careful driver pauses the recording while moving to the side
SWERVE_LENGTH_M = 22.0  # a swerve records the move to the side too
_RECORDING_FILE_NAMES = (
    unity_writer.LOG_NAME,
    unity_writer.IMAGE_DIRECTORY_NAME,
    tub_writer.MANIFEST_NAME,
    tub_writer.IMAGE_DIRECTORY_NAME,
    "catalog_0.catalog",
)

type RecordingWriter = tub_writer.TubWriter | unity_writer.UnityLogWriter


class PendingRow(NamedTuple):
    """A row whose images have not been rendered yet."""

    snapshot: World
    timestamp: datetime
    command: Command


class RenderedRow(NamedTuple):
    """The arguments of a writer's `write_row`."""

    timestamp: datetime
    command: Command
    speed_mph: float
    jpegs: list[bytes]  # one per camera


@validate_arguments
def record(
    track: str | Track,
    folder: str | Path,
    *,
    laps: LapCount = 1,
    speed_mph: PositiveFloat | Auto | None = None,
    lane: Lane | None = None,
    keyboard: bool = False,
    recoveries: bool = False,
    swerves: bool = False,
    seed: Seed = 0,
    dusk: bool = False,
    fog: bool = False,
    vehicle: Vehicle = UNITY,
) -> int:
    """Write `driving_log.csv` and `IMG/` into `folder`, which must contain neither, and return the row count.

    A model car is recorded as a Donkeycar tub, with one camera and no speed. By default the expert holds 20 mph or,
    on a track with limited grip, chooses its speed. Each row is written after its images, so an interrupted run
    leaves a shorter, valid recording.
    """
    track = resolve_track(track, dusk, fog)
    output_directory = Path(folder).absolute()
    check_output_directory(output_directory)
    world = World(track, vehicle=vehicle, lane=lane)
    writer = create_writer(output_directory, vehicle)
    speed_mph = speed_mph or ("auto" if track.can_slide else DEFAULT_EXPERT_MPH)
    settings = (speed_mph, keyboard, recoveries, swerves, seed, *([lane] if lane else []))
    start_time = _derive_start_time(track, settings)

    rng = np.random.default_rng(seed)
    expert = ExpertPilot(world)
    scheduler = _RecoveryScheduler(world, expert, rng, swerves) if recoveries or swerves else None
    if seed and scheduler is None:  # otherwise every seed would record the same frames
        world.teleport_car(rng.uniform(0, track.route.length_m))
    start_m = world.along_m
    end_m = start_m + laps * track.route.length_m
    keyboard_emulator = KeyboardEmulator() if keyboard else None
    pending_rows = _generate_rows(world, expert, end_m, speed_mph, keyboard_emulator, scheduler, start_time)
    rendered_rows = map_in_threads(partial(render_row, vehicle), pending_rows)
    with show_lap_progress(track, laps, "recording") as update_progress, closing(rendered_rows), closing(writer):
        for row in rendered_rows:
            writer.write_row(*row)
            update_progress(world.along_m - start_m)
    return writer.row_count


def render_row(vehicle: Vehicle, row: PendingRow) -> RenderedRow:
    """Render and encode an image for each camera that is recorded for `vehicle`."""
    cameras = ["center"] if _uses_tub_format(vehicle) else CAMERAS
    jpegs = [encode_jpeg(row.snapshot.render_frame(camera)) for camera in cameras]
    return RenderedRow(row.timestamp, row.command, row.snapshot.car.speed_mph, jpegs)


def check_output_directory(directory: Path) -> None:
    """Raise `CloningError` if `directory` is a file, already contains a recording, or is not writable."""
    if directory.is_file() or any((directory / name).exists() for name in _RECORDING_FILE_NAMES):
        raise CloningError(f"{directory} already contains a recording or is a file; choose another output directory")
    check_writable(directory / unity_writer.LOG_NAME)


def create_writer(directory: Path, vehicle: Vehicle) -> RecordingWriter:
    return tub_writer.TubWriter(directory) if _uses_tub_format(vehicle) else unity_writer.UnityLogWriter(directory)


def _uses_tub_format(vehicle: Vehicle) -> bool:
    # Not `vehicle.profile`: a full-size car with a fisheye lens is still recorded in Unity's format.
    return vehicle.relative_size < 0.5


def _derive_start_time(track: Track, settings: tuple[object, ...]) -> datetime:
    """Hash `track` and `settings` into the first timestamp.

    Equal settings give equal file names, and different settings give different names, so recordings can be merged.
    """
    key = f"({track.name!r}, {track.lighting.format_hash_key()}, {', '.join(map(repr, settings))})"
    return datetime(2020, 1, 1) + timedelta(seconds=zlib.crc32(key.encode()) % 10**8)


class _RecoveryScheduler:
    """Displaces the car at random intervals, so that the expert demonstrates the return to its lane.

    With `uses_swerves`, the expert drives to the side. Otherwise the car is teleported during a recording pause.
    """

    def __init__(self, world: World, expert: ExpertPilot, rng: np.random.Generator, uses_swerves: bool) -> None:
        self.paused_s = 0.0  # the total duration of the recording pauses
        self._world = world
        self._expert = expert
        self._rng = rng
        self._uses_swerves = uses_swerves
        self._next_recovery_m = float(RECOVERY_INTERVAL_RANGE_M[0])
        self._swerve_end_m = 0.0

    def apply_due_events(self) -> None:
        """Start a recovery or end a swerve, if the car has reached that position."""
        if self._world.along_m > self._next_recovery_m:
            self._start_recovery()
        if self._world.along_m > self._swerve_end_m:
            self._expert.swerve_m = 0.0

    def _start_recovery(self) -> None:
        world = self._world
        offset_m = self._rng.uniform(0.5, 1) * (world.track.half_width_m - RECOVERY_MARGIN_M)
        heading_error_rad = self._rng.uniform(-MAX_RECOVERY_HEADING_RAD, MAX_RECOVERY_HEADING_RAD)
        offset_m *= float(self._rng.choice([-1, 1]))
        offset_m -= world.lane_offset_m  # the sample covers the whole road, including the other lane
        if self._uses_swerves:
            self._expert.swerve_m = offset_m
            self._swerve_end_m = world.along_m + SWERVE_LENGTH_M
        else:
            world.teleport_car(world.along_m, offset_m, heading_error_rad)
            self.paused_s += RECOVERY_PAUSE_S
        self._next_recovery_m += self._rng.uniform(*RECOVERY_INTERVAL_RANGE_M)


def _generate_rows(
    world: World,
    expert: ExpertPilot,
    end_m: float,
    speed_mph: float | Auto,
    keyboard: KeyboardEmulator | None,
    scheduler: _RecoveryScheduler | None,
    start_time: datetime,
) -> Iterator[PendingRow]:
    """Drive `world` with `expert` until `end_m`, and yield one row per frame."""
    controller = VehicleController(expert)
    while world.along_m < end_m:
        paused_s = 0.0
        if scheduler:
            scheduler.apply_due_events()
            paused_s = scheduler.paused_s
        exceeds_grip = speed_mph != "auto" and world.track.can_slide and expert.target_mph < speed_mph
        command = controller.compute_command(
            expert.compute_steering(), world.car.speed_mph, "auto" if exceeds_grip else speed_mph, 1 / FRAME_HZ
        )
        if keyboard:
            command = Command(keyboard.quantize_steering(command.steering), command.throttle)
        yield PendingRow(world.take_snapshot(), start_time + timedelta(seconds=world.time_s + paused_s), command)
        world.send_command(command)
        world.advance_frame()
