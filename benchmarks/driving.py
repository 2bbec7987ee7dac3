"""Compare models trained on Udacity's sample with public models, in closed loop.

python -m benchmarks.driving --data DIR --models DIR --work DIR

The default recipe is trained on three seeds, and the example network on one. --data holds udacity/, lake-smooth/,
lake-keyboard/ and mountain/. --models holds .h5 files that take raw frames, as `cloning convert` writes them.
--work stores the trained models, which later runs reuse.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cloning
from benchmarks.common import EXAMPLE_NETWORK, SEEDS, create_parser, print_header, print_row
from cloning.driving.pilot import Pilot, ZeroSteeringPilot
from cloning.evaluation.gains import measure_gains
from cloning.evaluation.laps import drive_laps
from cloning.evaluation.replay import replay
from cloning.process.threads import get_cpu_count
from cloning.recordings.recording import Recording
from cloning.steering.split import intersect_ranges

type PilotFactory = Callable[[], Pilot]

UNSEEN_TRACKS = [f"random:{seed}" for seed in range(2000, 2010)]


def select_second_half(recording: Recording) -> list[range]:
    return intersect_ranges(recording.segments, [range(len(recording) // 2, len(recording))])


def count_interventions(
    make_pilot: PilotFactory, recording: Recording, segments: Sequence[range] | None = None, strict: bool = False
) -> int:
    """Replay `recording`, or only its `segments`, on every CPU."""
    return replay(make_pilot, recording, stretches=segments, strict=strict, threads=get_cpu_count()).interventions


def train_pilots(recording: Recording, work_directory: Path) -> dict[str, PilotFactory]:
    """Train the models that are not yet in `work_directory`, and return the pilot factories of all by name."""
    pilots: dict[str, PilotFactory] = {}
    for seed in SEEDS:
        model_path = work_directory / f"default-{seed}.h5"
        if not model_path.exists():
            cloning.train(recording, model_path, cloning.Recipe(seed=seed), report=False)
        pilots[f"default, seed {seed}"] = cloning.open_model(model_path).pilot
    example_path = work_directory / "example.h5"
    if not example_path.exists():
        cloning.train(recording, example_path, network=EXAMPLE_NETWORK, samples=50_000, report=False)
    pilots["examples/model.py"] = cloning.open_model(example_path).pilot
    return pilots


def print_replay_table(pilots: Mapping[str, PilotFactory], lakes: Sequence[Recording], mountain: Recording) -> None:
    print_header("interventions", "lake-smooth", "lake-keyboard", "both", "both, `--strict`", "mountain, second half")
    for name, make_pilot in pilots.items():
        lake_counts = [count_interventions(make_pilot, lake) for lake in lakes]
        strict_count = sum(count_interventions(make_pilot, lake, strict=True) for lake in lakes)
        mountain_count = count_interventions(make_pilot, mountain, select_second_half(mountain))
        print_row(name, *lake_counts, sum(lake_counts), strict_count, mountain_count)


def print_lap_table(pilots: Mapping[str, PilotFactory], lakes: Sequence[Recording]) -> None:
    print_header("", "clean laps of 3, `lake`, 30 mph, 100 ms", "`random` tracks lapped of 10, 15 mph", "real/warp")
    for name, make_pilot in pilots.items():
        clean_lap_count = drive_laps(make_pilot(), "lake", laps=3, speed_mph=30, delay_ms=100).laps
        passed_track_count = sum(drive_laps(make_pilot(), track).passed for track in UNSEEN_TRACKS)
        gain_ratios = [measure_gains(make_pilot(), lake, lake.rig).real_to_warped_ratio for lake in lakes if lake.rig]
        print_row(name, clean_lap_count, passed_track_count, ", ".join(f"{ratio:.2f}" for ratio in gain_ratios))


def main() -> None:
    args = create_parser(__doc__, "--data", "--models", "--work").parse_args()
    lakes = [cloning.read_recording(args.data / name) for name in ("lake-smooth", "lake-keyboard")]
    mountain = cloning.read_recording(args.data / "mountain")
    trained_pilots = train_pilots(cloning.read_recording(args.data / "udacity"), args.work)
    public_pilots = {path.stem: cloning.open_model(path).pilot for path in sorted(args.models.glob("*.h5"))}
    print_replay_table(
        {**trained_pilots, **public_pilots, "zero-steering baseline": ZeroSteeringPilot}, lakes, mountain
    )
    print_lap_table(trained_pilots, lakes)


if __name__ == "__main__":
    main()
