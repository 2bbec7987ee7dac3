"""Time the functions of the Python API on small and large inputs. Training and serving have separate benchmarks.

python -m benchmarks.functions --data DIR

--data holds udacity/ and gtsrb/.
"""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import cv2
import numpy as np

import cloning
from benchmarks.common import create_parser, measure_seconds, print_header, print_row
from benchmarks.datasets import link_first_rows
from cloning.augment import geometry, light
from cloning.augment.pipeline import Augmenter
from cloning.evaluation.assessment import assess
from cloning.evaluation.laps import drive_laps
from cloning.evaluation.replay import replay
from cloning.files.images import read_rgb
from cloning.files.paths import get_shipped_model_path
from cloning.process.threads import get_cpu_count
from cloning.recordings.summary import summarise
from cloning.signs.layouts import read_signs
from cloning.signs.prediction import SignReader
from cloning.simulator.tracks import make_track

SMALL_ROW_COUNT = 800
MAX_CALL_COUNT = 20
TIME_BUDGET_S = 1


def measure_fastest_call_ms[Input](function: Callable[[Input], object], argument: Input) -> float:
    """Return the minimum time over as many calls as fit in `TIME_BUDGET_S`, and at least one."""
    times_s: list[float] = []
    while sum(times_s) < TIME_BUDGET_S and len(times_s) < MAX_CALL_COUNT:
        times_s.append(measure_seconds(function, argument))
    return 1000 * min(times_s)


def time_function[Input](name: str, function: Callable[[Input], object], inputs: Mapping[str, Input]) -> None:
    """Print a row with the time of `function` on each of `inputs`."""
    cells = (f"{label}: {measure_fastest_call_ms(function, argument):,.2f}" for label, argument in inputs.items())
    print_row(f"`{name}`", "; ".join(cells))


def time_recording_functions(sample_directory: Path, scratch_directory: Path) -> None:
    """Time reading, inference and replay."""
    directories = {
        "800 rows": link_first_rows(sample_directory, scratch_directory / "small", SMALL_ROW_COUNT),
        "8,036 rows": sample_directory,
    }
    recordings = {label: cloning.read_recording(directory) for label, directory in directories.items()}
    frames = np.stack([read_rgb(path) for path in recordings["800 rows"].images["center"]])
    model_path = get_shipped_model_path("steering")
    model = cloning.open_model(model_path)
    time_function("read_recording", cloning.read_recording, directories)
    time_function("summarise", summarise, recordings)
    time_function("open_model", cloning.open_model, {"the shipped model": model_path})
    time_function("model.predict", model.predict, {"1 frame": frames[:1], "800 frames": frames})
    time_function("model.saliency", model.saliency, {"1 frame": frames[0]})
    time_function("replay", lambda recording: replay(model.pilot, recording), recordings)
    time_function(
        "replay, on every core", lambda recording: replay(model.pilot, recording, threads=get_cpu_count()), recordings
    )
    time_function("assess", lambda recording: assess(model.pilot, recording), recordings)


def time_simulator_functions(scratch_directory: Path) -> None:
    model = cloning.open_model(get_shipped_model_path("steering"))
    lap_counts = {"1 lap": 1, "3 laps": 3}

    def record_laps(lap_count: int) -> None:
        cloning.record("lake", tempfile.mkdtemp(dir=scratch_directory), laps=lap_count, speed_mph=30)

    # Each call takes a new seed, since tracks are cached.
    time_function("make_track", lambda seeds: make_track(f"random:{next(seeds)}"), {"a new track": iter(range(100))})
    time_function("drive_laps", lambda lap_count: drive_laps(model.pilot(), "lake", lap_count, 30), lap_counts)
    time_function("record", record_laps, lap_counts)


def time_image_functions(data_directory: Path) -> None:
    """Time augmentation and the sign functions."""
    frame = read_rgb(min((data_directory / "udacity" / "IMG").glob("center*")))
    crop = read_rgb(read_signs(data_directory / "gtsrb").train.images[0])
    photo = cv2.resize(crop, (4000, 3000))
    rng = np.random.default_rng(0)
    augmenter = Augmenter([geometry.Shift(50, 20), geometry.Flip()], [light.Brightness(0.4, 1.3), light.Shadow()])
    time_function(
        "Augmenter", lambda image: augmenter(rng, image, (64, 64)), {"a frame": frame, "12 megapixels": photo}
    )
    time_function("SignReader.read", SignReader().read, {"a crop": crop, "12 megapixels": photo})
    time_function("read_signs", read_signs, {"GTSRB": data_directory / "gtsrb"})


def main() -> None:
    args = create_parser(__doc__, "--data").parse_args()
    print_header("function", "input: milliseconds")
    with tempfile.TemporaryDirectory() as scratch_directory:
        time_recording_functions(args.data / "udacity", Path(scratch_directory))
        time_simulator_functions(Path(scratch_directory))
    time_image_functions(args.data)


if __name__ == "__main__":
    main()
