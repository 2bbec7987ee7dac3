"""Writes `driving_log.csv` and `IMG/`, as Unity's recorder does."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from cloning.driving.camera import CAMERAS
from cloning.driving.wire import Command
from cloning.files.atomic import append_atomically, write_new_file

LOG_NAME = "driving_log.csv"
IMAGE_DIRECTORY_NAME = "IMG"


class UnityLogWriter:
    """Writes each row after its images, so an interrupted recording is valid. The first row creates the files."""

    def __init__(self, directory: Path) -> None:
        self.row_count = 0
        self._directory = directory

    def write_row(self, timestamp: datetime, command: Command, speed_mph: float, jpegs: Sequence[bytes]) -> None:
        """Write one image for each of `CAMERAS`, then append the row that refers to them."""
        image_directory = self._directory / IMAGE_DIRECTORY_NAME
        if self.row_count == 0:
            image_directory.mkdir(exist_ok=True)
        name_suffix = timestamp.strftime("%Y_%m_%d_%H_%M_%S_%f")[:-3]
        paths = [image_directory / f"{camera}_{name_suffix}.jpg" for camera in CAMERAS]
        for path, jpeg in zip(paths, jpegs, strict=True):
            write_new_file(path, jpeg)
        numbers = (command.steering, max(0, command.throttle), max(0, -command.throttle), speed_mph)
        line = ",".join([*map(str, paths), *(f"{number:z.7g}" for number in numbers)])
        append_atomically(self._directory / LOG_NAME, f"{line}\n".encode(errors="surrogateescape"))
        self.row_count += 1

    def close(self) -> None:
        """Do nothing: the log is complete after every row."""
