"""The output of every parser: a log's rows as written, before their image paths are resolved."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cloning.errors import CloningError
from cloning.files.text import read_text
from cloning.skipped import SkippedInput

MAX_LOG_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
MAX_LINE_CHARACTERS = 10_000


class LogRow(NamedTuple):
    """One frame's entry in a log."""

    line: int
    images: tuple[str, str, str]  # paths as written, in the order of CAMERAS; "" for a missing camera
    steering: float  # in the log's unit
    speed_mph: float | None = None
    time_s: float | None = None
    starts_segment: bool = False  # the log shows that driving was interrupted before this row
    throttle: float | None = None  # throttle minus brake
    driver: str = ""  # a value in DRIVERS, if the row has one


class InvalidRowError(Exception):
    """A row cannot be used. The message contains no row-specific values, so that equal errors can be counted."""


@dataclass
class ParsedLog:
    """The rows and metadata of one log file, tub catalog or directory of labeled images."""

    path: Path
    rows: list[LogRow] = field(default_factory=list)
    skipped: list[SkippedInput] = field(default_factory=list)
    steering_unit: str | None = None  # if the header names a unit
    is_angle_list: bool = False  # only images and angles, which are in degrees by convention
    image_directory: str = "IMG"  # the format's default, relative to the log's directory
    archive: Path | None = None  # the archive that the log was extracted from
    source_index: int = 0  # index in `Recording.logs`; equal for all catalogs of one tub
    is_speed_unit_unconfirmed: bool = False  # the columns suggest the simulator's mph; the frame size must confirm it
    is_legacy_tub: bool = False  # if true, `LogRow.line` is a record number

    def skip_line(self, line: int, reason: str, kind: str = "row") -> None:
        """Record that the input at `line` is not used."""
        if self.is_legacy_tub:
            self.skipped.append(SkippedInput(str(self.path.parent), reason, kind, line, line_unit="record"))
        else:
            self.skipped.append(SkippedInput(str(self.path), reason, kind, line))

    def skip_column(self, reason: str) -> None:
        """Record that a whole column is not used."""
        self.skipped.append(SkippedInput(str(self.path), reason, "column"))


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file. Raise if it exceeds MAX_LOG_BYTES or MAX_ROWS."""
    text = read_text(path, MAX_LOG_BYTES, "a log; split it")
    if text.count("\n") > MAX_ROWS:
        raise CloningError(f"{path} is over the limit of {MAX_ROWS:,} lines for a log; split it")
    return text.split("\n")
