"""Compare vehicle estimation with ground truth, and replay's verdicts with laps of a simulated model car.

python -m benchmarks.calibration --data DIR --models DIR --work DIR

--data holds Unity's recordings, whose camera geometry and speed are removed and then estimated. --models has a
subdirectory for each public model.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import cloning
from benchmarks.common import create_parser, print_header, print_row
from benchmarks.driving import count_interventions
from benchmarks.models import open_public_model
from cloning.driving.camera import UNITY_RIG
from cloning.driving.vehicle import MODEL_CAR, Vehicle
from cloning.evaluation.laps import drive_laps
from cloning.process.environ import override_environment
from cloning.recordings.analysis.vehicle_estimation import estimate_vehicle
from cloning.recordings.camera import CameraSetup
from cloning.steering.split import intersect_ranges

RECORDING_NAMES = ("udacity", "lake-smooth", "mountain", "jungle-lane", "jungle")
REPLAY_ROW_COUNT = 3000
MODEL_CAR_VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "default, seed 1": {"seed": 1},
    "default, seed 2": {"seed": 2},
    **{f"{sample_count:,} samples": {"samples": sample_count} for sample_count in (6000, 2000, 600)},
    "no viewpoint shifts": {"offset_m": 0.0, "heading_rad": 0.0, "bend_per_m": 0.0, "samples": 10_000},
    "lookahead too short": {"lookahead_m": 1.0, "least_lookahead_m": 1.0, "samples": 10_000},
    "lookahead too long": {"lookahead_m": 30.0, "least_lookahead_m": 30.0, "samples": 10_000},
}


def evaluate_unity_estimates(data_directory: Path, models_directory: Path) -> None:
    """Print each estimate's errors, and each model's interventions with the true and the estimated vehicle."""
    models = [open_public_model(path) for path in sorted(models_directory.glob("*/*.h5"))]
    print_header("recording", "horizon error, rows", "distance error", "seconds", "Spearman", "interventions")
    for name in RECORDING_NAMES:
        recording = cloning.read_recording(data_directory / name)
        # The side cameras' positions would be ground truth too.
        reference = replace(recording, images={"center": recording.images["center"]})
        start_s = time.perf_counter()
        estimated = estimate_vehicle(replace(reference, speed_mph=None, vehicle=Vehicle()), CameraSetup())
        elapsed_s = time.perf_counter() - start_s
        assert estimated.rig
        segments = intersect_ranges(reference.segments, [range(REPLAY_ROW_COUNT)])
        intervention_counts = [
            [count_interventions(model.pilot, variant, segments) for variant in (reference, estimated)]
            for model in models
        ]
        distance_ratio = estimated.compute_row_distances().sum() / reference.compute_row_distances().sum()
        print_row(
            f"{name} ({len(reference):,} rows)",
            f"{estimated.rig.horizon_row - UNITY_RIG.horizon_row:+.1f}",
            f"{distance_ratio - 1:+.1%}",
            f"{elapsed_s:.1f}",
            pd.DataFrame(intervention_counts).corr("spearman").iloc[0, 1],
            intervention_counts,
        )


def evaluate_model_car_verdicts(work_directory: Path) -> None:
    """Print the training verdict and the simulated laps of good and deliberately bad recipes."""
    tub_directory = work_directory / "model-car"
    if not tub_directory.exists():
        cloning.record("hills", tub_directory, laps=2, keyboard=True, vehicle=MODEL_CAR)
    print_header("recipe", "replay's verdict", "clean laps of 3", "departures")
    for name, overrides in MODEL_CAR_VARIANTS.items():
        result = cloning.train(tub_directory, work_directory / "model-car.h5", report=False, **overrides)
        score = drive_laps(cloning.open_model(result.model_path).pilot(), "hills", 3, 20, vehicle=MODEL_CAR)
        first_sentence = result.verdict.text.partition(".")[0]
        print_row(name, first_sentence, score.laps, score.departures)


def main() -> None:
    parser = create_parser(__doc__, "--data", "--models", "--work")
    parser.add_argument("--only", choices=["unity", "model-car"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_directory, override_environment(CLONING_CACHE=cache_directory):
        if args.only in (None, "unity"):
            evaluate_unity_estimates(args.data, args.models)
        if args.only in (None, "model-car"):
            evaluate_model_car_verdicts(args.work)


if __name__ == "__main__":
    main()
