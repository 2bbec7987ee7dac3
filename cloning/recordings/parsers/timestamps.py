"""Converts a log's time column to seconds."""

import itertools
import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from cloning.arguments import TimeUnit
from cloning.recordings.filenames import parse_timestamp
from cloning.recordings.parsers.fields import parse_number
from cloning.recordings.parsers.units import SECONDS_PER_UNIT, TIME_UNIT_PATTERNS, AmbiguousLogError, find_unit

logger = logging.getLogger(__name__)

MIN_UNIX_TIME_S = 946_684_800  # 2000-01-01
_MAX_UNIX_TIME_S = 4_102_444_800  # 2100-01-01
# Frame intervals that identify a unit. An interval of 1 may be a frame counter, and 500,000 may be 100 ns ticks.
_INTERVAL_RANGES: dict[TimeUnit, tuple[float, float]] = {
    "s": (0.005, 0.9),
    "ms": (5, 900),
    "us": (5e3, 2.5e5),
    "ns": (5e6, 9e8),
}
_MAX_INTERVAL_S = 60  # with a longer frame interval, a value in the Unix time range is a coincidence
_MAX_REPEATED_FRACTION = 0.1  # of consecutive rows with equal times; more means that the times were rounded
_MAX_RESOLUTION_S = 1.0


def parse_times(path: Path, heading: str, fields: Sequence[str], requested_unit: TimeUnit | None) -> np.ndarray:
    """Return each field in seconds, or NaN where it is not a time. `heading` may name the unit."""
    numbers = np.array([parse_number(field) for field in fields], float)
    if 2 * np.isnan(numbers).sum() > len(numbers):
        return np.array([_parse_date_time(field) for field in fields], float)
    unique_values = np.unique(numbers[~np.isnan(numbers)])
    if len(unique_values) < 2:
        return np.full(len(fields), np.nan)
    return numbers * SECONDS_PER_UNIT[_resolve_unit(path, heading, unique_values, requested_unit)]


def is_rounded(time_s: np.ndarray) -> bool:
    """Return whether the clock's resolution is coarser than the frame interval."""
    return len(time_s) > 1 and bool(np.mean(np.diff(time_s) == 0) > _MAX_REPEATED_FRACTION)


def interpolate_rounded_times(time_s: np.ndarray) -> np.ndarray:
    """Spread rows with equal times evenly over one clock tick. Return NaN if ticks are over a second apart."""
    ticks = np.unique(time_s[~np.isnan(time_s)])
    resolution_s = float(np.diff(ticks).min()) if len(ticks) > 1 else np.inf
    if resolution_s > _MAX_RESOLUTION_S * 1.001:
        return np.full(len(time_s), np.nan)
    row_counts = [len(list(rows)) for _, rows in itertools.groupby(time_s.tolist())]
    # The first and last ticks are usually partial, so their rows get the median interval too.
    median_count = float(np.median(row_counts))
    fractions = [np.arange(count) / count for count in row_counts]
    if row_counts[0] < median_count:
        fractions[0] = 1 - np.arange(row_counts[0], 0, -1) / median_count
    if row_counts[-1] < median_count:
        fractions[-1] = np.arange(row_counts[-1]) / median_count
    return time_s + resolution_s * np.concatenate(fractions)


def _resolve_unit(path: Path, heading: str, unique_values: np.ndarray, requested_unit: TimeUnit | None) -> TimeUnit:
    """Infer the unit from `heading` and the sorted `unique_values`. Raise AmbiguousLogError without evidence."""
    stated_unit = find_unit(heading, TIME_UNIT_PATTERNS)
    interval = float(np.median(np.diff(unique_values)))
    interval_unit = next(
        (unit for unit, (minimum, maximum) in _INTERVAL_RANGES.items() if minimum <= interval <= maximum), None
    )
    unix_unit = _find_unix_time_unit(float(np.median(unique_values)))
    if unix_unit and unix_unit == interval_unit:  # together, these override a heading, which some loggers get wrong
        unit = unix_unit
        evidence = "its values are Unix times"
    elif stated_unit:
        return stated_unit
    elif requested_unit:
        return requested_unit
    elif unix_unit and interval * SECONDS_PER_UNIT[unix_unit] <= _MAX_INTERVAL_S:
        unit = unix_unit
        evidence = "its values are Unix times"
    elif interval_unit:
        unit = interval_unit
        evidence = f"it advances by {interval:.6g} per frame"
    else:
        raise AmbiguousLogError(
            f"{path}: the column {heading!r} advances by {interval:.6g} per row, and has no unit; give `time_unit` "
            f"({', '.join(SECONDS_PER_UNIT)}), or rename the column if it is not a timestamp"
        )
    if unit != stated_unit:
        logger.info("%s: the column %r is read in %s, because %s", path, heading, unit, evidence)
    return unit


def _find_unix_time_unit(value: float) -> TimeUnit | None:
    """Return the unit in which `value` is a Unix time between the years 2000 and 2100."""
    for unit, seconds in SECONDS_PER_UNIT.items():
        if MIN_UNIX_TIME_S <= value * seconds <= _MAX_UNIX_TIME_S:
            return unit
    return None


def _parse_date_time(field: str) -> float | None:
    """Parse the simulator's timestamp format, an ISO 8601 date and time, or a time of day."""
    seconds = parse_timestamp(field)
    if seconds is not None or ":" not in field:
        return seconds
    for text in (field, f"1970-01-01T{field}"):
        with suppress(ValueError):
            parsed = datetime.fromisoformat(text)
            return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return None
