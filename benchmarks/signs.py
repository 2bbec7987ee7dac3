"""Time `signs predict` against a plain script (Pillow, TensorFlow, `Model.predict`) that runs the same classifier.

python -m benchmarks.signs --data DIR

--data holds gtsrb/.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import create_parser, measure_seconds, print_header, print_row
from cloning.files.images import read_rgb
from cloning.files.paths import get_shipped_model_path
from cloning.signs.layouts import read_signs

CROP_COUNT = 10_000
BASELINE_SCRIPT = """
import sys, keras, numpy as np
from PIL import Image
model = keras.models.load_model(sys.argv[1], compile=False)
images = np.stack([Image.open(path).convert("RGB").resize(model.input_shape[1:3]) for path in sys.argv[2:]])
print(np.argsort(-model.predict(images, batch_size=128, verbose=0))[:, :5].tolist())
"""


def measure_median_seconds(arguments: Sequence[str], working_directory: Path, run_count: int) -> float:
    """Return the median time from launch to exit of Python with `arguments`."""
    command = [sys.executable, *arguments]
    times_s = [
        measure_seconds(subprocess.run, command, cwd=working_directory, check=True, capture_output=True)
        for _ in range(run_count)
    ]
    return float(np.median(times_s))


def write_scene(path: Path, crop: np.ndarray, width: int, height: int) -> None:
    """Write `crop` at a fifth of `height`, on smoothed noise that compresses as poorly as foliage."""
    noise = np.random.default_rng(0).integers(0, 200, (height // 12, width // 12, 3), np.uint8)
    scene = cv2.resize(noise, (width, height))
    side = height // 5
    scene[side : 2 * side, side : 2 * side] = cv2.resize(crop, (side, side))
    cv2.imwrite(str(path), scene[..., ::-1])


def compare_programs(label: str, file_names: Sequence[str], directory: Path) -> None:
    """Print a row with both programs' times on `file_names`, and their throughput if there are several."""
    is_batch = len(file_names) > 1
    cloning_arguments = ["-m", "cloning.signs", "predict", "--json", *file_names]
    cloning_s = measure_median_seconds(cloning_arguments, directory, run_count=1 if is_batch else 3)
    baseline_arguments = ["-c", BASELINE_SCRIPT, str(get_shipped_model_path("signs")), *file_names]
    baseline_s = measure_median_seconds(baseline_arguments, directory, run_count=1)

    def format_time(seconds: float) -> str:
        throughput_text = f" ({len(file_names) / seconds:,.0f} per second)" if is_batch else ""
        return f"{seconds:.2f} s{throughput_text}"

    print_row(label, format_time(cloning_s), format_time(baseline_s), f"{baseline_s / cloning_s:.1f}x")


def main() -> None:
    args = create_parser(__doc__, "--data").parse_args()
    training_paths = read_signs(args.data / "gtsrb").train.images
    crop_paths = np.random.default_rng(0).permutation(training_paths)[:CROP_COUNT]
    crop_names = [f"{index}{Path(path).suffix}" for index, path in enumerate(crop_paths)]
    print_header("launch to exit", "cloning", "plain script, with no detector", "ratio")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for name, path in zip(crop_names, crop_paths, strict=True):
            shutil.copyfile(path, directory / name)
        write_scene(directory / "web.jpg", read_rgb(crop_paths[0]), 1280, 854)
        write_scene(directory / "phone.jpg", read_rgb(crop_paths[0]), 4000, 3000)
        compare_programs("one crop", crop_names[:1], directory)
        compare_programs("1280x854 scene", ["web.jpg"], directory)
        compare_programs("12-megapixel scene", ["phone.jpg"], directory)
        compare_programs(f"{len(crop_names):,} crops", crop_names, directory)


if __name__ == "__main__":
    main()
