"""Parses the CSV tables of a sign data set: those of class names, and those of each image's class."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cloning.errors import CloningError
from cloning.files.text import read_text
from cloning.recordings.parsers.fields import split_line
from cloning.signs.data.classes import GTSRB_NAME_BY_NUMBER, GTSRB_NAMES
from cloning.signs.data.file_tree import FileTree, is_image_name
from cloning.skipped import SkippedInput

MAX_TABLE_BYTES = 64 * 2**20
NAME_LISTS = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
NAME_TABLE = re.compile(r"(labels?|classes|names|(sign|label|class)[ _-]?names)\.csv", re.IGNORECASE)
# Normalized headers, in order of preference.
_CLASS_HEADERS = ("classid", "labelid", "categoryid", "signid", "class", "label", "category", "classname")
_ID_HEADERS = (*_CLASS_HEADERS, "classnumber", "id", "number", "folder")
_NAME_HEADERS = ("signname", "classname", "labelname", "name", "sign", "label", "class", "description")
_IMAGE_HEADERS = ("path", "filename", "filepath", "imagepath", "imagename", "file", "image")
_INDEX_HEADERS = ("", "unnamed:0", "index")  # as pandas saves its row index
_NUMBERS_THEN_TEXT = re.compile(r"(\d+, ?)+[^\d\s,]")
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0+)?")
_MIN_GTSRB_NAME_MATCHES = 31
_MAX_COLUMNS = 64


class MissingColumnsError(CloningError):
    """The table has no column of images, or none of classes."""


class TableRow(NamedTuple):
    """A row's 1-based line number and its cells."""

    line: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class ImageLabel(NamedTuple):
    """One row of an `ImageTable`."""

    line: int
    image: str
    label: str  # a class's number or name; empty if the row has none


@dataclass(frozen=True)
class ImageTable:
    """A table with the class of each image."""

    columns: tuple[str, str]  # the headers of the image and class columns
    has_roi_columns: bool
    rows: list[ImageLabel]


@dataclass(frozen=True)
class NameTable:
    """A file with the name of each class number."""

    path: Path
    names: dict[int, str]
    skipped: list[SkippedInput] = field(default_factory=list)


def read_lines(path: Path, strict: bool = False) -> list[str]:
    """Return a text file's lines. With `strict`, raise unless it is UTF-8 or UTF-16, as class names require."""
    try:
        text = read_text(path, MAX_TABLE_BYTES, "a table of labels", strict)
    except UnicodeDecodeError:
        raise CloningError(
            f"{path} is not valid UTF-8 or UTF-16, so its class names cannot be read; save it as UTF-8"
        ) from None
    return text.split("\n")


def read_rows(path: Path, strict: bool = False) -> list[TableRow]:
    """Return the rows that are not blank."""
    rows = []
    for line_number, line in enumerate(read_lines(path, strict), 1):
        try:
            cells = _split_cells(line)
        except csv.Error as error:
            raise CloningError(f"{path}, line {line_number}: {error}") from None
        if cells:
            rows.append(TableRow(line_number, cells))
    return rows


def _split_cells(line: str) -> list[str]:
    """Split a line into cells. In `0,Stop; all ways` the semicolon is part of the name, not the delimiter."""
    if _NUMBERS_THEN_TEXT.match(line):
        return [cell.strip() for cell in next(csv.reader([line.rstrip(", ")], skipinitialspace=True))]
    return split_line(line)


def parse_whole_number(cell: str) -> int | None:
    """Return the non-negative integer in a cell such as `7` or `7.0`, or None."""
    match = _WHOLE_NUMBER.fullmatch(cell)
    return int(match[1]) if match else None


def normalize_header(cell: str) -> str:
    return re.sub(r"[\s_.-]", "", cell.lower())


def read_image_table(path: Path) -> ImageTable:
    """Read each image's name and class. Title rows and repeated headers are ignored."""
    rows = iter(read_rows(path))
    for header_row in rows:
        header = list(map(normalize_header, header_row.cells))
        image_column = _find_column(header, _IMAGE_HEADERS)
        class_column = _find_column(header, _CLASS_HEADERS)
        if image_column is not None and class_column is not None:
            break
    else:
        raise MissingColumnsError(f"{path} needs a header that names the columns Path (or Filename) and ClassId")
    labels = [
        ImageLabel(row.line, row.get_cell(image_column), row.get_cell(class_column))
        for row in rows
        if row.cells != header_row.cells
    ]
    return ImageTable((header_row.cells[image_column], header_row.cells[class_column]), "roix1" in header, labels)


def find_name_table(tree: FileTree, directories: Iterable[Path]) -> NameTable | None:
    """Read the first table in `directories` that has a column of class numbers and one of names."""
    for directory in directories:
        for name in filter(NAME_TABLE.fullmatch, tree.list_directory(directory).files):
            table = _read_name_table(directory / name)
            if table:
                return table
    return None


def find_name_list(tree: FileTree, directories: Iterable[Path]) -> NameTable | None:
    """Read the first file such as classes.txt, whose lines name the classes from 0."""
    for directory in directories:
        for path in filter(None, (tree.find_file(directory, name) for name in NAME_LISTS)):
            names = filter(None, map(str.strip, read_lines(path, strict=True)))
            return NameTable(path, correct_gtsrb_spelling(dict(enumerate(names))))
    return None


def correct_gtsrb_spelling(names: dict[int, str]) -> dict[int, str]:
    """Return GTSRB's canonical names if `names` nearly match them. Most copies have a typo, such as `vechiles`."""
    match_count = sum(names.get(number, "").lower() == name.lower() for number, name in enumerate(GTSRB_NAMES))
    is_gtsrb = len(names) == len(GTSRB_NAMES) and match_count >= _MIN_GTSRB_NAME_MATCHES
    return dict(GTSRB_NAME_BY_NUMBER) if is_gtsrb else names


def _read_name_table(path: Path) -> NameTable | None:
    """Read a name table. Return None for a table of another kind, such as one of each image's class."""
    rows = [row for row in read_rows(path, strict=True) if len(row.cells) > 1]
    numbered_rows = [row for row in rows if any(parse_whole_number(cell) is not None for cell in row.cells)]
    if not numbered_rows:
        return None
    header_rows = rows[: rows.index(numbered_rows[0])]
    header = header_rows[-1].cells if header_rows else []
    columns = _choose_name_columns(path, list(map(normalize_header, header)), numbered_rows)
    if columns is None:
        return None
    id_column, name_column = columns

    entries = []
    skipped = []
    for row in rows[len(header_rows) :]:
        number = parse_whole_number(row.get_cell(id_column))
        # A name in the last column may have unquoted commas.
        name_end = None if name_column == len(header) - 1 else name_column + 1
        name = " ".join(", ".join(row.cells[name_column:name_end]).split())
        if number is not None and name:
            entries.append((number, name))
        elif row.cells != header:
            skipped.append(SkippedInput(str(path), "it has no class number or no name", "row", row.line))
    names = dict(entries)
    if not names or 2 * len(set(names.values())) < len(entries) or any(map(is_image_name, names.values())):
        return None
    for number, name in entries:
        if names[number] != name:
            raise CloningError(f"{path} names class {number} twice: {name[:60]!r} and {names[number][:60]!r}")
    return NameTable(path, correct_gtsrb_spelling(names), skipped)


def _choose_name_columns(path: Path, header: list[str], rows: list[TableRow]) -> tuple[int, int] | None:
    """Return the columns of the class number and the name. A name may be a number too, as speed limits are."""
    column_count = min(max(len(row.cells) for row in rows), _MAX_COLUMNS)
    columns = [column for column in range(column_count) if any(row.get_cell(column) for row in rows)]
    numbers = {column: [parse_whole_number(row.get_cell(column)) for row in rows] for column in columns}
    numeric_columns = [column for column in columns if 2 * numbers[column].count(None) < len(rows)]
    has_later_id_header = _find_column(header, _ID_HEADERS, numeric_columns[1:]) is not None
    if len(numeric_columns) > 1 and (len(columns) > 2 or has_later_id_header):
        first, second = numeric_columns[:2]
        is_row_index = header[first] in _INDEX_HEADERS if first < len(header) else numbers[first] == numbers[second]
        if is_row_index:
            columns.remove(first)
            numeric_columns.remove(first)
    if not numeric_columns or len(columns) < 2:
        return None

    id_column = _find_column(header, _ID_HEADERS, numeric_columns)
    if id_column is None:
        if len(columns) > 2 and numeric_columns[:2] == columns[:2]:
            raise CloningError(
                f"{path} starts with two columns of numbers, and either may be the class number; "
                "add a header that names the columns ClassId and Name"
            )
        id_column = numeric_columns[0]
    columns.remove(id_column)
    name_column = _find_column(header, _NAME_HEADERS, columns)
    if name_column is None:
        name_column = next((column for column in columns if column not in numeric_columns), columns[0])
    return id_column, name_column


def _find_column(header: list[str], names: Sequence[str], allowed_columns: Sequence[int] | None = None) -> int | None:
    """Return the column of the first of `names` that is in `header`, optionally only among `allowed_columns`."""
    for name in names:
        if name in header and (allowed_columns is None or header.index(name) in allowed_columns):
            return header.index(name)
    return None
