"""Compare fine-tuning on takeovers with fine-tuning on whole extra laps.

python -m benchmarks.takeovers --work DIR [--seed N] [--keyboard]

--work is an empty directory. The base model is trained on the lake, and leaves the road on two other tracks. A scripted
driver takes over at a lateral offset of 1 m, and releases control once the offset has been under 0.3 m for a second.
"""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

import cloning
from benchmarks.common import create_parser
from cloning.bridge.drive_log import DriveLog
from cloning.bridge.sessions import DriveStep
from cloning.driving.controller import VehicleController
from cloning.driving.wire import HUMAN_DRIVER, MODEL_DRIVER, Telemetry
from cloning.evaluation.laps import drive_laps
from cloning.files.images import encode_jpeg
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.keyboard import KeyboardEmulator
from cloning.simulator.scoring import LapScorer
from cloning.simulator.tracks import resolve_track
from cloning.simulator.world import World

SPEED_MPH_BY_FAILING_TRACK = {"hills": 20, "switchbacks": 12}
REGRESSION_TRACKS = ("lake", *(f"random:{seed}" for seed in range(1, 5)))
REGRESSION_SPEED_MPH = 30
TAKEOVER_OFFSET_M = 1.0
RELEASE_OFFSET_M = 0.3
RELEASE_DELAY_S = 1


@dataclass(frozen=True)
class Experiment:
    work_directory: Path
    seed: int
    use_keyboard: bool

    def train_model(self, name: str, recordings: list[Path], base_model_path: Path | None = None) -> Path:
        """Train or fine-tune a model, and return its path."""
        model_path = self.work_directory / f"{name}.h5"
        cloning.train(recordings, model_path, start_from=base_model_path, seed=self.seed, report=False)
        return model_path


def drive_with_takeovers(model_path: Path, track_name: str, output_directory: Path, use_keyboard: bool) -> int:
    """Drive one lap, log it as drive.py does, and return the number of takeover rows."""
    world = World(resolve_track(track_name))
    pilot = cloning.open_model(model_path).pilot()
    drive_log = DriveLog(output_directory)
    scorer = LapScorer(world, 1)
    expert = ExpertPilot(world)
    controller = VehicleController(pilot)
    keyboard = KeyboardEmulator()
    target_mph = SPEED_MPH_BY_FAILING_TRACK[track_name]
    start_s = time.time()
    release_time_s = 0.0
    while not scorer.is_finished:
        frame = world.render_frame()
        model_steering = pilot.steer(frame, world.car.speed_mph)
        max_offset_m = RELEASE_OFFSET_M if world.time_s < release_time_s else TAKEOVER_OFFSET_M
        if abs(world.offset_m) > max_offset_m:
            release_time_s = world.time_s + RELEASE_DELAY_S
        if world.time_s < release_time_s:
            driver = HUMAN_DRIVER
            steering = expert.compute_steering()
            if use_keyboard:
                steering = keyboard.quantize_steering(steering)
        else:
            driver = MODEL_DRIVER
            steering = min(max(model_steering, -1), 1)
            keyboard = KeyboardEmulator()  # each takeover starts with no key pressed
        command = controller.compute_command(steering, world.car.speed_mph, target_mph, 1 / FRAME_HZ)
        telemetry = Telemetry(encode_jpeg(frame), world.car.speed_mph)
        drive_log.add_step(DriveStep(start_s + world.time_s, telemetry, command, 0, driver))
        world.send_command(command)
        scorer.advance_frame(frame, steering)
    drive_log.close()
    return drive_log.takeover_count


def print_departures(label: str, model_path: Path, track_name: str) -> None:
    """Print the model's departures on `track_name` and on `REGRESSION_TRACKS`."""
    pilot = cloning.open_model(model_path).pilot()
    score = drive_laps(pilot, track_name, 2, SPEED_MPH_BY_FAILING_TRACK[track_name])
    other_count = sum(drive_laps(pilot, track, 1, REGRESSION_SPEED_MPH).departures for track in REGRESSION_TRACKS)
    print(
        f"{track_name}, {label}: {score.departures} departures in 2 laps (max offset {score.max_cross_track_m:.1f} m), "
        f"{other_count} on other tracks",
        flush=True,
    )


def compare_fine_tuning(experiment: Experiment, track_name: str, base_model_path: Path, lake_recording: Path) -> None:
    """Evaluate two rounds of takeovers, the first round's takeovers alone, and one whole lap."""
    print_departures("base model", base_model_path, track_name)
    model_path = base_model_path
    drive_directories = []
    takeover_count = 0
    for round_number in (1, 2):
        drive_directory = experiment.work_directory / f"{track_name}-run{round_number}"
        takeover_count += drive_with_takeovers(model_path, track_name, drive_directory, experiment.use_keyboard)
        drive_directories.append(drive_directory)
        recordings = [lake_recording, *drive_directories]
        model_path = experiment.train_model(f"{track_name}-round{round_number}", recordings, model_path)
        print_departures(f"round {round_number}, {takeover_count} takeover rows", model_path, track_name)

    model_path = experiment.train_model(f"{track_name}-takeovers-only", drive_directories[:1], base_model_path)
    print_departures("round 1 without the lake's laps", model_path, track_name)

    lap_directory = experiment.work_directory / f"{track_name}-lap"
    row_count = cloning.record(track_name, lap_directory, speed_mph=SPEED_MPH_BY_FAILING_TRACK[track_name])
    model_path = experiment.train_model(f"{track_name}-lap", [lake_recording, lap_directory], base_model_path)
    print_departures(f"a whole lap, {row_count} rows", model_path, track_name)


def main() -> None:
    parser = create_parser(__doc__, "--work")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keyboard", action="store_true", help="the scripted driver steers in pulses, as with keys")
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    experiment = Experiment(args.work, args.seed, args.keyboard)
    lake_recording = args.work / "lake"
    cloning.record("lake", lake_recording, laps=2)
    base_model_path = experiment.train_model("base", [lake_recording])
    for track_name in SPEED_MPH_BY_FAILING_TRACK:
        compare_fine_tuning(experiment, track_name, base_model_path, lake_recording)


if __name__ == "__main__":
    main()
