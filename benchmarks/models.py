"""Time single-frame inference for each model against Keras, and check that the predictions agree.

python -m benchmarks.models --data DIR [--models DIR]

--data holds udacity/. --models holds public models, as NAME/model.h5 or NAME.h5.
"""

import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import cloning
from benchmarks.common import create_parser, measure_seconds, print_header, print_row
from cloning.files.images import read_rgb
from cloning.files.paths import get_shipped_model_path
from cloning.models.steering_model import SteeringModel

# Keyed by the name of the directory that holds the model.
PREPROCESSING_SPECS = {
    "naoki": "crop=60:135,resize=200x66,colour=old-yuv",
    "xslittlegrass_json": "colour=saturation,resize=32x16",
    "fail_hampton_json": "crop=60:140",
}
FIRST_PREDICTION_SCRIPT = """
import sys, numpy
from cloning import open_model
open_model(sys.argv[1], sys.argv[2] or None).pilot().steer(numpy.zeros((160, 320, 3), "uint8"), 0)
"""


def open_public_model(path: Path) -> SteeringModel:
    """Open a model with its author's preprocessing, where `PREPROCESSING_SPECS` has it."""
    return cloning.open_model(path, PREPROCESSING_SPECS.get(path.parent.name))


def measure_median_ms[Input](function: Callable[[Input], object], inputs: Iterable[Input]) -> float:
    return 1000 * float(np.median([measure_seconds(function, argument) for argument in inputs]))


def time_model(name: str, path: Path, frames: np.ndarray) -> None:
    """Print the model's row of the table."""
    spec = PREPROCESSING_SPECS.get(name)
    launch_command = [sys.executable, "-c", FIRST_PREDICTION_SCRIPT, str(path), spec or ""]
    launch_ms = measure_median_ms(subprocess.check_call, [launch_command] * 3)
    model = cloning.open_model(path, spec)
    pilot = model.pilot()
    keras_model = model.to_keras()
    batches = frames[:, None].astype(np.float32)
    keras_predictions = np.ravel([keras_model.predict_on_batch(batch) for batch in batches])
    max_difference = np.abs(model.predict(frames) - keras_predictions).max()
    print_row(
        name,
        f"{launch_ms:.0f}",
        measure_median_ms(lambda frame: pilot.steer(frame, 15), frames),
        measure_median_ms(keras_model.predict_on_batch, batches),
        measure_median_ms(lambda batch: keras_model.predict(batch, verbose=0), batches[:15]),
        measure_median_ms(model.saliency, frames),
        f"{max_difference:.0e}",
    )


def main() -> None:
    parser = create_parser(__doc__, "--data")
    parser.add_argument("--models", type=Path)
    args = parser.parse_args()
    frame_paths = cloning.read_recording(args.data / "udacity").images["center"][::80]
    frames = np.stack([read_rgb(path) for path in frame_paths])
    model_paths = {"shipped": get_shipped_model_path("steering")}
    if args.models:
        for path in sorted(args.models.rglob("*.h5")):
            name = path.name if path.parent == args.models else path.parent.name
            model_paths[name] = path
    print_header(
        "model",
        "launch to first steering, ms",
        "`Pilot.steer`, ms",
        "Keras `predict_on_batch`, ms",
        "Keras `predict`, ms",
        "saliency, ms",
        "largest difference from Keras",
    )
    for name, path in model_paths.items():
        if path.exists():
            time_model(name, path, frames)


if __name__ == "__main__":
    main()
