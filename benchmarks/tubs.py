"""Compare the default recipe, the first release and Donkeycar's `linear` on real tubs from another car or day.

python -m benchmarks.tubs --data DIR --work DIR --first-release DIR --donkey-python FILE

--data holds the tubs. --first-release is a checkout of commit 4ebaffa, and --donkey-python is the Python of an
environment with donkeycar[pc] 5.4. --work stores the models and their training times, which later runs reuse.
"""

import argparse
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cloning
from benchmarks.common import REPOSITORY_ROOT, SEEDS, create_parser, print_header, print_row
from benchmarks.driving import PilotFactory, count_interventions
from benchmarks.process import measure_process
from cloning.driving.pilot import ZeroSteeringPilot
from cloning.recordings.recording import Recording


class TubExcerpt(NamedTuple):
    tub_name: str
    rows: range


class TrainedModel(NamedTuple):
    make_pilot: PilotFactory
    training_s: float  # of the whole process, with an empty cache


# Each training excerpt, with its test excerpts by title. "Tuned on" marks those that the recipe was tuned on.
TEST_EXCERPTS = {
    TubExcerpt("tub-lab-other", range(3000, 9000)): {
        "another day": TubExcerpt("tub-lab-other", range(2900)),
        "another car (tuned on)": TubExcerpt("tub-lab-a", range(14000, 20000)),
    },
    TubExcerpt("tub-lab-a", range(14000, 20000)): {"another car": TubExcerpt("tub-lab-other", range(12000, 18000))},
    TubExcerpt("tub-black", range(5000, 11000)): {
        "another day (tuned on)": TubExcerpt("tub-black", range(14000, 20000))
    },
}
PROGRAM_NAMES = ("current", "4ebaffa", "Donkeycar")
TUB_FIELD_TYPES = {
    "cam/image_array": "image_array",
    "user/angle": "float",
    "user/throttle": "float",
    "user/mode": "str",
}
DONKEYCAR_SCRIPT = """
import sys
import keras
from donkeycar.config import load_config
from donkeycar.management.base import CreateCar
from donkeycar.pipeline.training import train
tub_directory, model_path, seed = sys.argv[1:]
CreateCar().create_car("car")
config = load_config("car/config.py")
config.SHOW_PLOT = False
keras.utils.set_random_seed(int(seed))
train(config, tub_directory, model_path, "linear")
"""


def write_excerpt(excerpt: TubExcerpt, data_directory: Path, work_directory: Path) -> Path:
    """Copy `excerpt` to a tub that all three programs can read, unless it exists, and return its directory."""
    tub_directory = work_directory / f"{excerpt.tub_name} {excerpt.rows.start}"
    if tub_directory.exists():
        return tub_directory
    recording = cloning.read_recording(data_directory / excerpt.tub_name)
    assert recording.throttle is not None
    assert recording.time_s is not None
    (tub_directory / "images").mkdir(parents=True)
    catalog_lines = []
    for index, row in enumerate(excerpt.rows):
        shutil.copy(recording.images["center"][row], tub_directory / "images" / f"{index}.jpg")
        record = {
            "cam/image_array": f"{index}.jpg",
            "user/angle": recording.steering[row],
            "user/throttle": recording.throttle[row],
            "user/mode": "user",
            "_index": index,
            "_session_id": str(sum(segment.start <= row for segment in recording.segments)),
            "_timestamp_ms": round(1000 * recording.time_s[row]),
        }
        catalog_lines.append(json.dumps(record) + "\n")
    write_catalog(tub_directory, catalog_lines)
    return tub_directory


def write_catalog(tub_directory: Path, catalog_lines: Sequence[str]) -> None:
    """Write a tub's one catalog, the catalog's manifest and the tub's manifest."""
    catalog_name = "catalog_0.catalog"
    catalog_manifest_name = f"{catalog_name}_manifest"
    (tub_directory / catalog_name).write_text("".join(catalog_lines))
    catalog_manifest = {"line_lengths": list(map(len, catalog_lines)), "path": catalog_manifest_name, "start_index": 0}
    (tub_directory / catalog_manifest_name).write_text(json.dumps(catalog_manifest) + "\n")
    catalog_index = {
        "paths": [catalog_name],
        "current_index": len(catalog_lines),
        "max_len": 10**6,
        "deleted_indexes": [],
    }
    manifest_entries: list[object] = [
        list(TUB_FIELD_TYPES),
        list(TUB_FIELD_TYPES.values()),
        {},
        {"created_at": 0},
        catalog_index,
    ]
    (tub_directory / "manifest.json").write_text("".join(json.dumps(entry) + "\n" for entry in manifest_entries))


def load_or_train_model(program_name: str, tub_directory: Path, seed: int, args: argparse.Namespace) -> TrainedModel:
    suffix = ".keras" if program_name == "Donkeycar" else ".h5"
    model_path = tub_directory.with_name(f"{tub_directory.name} {program_name} {seed}{suffix}")
    timing_path = model_path.with_suffix(".seconds")
    if not timing_path.exists():
        with tempfile.TemporaryDirectory() as scratch_directory:
            if program_name == "Donkeycar":
                tub_copy = shutil.copytree(tub_directory, Path(scratch_directory, "tub"))  # Donkeycar modifies the tub
                arguments = ["-c", DONKEYCAR_SCRIPT, tub_copy, model_path, seed]
                measurement = measure_process(arguments, scratch_directory, scratch_directory, args.donkey_python)
            else:
                checkout = args.first_release if program_name == "4ebaffa" else REPOSITORY_ROOT
                arguments = [checkout / "train.py", "--data", tub_directory, "--out", model_path, "--seed", seed]
                measurement = measure_process(arguments, scratch_directory)
        timing_path.write_text(str(measurement.seconds))
    return TrainedModel(cloning.open_model(model_path).pilot, float(timing_path.read_text()))


def replace_with_pinhole_camera(recording: Recording) -> Recording:
    """Return `recording` with a pinhole camera over the rear axle, which is not the camera that training assumes."""
    rig = recording.rig
    assert rig
    focal_px = rig.focal_px * (1 + rig.radial_distortion)
    pitch_deg = math.degrees(math.atan((rig.height_px / 2 - rig.horizon_row) / focal_px))
    pinhole_rig = replace(
        rig, radial_distortion=0, focal_px=focal_px, pitch_deg=pitch_deg, yaw_deg=0, roll_deg=0, ahead_of_axle_m=0
    )
    return replace(recording, vehicle=replace(recording.vehicle, rig=pinhole_rig))


def format_integers(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.0f}" for value in values)


def compare_programs(title: str, tub_directory: Path, test_recording: Recording, args: argparse.Namespace) -> None:
    """Print each program's interventions for each seed, with the estimated camera and with a pinhole camera."""
    test_variants = (test_recording, replace_with_pinhole_camera(test_recording))
    print_header(title, "interventions", "with a pinhole camera", "training, s")
    baseline_counts = [count_interventions(ZeroSteeringPilot, variant) for variant in test_variants]
    print_row("zero-steering baseline", *baseline_counts, "")
    for program_name in PROGRAM_NAMES:
        models = [load_or_train_model(program_name, tub_directory, seed, args) for seed in SEEDS]
        intervention_cells = [
            format_integers(count_interventions(model.make_pilot, variant) for model in models)
            for variant in test_variants
        ]
        print_row(program_name, *intervention_cells, format_integers(model.training_s for model in models))


def main() -> None:
    args = create_parser(__doc__, "--data", "--work", "--first-release", "--donkey-python").parse_args()
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Donkeycar's dependency would check online for a new version
    for training_excerpt, test_excerpts in TEST_EXCERPTS.items():
        tub_directory = write_excerpt(training_excerpt, args.data, args.work)
        for title, test_excerpt in test_excerpts.items():
            test_recording = cloning.read_recording(write_excerpt(test_excerpt, args.data, args.work))
            compare_programs(f"{training_excerpt.tub_name}, {title}", tub_directory, test_recording, args)


if __name__ == "__main__":
    main()
