"""Types and parsing helpers that the GTSDB and YOLO readers share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cloning.errors import CloningError
from cloning.signs.data.classes import MAX_CLASSES
from cloning.signs.data.file_tree import parse_split_name
from cloning.skipped import SkippedInput

type BoxRow = list[float]  # left, top, right, bottom and class


class AnnotatedImage(NamedTuple):
    """An image file, its split, and a row for each of its boxes."""

    path: str
    split: str
    rows: list[BoxRow]


@dataclass
class Annotations:
    """The result of an annotation reader, before any image is decoded."""

    is_normalized: bool  # the boxes are fractions of the image's size, not pixels
    images: list[AnnotatedImage] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    skipped: list[SkippedInput] = field(default_factory=list)
    rejected_boxes: list[SkippedInput] = field(default_factory=list)

    def reject_box(self, path: str | Path, line: int, reason: str) -> None:
        """Record an invalid box at `line` of the annotation file `path`."""
        entry = SkippedInput(str(path), reason, "box", line)
        self.rejected_boxes.append(entry)
        self.skipped.append(entry)

    def check_boxes(self) -> None:
        """Raise if most boxes are invalid, since the files then have another format and no box is reliable."""
        valid_count = sum(len(image.rows) for image in self.images)
        if len(self.rejected_boxes) > valid_count:
            first = self.rejected_boxes[0]
            raise CloningError(
                f"{first.path}, line {first.line}: {first.reason}. Only {valid_count:,} of "
                f"{valid_count + len(self.rejected_boxes):,} boxes are valid"
            )


def get_directory_split(image: str, root: Path) -> str:
    """Return the split of the first directory between `root` and `image` that has a split name, or else 'train'."""
    names = Path(image).parent.relative_to(root).parts
    return next(filter(None, map(parse_split_name, names)), "train")


def parse_numbers(fields: Sequence[str]) -> list[float]:
    """Return an empty list unless every field is a finite number. A comma is a decimal separator."""
    try:
        numbers = [float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for text in fields]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def is_class_number(number: float) -> bool:
    return number.is_integer() and 0 <= number < MAX_CLASSES
