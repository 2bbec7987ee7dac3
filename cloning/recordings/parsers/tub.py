"""Parses Donkeycar tubs: version 2, which has catalogs, and the legacy format, which has one file per record."""

import json
import os
import re
import statistics
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH
from cloning.errors import CloningError
from cloning.files.signatures import describe_file_type
from cloning.files.text import read_text_prefix
from cloning.recordings.filenames import get_base_name
from cloning.recordings.parsers.fields import parse_number
from cloning.recordings.parsers.log import MAX_ROWS, InvalidRowError, LogRow, ParsedLog, read_lines
from cloning.skipped import SkippedInput

type Record = dict[str, Any]  # parsed JSON

MANIFEST_NAME = "manifest.json"
LEGACY_MANIFEST_NAME = "meta.json"
MANIFEST_NAMES = (MANIFEST_NAME, LEGACY_MANIFEST_NAME)
_LEGACY_RECORD_PATTERN = re.compile(r"record_(\d{1,18})\.json")
_MAX_RECORD_CHARACTERS = 2**20  # enough for a lidar scan
# With a shorter interval, the timestamps were written during conversion from a legacy tub, not during the drive.
_MIN_FRAME_INTERVAL_S = 1 / 100


class _Manifest(NamedTuple):
    catalog_names: list[str]
    deleted_indices: set[int]


def is_tub(manifest_path: Path) -> bool:
    """Return whether the file belongs to a tub, even a corrupt one. Other programs use the same file names."""
    if manifest_path.name == LEGACY_MANIFEST_NAME:
        return any(manifest_path.parent.glob("record_*.json"))
    return read_text_prefix(manifest_path).startswith('["') or any(manifest_path.parent.glob("*.catalog"))


def read_tub(manifest_path: Path) -> list[ParsedLog]:
    """Return one log for each catalog in the manifest, or a single log for a legacy tub."""
    is_legacy = manifest_path.name == LEGACY_MANIFEST_NAME
    logs = [_read_legacy_tub(manifest_path)] if is_legacy else _read_catalogs(manifest_path)
    _drop_zero_speed(logs)
    return logs


def _read_catalogs(manifest_path: Path) -> list[ParsedLog]:
    manifest = _read_manifest(manifest_path)
    if not manifest.catalog_names:
        raise CloningError(f"{manifest_path} lists no catalog")
    logs: list[ParsedLog] = []
    previous_record: Record | None = None
    line_count = 0
    for catalog_name in manifest.catalog_names:
        log = ParsedLog(manifest_path.with_name(catalog_name), image_directory="images")
        logs.append(log)
        if not log.path.is_file():
            raise CloningError(f"{manifest_path} lists {catalog_name}, which is missing")
        lines = read_lines(log.path)
        line_count += len(lines)
        _check_record_count(manifest_path, line_count)
        for line_number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = _parse_record(line)
                if record["_index"] in manifest.deleted_indices:
                    log.skip_line(line_number, f"{manifest_path.name} marks it as deleted", "record")
                    continue
                log.rows.append(_convert_record(line_number, record, previous_record, log.image_directory))
                previous_record = record
            except InvalidRowError as error:
                log.skip_line(line_number, str(error))
        _drop_conversion_timestamps(log)
    catalog_paths = sorted(manifest_path.parent.glob("*.catalog"))
    reason = f"{manifest_path.name} does not list it, so Donkeycar skips it too"
    logs[0].skipped += [
        SkippedInput(str(path), reason, "catalog") for path in catalog_paths if path.name not in manifest.catalog_names
    ]
    return logs


def _read_legacy_tub(manifest_path: Path) -> ParsedLog:
    """Read the record files in numeric order. `LogRow.line` is the record number."""
    log = ParsedLog(manifest_path, image_directory=".", is_legacy_tub=True)
    matches = map(_LEGACY_RECORD_PATTERN.fullmatch, os.listdir(manifest_path.parent))
    names_by_index = {int(match[1]): match[0] for match in matches if match}
    _check_record_count(manifest_path, len(names_by_index))
    excluded_indices = _read_excluded_indices(manifest_path.with_name("exclude.json"))
    previous_record = None
    for index, name in sorted(names_by_index.items()):
        if index in excluded_indices:
            log.skip_line(index, "exclude.json lists it", "record")
            continue
        try:
            record = _parse_record(read_text_prefix(manifest_path.with_name(name)), index)
            log.rows.append(_convert_record(index, record, previous_record, log.image_directory))
            previous_record = record
        except InvalidRowError as error:
            log.skip_line(index, str(error))
    return log


def _read_excluded_indices(path: Path) -> set[int]:
    if not path.exists():
        return set()
    try:
        return set(map(int, json.loads("".join(read_lines(path)))))
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise CloningError(f"{path} is damaged: expected a JSON list of record numbers to exclude") from None


def _check_record_count(manifest_path: Path, record_count: int) -> None:
    if record_count > MAX_ROWS:
        raise CloningError(f"{manifest_path.parent} is over the limit of {MAX_ROWS:,} records for a tub; split it")


def _read_manifest(path: Path) -> _Manifest:
    try:
        catalog_metadata = json.loads(read_lines(path)[4])
        names = [get_base_name(catalog_path) for catalog_path in catalog_metadata["paths"]]
        return _Manifest(list(dict.fromkeys(filter(None, names))), set(catalog_metadata.get("deleted_indexes", ())))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise CloningError(f"{path} is damaged: expected the list of the tub's catalogs on line 5") from None


def _parse_record(text: str, index: int | None = None) -> Record:
    """Parse a JSON record that has an integer `_index`. `index` supplies it for a legacy record."""
    try:
        record = json.loads(text[:_MAX_RECORD_CHARACTERS])
    except (ValueError, RecursionError):
        if file_type := describe_file_type(text.encode()):
            raise InvalidRowError(f"the record is {file_type}") from None
        record = None
    if isinstance(record, dict) and index is not None:
        record["_index"] = index
    if not isinstance(record, dict) or not isinstance(record.get("_index"), int):
        raise InvalidRowError("the record is truncated or damaged")
    return record


def _convert_record(line: int, record: Record, previous_record: Record | None, image_directory: str) -> LogRow:
    image_path = record.get("cam/image_array")
    steering = _get_number(record, "user/angle", "user/steering")
    if not isinstance(image_path, str) or steering is None:
        raise InvalidRowError("the record lacks cam/image_array or user/angle")
    if record.get("user/mode") in ("local", "local_angle"):
        raise InvalidRowError("the autopilot was steering, so user/angle is not the applied steering")
    is_consecutive = (
        previous_record is not None
        and record["_index"] == previous_record["_index"] + 1
        and record.get("_session_id") == previous_record.get("_session_id")
    )
    time_ms = _get_number(record, "_timestamp_ms", "milliseconds")
    speed_m_s = _get_number(record, "enc/speed", "pos/speed")
    return LogRow(
        line=line,
        images=(f"{image_directory}/{get_base_name(image_path)}", "", ""),
        steering=steering,
        speed_mph=None if speed_m_s is None else abs(speed_m_s) / METERS_PER_SECOND_PER_MPH,
        time_s=None if time_ms is None else time_ms / 1000,
        starts_segment=not is_consecutive,
        throttle=_get_number(record, "user/throttle"),
    )


def _get_number(record: Record, *keys: str) -> float | None:
    """Parse the value of the first of `keys` that `record` has."""
    return next((parse_number(str(record[key])) for key in keys if key in record), None)


def _drop_conversion_timestamps(log: ParsedLog) -> None:
    """Discard the timestamps if their median interval is under _MIN_FRAME_INTERVAL_S."""
    intervals_s = [end_s - start_s for start_s, end_s in pairwise(row.time_s or 0 for row in log.rows)]
    if intervals_s and statistics.median(intervals_s) < _MIN_FRAME_INTERVAL_S:
        log.rows = [row._replace(time_s=None) for row in log.rows]


def _drop_zero_speed(logs: list[ParsedLog]) -> None:
    """Discard the speed if it is always 0, which is what a disconnected encoder logs."""
    if any(row.speed_mph for log in logs for row in log.rows):
        return
    for log in logs:
        log.rows = [row if row.speed_mph is None else row._replace(speed_mph=None) for row in log.rows]
