"""A model car's fisheye geometry, and its path from a recording through training to evaluation."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloning
from cloning.driving.camera import CameraRig
from cloning.driving.vehicle import MODEL_CAR, Vehicle
from cloning.evaluation.reprojection import FrameReprojector
from cloning.simulator.world import World
from cloning.steering.config import resolve_config
from cloning.steering.data import load_training_data
from cloning.steering.migrations import create_legacy_identity, list_legacy_runs
from cloning.steering.networks import create_network
from cloning.training.checkpoint import load_task_checkpoint
from tests.recordings.variants import remove_vehicle
from tests.simulator.support import make_short_track
from tests.steering.support import create_steering_task
from tests.training.support import write_legacy_checkpoint


def test_frame_reprojector_matches_rendered_fisheye_view(model_car_recording):
    world = World(make_short_track(), vehicle=MODEL_CAR)
    reprojector = FrameReprojector(replace(model_car_recording, vehicle=world.vehicle), world.rig, 0)
    world.teleport_car(0, 1.0, 0.1)
    camera_offset_m = 1.0 + world.rig.ahead_of_axle_m * math.sin(0.1)
    ground = np.s_[45:100, 30:130]
    expected = world.render_frame()[ground]
    warped_error = cv2.norm(reprojector.render_view(camera_offset_m, 0.1)[ground], expected, cv2.NORM_L1)
    unwarped_error = cv2.norm(reprojector.render_view(0, 0)[ground], expected, cv2.NORM_L1)
    assert warped_error < unwarped_error / 2.5


@given(st.floats(-0.05, 0.6), st.floats(50, 160), st.floats(-10, 30), st.floats(0, 159), st.floats(0, 119))
def test_project_directions_inverts_undistortion(distortion, field_of_view_deg, pitch_deg, column, row):
    if field_of_view_deg > 110:
        distortion = max(distortion, 0)
    rig = CameraRig(160, 120, pitch_deg=pitch_deg, radial_distortion=distortion).with_field_of_view(field_of_view_deg)
    direction = np.linalg.solve(rig.projection, rig.lens.undistort_points(column, row))
    assert rig.project_directions(*direction) == pytest.approx((column, row), abs=1e-6)
    assert rig.field_of_view_deg == pytest.approx(field_of_view_deg)


@pytest.mark.parametrize(
    ("invalid_fields", "expected_message"),
    [({"wheelbase_m": 0}, "dimensions"), ({"trim": math.nan}, "finite"), ({"steering_lag_s": -1}, "steering_lag_s")],
)
def test_vehicle_from_dict_round_trips_and_rejects_invalid_values(invalid_fields, expected_message):
    assert Vehicle.from_dict(MODEL_CAR.to_dict()) == MODEL_CAR
    with pytest.raises(ValueError, match=expected_message):
        Vehicle.from_dict(MODEL_CAR.to_dict() | invalid_fields)


def test_list_legacy_runs_includes_run_from_before_vehicle_estimation(model_car_recording):
    unmeasured_data = load_training_data(remove_vehicle(model_car_recording), drop_suspect=False)
    expected_recipe = resolve_config("default", {"drop_suspect": False}, unmeasured_data).recipe
    data = load_training_data(model_car_recording)
    legacy_runs = list_legacy_runs(resolve_config("default", {}, data), data)
    (legacy_data,) = (legacy_data for config, legacy_data in legacy_runs if config.recipe == expected_recipe)
    assert legacy_data.vehicle == unmeasured_data.vehicle
    assert legacy_data.frame_fingerprint == unmeasured_data.frame_fingerprint
    assert legacy_data.evaluator.baseline == unmeasured_data.evaluator.baseline


@pytest.mark.slow
def test_create_task_resumes_checkpoint_from_before_vehicle_estimation(model_car_recording, tmp_path):
    model_path = tmp_path / "model.h5"
    overrides = {"samples": 8, "batch_size": 8}
    data = load_training_data(remove_vehicle(model_car_recording), drop_suspect=False)
    config = resolve_config("default", {**overrides, "drop_suspect": False}, data)
    network = create_network(config.recipe, data.recordings[0])
    write_legacy_checkpoint(model_path, create_legacy_identity(config, data, network, None))

    task = create_steering_task(model_car_recording, resumed_model_path=model_path, **overrides)
    assert task.recipe == config.recipe
    assert task.data.vehicle == data.vehicle
    assert len(load_task_checkpoint(model_path, task).state.history) == 1


@pytest.mark.slow
def test_model_car_tub_trains_and_evaluates_without_options(tmp_path, run_cli, monkeypatch):
    track = make_short_track()
    monkeypatch.setattr("cloning.simulator.tracks.make_track", lambda *_: track)
    tub_directory = tmp_path / "tub"
    model_path = tmp_path / "model.h5"
    assert run_cli("record", "--car", "model", "--keyboard", "--speed", 28, "--out", tub_directory)[0] == 0
    assert "speed" not in (tub_directory / "catalog_0.catalog").read_text()
    assert run_cli("inspect", tub_directory, "--json")[1]["suspect"] == []

    result = cloning.train(tub_directory, model_path, samples=3000, epochs=1, report=False)
    assert result.recipe.markings == 0
    assert cloning.open_model(model_path).vehicle.steering_bias == pytest.approx(MODEL_CAR.steering_bias, abs=0.04)

    status, scores, _ = run_cli("evaluate", model_path, "--data", tub_directory, "--track", "lake", "--json")
    replay_score, lap_score = scores
    assert status == 0
    assert lap_score["passed"]
    assert not lap_score["never_steers"]["passed"]
    assert replay_score["interventions"] < replay_score["never_steers"]["interventions"] / 3
