"""Normalizes a log's steering to -1..1, and rejects a log whose steering unit is ambiguous."""

import logging
import statistics
from typing import NamedTuple

from cloning.driving.vehicle import UNITY
from cloning.errors import CloningError
from cloning.recordings.parsers.log import LogRow, ParsedLog

logger = logging.getLogger(__name__)

_ROUNDING_TOLERANCE = 1e-3
_MIN_TURNING_ROWS_FOR_OUTLIERS = 5


class _ServoRange(NamedTuple):
    """A common encoding of steering servo commands, whose values never approach 0."""

    min_value: float
    center: float
    max_value: float
    travel: float  # from center to full lock, unless the logged values go further


_SERVO_RANGES = (
    _ServoRange(min_value=10, center=90, max_value=180, travel=45),  # degrees
    _ServoRange(min_value=900, center=1500, max_value=2100, travel=500),  # pulse width in microseconds
)


def normalize_steering(log: ParsedLog, full_lock: float | None, center: float | None = None) -> None:
    """Rescale the steering of `log.rows` to -1..1 in place.

    `full_lock` and `center` are the logged values for full right and straight ahead, or None to infer them.
    """
    if max(abs(full_lock or 0), abs(center or 0)) > 1 and _is_normalized(log):
        # The arguments apply to every recording of a command, and were meant for another one.
        logger.warning("%s: its steering is in -1..1 already, so the steering scale is not applied", log.path)
        return
    servo = _detect_servo_range(log, full_lock) if center is None else None
    if servo:
        center = servo.center
        full_lock = full_lock or center + max(servo.travel, *(abs(row.steering - center) for row in log.rows))
        logger.info(
            "%s: steering of %g is read as straight and %g as full right; if that is wrong, give `steering_centre` "
            "and `steering_scale`",
            log.path,
            center,
            full_lock,
        )
    if center:
        log.rows = [row._replace(steering=row.steering - center) for row in log.rows]
        full_lock = None if full_lock is None else full_lock - center

    divisor = full_lock or 1
    outliers = [row for row in log.rows if abs(row.steering / divisor) > 1 + _ROUNDING_TOLERANCE]
    if full_lock is None:
        _check_unit_range(log, outliers, center or 0)
        for row in outliers:
            log.skip_line(row.line, "the steering is outside -1..1")
        log.rows = [row for row in log.rows if abs(row.steering) <= 1 + _ROUNDING_TOLERANCE]
    elif outliers:
        logger.warning("%s: %d rows exceed full lock, and are clipped to it", log.path, len(outliers))
    if full_lock or any(abs(row.steering) > 1 for row in log.rows):
        log.rows = [row._replace(steering=min(1, max(-1, row.steering / divisor))) for row in log.rows]


def _detect_servo_range(log: ParsedLog, full_lock: float | None) -> _ServoRange | None:
    """Return the servo encoding that contains every steering value and is centered near their median."""
    values = [row.steering for row in log.rows]
    if not values:
        return None
    for servo in _SERVO_RANGES:
        is_in_range = servo.min_value <= min(values) and max(values) <= servo.max_value
        if is_in_range and full_lock != servo.center and abs(statistics.median(values) - servo.center) <= servo.travel:
            return servo
    return None


def _is_normalized(log: ParsedLog) -> bool:
    return not log.steering_unit and not log.is_angle_list and all(abs(row.steering) <= 1 for row in log.rows)


def _check_unit_range(log: ParsedLog, outliers: list[LogRow], center: float) -> None:
    """Raise unless the steering is in -1..1 apart from a few `outliers`. `center` was subtracted from each row."""
    fix = (
        f"give the value at full right lock with `steering_scale` ({UNITY.full_lock_deg:g} for the simulator's degrees)"
    )
    if len({row.steering > 0 for row in log.rows}) == 1:
        fix += ", and the value for straight ahead with `steering_centre`"
    if log.steering_unit:
        raise CloningError(f"{log.path}: the header says that steering is in {log.steering_unit}; {fix}")
    turning_count = sum(row.steering != 0 for row in log.rows)
    # A few outliers are corrupt values. In a log of degrees, most nonzero values exceed 1.
    max_outliers = max(1, turning_count // 100) if turning_count >= _MIN_TURNING_ROWS_FOR_OUTLIERS else 0
    if outliers and (log.is_angle_list or len(outliers) > max_outliers):
        logged_values = [row.steering + center for row in outliers]
        raise CloningError(
            f"{log.path}: steering is not in -1..1 ({logged_values[0]:g} on line {outliers[0].line}, "
            f"up to {max(map(abs, logged_values)):g}), so it may be in degrees; {fix}"
        )
    if log.is_angle_list and turning_count:
        logger.warning("%s: the angles are within -1..1 and are not rescaled; if they are degrees, %s", log.path, fix)
