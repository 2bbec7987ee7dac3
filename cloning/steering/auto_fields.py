"""Derives the recipe fields that are -1 from the vehicle, and from the curvature, speeds and slopes in the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH
from cloning.models.metadata import ModelMetadata
from cloning.recordings.analysis.curvature import compute_curvature
from cloning.recordings.analysis.slopes import estimate_slopes
from cloning.recordings.recording import Recording
from cloning.steering.recipe import AUTO_FIELDS, COMPACT_INPUT_HEIGHT, PAPER_INPUT, Recipe
from cloning.training.settings import CUSTOM_NETWORK

# With a shorter lookahead, a car whose commands are slightly delayed oscillates.
_LOOKAHEAD_S = 0.82
_MIN_LOOKAHEAD_S = 0.52
_MODEL_CAR_LOOKAHEAD_S = 0.29  # plus 1.5 times the steering latency
# Fractions of full lock: the lake track needs less than the first, and a hairpin more than the second.
_GENTLE_LOCK_FRACTION = 0.3
_TIGHT_LOCK_FRACTION = 0.55
_ROAD_ROW_COUNT = UNITY_RIG.hood_row - UNITY_RIG.horizon_row
_ASSUMED_HAIRPIN_SLOPE = 0.05  # without side cameras to measure it; roads with hairpins are seldom flat, unlike floors
# With an unknown camera the vehicle is unknown too, so steering does not give curvature. These suit a typical road.
_UNKNOWN_CAMERA_VALUES = {
    "input_height": COMPACT_INPUT_HEIGHT,
    "crop_near": 0.21,
    "crop_sky": 0.0,
    "crop_sides": 0.05,
    "lookahead_m": 10.0,
    "least_lookahead_m": 30.0,  # above `lookahead_m`, so the lookahead is constant
    "offset_m": 0.9,
    "bend_per_m": 0.012,
    "road_stretch": 0.25,
    "edge_cut": 0.22,
    "shift_rows": 8.0,
}


class _TrackStatistics(NamedTuple):
    """High percentiles of what a recording demands of a model."""

    curvature: float = 0.0  # of its tight curves
    top_speed_m_s: float = 0.0
    curve_speed_m_s: float = 0.0  # in those curves
    slope: float = 0.0  # of the road ahead, relative to the car


def resolve_auto_fields(recipe: Recipe, recordings: Sequence[Recording]) -> Recipe:
    """Return `recipe` with a value, rounded to three significant digits, in each field that was -1."""
    names = _list_unresolved_fields(recipe)
    if not names:
        return recipe
    rig = recordings[0].rig
    values = _derive_values(recordings, rig) if rig else dict(_UNKNOWN_CAMERA_VALUES)
    if recipe.network in ("nvidia", CUSTOM_NETWORK):
        values["input_height"] = PAPER_INPUT["input_height"]
    clipped = {name: min(max(values[name], AUTO_FIELDS[name].low), AUTO_FIELDS[name].high) for name in names}
    return recipe.changed({name: float(f"{value:.3g}") for name, value in clipped.items()})


def inherit_auto_fields(recipe: Recipe, base_metadata: ModelMetadata) -> Recipe:
    """Return `recipe` with the base model's value, if it stores one, in each field that was -1."""
    base_values = base_metadata.recipe or {}
    return recipe.changed({name: base_values[name] for name in _list_unresolved_fields(recipe) if name in base_values})


def _list_unresolved_fields(recipe: Recipe) -> list[str]:
    return [name for name in AUTO_FIELDS if getattr(recipe, name) < 0]


def _derive_values(recordings: Sequence[Recording], rig: CameraRig) -> dict[str, float]:
    vehicle = recordings[0].vehicle
    wheelbase_m = vehicle.wheelbase_m
    # The maximum over recordings, because a long recording of an easy track would dominate a pooled percentile.
    track = _TrackStatistics(*np.max([_measure_track(recording) for recording in recordings], axis=0).tolist())

    def interpolate_by_curvature(gentle: float, tight: float) -> float:
        lock_fraction = track.curvature / vehicle.max_curvature
        return float(np.interp(lock_fraction, (_GENTLE_LOCK_FRACTION, _TIGHT_LOCK_FRACTION), (gentle, tight)))

    slope_rows = track.slope * rig.focal_px * UNITY_RIG.height_px / rig.height_px
    curve_lookahead_m = min(1.1 * math.sqrt(wheelbase_m / max(track.curvature, 1e-9)), 3.5 * wheelbase_m)
    values = {
        # A model must drive gentle curves fast, even if they were recorded slowly.
        "lookahead_m": max(_LOOKAHEAD_S * track.top_speed_m_s, curve_lookahead_m, 2 * wheelbase_m),
        "least_lookahead_m": max(_MIN_LOOKAHEAD_S * track.curve_speed_m_s, 2 * wheelbase_m),
        "offset_m": interpolate_by_curvature(0.3, 0.4) * vehicle.axle_width_m,
        # A gentle track gets strong augmentation, so that the model generalizes to tight ones.
        # A tight track has enough hard examples already, and leaves little margin for error.
        "bend_per_m": interpolate_by_curvature(0.24, 0.06) * vehicle.max_curvature,
        "road_stretch": interpolate_by_curvature(0.25, 0.12),
        "edge_cut": interpolate_by_curvature(0.35, 0.15),
        "shift_rows": max(8, slope_rows),
        # In a dip, the road ahead rises above the horizon.
        "crop_sky": 1.5 * slope_rows / UNITY_RIG.horizon_row,
        # In a hairpin or on a crest, only the nearest part of the road is visible.
        "crop_near": interpolate_by_curvature(0.37, 0.24) - slope_rows / _ROAD_ROW_COUNT,
        "crop_sides": 0.0,
        "input_height": round(interpolate_by_curvature(24, COMPACT_INPUT_HEIGHT)),
    }
    if vehicle.profile.uses_short_lookahead:
        values |= _derive_model_car_values(recordings, rig, track.curvature)
    return values


def _derive_model_car_values(recordings: Sequence[Recording], rig: CameraRig, curvature: float) -> dict[str, float]:
    """Return values for a car that turns at full lock on a track barely wider than itself: a much shorter lookahead."""
    vehicle = recordings[0].vehicle
    latency_s = vehicle.steering_delay_s + vehicle.steering_lag_s
    moving_speeds = [
        recording.ground_mph[recording.get_moving_mask()]
        for recording in recordings
        if recording.ground_mph is not None
    ]
    speeds_mph = np.concatenate([[], *moving_speeds])
    median_m_s = float(np.nanmedian(speeds_mph)) * METERS_PER_SECOND_PER_MPH if np.isfinite(speeds_mph).any() else 0
    lookahead_m = max(median_m_s * (_MODEL_CAR_LOOKAHEAD_S + 1.5 * latency_s), 1.1 * vehicle.wheelbase_m)
    return {
        "lookahead_m": lookahead_m,
        "least_lookahead_m": max(min(0.75 * lookahead_m, 1.3 / max(curvature, 1e-9)), 0.3 * lookahead_m),
        "offset_m": 0.55 * rig.height_m,
        "crop_near": 0.1,
        "bend_per_m": 0.15 * vehicle.max_curvature,
    }


def _measure_track(recording: Recording) -> _TrackStatistics:
    is_moving = recording.get_moving_mask()
    if not is_moving.any():
        return _TrackStatistics()
    curvatures = np.abs(compute_curvature(recording))[is_moving]
    curvature = float(np.percentile(curvatures, 95))
    slope = _estimate_max_slope(recording, curvature)
    if recording.ground_mph is None:
        return _TrackStatistics(curvature, slope=slope)
    speeds_m_s = np.nan_to_num(recording.ground_mph[is_moving]) * METERS_PER_SECOND_PER_MPH
    return _TrackStatistics(
        curvature=curvature,
        top_speed_m_s=float(np.percentile(speeds_m_s, 98)),
        curve_speed_m_s=float(np.median(speeds_m_s[curvatures >= curvature])),
        slope=slope,
    )


def _estimate_max_slope(recording: Recording, curvature: float) -> float:
    slopes = estimate_slopes(recording)
    if len(slopes):
        return float(np.percentile(np.abs(slopes), 85))
    vehicle = recording.vehicle
    has_hairpins = curvature > _TIGHT_LOCK_FRACTION * vehicle.max_curvature
    return _ASSUMED_HAIRPIN_SLOPE if has_hairpins and vehicle.profile.hairpins_imply_slopes else 0.0
