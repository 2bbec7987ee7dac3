"""Infers the role of each column of a log, from its header or else from the simulator's column order."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from cloning.driving.camera import CAMERAS
from cloning.errors import CloningError
from cloning.recordings.filenames import get_base_name
from cloning.recordings.parsers.fields import SIMULATOR_RANGES, is_decimal_number, is_image_name, is_number
from cloning.recordings.parsers.units import SPEED_UNIT_PATTERNS, TIME_UNIT_PATTERNS, AmbiguousLogError, find_unit

type Fields = Sequence[str]

CONTROL_ROLES = tuple(SIMULATOR_RANGES)


def _build_heading_pattern(nouns: str, qualifiers: Iterable[str]) -> str:
    """Return a pattern for a heading that has one of `nouns`, and otherwise only `qualifiers`."""
    word = "|".join([nouns, *qualifiers])
    return rf"^(?=.*\b({nouns})\b)(?>({word})\b ?)+$"  # an atomic group avoids exponential backtracking


_SPEED_QUALIFIERS = (
    "in|vehicle|car|ego|v ego|current|actual|measured|forward|linear|ground|gps|enc|pos|odom|value",
    *SPEED_UNIT_PATTERNS.values(),
)
_TIME_QUALIFIERS = (
    "in|unix|epoch|utc|ros|header|image|img|cam|camera|capture|frame|wall|system|sim|simulation|game|elapsed",
    *TIME_UNIT_PATTERNS.values(),
)
# For each role, patterns in decreasing order of specificity. They match the output of `_normalize_heading`.
_ROLE_PATTERNS = {
    "throttle": (r"^throttle$", r"throt|\bgas|accelerator|^accel$"),
    "brake": (r"^(brake|break)$", r"(?<!hand )(?<!parking )\b(brak|break)", r"reverse"),
    "speed": (_build_heading_pattern("speed|velocity|vel|mph|kmh|kph|kmph", _SPEED_QUALIFIERS),),
    "time": (
        r"^time s$",
        _build_heading_pattern(
            "time|timestamp|stamp|ts|t|datetime|date time|elapsed|millis(econds)?", _TIME_QUALIFIERS
        ),
        r"^date$",
    ),
    "driver": (r"^driver$",),
    "steering": (
        r"^steer(ing)?( ?angles?)?$",
        r"^(?!.*(speed|rate|torque)).*(ste+r+ing|steer)",
        r"^(?!.*(speed|rpm|yaw|pitch|roll|heading|slip|gyro)).*(angle|angul|lenk|wheel)",
        r"^label|measure",
    ),
}
# A heading that matches only these may be another quantity, such as a speed limit or a lap time.
_WEAK_ROLE_PATTERNS = {"speed": r"speed|veloc", "time": r"time"}
_IMAGE_HEADING_PATTERN = r"ima?g|file|path|frame|cam|name|cent|left|right"
_CAMERAS_BY_PATTERN = {r"left|\bl\b": "left", r"right|\br\b": "right", r"cent|mid|front|\bc\b": "center"}
_STEERING_UNITS_BY_PATTERN = {r"\bdeg|°": "degrees", r"\brad(ian)?s?\b": "radians"}
_OPTIONAL_ROLES = ("time", "driver")
_MAX_HEADER_FIELDS = 200


@dataclass(frozen=True)
class ColumnLayout:
    """The role of each column in the rows under one header."""

    roles: Sequence[str]  # per column: a camera, a control, "time", "driver", or "" if the column is not read
    heading_by_role: dict[str, str]  # empty if there is no header
    has_decimal_commas: bool  # commas are both field and decimal separators
    headings: Sequence[str] = ()  # of every column, normalized
    skip_reasons: Sequence[str] = ()  # one for each unread column that a user may expect to be read

    @cached_property
    def index_by_role(self) -> dict[str, int]:
        return {role: column for column, role in enumerate(self.roles) if role}

    @cached_property
    def min_field_count(self) -> int:
        return 1 + max(column for role, column in self.index_by_role.items() if role not in _OPTIONAL_ROLES)

    @property
    def has_simulator_controls(self) -> bool:
        """Whether steering, throttle, brake and speed are adjacent and in that order."""
        start = self.index_by_role["steering"]
        return tuple(self.roles[start : start + len(CONTROL_ROLES)]) == CONTROL_ROLES

    @property
    def steering_unit(self) -> str | None:
        return _find_first_match(_STEERING_UNITS_BY_PATTERN, self.heading_by_role.get("steering", ""))


def parse_header(fields: Fields) -> list[str]:
    """Return the column names in `fields`, or an empty list for a title, a comment or a corrupt row."""
    if not fields or len(fields) > _MAX_HEADER_FIELDS:
        return []
    if len(fields) == 1:
        words = fields[0].split()
        return words if len(words) > 1 and all(map(_is_known_heading, words)) else []
    is_data_row = re.search(r"\\|/.*/", fields[0]) or any(map(is_number, fields[1:]))
    return list(fields) if not is_data_row and sum(map(_is_known_heading, fields)) > 1 else []


def _is_known_heading(heading: str) -> bool:
    patterns = chain([_IMAGE_HEADING_PATTERN], _WEAK_ROLE_PATTERNS.values(), *_ROLE_PATTERNS.values())
    normalized = _normalize_heading(heading)
    return any(re.search(pattern, normalized) for pattern in patterns)


def infer_columns(header: Fields, rows: Sequence[Fields]) -> ColumnLayout:
    """Infer the layout from `header`, which may be empty, and a sample of `rows`. A single bad row cannot change it."""
    image_rows = [row for row in rows if any(map(is_image_name, row))]
    if not image_rows:
        raise CloningError("no column contains image names")
    # A row that contains a decimal number was not split at decimal commas, so its fields are the true columns.
    unsplit_rows = [row for row in image_rows if any(map(is_decimal_number, row))]
    cells = _transpose_typical_rows(unsplit_rows or image_rows)
    image_columns = [column for column, values in enumerate(cells) if any(map(is_image_name, values))]
    numeric_columns = [
        column for column, values in enumerate(cells) if column not in image_columns and _is_mostly_numeric(values)
    ]

    # A title that contains commas rarely has as many fields as the rows.
    is_title = bool(unsplit_rows) and len(header) < len(cells) - 1
    headings = [] if is_title else [_normalize_heading(heading) for heading in header]
    if headings and image_columns[0] == 1 and _find_first_match(_CAMERAS_BY_PATTERN, headings[0]) is not None:
        headings.insert(0, "")  # R, and pandas without an index label, write no heading for the index column
    roles = _assign_roles_by_heading(headings, image_columns, numeric_columns)
    if not roles:
        headings = []
        roles = _assign_roles_by_position(len(cells), image_columns, numeric_columns, may_be_split=not unsplit_rows)
    nonempty_columns = {column for row in image_rows for column, field in enumerate(row) if field}
    roles = {column: role for column, role in roles.items() if column in nonempty_columns or role == "steering"}

    example_paths = [next(filter(is_image_name, cells[column])) for column in image_columns]
    file_names = [_normalize_heading(get_base_name(path)) for path in example_paths]
    image_headings = [headings[column] if column < len(headings) else "" for column in image_columns]
    has_all_controls = not headings or set(CONTROL_ROLES) <= set(roles.values())
    cameras = _assign_cameras(file_names, image_headings, len(image_columns) == len(CAMERAS) and has_all_controls)
    roles |= dict(zip(image_columns, cameras, strict=True))
    column_count = max(len(cells) if unsplit_rows else 0, len(headings), max(roles) + 1)
    return ColumnLayout(
        roles=[roles.get(column, "") for column in range(column_count)],
        heading_by_role={role: headings[column] for column, role in roles.items() if column < len(headings)},
        has_decimal_commas=not unsplit_rows and len(cells) > column_count,
        headings=headings,
        skip_reasons=_list_skip_reasons(headings, roles, image_columns),
    )


def _list_skip_reasons(headings: Fields, roles: Mapping[int, str], image_columns: Sequence[int]) -> list[str]:
    """Explain each unread column that contains images or whose heading resembles a missing role."""
    reasons = []
    for column, heading in enumerate(headings):
        if roles.get(column):
            continue
        if column in image_columns:
            reasons.append(f"{heading!r} is not the center, left or right camera")
            continue
        for role, pattern in _WEAK_ROLE_PATTERNS.items():
            if role not in roles.values() and re.search(pattern, heading):
                reasons.append(f"{heading!r} may not be the car's {role}; if it is, rename it {role!r}")
    return reasons


def _transpose_typical_rows(rows: Sequence[Fields]) -> list[Fields]:
    """Return the columns of the rows with the most common field count and first image column.

    The longer rows win a tie, because rows can be truncated.
    """

    def get_row_signature(row: Fields) -> tuple[int, int]:
        first_image_column = next(column for column, field in enumerate(row) if is_image_name(field))
        return len(row), -first_image_column

    counts = Counter(map(get_row_signature, rows))
    typical_signature = max(counts, key=lambda signature: (counts[signature], signature))
    return list(zip(*(row for row in rows if get_row_signature(row) == typical_signature), strict=True))


def _is_mostly_numeric(values: Fields) -> bool:
    return 2 * sum(map(is_number, values)) >= len(values)


def _assign_roles_by_heading(
    headings: Fields, image_columns: Sequence[int], numeric_columns: Sequence[int]
) -> dict[int, str]:
    """Return roles by column index. Return none if `headings` name no control, as in a title or another language."""
    roles: dict[int, str] = {}
    for role, patterns in _ROLE_PATTERNS.items():
        unassigned = [column for column in range(len(headings)) if column not in roles and column not in image_columns]
        matches_by_pattern = (
            [column for column in unassigned if re.search(pattern, headings[column])] for pattern in patterns
        )
        matches = next(filter(None, matches_by_pattern), [])
        if role == "steering" and (matches or set(roles.values()) & set(CONTROL_ROLES)):
            if not matches and len(image_columns) == len(CAMERAS):  # the simulator's log always has steering
                matches = [column for column in unassigned if column in numeric_columns and column > image_columns[0]]
            if len(matches) != 1:
                candidates = ", ".join(repr(headings[column]) for column in matches or range(len(headings)))
                raise CloningError(
                    f"cannot tell which column is the steering ({candidates}); name exactly one column 'steering'"
                )
        if role == "speed" and len(matches) > 1:
            matches = [column for column in matches if find_unit(headings[column], SPEED_UNIT_PATTERNS)] or matches
        if matches:
            roles[matches[0]] = role
    return roles if "steering" in roles.values() else {}


def _assign_roles_by_position(
    column_count: int, image_columns: Sequence[int], numeric_columns: Sequence[int], may_be_split: bool
) -> dict[int, str]:
    """Return roles by column index for a log with no header. With `may_be_split`, a number can occupy two columns."""
    trailing_columns = [column for column in numeric_columns if column > image_columns[-1]]
    if not trailing_columns and len(numeric_columns) == 1:
        return {numeric_columns[0]: "steering"}
    if not trailing_columns:
        raise CloningError("no steering follows the images; if it is in another column, add a header that names it")
    steering_column = trailing_columns[0]
    expected_column = max(image_columns[-1] + 1, image_columns[0] + len(CAMERAS))
    has_extra_numbers = len(trailing_columns) > len(CONTROL_ROLES) and not may_be_split
    if steering_column > expected_column or (steering_column < expected_column and has_extra_numbers):
        raise CloningError("the columns are not the simulator's; add a header that names them")
    if trailing_columns[: len(CONTROL_ROLES)] == list(range(steering_column, steering_column + len(CONTROL_ROLES))):
        return dict(enumerate(CONTROL_ROLES, steering_column))
    # With fewer than the simulator's four numbers, only the first has an unambiguous role.
    roles = {steering_column: "steering"}
    if column_count - 1 > trailing_columns[-1]:
        roles[column_count - 1] = "time"
    return roles


def _assign_cameras(file_names: Fields, headings: Fields, is_simulator_order: bool) -> Fields:
    """Return the camera of each image column: from `file_names`, else from `headings`, else from the column order."""
    if len(file_names) == 1:
        return CAMERAS[:1]
    for labels in (file_names, headings):
        cameras = [_find_first_match(_CAMERAS_BY_PATTERN, label) or "" for label in labels]
        identified = [camera for camera in cameras if camera]
        if len(set(identified)) == len(identified) and ("center" in identified or all(cameras)):
            return cameras
    if is_simulator_order:
        return CAMERAS
    raise AmbiguousLogError(
        f"cannot tell which of the {len(file_names)} image columns is the center camera; name it 'center' in the header"
    )


def _normalize_heading(heading: str) -> str:
    """Return lowercase words separated by spaces, so that "SteeringAngle (deg)" becomes "steering angle deg"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return " ".join(re.findall(r"[^\W_]+|°", spaced.lower()))


def _find_first_match(values_by_pattern: Mapping[str, str], text: str) -> str | None:
    return next((value for pattern, value in values_by_pattern.items() if re.search(pattern, text)), None)
