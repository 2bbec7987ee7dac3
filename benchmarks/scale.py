"""Time each command from launch to exit, with a cold cache, on a typical input and on four times as much.

python -m benchmarks.scale --data DIR [--only WORD]

--data holds udacity/, gtsrb/ and gtsdb-train/.
"""

import tempfile
from functools import cached_property
from pathlib import Path

from benchmarks.common import create_parser, print_header, print_row
from benchmarks.datasets import link_first_scenes, repeat_pickles, repeat_recording, repeat_signs
from benchmarks.process import ProcessMeasurement, measure_process
from cloning.files.paths import get_shipped_model_path
from cloning.signs.data.dataset import SignSplit
from cloning.signs.layouts import read_signs

LARGE_SCALE = 4
SCENES_PER_SCALE = 150
SHORT_RUN = "--samples 20000 --set epochs=1"
# Words in capitals are placeholders, which `InputFactory` replaces.
SCALED_COMMANDS = (
    "inspect ROWS",
    "inspect ROWS --report report.html",
    "trim ROWS",
    f"train --data ROWS {SHORT_RUN}",
    f"search --data ROWS --trials 2 {SHORT_RUN}",
    "evaluate MODEL --data ROWS",
    "evaluate MODEL --data ROWS --report report.html",
    "convert MODEL --data ROWS --out new.h5",
    "video ROWS --model MODEL --out video.mp4",
    "evaluate MODEL --track lake --speed 30 --laps LAPS",
    "record --speed 30 --laps LAPS --out laps",
    "signs explore --data SIGNS",
    "signs explore --data SIGNS --report report.html",
    f"signs train --data SIGNS {SHORT_RUN}",
    f"signs train --data PICKLES {SHORT_RUN}",
    f"signs search --data SIGNS --trials 1 {SHORT_RUN}",
    "signs train-finder --data SIGNS --samples 2000",
    "signs evaluate --data SIGNS",
    "signs predict SIGNS",
    "signs evaluate --data SCENES",
)
# The cost of these does not depend on the size of any input.
FIXED_COMMANDS = (
    "demo",
    "export MODEL --out model.onnx",
    "export MODEL --out model.tflite",
    "features MODEL FRAME",
    "cache",
    "--help",
    "train --help",
    "signs --help",
)


class InputFactory:
    """Creates the input for each placeholder in `scratch_directory`, once for each scale."""

    def __init__(self, data_directory: Path, scratch_directory: Path) -> None:
        self._data_directory = data_directory
        self._scratch_directory = scratch_directory

    @cached_property
    def _signs(self) -> SignSplit:
        return read_signs(self._data_directory / "gtsrb").train

    def resolve_argument(self, argument: str, scale: int) -> object:
        """Return the value of a placeholder at `scale`. Any other `argument` is returned unchanged."""
        output_directory = self._scratch_directory / f"{argument.lower()}-{scale}"
        if output_directory.exists():
            return output_directory
        match argument:
            case "ROWS":
                return repeat_recording(self._data_directory / "udacity", output_directory, scale)
            case "SIGNS":
                return repeat_signs(self._signs, output_directory, scale)
            case "PICKLES":
                return repeat_pickles(self._signs, output_directory, scale)
            case "SCENES":
                scene_count = SCENES_PER_SCALE * scale
                return link_first_scenes(self._data_directory / "gtsdb-train", output_directory, scene_count)
            case "LAPS":
                return scale
            case "MODEL":
                return get_shipped_model_path("steering")
            case "FRAME":
                return next((self._data_directory / "udacity" / "IMG").glob("center*"))
        return argument


def measure_command(command: str, inputs: InputFactory, scale: int = 1) -> ProcessMeasurement:
    """Run `command` in an empty directory, with an empty cache."""
    arguments = [inputs.resolve_argument(word, scale) if word.isupper() else word for word in command.split()]
    with tempfile.TemporaryDirectory() as directory:
        return measure_process(["-m", "cloning", *arguments], Path(directory, "cache"), directory)


def main() -> None:
    parser = create_parser(__doc__, "--data")
    parser.add_argument("--only", default="", metavar="WORD", help="time only the commands that contain this word")
    args = parser.parse_args()
    print_header("command", "seconds", "MB", "at four times: seconds", "MB", "growth")
    with tempfile.TemporaryDirectory() as scratch_directory:
        inputs = InputFactory(args.data, Path(scratch_directory))
        for command in SCALED_COMMANDS:
            if args.only in command:
                small = measure_command(command, inputs)
                large = measure_command(command, inputs, LARGE_SCALE)
                print_row(
                    f"`{command}`",
                    f"{small.seconds:.1f}",
                    f"{small.peak_mb:.0f}",
                    f"{large.seconds:.1f}",
                    f"{large.peak_mb:.0f}",
                    f"{large.seconds / small.seconds:.1f}",
                )
        for command in FIXED_COMMANDS:
            if args.only in command:
                measurement = measure_command(command, inputs)
                print_row(f"`{command}`", measurement.seconds, f"{measurement.peak_mb:.0f}", "", "", "")


if __name__ == "__main__":
    main()
