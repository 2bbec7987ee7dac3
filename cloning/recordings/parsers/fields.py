"""Splits a log line into fields and parses numbers, in any format that the simulator or a spreadsheet writes."""

import csv
import itertools
import math
import re
from collections.abc import Sequence

from cloning.files.images import IMAGE_SUFFIXES
from cloning.recordings.parsers.log import InvalidRowError

# The simulator's value ranges, in column order. They determine which commas are decimal separators.
SIMULATOR_RANGES = {"steering": (-1, 1), "throttle": (0, 1), "brake": (0, 1), "speed": (0, 40)}

_IMAGE_EXTENSIONS = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
IMAGE_END_PATTERN = re.compile(
    rf"""\.(?:{_IMAGE_EXTENSIONS})["']?(?:[ \xa0]*(?P<separator>[,;\t|])|(?P<space> )|$)""", re.IGNORECASE
)
_SPACED_NUMBERS_PATTERN = re.compile(r"\d, -?\d[^/\\]*$")
_DECIMAL_COMMA_PATTERN = re.compile(r"(?<=\d),(?=\d)")
_ANGLE_AND_TIMESTAMP_PATTERN = re.compile(r"([^ ]+?)(?:,(\d{4}-.*))?")
_PATH_START_PATTERN = re.compile(r"[A-Za-z]:[\\/]|[\\/~]|\.\.?[\\/]|[^\W\d][^\\/]+[\\/]")
# .NET writes no leading zeros in the integer part, no trailing zeros in the fraction, and no "-0".
_DOTNET_NUMBER_PATTERN = re.compile(r"(?!-0$)-?(?:0|[1-9]\d*)(?:\.\d*[1-9])?|-?[1-9](?:\.\d*[1-9])?[Ee][-+]\d+")
_PADDING_CHARACTERS = " \t\xa0\ufeff\0\x1a'\""


def is_image_name(field: str) -> bool:
    return field.lower().endswith(IMAGE_SUFFIXES)


def split_line(line: str) -> list[str]:
    """Split `line` into stripped fields. The separator is detected per line, since concatenated logs may differ."""
    image_end = IMAGE_END_PATTERN.search(line)
    if image_end and image_end["space"]:
        return _split_at_spaces(line.strip())
    separator = (image_end and image_end["separator"]) or next((mark for mark in "\t;|" if mark in line), ",")
    if separator == "," and _SPACED_NUMBERS_PATTERN.search(line, max(line.rfind("/"), line.rfind("\\"), 0)):
        line = _DECIMAL_COMMA_PATTERN.sub(".", line)  # ", " separates the numbers, so "," is a decimal separator
    fields = line.split(separator)
    if '"' in line:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if len(fields) == 1 and separator in fields[0]:  # a spreadsheet saved the whole row as one cell
            return split_line(fields[0].replace('"', ""))
    fields = [field.strip(_PADDING_CHARACTERS) for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return _join_split_paths(fields, separator) if image_end else fields


def _split_at_spaces(line: str) -> list[str]:
    """Split a line such as `0.jpg 12.5` or `0.jpg 12.5,2018-07-01 17:09:44:912`. Image paths may contain spaces."""
    boundaries = [0, *(match.end() for match in IMAGE_END_PATTERN.finditer(line))]
    image_paths = [line[start:end].strip(_PADDING_CHARACTERS) for start, end in itertools.pairwise(boundaries)]
    remainder = line[boundaries[-1] :].strip()
    match = _ANGLE_AND_TIMESTAMP_PATTERN.fullmatch(remainder)
    if match:
        return image_paths + [field for field in match.groups() if field]
    return image_paths + remainder.split()


def _join_split_paths(fields: list[str], separator: str) -> list[str]:
    """Rejoin image paths that contain `separator` in a directory name, since the simulator does not quote fields."""
    joined_fields: list[str] = []
    path_start = None
    for field in fields:
        if is_image_name(field):
            if path_start is not None:
                field = separator.join([*joined_fields[path_start:], field])
                del joined_fields[path_start:]
            path_start = None
        elif path_start is None and ("/" in field or "\\" in field) and _PATH_START_PATTERN.match(field):
            path_start = len(joined_fields)
        joined_fields.append(field)
    return joined_fields


def parse_number(field: str) -> float | None:
    """Return `field` as a finite float, or None. A decimal comma and a Unicode minus sign are accepted."""
    try:
        value = float(field.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in field else None


def is_number(field: str) -> bool:
    return parse_number(field) is not None


def is_decimal_number(field: str) -> bool:
    """Return whether `field` is a number that contains a decimal separator."""
    return ("." in field or "," in field) and is_number(field)


def join_decimal_commas(fields: Sequence[str], roles: Sequence[str]) -> list[str]:
    """Return one field per role, for a row that uses commas as both field and decimal separators.

    Raise InvalidRowError unless exactly one interpretation matches the simulator's number format and ranges.
    """
    control_columns = [column for column, role in enumerate(roles) if role in SIMULATOR_RANGES]
    decimal_count = max(0, len(fields) - len(roles))
    candidates = []
    for decimal_columns in itertools.combinations(control_columns, decimal_count):
        candidate = list(fields)
        for column in control_columns:
            if column in decimal_columns:
                candidate[column : column + 2] = [f"{candidate[column]}.{candidate[column + 1]}"]
            if not _is_simulator_value(candidate[column], roles[column]):
                break
        else:
            candidates.append(candidate)
    if len(candidates) > 1:
        raise InvalidRowError("its decimal commas are ambiguous")
    if not candidates:
        raise InvalidRowError("its fields do not match the columns, even with decimal commas")
    return candidates[0]


def _is_simulator_value(field: str, role: str) -> bool:
    min_value, max_value = SIMULATOR_RANGES[role]
    return _DOTNET_NUMBER_PATTERN.fullmatch(field) is not None and min_value <= float(field) <= max_value
