"""Measure what each part of the default recipe contributes, on three seeds.

python -m benchmarks.ablation --data DIR --work DIR

--data holds udacity/, lake-smooth/, lake-keyboard/ and mountain/. --work stores each run's metrics, so that an
interrupted ablation resumes.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import cloning
from benchmarks.common import SEEDS, create_parser, print_header, print_row
from benchmarks.driving import count_interventions, select_second_half
from cloning.evaluation.gains import measure_gains
from cloning.evaluation.laps import drive_laps, lane_returns
from cloning.evaluation.offline import score_offline
from cloning.files.atomic import write_text
from cloning.models.steering_model import SteeringModel
from cloning.recordings.recording import Recording
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.recipe import AUTO_FIELDS, Recipe
from cloning.steering.split import intersect_ranges, split_recording

type Overrides = Mapping[str, object]
type Metrics = dict[str, float | None]


class RecoveryVariant(NamedTuple):
    """How the simulator's lake is recorded, and the recipe that is trained on its center camera."""

    overrides: Overrides
    recoveries: bool = False
    swerves: bool = False


SAMPLE_COUNT = 32_000  # a sixth of a full run
LAKE_ROW_COUNT = 2000
LAKE_AUTO_FIELDS_VARIANT = "fitted to the lake instead"
UDACITY_VARIANTS: dict[str, Overrides] = {
    "default": {},
    "no added curves": {"bend_per_m": 0.0},
    "no side cameras": {"side_cameras": False},
    "no balancing": {"balance": 0.0},
    "no flips": {"flip": False},
    "pixel shift for viewpoint shift": {"viewpoint": False, "shift_px": 50.0},
    "no shift": {"viewpoint": False},
    "no colours, shadows or brightness": {"brightness": False, "colours": False, "shadows": False},
    "no speed": {"learn_speed": False},
    "recurrent": {"network": "recurrent"},
}
SWITCHBACK_VARIANTS: dict[str, Overrides] = {
    "right lane": {},
    "flips that ignore the lane": {"keep_lane": False},
    "right lane, no flips": {"flip": False},
    LAKE_AUTO_FIELDS_VARIANT: {},
}
UNSHIFTED_CENTER_CAMERA = {"viewpoint": False, "side_cameras": False}
RECOVERY_VARIANTS = {
    "centre line only": RecoveryVariant(UNSHIFTED_CENTER_CAMERA),
    "recoveries": RecoveryVariant(UNSHIFTED_CENTER_CAMERA, recoveries=True),
    "recoveries, drift recorded too": RecoveryVariant(UNSHIFTED_CENTER_CAMERA, swerves=True),
    "centre line, viewpoint shift": RecoveryVariant({"side_cameras": False}),
}
# These are printed as a mean and a range over the seeds, and the other metrics as a mean.
RANGE_METRICS = ("lake", "mountain", "departures", "out of lane s", "time s", "back in lane")

read_cached_recording = cache(cloning.read_recording)


def train_model(recording: Recording, overrides: Overrides, seed: int) -> SteeringModel:
    recipe = Recipe(samples=SAMPLE_COUNT, epochs=1, seed=seed).changed(overrides)
    with tempfile.TemporaryDirectory() as directory:
        result = cloning.train(recording, Path(directory, "model.h5"), recipe, report=False)
        return cloning.open_model(result.model_path)


def evaluate_closed_loop(model: SteeringModel, recording: Recording) -> Metrics:
    """Return the metrics of a lap of the lake, and the steering gains on `recording`."""
    assert recording.rig
    lap_score = drive_laps(model.pilot(), "lake", speed_mph=30, delay_ms=100)
    gains = measure_gains(model.pilot(), recording, recording.rig)
    return {
        "departures": lap_score.departures,
        "cross-track m": lap_score.mean_cross_track_m,
        "gain/m": gains.real_gain_per_meter,
        "gain/rad": gains.gain_per_radian,
    }


def run_udacity_variant(name: str, seed: int, args: argparse.Namespace) -> Metrics:
    """Train on Udacity's sample, and evaluate on other drivers' recordings."""
    udacity = read_cached_recording(args.data / "udacity")
    mountain = read_cached_recording(args.data / "mountain")
    lakes = [read_cached_recording(args.data / lake_name) for lake_name in ("lake-smooth", "lake-keyboard")]
    model = train_model(udacity, UDACITY_VARIANTS[name], seed)
    _, validation_segments = split_recording(udacity)
    metrics: Metrics = {
        "validation MSE": None
        if model.is_recurrent
        else score_offline(model.pilot(), udacity, validation_segments).mse,
        "lake": sum(
            count_interventions(model.pilot, lake, intersect_ranges(lake.segments, [range(LAKE_ROW_COUNT)]))
            for lake in lakes
        ),
        "mountain": count_interventions(model.pilot, mountain, select_second_half(mountain)),
    }
    return metrics | evaluate_closed_loop(model, lakes[0])


def run_recovery_variant(name: str, seed: int, args: argparse.Namespace) -> Metrics:
    """Train on simulated laps with or without recoveries. The first variant's laps provide the gains for all."""
    variant = RECOVERY_VARIANTS[name]
    directory = args.work / ("lake" + "-recoveries" * variant.recoveries + "-swerves" * variant.swerves)
    if not directory.exists():
        cloning.record("lake", directory, laps=2, speed_mph=30, recoveries=variant.recoveries, swerves=variant.swerves)
    model = train_model(read_cached_recording(directory), variant.overrides, seed)
    return evaluate_closed_loop(model, read_cached_recording(args.work / "lake"))


def run_switchback_variant(name: str, seed: int, args: argparse.Namespace) -> Metrics:
    """Train on the right lane of `switchbacks`, and drive a lap there."""
    directory = args.work / "switchbacks-right"
    if not directory.exists():
        cloning.record("switchbacks", directory, laps=2, lane="right", keyboard=True)
    overrides = {**SWITCHBACK_VARIANTS[name], "samples": 2 * SAMPLE_COUNT}
    if name == LAKE_AUTO_FIELDS_VARIANT:
        lake_recipe = resolve_auto_fields(Recipe(), [read_cached_recording(args.data / "udacity")])
        overrides |= {field_name: getattr(lake_recipe, field_name) for field_name in AUTO_FIELDS}
    model = train_model(read_cached_recording(directory), overrides, seed)
    lap_score = drive_laps(model.pilot(), "switchbacks", speed_mph="auto", delay_ms=150, lane="right")
    return {
        "departures": lap_score.departures,
        "out of lane s": lap_score.out_of_lane_s,
        "cross-track m": lap_score.mean_cross_track_m,
        "time s": lap_score.time_s,
        "back in lane": lane_returns(model.pilot(), "switchbacks", "right", "auto", 150),
    }


def run_study(
    variant_names: Iterable[str],
    run_variant: Callable[[str, int, argparse.Namespace], Metrics],
    args: argparse.Namespace,
) -> pd.DataFrame:
    """Run each variant on each seed, print a summary table, and return one row for each run."""
    rows = []
    for name in variant_names:
        for seed in SEEDS:
            metrics_path = args.work / f"{name} {seed}.json"
            if not metrics_path.exists():
                write_text(metrics_path, json.dumps(run_variant(name, seed, args)))
            rows.append({"name": name} | json.loads(metrics_path.read_text()))
    runs = pd.DataFrame(rows).set_index("name").astype(float)
    print_header("", *runs.columns)
    for name in runs.index.unique():
        print_row(name, *(format_metric(metric_name, runs.loc[name, metric_name]) for metric_name in runs.columns))
    return runs


def format_metric(metric_name: str, values: pd.Series) -> str:
    """Summarize one metric's `values` over the seeds."""
    if metric_name in RANGE_METRICS:
        return f"{values.mean():.0f} ({values.min():.0f}-{values.max():.0f})"
    if values.isna().any():
        return "-"
    decimal_count = 4 if "MSE" in metric_name else 2
    return f"{values.mean():.{decimal_count}f}"


def main() -> None:
    args = create_parser(__doc__, "--data", "--work").parse_args()
    udacity_runs = run_study(UDACITY_VARIANTS, run_udacity_variant, args)
    run_study(SWITCHBACK_VARIANTS, run_switchback_variant, args)
    run_study(RECOVERY_VARIANTS, run_recovery_variant, args)
    correlations = udacity_runs.corr("spearman")["validation MSE"]
    summary = ", ".join(f"{name}: {correlations[name]:.2f}" for name in ("lake", "mountain"))
    print(f"\nSpearman's correlation of validation MSE with {summary}")


if __name__ == "__main__":
    main()
