"""The labels of each row of a recording: steering, speed, throttle and lane offset."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np

from cloning.driving.speed_limits import apply_braking_limit, compute_cornering_speed
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH, Vehicle
from cloning.recordings.analysis.curvature import compute_curvature, compute_path_steering
from cloning.recordings.analysis.lanes import LANE_SIGNS, classify_lane, estimate_lane_offsets
from cloning.recordings.recording import ControlSource, Recording
from cloning.steering.recipe import ShiftSettings

_CURVE_LEAD_WHEELBASES = 2  # the lookahead shortens this far before a curve
_SPEED_LEAD_S = 0.7  # the command latency plus the speed controller's response time
_BRAKING_FRACTION = 0.45  # the planned deceleration, as a fraction of the engine's acceleration
_THROTTLE_WINDOW_S = 1.0  # people pulse the throttle, and its mean determines the speed
_MIN_SPEED_FRACTION = 0.3  # of the driver's top speed; slower rows are standing starts or accidents


@dataclass(frozen=True, eq=False)
class Labels:
    """Arrays with an entry for each row, before augmentation."""

    steering: np.ndarray
    curvature: np.ndarray  # the larger absolute curvature of the road here and just ahead
    speed_mph: np.ndarray  # NaN where none was logged
    cornering_m_s2: np.ndarray  # the lateral acceleration that this driver accepts
    offset_m: np.ndarray  # of the driver's lane, right of the road's center
    throttle: np.ndarray  # NaN where none was logged
    latency_distance_m: np.ndarray  # a view is labeled from this far ahead, to compensate for steering latency

    def __getitem__(self, rows: np.ndarray | list[int]) -> "Labels":
        return Labels(*(getattr(self, field.name)[rows] for field in fields(self)))


def compute_labels(recording: Recording, recipe: ShiftSettings) -> Labels:
    """Return the labels of every row. The arrays may be shared with other calls, and must not be modified."""
    labels = _compute_unsmoothed_labels(recording)
    vehicle = recording.vehicle
    profile = vehicle.profile
    steering = labels.steering
    if recipe.smooth_steering:
        lookahead_m = compute_lookahead_m(recipe, vehicle, labels.curvature)
        steering = compute_path_steering(recording, profile.label_smoothing_scale * lookahead_m)
    if profile.label_gain is not None and recipe.viewpoint:
        steering = vehicle.steering_bias + profile.label_gain * (steering - vehicle.steering_bias)
    offset_m = estimate_lane_offsets(recording) if recipe.keeps_lane else labels.offset_m
    return replace(labels, steering=steering, offset_m=offset_m)


def compute_lookahead_m(recipe: ShiftSettings, vehicle: Vehicle, curvature: np.ndarray) -> np.ndarray:
    """Return a long lookahead on straights, where a fast car would oscillate, and a short one that cuts no curves."""
    unclipped_m = 1.1 * np.sqrt(vehicle.wheelbase_m / np.maximum(curvature, 1e-9))
    return np.minimum(np.maximum(unclipped_m, recipe.least_lookahead_m), recipe.lookahead_m)


def estimate_lane_offset(offsets_m: np.ndarray) -> float:
    """Return the offset, right of the road's center, of the lane that most rows are in, or 0 if there is none."""
    in_lane_m = offsets_m[offsets_m * LANE_SIGNS[classify_lane(offsets_m)] > 0]
    return float(np.median(in_lane_m)) if len(in_lane_m) else 0.0


def compute_speed_range(recordings: Sequence[Recording]) -> tuple[float, float] | None:
    """Return the minimum and maximum mph that a model should output, or None if no speed was logged."""
    moving_speeds = [
        recording.speed_mph[recording.get_moving_mask()] for recording in recordings if recording.speed_mph is not None
    ]
    speeds_mph = np.concatenate([[], *moving_speeds])
    if np.isnan(speeds_mph).all():
        return None
    low_mph, high_mph = np.nanpercentile(speeds_mph, (10, 98)).tolist()
    return min(low_mph, _MIN_SPEED_FRACTION * high_mph), high_mph


def compute_throttle_range(recordings: Sequence[Recording]) -> tuple[float, float] | None:
    """Return the minimum and maximum throttle that a model should output, or None if none was logged."""
    throttle = np.concatenate([[], *map(_compute_mean_throttle, recordings)])
    forward_throttle = throttle[throttle > 0]
    if not len(forward_throttle):
        return None
    low, high = np.percentile(forward_throttle, (10, 95)).clip(0, 1).tolist()
    return low, high


@lru_cache(maxsize=64)
def _compute_unsmoothed_labels(recording: Recording) -> Labels:
    """Return the labels that do not depend on a recipe, which the trials of a search can therefore share."""
    vehicle = recording.vehicle
    distance_m = np.cumsum(recording.compute_row_distances())
    curvature = np.abs(compute_curvature(recording))
    curvature_ahead = np.interp(distance_m + _CURVE_LEAD_WHEELBASES * vehicle.wheelbase_m, distance_m, curvature)
    speed_mph, cornering_m_s2 = _compute_speed_labels(recording, curvature)
    # Twice the latency damps a measured car enough for its faster laps. Unity's car is stable without it.
    latency_s = 2 * (vehicle.steering_delay_s + vehicle.steering_lag_s) if vehicle.is_measured else 0.0
    ground_m_s = 0 if recording.ground_mph is None else np.nan_to_num(recording.ground_mph) * METERS_PER_SECOND_PER_MPH
    # In a takeover the person only steers, and the server sets the speed.
    is_takeover = recording.get_control_mask(ControlSource.TAKEOVER)
    return Labels(
        steering=recording.steering,
        curvature=np.maximum(curvature, curvature_ahead),
        speed_mph=np.where(is_takeover, np.nan, speed_mph),
        cornering_m_s2=np.where(is_takeover, np.nan, cornering_m_s2),
        offset_m=np.zeros(len(recording)),
        throttle=np.where(is_takeover, np.nan, _compute_mean_throttle(recording)),
        latency_distance_m=np.full(len(recording), latency_s) * ground_m_s,
    )


@lru_cache(maxsize=64)
def _compute_mean_throttle(recording: Recording) -> np.ndarray:
    """Return the mean throttle over the `_THROTTLE_WINDOW_S` after each row. Braking counts as 0."""
    mean_throttle = np.full(len(recording), np.nan)
    if recording.throttle is None or not (recording.throttle > 0).any():  # a column of zeros was not logged
        return mean_throttle
    durations_s = recording.compute_row_durations()
    for rows in recording.segments:
        throttle = recording.throttle[rows]
        time_s = np.cumsum(durations_s[rows]) - durations_s[rows]
        starts = np.arange(len(rows))
        stops = np.searchsorted(time_s, time_s + _THROTTLE_WINDOW_S)
        sums = np.cumsum([0, *np.nan_to_num(throttle).clip(0)])
        mean_throttle[rows] = np.where(np.isnan(throttle), np.nan, (sums[stops] - sums[starts]) / (stops - starts))
    return mean_throttle


def _compute_speed_labels(recording: Recording, curvature: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each row's target speed, and the lateral acceleration that the driver accepts in most curves.

    The target is the logged speed `_SPEED_LEAD_S` later. People often brake late, so it is limited to a speed from
    which the car can slow for every curve ahead.
    """
    target_mph = np.full(len(recording), np.nan)
    logged_mph = recording.speed_mph
    speed_range = compute_speed_range([recording])
    if logged_mph is None or not speed_range:
        return target_mph, np.nan
    min_mph, max_mph = speed_range
    lateral_m_s2 = curvature * (logged_mph * METERS_PER_SECOND_PER_MPH) ** 2
    # A recording with no curves implies no limit.
    cornering_m_s2 = float(np.nanpercentile(lateral_m_s2[recording.get_moving_mask()], 90)) or np.inf
    curve_mph = np.minimum(compute_cornering_speed(cornering_m_s2, curvature), max_mph)
    distances_m = recording.compute_row_distances()
    durations_s = recording.compute_row_durations()
    for segment in recording.segments:
        if recording.get_logged_speed(segment.start) is None:
            continue
        rows = slice(segment.start, segment.stop)
        distance_m = np.cumsum(distances_m[rows]) - distances_m[rows]
        time_s = np.cumsum(durations_s[rows]) - durations_s[rows]
        safe_mph = apply_braking_limit(curve_mph[rows], distance_m, _BRAKING_FRACTION * recording.vehicle.engine_m_s2)
        later_mph = np.interp(time_s + _SPEED_LEAD_S, time_s, np.minimum(safe_mph, logged_mph[rows]))
        target_mph[rows] = np.minimum(safe_mph, later_mph)
    return np.maximum(target_mph, min_mph), cornering_m_s2
