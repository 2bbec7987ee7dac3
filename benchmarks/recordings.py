"""Time `cloning inspect` against a script that reads the log with pandas and every image with OpenCV.

python -m benchmarks.recordings --data DIR

--data holds udacity/.
"""

import json
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import create_parser, print_header, print_row
from benchmarks.datasets import link_first_rows, link_recording
from benchmarks.process import measure_process

BASELINE_SCRIPT = """
import json, os, sys
import cv2, pandas
log = pandas.read_csv(os.path.join(sys.argv[1], "driving_log.csv"), skipinitialspace=True)
is_valid = log[["center", "left", "right"]].map(lambda name: cv2.imread(os.path.join(sys.argv[1], name)) is not None)
print(json.dumps({"rows": int(is_valid.all(axis=1).sum())}))
"""


def time_process(label: str, arguments: Sequence[object], cache_directory: Path, run_count: int = 1) -> None:
    """Print a row for the fastest of `run_count` runs, from launch to exit."""
    measurements = [measure_process(arguments, cache_directory) for _ in range(run_count)]
    fastest = min(measurements, key=lambda measurement: measurement.seconds)
    print_row(label, f"{json.loads(fastest.stdout)['rows']:,}", fastest.seconds, f"{fastest.peak_mb:.0f}")


def make_inspect_arguments(source: Path) -> list[object]:
    return ["-m", "cloning", "inspect", source, "--json"]


def write_archive(source_directory: Path, archive_path: Path) -> Path:
    with zipfile.ZipFile(archive_path, "w") as archive:
        for path in source_directory.rglob("*.*"):
            archive.write(path, path.relative_to(source_directory))
    return archive_path


def main() -> None:
    sample_directory = create_parser(__doc__, "--data").parse_args().data / "udacity"
    print_header("Udacity's sample, every image checked", "rows", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as directory:
        cache_directory = Path(directory, "cache")
        time_process("`inspect`", make_inspect_arguments(sample_directory), cache_directory, run_count=3)
        time_process("pandas and `cv2.imread`", ["-c", BASELINE_SCRIPT, sample_directory], cache_directory)

        short_recording = link_first_rows(sample_directory, Path(directory, "short"), 100)
        time_process("`inspect`, its first rows", make_inspect_arguments(short_recording), cache_directory, run_count=3)

        log_text = (sample_directory / "driving_log.csv").read_text()
        comma_log_text = log_text.replace(" ", "").replace(".", ",").replace(",jpg", ".jpg")
        comma_recording = link_recording(sample_directory, Path(directory, "commas"), comma_log_text)
        time_process("`inspect`, with decimal commas", make_inspect_arguments(comma_recording), cache_directory)

        archive_path = write_archive(sample_directory, Path(directory, "udacity.zip"))
        time_process("`inspect`, as a zip, cold cache", make_inspect_arguments(archive_path), cache_directory)
        time_process("`inspect`, as a zip, warm cache", make_inspect_arguments(archive_path), cache_directory)


if __name__ == "__main__":
    main()
