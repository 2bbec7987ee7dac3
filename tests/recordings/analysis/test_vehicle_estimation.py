import math
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

import cloning
from cloning.driving.camera import UNITY_RIG
from cloning.driving.pilot import ZeroSteeringPilot
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH, MODEL_CAR, UNITY
from cloning.errors import CloningError
from cloning.evaluation.replay import replay
from cloning.files.images import encode_jpeg, read_rgb
from cloning.recordings.analysis.odometry import estimate_focal_correction
from cloning.recordings.analysis.vehicle_estimation import estimate_vehicle, unify_vehicles
from cloning.recordings.camera import CameraSetup
from cloning.recordings.reader import read_recording
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.recorder import record
from cloning.simulator.world import World
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.input_transform import InputTransform
from cloning.steering.recipe import RECIPES
from cloning.steering.sampler import Sampler
from cloning.steering.split import RecordingSubset
from tests.recordings.support import make_tub, write_lines
from tests.recordings.variants import (
    WEAVING_ROW_COUNT,
    WEAVING_SPEED_M_S,
    WEAVING_SPEED_MPH,
    remove_vehicle,
    simulate_weaving,
    write_log,
)
from tests.simulator.support import make_short_track

TRUE_RIG = MODEL_CAR.rig
TRUE_SPEED_M_S = WEAVING_SPEED_M_S / 10
PITCHED_UNITY = replace(UNITY, rig=replace(UNITY_RIG, pitch_deg=16))


def sample_steering_labels(recording):
    recipe = resolve_auto_fields(RECIPES["model-car"], [recording])
    subset = RecordingSubset(recording, recording.segments)
    sampler = Sampler([subset], recipe.changed({"balance": 0}), InputTransform.from_recipe(recipe, recording))
    return sampler.sample_batch(np.random.default_rng(0))[1][:, 0]


def render_turn_pair(world, distance_m, turn_rad):
    """Return grayscale frames before and after 0.5 m along an arc that starts `distance_m` along the track."""
    world.teleport_car(distance_m)
    first = world.render_frame()
    world.car.heading_rad += turn_rad / 2
    world.car.x_m, world.car.y_m = world.car.get_point_ahead(0.5)
    world.car.heading_rad += turn_rad / 2
    return [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (first, world.render_frame())]


def make_randomly_warped_tub(directory):
    """Write a tub whose optical flow fits no camera motion."""
    make_tub(directory, records=100, **{"user/angle": 0.1})
    rng = np.random.default_rng(0)
    image = read_rgb(directory / "images" / "0_cam.jpg")
    identity_map = np.dstack(np.meshgrid(np.arange(160), np.arange(120)))
    for path in sorted((directory / "images").iterdir()):
        pixel_map = identity_map + cv2.resize(rng.normal(0, 2, (5, 7, 2)), (160, 120))
        path.write_bytes(encode_jpeg(cv2.remap(image, pixel_map.astype(np.float32), None, cv2.INTER_LINEAR)))


def test_estimate_vehicle_recovers_fisheye_camera_and_steering_response(model_car_directory, run_cli):
    status, result, _ = run_cli("inspect", model_car_directory, "--json")
    assert status == 0
    camera = result["measured_camera"]
    assert camera["horizon_row"] == pytest.approx(TRUE_RIG.horizon_row, abs=2)
    assert camera["field_of_view_deg"] == pytest.approx(140, abs=10)
    assert (camera["yaw_deg"], camera["roll_deg"]) == pytest.approx((TRUE_RIG.yaw_deg, TRUE_RIG.roll_deg), abs=1.2)
    assert camera["bulge"] == pytest.approx(TRUE_RIG.radial_distortion, abs=0.15)
    response = result["measured_steering"]
    assert response["trim"] == pytest.approx(MODEL_CAR.steering_bias, abs=0.03)
    assert response["lag_s"] == pytest.approx(0.15, abs=0.05)
    assert response["speed_heights_s"] == pytest.approx(TRUE_SPEED_M_S / TRUE_RIG.height_m, rel=0.15)
    assert response["turn_deg_s"] == pytest.approx(math.degrees(TRUE_SPEED_M_S * MODEL_CAR.max_curvature), rel=0.25)
    assert result["speed_mean"] is None
    assert result["camera_height_m"] is None


def test_inspect_prints_measurement(model_car_recording):
    horizon_row = model_car_recording.measurement.camera.horizon_row
    assert f"horizon is at row {horizon_row:.0f}" in str(cloning.inspect(model_car_recording))


@pytest.mark.slow
def test_inspect_report_describes_measurement(model_car_recording, tmp_path):
    cloning.inspect(model_car_recording, report=tmp_path / "data.html")
    horizon_row = model_car_recording.measurement.camera.horizon_row
    assert f"horizon is at row {horizon_row:.0f}" in (tmp_path / "data.html").read_text(encoding="utf-8")


def test_camera_height_changes_only_scale(model_car_directory, model_car_recording):
    unscaled = model_car_recording
    scaled = read_recording(model_car_directory, camera=CameraSetup(height_m=TRUE_RIG.height_m))
    expected_distance_m = TRUE_SPEED_M_S * WEAVING_ROW_COUNT / FRAME_HZ
    assert scaled.compute_row_distances().sum() == pytest.approx(expected_distance_m, rel=0.15)
    assert replay(ZeroSteeringPilot, scaled).interventions == replay(ZeroSteeringPilot, unscaled).interventions > 2
    scaled_labels = sample_steering_labels(scaled)
    assert scaled_labels == pytest.approx(sample_steering_labels(unscaled), abs=0.03)
    _, rescaled = unify_vehicles([scaled, unscaled])
    assert sample_steering_labels(rescaled) == pytest.approx(scaled_labels)


def test_estimate_vehicle_derives_height_from_speed_and_applies_setup(model_car_recording):
    speed_mph = np.full(WEAVING_ROW_COUNT, TRUE_SPEED_M_S / METERS_PER_SECOND_PER_MPH)
    recording = replace(remove_vehicle(model_car_recording), speed_mph=speed_mph)
    assert estimate_vehicle(recording, CameraSetup()).rig.height_m == pytest.approx(TRUE_RIG.height_m, rel=0.15)
    rig = estimate_vehicle(recording, CameraSetup(140, pitch_deg=18, ahead_of_axle_m=0.25)).rig
    assert (rig.field_of_view_deg, rig.pitch_deg, rig.ahead_of_axle_m) == pytest.approx((140, 18, 0.25))
    assert rig.height_m == pytest.approx(TRUE_RIG.height_m, rel=0.08)


def test_odometry_adds_no_distance_for_parked_and_repeated_frames(model_car_recording, tmp_path):
    source_rows = [*range(90), *[90] * 30, *(row - row % 2 for row in range(90, WEAVING_ROW_COUNT))]
    lines = []
    for row, source_row in enumerate(source_rows):
        shutil.copy(model_car_recording.images["center"][source_row], tmp_path / f"{row}.jpg")
        lines.append(f"{row}.jpg {model_car_recording.steering[source_row]:.4f}")
    recording = read_recording(write_lines(tmp_path / "data.txt", lines))
    is_moving = recording.get_moving_mask()
    assert not is_moving[96:114].any()
    assert is_moving[125:].all()
    expected_distance_m = model_car_recording.compute_row_distances().sum()
    assert recording.compute_row_distances().sum() == pytest.approx(expected_distance_m, rel=0.1)


@pytest.mark.slow
def test_estimate_vehicle_detects_inverted_steering(model_car_recording):
    recording = replace(remove_vehicle(model_car_recording), steering=-model_car_recording.steering)
    assert estimate_vehicle(recording, CameraSetup()).vehicle.steering_to_curvature(0.5) < 0


@pytest.mark.slow
def test_estimate_vehicle_rejects_uncorrelated_steering(model_car_recording):
    random_steering = np.random.default_rng(0).uniform(-1, 1, WEAVING_ROW_COUNT)
    recording = estimate_vehicle(replace(remove_vehicle(model_car_recording), steering=random_steering), CameraSetup())
    assert recording.measurement.camera
    assert not recording.rig
    assert "do not correlate" in recording.measurement.failure_reason


def test_estimate_vehicle_rejects_parked_car(tmp_path, run_cli):
    make_tub(tmp_path, records=100, **{"user/angle": 0.1})
    assert "too few frames" in run_cli("inspect", tmp_path)[1]
    with pytest.raises(CloningError, match=r"`field_of_view_deg`.*`height_m`"):
        read_recording(tmp_path, camera=CameraSetup(height_m=0.2))
    assert read_recording(tmp_path, camera=CameraSetup(120, 0.2)).vehicle.wheelbase_m < 0.5


def test_estimate_vehicle_rejects_randomly_warped_frames(tmp_path):
    make_randomly_warped_tub(tmp_path)
    recording = read_recording(tmp_path)
    assert not recording.rig
    assert "optical flow does not fit" in recording.measurement.failure_reason
    with pytest.raises(CloningError, match=r"optical flow.*`field_of_view_deg`.*`height_m`"):
        read_recording(tmp_path, camera=CameraSetup(height_m=0.2))


@pytest.mark.slow
def test_read_recording_uses_fallback_vehicle_for_randomly_warped_frames(tmp_path):
    make_randomly_warped_tub(tmp_path)
    assert read_recording(tmp_path, camera=CameraSetup(120, 0.2)).vehicle.wheelbase_m < 0.5


def test_verify_unity_camera_detects_other_pitch(tmp_path):
    frames, steering = simulate_weaving(PITCHED_UNITY, row_count=90)
    recording = read_recording(write_log(tmp_path, frames, steering, WEAVING_SPEED_MPH))
    assert recording.vehicle.is_measured
    assert recording.rig.horizon_row < UNITY_RIG.horizon_row - 10


@pytest.mark.slow
def test_verify_unity_camera_detects_other_pitch_in_keyboard_lap(tmp_path):
    record(make_short_track(), tmp_path, speed_mph=30, keyboard=True, vehicle=PITCHED_UNITY)
    recording = read_recording(tmp_path)
    assert recording.vehicle.is_measured
    assert recording.rig.horizon_row < UNITY_RIG.horizon_row - 10


def test_estimate_focal_correction_detects_overestimated_field_of_view():
    true_rig = replace(UNITY_RIG, width_px=160, height_px=120, pitch_deg=14, hood_row=120).with_field_of_view(60)
    world = World(make_short_track(), vehicle=replace(UNITY, rig=true_rig))
    turns_rad = np.random.default_rng(0).uniform(-0.1, 0.1, 40)
    pairs = [render_turn_pair(world, distance_m, turn_rad) for distance_m, turn_rad in enumerate(turns_rad)]
    pitch_deg = math.degrees(math.atan(1.5 * math.tan(math.radians(true_rig.pitch_deg))))  # keeps the horizon row
    wide_rig = replace(true_rig, focal_px=true_rig.focal_px / 1.5, pitch_deg=pitch_deg)
    assert estimate_focal_correction(pairs, turns_rad, true_rig) < 1.15
    assert estimate_focal_correction(pairs, 1.5 * turns_rad, wide_rig) > 1.25
