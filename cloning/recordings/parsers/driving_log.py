"""Parses text logs: the simulator's driving_log.csv and its edited variants, and `image angle` lists."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloning.arguments import SpeedUnit
from cloning.driving.camera import CAMERAS
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH
from cloning.driving.wire import DRIVERS
from cloning.errors import CloningError
from cloning.files.text import read_text_prefix
from cloning.recordings.filenames import get_base_name, is_drive_script_frame, is_simulator_frame, parse_timestamp
from cloning.recordings.parsers import airsim, timestamps
from cloning.recordings.parsers.columns import ColumnLayout, Fields, infer_columns, parse_header
from cloning.recordings.parsers.fields import (
    IMAGE_END_PATTERN,
    is_decimal_number,
    is_image_name,
    is_number,
    join_decimal_commas,
    parse_number,
    split_line,
)
from cloning.recordings.parsers.log import MAX_LINE_CHARACTERS, InvalidRowError, LogRow, ParsedLog, read_lines
from cloning.recordings.parsers.units import (
    SPEED_UNIT_PATTERNS,
    AmbiguousLogError,
    UnitOptions,
    find_unit,
    get_mph_per_unit,
)

logger = logging.getLogger(__name__)

MAX_SPEED_MPH = 200
MAX_NON_DATA_LINES = 1000  # consecutive lines that are neither blank nor a row; a file with more is not a log
_PROBE_LINE_COUNT = 30
_SAMPLE_ROW_COUNT = 200
_EXPECTED_FORMAT = "expected a log such as driving_log.csv, saved as CSV"
_TRUNCATED_ROW_REASON = "the row is truncated"
_SIDE_CAMERA_PATTERN = re.compile(r"(left|right)[_ ]?cam(era)?", re.IGNORECASE)
_MAX_THROTTLE = 1.001
_MAX_THROTTLE_OUTLIER_FRACTION = 0.01
_DEFAULT_UNITS = UnitOptions()


class _Section(NamedTuple):
    """Consecutive data lines and the header above them. Concatenated logs have several sections."""

    header: list[str]  # empty if there is none
    lines: list[tuple[int, str]]  # line number and text


def is_driving_log(path: Path) -> bool:
    """Return whether over a quarter of the first nonblank lines are complete rows."""
    lines = [line[:MAX_LINE_CHARACTERS] for line in read_text_prefix(path).split("\n")[:_PROBE_LINE_COUNT]]
    return 4 * sum(map(_is_complete_row, lines)) > sum(not _is_blank(line) for line in lines)


def read_driving_log(path: Path, units: UnitOptions = _DEFAULT_UNITS) -> ParsedLog:
    """Parse a text log. Invalid rows are recorded in the result's `skipped`, and do not raise."""
    log = ParsedLog(path)
    for section in _iterate_sections(log):
        log.rows += _parse_section(log, section, units)
    if not log.rows and not log.skipped:
        raise CloningError(f"{path} has no rows of an image and its steering; {_EXPECTED_FORMAT}")
    return log


def create_speed_unit_error(path: Path) -> AmbiguousLogError:
    return AmbiguousLogError(
        f"{path}: the speed column has no unit, and the frames are not from Udacity's simulator; give `speed_unit` "
        f"({', '.join(SPEED_UNIT_PATTERNS)}), or put the unit in the header, as in 'speed (m/s)'"
    )


def _iterate_sections(log: ParsedLog) -> Iterator[_Section]:
    """Yield the sections of `log.path`, and record corrupt lines in `log.skipped`."""
    section = _Section([], [])
    non_data_count = 0
    for line_number, line in enumerate(read_lines(log.path), 1):
        if _is_blank(line):
            continue
        non_data_count += 1
        has_started = bool(section.lines or section.header)
        if len(line) > MAX_LINE_CHARACTERS:
            log.skip_line(line_number, f"the line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
        elif IMAGE_END_PATTERN.search(line):
            if not line.startswith("#") and (has_started or _is_complete_row(line)):
                section.lines.append((line_number, line))
            non_data_count = 0
        elif header := parse_header(split_line(line)):
            yield section
            section = _Section(header, [])
        elif has_started:
            _skip_corrupt_row(log, line_number, split_line(line))
        if non_data_count > MAX_NON_DATA_LINES:
            first_line = line_number - MAX_NON_DATA_LINES
            raise CloningError(f"{log.path} has no rows from line {first_line} to {line_number}; {_EXPECTED_FORMAT}")
    yield section


def _skip_corrupt_row(log: ParsedLog, line_number: int, fields: Fields) -> None:
    """Record a line that has a path or a number but no image name. Any other line is a comment."""
    if any("/" in field or "\\" in field or is_number(field) for field in fields):
        log.skip_line(line_number, "the row names no image" if len(fields) > 1 else _TRUNCATED_ROW_REASON)


def _parse_section(log: ParsedLog, section: _Section, units: UnitOptions) -> list[LogRow]:
    """Return the valid rows of `section`. Skipped input and inferred metadata are recorded in `log`."""
    if not section.lines:
        return []
    sample = [split_line(line) for _, line in section.lines[:: len(section.lines) // _SAMPLE_ROW_COUNT + 1]]
    layout = _infer_layout(log, section.header, sample)
    index_by_role = layout.index_by_role
    mph_per_unit = 1.0
    if "speed" in index_by_role:
        mph_per_unit = get_mph_per_unit(_resolve_speed_unit(log, layout, sample, units.speed_unit))

    rows: list[LogRow] = []
    row_fields = []  # retained only if the log has a time column
    has_one_camera = not any(camera in index_by_role for camera in CAMERAS[1:])
    for line_number, line in section.lines:
        try:
            fields = _split_row(line, layout)
            row = _parse_row(line_number, fields, layout, mph_per_unit, starts_segment=not rows)
        except InvalidRowError as error:
            log.skip_line(line_number, str(error))
            continue
        if has_one_camera and _is_side_camera_row(row, fields):
            reason = "it would be read as the center camera; use a 'left' or 'right' column"
            log.skip_line(line_number, reason, "side image")
            continue
        if "driver" in index_by_role and not row.driver:
            _check_driver_is_blank(log.path, row, _get_field(fields, index_by_role["driver"]))
        rows.append(row)
        if "time" in index_by_role:
            row_fields.append(fields)
    if row_fields:
        rows = _apply_time_column(log, rows, row_fields, layout, units)
    return _drop_unscaled_throttle(log, rows)


def _infer_layout(log: ParsedLog, header: Fields, sample: Sequence[Fields]) -> ColumnLayout:
    """Infer the column layout, and record its steering unit and unread columns in `log`."""
    try:
        layout = infer_columns(header, sample)
    except CloningError as error:
        raise type(error)(f"{log.path}: {error}") from None
    log.steering_unit = log.steering_unit or layout.steering_unit
    log.is_angle_list = not layout.heading_by_role and layout.index_by_role.keys() <= {"center", "steering", "time"}
    for reason in layout.skip_reasons:
        log.skip_column(reason)
    return layout


def _resolve_speed_unit(
    log: ParsedLog, layout: ColumnLayout, sample: Sequence[Fields], requested_unit: SpeedUnit | None
) -> SpeedUnit:
    """Return the unit that the log identifies, else `requested_unit`, else mph for the simulator's columns."""
    unit = find_unit(layout.heading_by_role.get("speed", ""), SPEED_UNIT_PATTERNS)
    if not unit and airsim.is_airsim_header(layout.headings):
        unit = "m/s"
        logger.info("%s: the speed is read in m/s, because the columns are AirSim's", log.path)
    if not unit and any(is_simulator_frame(field) for fields in sample for field in fields):
        unit = "mph"
    if unit:
        if requested_unit not in (None, unit):  # the argument was meant for another recording of the same command
            logger.warning("%s: its speed is known to be in %s, so the speed unit is not applied", log.path, unit)
        return unit
    if requested_unit:
        return requested_unit
    if not layout.has_simulator_controls:
        raise create_speed_unit_error(log.path)
    log.is_speed_unit_unconfirmed = True
    return "mph"


def _apply_time_column(
    log: ParsedLog, rows: list[LogRow], row_fields: Sequence[Fields], layout: ColumnLayout, units: UnitOptions
) -> list[LogRow]:
    """Set each row's `time_s`. Timestamps in image names take precedence, except over an unrounded `time_s` column."""
    heading = layout.heading_by_role.get("time", "time")
    has_filename_times = all(row.time_s is not None for row in rows)
    if has_filename_times and heading != "time s":
        return rows
    time_fields = [_get_field(fields, layout.index_by_role["time"]) for fields in row_fields]
    time_s = timestamps.parse_times(log.path, heading, time_fields, units.time_unit)
    is_rounded = timestamps.is_rounded(time_s)
    if is_rounded:
        time_s = timestamps.interpolate_rounded_times(time_s)
    is_unusable = bool(np.isnan(time_s).all())
    if has_filename_times and (is_rounded or is_unusable):
        return rows
    if is_unusable:
        if len(rows) > 1 and "time" in layout.heading_by_role:
            log.skip_column(f"{heading!r} has no numeric or ISO 8601 times with a resolution of 1 s or better")
        return rows
    if is_rounded:
        logger.info("%s: the column %r is rounded, so rows with equal times are spaced evenly", log.path, heading)
    if airsim.is_airsim_header(layout.headings) and set(airsim.POSITION_HEADINGS).issubset(layout.headings):
        columns = [layout.headings.index(position_heading) for position_heading in airsim.POSITION_HEADINGS]
        positions = [[parse_number(_get_field(fields, column)) for column in columns] for fields in row_fields]
        speed_m_s = np.array([row.speed_mph for row in rows], float) * METERS_PER_SECOND_PER_MPH
        time_s = airsim.convert_to_simulated_time(log.path, time_s, np.array(positions, float), speed_m_s)
    return [
        row._replace(time_s=None if np.isnan(seconds) else seconds)
        for row, seconds in zip(rows, time_s.tolist(), strict=True)
    ]


def _drop_unscaled_throttle(log: ParsedLog, rows: list[LogRow]) -> list[LogRow]:
    """Discard a throttle in percent or pulse width, which must not become a pilot's -1..1 output."""
    outliers = [row.throttle for row in rows if row.throttle and abs(row.throttle) > _MAX_THROTTLE]
    if len(outliers) <= _MAX_THROTTLE_OUTLIER_FRACTION * len(rows):
        return rows
    log.skip_column(f"the throttle reaches {max(outliers, key=abs):g}, so its unit is unknown; scale it to -1..1")
    return [row._replace(throttle=None) for row in rows]


def _is_side_camera_row(row: LogRow, fields: Fields) -> bool:
    """Return whether `row` is a side camera's, in a log that has a separate row for each camera."""
    name = get_base_name(row.images[0])
    if name.startswith(("left_", "right_")) and is_simulator_frame(name):
        return True
    return any(map(_SIDE_CAMERA_PATTERN.fullmatch, fields))


def _check_driver_is_blank(path: Path, row: LogRow, driver: str) -> None:
    """Raise for an unknown `driver` in a saved drive, where it would count as the model. Other logs may hold names."""
    if driver and is_drive_script_frame(row.images[0]):
        raise AmbiguousLogError(f"{path}: the driver on line {row.line} is {driver!r}; expected {' or '.join(DRIVERS)}")


def _is_blank(line: str) -> bool:
    return not line.strip(" ,;\t")


def _is_complete_row(line: str) -> bool:
    fields = split_line(line)
    return any(map(is_image_name, fields)) and any(map(is_number, fields))


def _split_row(line: str, layout: ColumnLayout) -> list[str]:
    """Split `line` into the columns of `layout`, rejoining numbers that were split at decimal commas."""
    fields = split_line(line)
    if len(fields) < layout.min_field_count:
        raise InvalidRowError(_TRUNCATED_ROW_REASON)
    extra_fields = fields[len(layout.roles) :]
    if any(map(is_image_name, extra_fields)):
        raise InvalidRowError("the line contains two rows")
    may_be_split = is_number(extra_fields[-1]) if extra_fields else layout.has_decimal_commas
    if may_be_split and "," in line and not any(map(is_decimal_number, fields)):
        return join_decimal_commas(fields, layout.roles)
    return fields


def _parse_row(
    line_number: int, fields: Fields, layout: ColumnLayout, mph_per_unit: float, starts_segment: bool
) -> LogRow:
    index_by_role = layout.index_by_role
    center, left, right = [fields[index_by_role[camera]] if camera in index_by_role else "" for camera in CAMERAS]
    if not is_image_name(center):
        raise InvalidRowError("the row names no center image")
    steering = parse_number(fields[index_by_role["steering"]])
    if steering is None:
        raise InvalidRowError("the steering is not a number")
    speed_mph = _parse_speed_mph(fields, layout, mph_per_unit) if "speed" in index_by_role else None
    throttle = parse_number(fields[index_by_role["throttle"]]) if "throttle" in index_by_role else None
    if throttle is not None and "brake" in index_by_role:
        throttle -= parse_number(fields[index_by_role["brake"]]) or 0
    time_s = parse_timestamp(get_base_name(center))
    # Matched by value, because rows that were appended to an older log have no `driver` heading.
    driver = next((field for field in map(str.lower, fields) if field in DRIVERS), "")
    return LogRow(line_number, (center, left, right), steering, speed_mph, time_s, starts_segment, throttle, driver)


def _parse_speed_mph(fields: Fields, layout: ColumnLayout, mph_per_unit: float) -> float:
    column = layout.index_by_role["speed"]
    speed = parse_number(fields[column])
    if speed is None or abs(speed * mph_per_unit) > MAX_SPEED_MPH:
        raise InvalidRowError(f"the speed is not a number under {MAX_SPEED_MPH} mph")
    # Without a header, the throttle and brake ranges are the only check that the columns are in the simulator's order.
    if not layout.heading_by_role and any(abs(parse_number(pedal) or 0) > 1 for pedal in fields[column - 2 : column]):
        raise InvalidRowError("the numbers are not steering, throttle, brake and speed; add a header that names them")
    return speed * mph_per_unit


def _get_field(fields: Fields, index: int) -> str:
    """Return `fields[index]`, or "" past the end, since trailing empty fields are stripped."""
    return fields[index] if index < len(fields) else ""
