"""Estimates a recording's vehicle (camera, speed and steering response) from its frames and steering alone."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH, Vehicle
from cloning.errors import CloningError
from cloning.files.cache import compute_cache_key, get_or_create_entry
from cloning.recordings.analysis.calibration import MIN_INLIER_FRACTION, calibrate_camera
from cloning.recordings.analysis.camera_estimation import TrackedPairs, estimate_camera, sample_tracked_pairs
from cloning.recordings.analysis.odometry import estimate_odometry
from cloning.recordings.analysis.orientation import ORIENTATION_PAIR_COUNT, UPSIDE_DOWN_FIX, is_upside_down
from cloning.recordings.analysis.steering_response import compute_speeds, fit_steering_response
from cloning.recordings.camera import CameraSetup
from cloning.recordings.measurement import Measurement, SteeringResponse
from cloning.recordings.recording import Recording
from cloning.recordings.sessions import describe_rows, split_into_logs

_CACHE_VERSION = 2  # increment whenever the estimates change
_MAX_PAIR_COUNT = 400  # of consecutive frames, for a recording of any length
_MIN_PAIR_COUNT = 60
_VERIFICATION_PAIR_COUNT = 24
_MIN_OBSERVED_FRACTION = 0.1


def estimate_vehicle(recording: Recording, setup: CameraSetup) -> Recording:
    """Return `recording` with its `measurement`, and with the estimated vehicle and speeds if estimation succeeds."""
    measurement, displacements = _load_or_measure(recording, setup)
    measurement = replace(measurement, fallback_vehicle=recording.vehicle)
    if measurement.upside_down:
        if setup != CameraSetup():
            raise CloningError(f"the camera is upside down in {recording.source}. {UPSIDE_DOWN_FIX}")
        # No CameraRig describes these frames, so the geometry stays unknown and nothing warps or replays them.
        return replace(recording, vehicle=Vehicle(), measurement=measurement)
    if not (measurement.camera and measurement.response):
        return replace(recording, measurement=measurement)
    height_m = setup.height_m or _estimate_camera_height(recording, displacements)
    vehicle = _build_vehicle(measurement.camera.build_rig(recording.frame_shape), measurement.response)
    vehicle = vehicle.scale_lengths((height_m or UNITY_RIG.height_m) / UNITY_RIG.height_m)
    assert vehicle.rig
    return replace(
        recording,
        vehicle=replace(vehicle, rig=setup.override_rig(vehicle.rig)),
        measurement=replace(measurement, height_m=height_m),
        measured_mph=compute_speeds(recording, displacements) * vehicle.rig.height_m / METERS_PER_SECOND_PER_MPH,
    )


def verify_unity_camera(recording: Recording) -> Recording:
    """Check a recording in Unity's format. Estimate its vehicle if the camera differs, or its speed if it has none."""
    if recording.speed_mph is not None and not _has_other_camera(recording):
        return recording
    estimated = estimate_vehicle(recording, CameraSetup())
    assert estimated.measurement
    if estimated.measurement.upside_down:
        return estimated
    camera = estimated.measurement.camera
    if camera and not _is_unity_camera(camera.build_rig(recording.frame_shape)):
        return estimated if estimated.vehicle.is_measured else replace(estimated, vehicle=Vehicle())
    return replace(recording, measured_mph=estimated.measured_mph) if recording.speed_mph is None else recording


def describe_upside_down(recording: Recording) -> str | None:
    """Name the logs that were recorded with the camera upside down, or return None if there are none."""
    is_rotated = np.full(len(recording), bool(recording.measurement and recording.measurement.upside_down))
    # `measurement` pools every log, so it can miss one log or misclassify the others.
    rows_by_log = split_into_logs(recording)
    if len(rows_by_log) > 1:
        is_log_rotated = np.zeros(len(recording), bool)
        for rows in rows_by_log:
            if len(rows) > ORIENTATION_PAIR_COUNT:
                is_log_rotated[rows] = _is_log_upside_down(recording.select_rows(rows))
        if is_log_rotated.any():
            is_rotated = is_log_rotated
    if not is_rotated.any():
        return None
    return f"the camera is upside down in {describe_rows(recording, is_rotated)}"


def unify_vehicles(recordings: Sequence[Recording]) -> list[Recording]:
    """Give each recording that lacks a vehicle or a scale that of another, so that all can train one model."""
    measured_recordings = [recording for recording in recordings if recording.vehicle.is_measured]
    if not measured_recordings:
        return list(recordings)
    scaled_recordings = (recording for recording in recordings if recording.rig and not has_unknown_scale(recording))
    reference = next(scaled_recordings, measured_recordings[0])
    return [_inherit_vehicle(recording, reference) for recording in recordings]


def discard_measurement(recording: Recording) -> Recording:
    """Undo `estimate_vehicle`."""
    vehicle = recording.measurement.fallback_vehicle if recording.measurement else recording.vehicle
    return replace(recording, vehicle=vehicle, measurement=None, measured_mph=None)


def has_unknown_scale(recording: Recording) -> bool:
    """Return whether the lengths of `recording` assume Unity's camera height, because the true height is unknown."""
    return recording.measured_mph is not None and bool(recording.measurement and not recording.measurement.height_m)


def _inherit_vehicle(recording: Recording, reference: Recording) -> Recording:
    """Use the vehicle of `reference` if `recording` has no rig, or its camera height if `recording` has no scale."""
    if not recording.rig:
        return replace(recording, vehicle=reference.vehicle)
    if not has_unknown_scale(recording) or has_unknown_scale(reference):
        return recording
    assert reference.rig and recording.measured_mph is not None
    scale = reference.rig.height_m / recording.rig.height_m
    return replace(
        recording, vehicle=recording.vehicle.scale_lengths(scale), measured_mph=recording.measured_mph * scale
    )


def _has_other_camera(recording: Recording) -> bool:
    """Return whether a calibration from a few frame pairs contradicts Unity's camera."""
    tracks = sample_tracked_pairs(recording, _VERIFICATION_PAIR_COUNT).tracks
    if len(tracks) < _VERIFICATION_PAIR_COUNT / 2:
        return False
    calibration = calibrate_camera(tracks, recording.frame_shape, CameraSetup())
    if calibration.inlier_fraction < MIN_INLIER_FRACTION:
        return is_upside_down(tracks, recording.frame_shape)
    return not _is_unity_camera(calibration.rig)


def _is_unity_camera(rig: CameraRig) -> bool:
    """Compare with wide tolerances, since the field of view is overestimated on a track whose curves are all alike."""
    horizon_error_rows = abs(rig.horizon_row - UNITY_RIG.horizon_row - 1)
    return horizon_error_rows < 7 and 73 < rig.field_of_view_deg < 145 and rig.radial_distortion < 0.2


def _is_log_upside_down(recording: Recording) -> bool:
    def write_entry(directory: Path) -> None:
        tracks = sample_tracked_pairs(recording, ORIENTATION_PAIR_COUNT).tracks
        np.save(directory / "upside_down.npy", is_upside_down(tracks, recording.frame_shape))

    key = compute_cache_key(recording.images["center"], f"{_CACHE_VERSION} orientation")
    return bool(np.load(get_or_create_entry("cars", key, write_entry) / "upside_down.npy"))


def _load_or_measure(recording: Recording, setup: CameraSetup) -> tuple[Measurement, np.ndarray]:
    """Return the result of `_measure_vehicle`, through the cache."""
    if len(recording) < _MIN_PAIR_COUNT:
        return _measure_vehicle(recording, setup)
    # Lengths do not affect the measurement, so they stay out of the cache key.
    setup = CameraSetup(setup.field_of_view_deg, pitch_deg=setup.pitch_deg, bonnet_row=setup.bonnet_row)

    def write_entry(directory: Path) -> None:
        measurement, displacements = _measure_vehicle(recording, setup)
        (directory / "car.json").write_text(json.dumps(measurement.to_dict()), encoding="ascii")
        np.save(directory / "steps.npy", displacements)

    log_digest = sha256(np.stack([recording.steering, recording.compute_row_durations()]).tobytes()).hexdigest()
    key = compute_cache_key(recording.images["center"], f"{_CACHE_VERSION} {setup} {log_digest}")
    directory = get_or_create_entry("cars", key, write_entry)
    return Measurement.from_dict(json.loads((directory / "car.json").read_bytes())), np.load(directory / "steps.npy")


def _measure_vehicle(recording: Recording, setup: CameraSetup) -> tuple[Measurement, np.ndarray]:
    """Return the measurement, and each row's displacement in camera heights."""
    pairs = sample_tracked_pairs(recording, _MAX_PAIR_COUNT)
    is_pitched_up = setup.pitch_deg is not None and setup.pitch_deg < 0  # overrides the orientation check
    upside_down = not is_pitched_up and is_upside_down(pairs.tracks, recording.frame_shape)
    if upside_down:
        pairs = sample_tracked_pairs(recording, _MAX_PAIR_COUNT, rotate=True)
    measurement, displacements = _measure_upright_vehicle(recording, setup, pairs, rotate=upside_down)
    return replace(measurement, upside_down=upside_down), displacements


def _measure_upright_vehicle(
    recording: Recording, setup: CameraSetup, pairs: TrackedPairs, rotate: bool
) -> tuple[Measurement, np.ndarray]:
    """Estimate the camera, the odometry and the steering response in turn, and stop at the first that fails."""
    zero_displacements = np.zeros(len(recording))
    if len(pairs.rows) < _MIN_PAIR_COUNT:
        return Measurement(failure_reason="too few frames have moving corners to track"), zero_displacements
    fit = estimate_camera(pairs, recording.frame_shape, setup)
    if not fit:
        reason = "its optical flow does not fit a camera mounted on a car"
        return Measurement(failure_reason=reason), zero_displacements
    rig = fit.camera.build_rig(recording.frame_shape)
    odometry = estimate_odometry(recording.images["center"], recording.segments, rig, rotate)
    if odometry.observed_fraction < _MIN_OBSERVED_FRACTION:
        reason = "the ground has too little texture for visual odometry"
        return Measurement(fit.camera, failure_reason=reason), zero_displacements
    response = fit_steering_response(recording, np.array(pairs.rows), fit.calibration, odometry)
    reason = "" if response else "the turns in its frames do not correlate with its steering"
    return Measurement(fit.camera, response, reason), odometry.displacements


def _estimate_camera_height(recording: Recording, displacements: np.ndarray) -> float | None:
    """Divide the logged distance in meters by `displacements` in camera heights. Return None without a logged speed."""
    distances_m = np.abs(recording.compute_row_distances())
    total_heights = np.abs(displacements)[distances_m > 0].sum()
    return float(distances_m.sum() / total_heights) if total_heights else None


def _build_vehicle(rig: CameraRig, response: SteeringResponse) -> Vehicle:
    """Assume Unity's lock angle and derive the wheelbase from it, since only the turning radius is observable."""
    radius_m = response.speed_heights_s * rig.height_m / math.radians(abs(response.turn_deg_s))
    wheelbase_m = radius_m * math.radians(Vehicle.full_lock_deg)
    vehicle = Vehicle(
        rig=replace(rig, ahead_of_axle_m=response.ahead_of_axle_heights * rig.height_m),
        wheelbase_m=wheelbase_m,
        full_lock_deg=math.copysign(Vehicle.full_lock_deg, response.turn_deg_s),
        steering_lag_s=response.smoothing_s,
        steering_delay_s=response.lag_s - response.smoothing_s,
        steering_bias=response.steering_bias,
        is_measured=True,
    )
    if not vehicle.profile.is_width_from_camera_height:
        return vehicle
    return replace(vehicle.scale_lengths(rig.height_m / vehicle.axle_width_m), rig=vehicle.rig, wheelbase_m=wheelbase_m)
