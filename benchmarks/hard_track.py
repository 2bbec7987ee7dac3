"""Evaluate lane keeping, hairpins and speed choice, with the default recipe on three seeds.

python -m benchmarks.hard_track --data DIR --work DIR

It uses a real right-lane recording, jungle-lane/ in --data, and the simulator's `switchbacks`. --work stores the
recordings and models, which later runs reuse.
"""

import math
from dataclasses import replace
from pathlib import Path

import cloning
from benchmarks.common import SEEDS, create_parser, print_header, print_row
from cloning.arguments import Lane
from cloning.evaluation.assessment import assess
from cloning.evaluation.laps import drive_laps, lane_returns
from cloning.models.steering_model import SteeringModel
from cloning.recordings.recording import Recording
from cloning.steering.split import intersect_ranges

TEST_ROW_COUNT = 1800  # the first rows of jungle-lane, which are never trained on
DELAY_MS = 150
CONSTANT_SPEEDS_MPH = range(20, 9, -1)  # the simulator's expert keeps its lane only up to 19 mph
LANES: tuple[Lane, ...] = ("right", "left")


def slice_recording(recording: Recording, rows: range) -> Recording:
    """Return `rows` as a recording that is indexed from zero."""
    row_slice = slice(rows.start, rows.stop)
    columns = {name: getattr(recording, name)[row_slice] for name in ("steering", "throttle", "speed_mph", "time_s")}
    images = {camera: paths[row_slice] for camera, paths in recording.images.items()}
    segments = tuple(
        range(segment.start - rows.start, segment.stop - rows.start)
        for segment in intersect_ranges(recording.segments, [rows])
    )
    return replace(recording, images=images, segments=segments, **columns)


def load_or_train_model(recording: Recording | Path, model_path: Path, seed: int) -> SteeringModel:
    if not model_path.exists():
        cloning.train(recording, model_path, seed=seed, report=False)
    return cloning.open_model(model_path)


def evaluate_jungle(data_directory: Path, work_directory: Path) -> None:
    """Replay the first rows of jungle-lane with models that are trained on the rest."""
    recording = cloning.read_recording(data_directory / "jungle-lane")
    test_recording = slice_recording(recording, range(TEST_ROW_COUNT))
    training_recording = slice_recording(recording, range(TEST_ROW_COUNT, len(recording)))
    print_header("seed", "interventions", "pull", "back in lane")
    for seed in SEEDS:
        model = load_or_train_model(training_recording, work_directory / f"jungle-lane-{seed}.h5", seed)
        metrics = assess(model.pilot, test_recording)
        print_row(seed, metrics["interventions"], metrics["pull"], metrics["lane_returns"])


def find_fastest_constant_speed(model: SteeringModel, lane: Lane) -> tuple[int | None, float]:
    """Return the highest integer speed in mph at which three laps are clean, and its lap time in seconds."""
    for speed_mph in CONSTANT_SPEEDS_MPH:
        # A single lap rules out most speeds in a third of the time.
        if not drive_laps(model.pilot(), "switchbacks", 1, speed_mph, DELAY_MS, lane=lane).passed:
            continue
        score = drive_laps(model.pilot(), "switchbacks", 3, speed_mph, DELAY_MS, lane=lane)
        if score.passed:
            return speed_mph, score.lap_time_s or math.nan
    return None, math.nan


def evaluate_switchbacks(lane: Lane, work_directory: Path) -> None:
    """Compare laps at the model's chosen speed with laps at the fastest constant speed."""
    recording_directory = work_directory / f"switchbacks-{lane}"
    if not recording_directory.exists():
        cloning.record("switchbacks", recording_directory, laps=2, lane=lane, keyboard=True)
    print_header(
        f"{lane}, seed",
        "clean laps of 3",
        "out of lane, s",
        "lap, s",
        "best constant speed",
        "time saved",
        "back in lane",
    )
    for seed in SEEDS:
        model = load_or_train_model(recording_directory, work_directory / f"switchbacks-{lane}-{seed}.h5", seed)
        auto_score = drive_laps(model.pilot(), "switchbacks", 3, "auto", DELAY_MS, lane=lane)
        auto_lap_s = auto_score.lap_time_s or math.nan
        constant_mph, constant_lap_s = find_fastest_constant_speed(model, lane)
        print_row(
            seed,
            auto_score.laps,
            f"{auto_score.out_of_lane_s:.1f}",
            f"{auto_lap_s:.1f}",
            f"{constant_lap_s:.1f} s at {constant_mph} mph",
            f"{1 - auto_lap_s / constant_lap_s:.1%}",
            lane_returns(model.pilot(), "switchbacks", lane, "auto", DELAY_MS),
        )


def main() -> None:
    parser = create_parser(__doc__, "--data", "--work")
    parser.add_argument("--only", choices=["jungle", *LANES])
    args = parser.parse_args()
    if args.only in (None, "jungle"):
        evaluate_jungle(args.data, args.work)
    for lane in LANES:
        if args.only in (None, lane):
            evaluate_switchbacks(lane, args.work)


if __name__ == "__main__":
    main()
