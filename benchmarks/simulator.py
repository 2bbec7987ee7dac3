"""Time the simulator and video against real time. With --judges, compare its ranking of models with replay's.

python -m benchmarks.simulator --data DIR [--models DIR --judges]

--data holds lake-smooth/ and lake-keyboard/. --models holds public models, as NAME/model.h5.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cloning
from benchmarks.common import create_parser, print_header, print_row
from benchmarks.driving import count_interventions
from benchmarks.models import open_public_model
from cloning.bridge.server import Bridge
from cloning.evaluation.laps import drive_laps
from cloning.files.paths import get_shipped_model_path
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.scoring import LapScore
from cloning.simulator.tracks import make_track

VIDEO_ROW_COUNT = 1000


def time_task(label: str, run_task: Callable[[], object], target_speedup: int | None = None) -> None:
    """Print a row for `run_task`, which returns a `LapScore` or else processes `VIDEO_ROW_COUNT` rows."""
    start_s = time.perf_counter()
    result = run_task()
    elapsed_s = time.perf_counter() - start_s
    driving_s = result.time_s if isinstance(result, LapScore) else VIDEO_ROW_COUNT / FRAME_HZ
    print_row(label, f"{driving_s:.0f}", f"{elapsed_s:.1f}", f"{driving_s / elapsed_s:.0f}", target_speedup or "")


def time_simulator(data_directory: Path, model_path: Path) -> None:
    """Print how many times faster than real time each task runs."""
    model = cloning.open_model(model_path)
    lake = make_track("lake")
    recording = cloning.read_recording(data_directory / "lake-smooth").select_rows(np.arange(VIDEO_ROW_COUNT))
    print_header("task, with building the track", "driving, s", "elapsed, s", "times real time", "target")
    for track_name in ("lake", "hills", "random:1"):
        time_task(f"a lap of {track_name}, model included", partial(drive_laps, model.pilot(), track_name), 30)
    time_task("a lap of lake, rendered for the expert", lambda: drive_laps(None, lake, speed_mph=30))
    with Bridge(model.pilot, port=0, speed_mph=30) as bridge:
        time_task(
            "a lap of lake over the socket, in lockstep",
            lambda: cloning.simulate(lake, port=bridge.port, lockstep=True),
        )
    with tempfile.TemporaryDirectory() as directory:
        write_video = partial(cloning.video, out=Path(directory, "video.mp4"), model=model)
        time_task("video of a recording at 15 Hz, with the model", lambda: write_video(recording), 10)
        time_task("the same with saliency", lambda: write_video(recording, saliency=True), 5)
        time_task("video of a simulated lap", lambda: write_video(track=lake, speed_mph=30).score, 10)


def compare_evaluators(data_directory: Path, models_directory: Path) -> None:
    """Print each public model's lap and replay results, and the rank correlation between the two."""
    recordings = [cloning.read_recording(data_directory / name) for name in ("lake-smooth", "lake-keyboard")]
    print_header("model", "departures, lake at 9 mph", "mean cross-track error, m", "replay interventions")
    sort_keys = []
    for path in sorted(models_directory.glob("*/model.h5")):
        model = open_public_model(path)
        lap_score = drive_laps(model.pilot(), "lake", speed_mph=9)
        intervention_count = sum(count_interventions(model.pilot, recording) for recording in recordings)
        print_row(path.parent.name, lap_score.departures, lap_score.mean_cross_track_m, intervention_count)
        sort_keys.append({"lap": (lap_score.departures, lap_score.mean_cross_track_m), "replay": intervention_count})
    ranks = pd.DataFrame(sort_keys).rank()
    print(f"\nSpearman's rank correlation of the two evaluators: {ranks['lap'].corr(ranks['replay']):.2f}")


def main() -> None:
    parser = create_parser(__doc__, "--data")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--model", type=Path, default=get_shipped_model_path("steering"), help="the model to time")
    parser.add_argument(
        "--judges",
        dest="compare_evaluators",
        action="store_true",
        help="rank the public models by laps and by replay (a few minutes)",
    )
    args = parser.parse_args()
    if not args.compare_evaluators:
        time_simulator(args.data, args.model)
    elif args.models:
        compare_evaluators(args.data, args.models)
    else:
        parser.error("--judges needs --models")


if __name__ == "__main__":
    main()
