"""The units of a log's speed and time columns, as its header or the user states them."""

import re
from dataclasses import dataclass

from cloning.arguments import SpeedUnit, TimeUnit
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH
from cloning.errors import CloningError

SECONDS_PER_UNIT: dict[TimeUnit, float] = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_METERS_PER_SECOND_PER_UNIT: dict[SpeedUnit, float] = {
    "mph": METERS_PER_SECOND_PER_MPH,
    "km/h": 1 / 3.6,
    "m/s": 1,
    "cm/s": 0.01,
    "mm/s": 0.001,
    "ft/s": 0.3048,
    "knots": 1852 / 3600,
}

# Patterns match a heading's lowercase words, so "Speed (km/h)" is "speed km h".
_PER_HOUR = r" ?(per |p ?)?(h|hr|hour)( 1)?"
_PER_SECOND = r" ?(per |p ?)?(s|sec|second)( 1)?"
SPEED_UNIT_PATTERNS: dict[SpeedUnit, str] = {
    "mph": rf"mph|(mi|miles?){_PER_HOUR}",
    "km/h": rf"(k ?m?|kilomet(er|re)s?){_PER_HOUR}",
    "cm/s": rf"cm{_PER_SECOND}",
    "mm/s": rf"mm{_PER_SECOND}",
    "m/s": rf"(m|met(er|re)s?){_PER_SECOND}",
    "ft/s": rf"(ft|feet){_PER_SECOND}",
    "knots": r"knots?|kts?",
}
TIME_UNIT_PATTERNS: dict[TimeUnit, str] = {
    "ms": r"ms|msecs?|milli(s|secs?|seconds?)?",
    "us": r"[uµμ]s|usecs?|micro(s|secs?|seconds?)?",
    "ns": r"ns|nsecs?|nano(s|secs?|seconds?)?",
    "s": r"s|secs?|seconds?",
}


class AmbiguousLogError(CloningError):
    """A column's unit or role cannot be inferred. Unlike other errors in a log, this one never causes a skip."""


@dataclass(frozen=True)
class UnitOptions:
    """The units that the caller supplied. A field that is None is inferred from the log."""

    steering_scale: float | None = None
    steering_center: float | None = None
    speed_unit: SpeedUnit | None = None
    time_unit: TimeUnit | None = None


def find_unit[Unit: str](heading: str, patterns: dict[Unit, str]) -> Unit | None:
    """Return the unit that `heading` names as whole words."""
    for unit, pattern in patterns.items():
        if re.search(rf"\b({pattern})\b", heading):
            return unit
    return None


def get_mph_per_unit(unit: SpeedUnit) -> float:
    return _METERS_PER_SECOND_PER_UNIT[unit] / METERS_PER_SECOND_PER_MPH
