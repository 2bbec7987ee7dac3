"""Whole runs with the built-in networks. The quick tests of each part are in `steering/` and `training/`."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import cloning
from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.evaluation.gains import measure_gains
from cloning.files.paths import get_shipped_model_path
from cloning.models.backend import keras
from cloning.recordings.reader import read_recording
from cloning.steering.fingerprint import estimate_trained_fraction
from cloning.steering.heads import predict_head
from cloning.steering.pilot import open_model
from cloning.steering.recipe import Recipe
from cloning.steering.sampler import Sampler
from tests.steering.support import PROBE_FRAMES
from tests.synthetic_road import render_road_frame, write_recording

train_without_report = partial(cloning.train, report=False)
SHORT_RECIPE = Recipe(samples=256, epochs=2, batch_size=32, dropout=0.1)
FINE_TUNING_RECIPE = replace(SHORT_RECIPE, samples=1024, epochs=1, flip=False)
TWO_DEVICE_PROGRAM = """
import sys
from cloning.cli.main import main
from cloning.models.backend import tf
device = (tf.config.list_physical_devices("GPU") or tf.config.list_physical_devices("CPU"))[0]
memory_mb = 256 if device.device_type == "GPU" else None
tf.config.set_logical_device_configuration(device, [tf.config.LogicalDeviceConfiguration(memory_mb)] * 2)
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def default_run(centered_recording, tmp_path_factory):
    path = tmp_path_factory.mktemp("default") / "model.h5"
    return train_without_report([centered_recording], path, Recipe(samples=6400, epochs=2, batch_size=32))


@pytest.fixture(scope="module")
def speed_model(default_run):
    return open_model(default_run.model_path)


@pytest.fixture(scope="module")
def throttle_model(centered_recording, tmp_path_factory):
    throttle = 0.6 - 2 * np.abs(centered_recording.steering)
    recording = replace(centered_recording, speed_mph=None, throttle=throttle).select_rows(np.arange(80))
    path = tmp_path_factory.mktemp("throttle") / "model.h5"
    return open_model(train_without_report(recording, path, samples=1024, epochs=1, batch_size=32).model_path)


def write_correction(directory, row_count, steering, **options):
    """Return a recording with constant `steering`, on frames that no other recording has."""
    return read_recording(
        write_recording(directory, row_count, steering=np.full(row_count, steering), minute=9, **options)
    )


def predict_commands(model_path):
    """Return the steering and the target speed on a straight and in a tight curve, as a 2x2 array."""
    pilot = open_model(model_path).pilot()
    frames = [render_road_frame(curvature=curvature) for curvature in (0, 0.08)]
    return np.array([(pilot.steer(frame, 20), pilot.target_mph) for frame in frames])


@pytest.mark.slow
def test_train_default_recipe_learns_recovery(default_run, speed_model, centered_recording):
    gains = measure_gains(speed_model.pilot(), centered_recording, centered_recording.rig)
    assert gains.real_gain_per_meter > 0.05
    assert default_run.best.scores["mean_offset_m"] < default_run.baseline["mean_offset_m"]
    assert speed_model.metadata["format"] == 1
    assert Recipe(**speed_model.metadata["recipe"]) == default_run.recipe


@pytest.mark.slow
def test_train_learns_speed_that_exports_retain_and_keras_omits(default_run, tmp_path):
    commands = predict_commands(default_run.model_path)
    straight_mph, curve_mph = commands[:, 1]
    assert 6 <= curve_mph < straight_mph - 2 <= 18
    assert keras.models.load_model(default_run.model_path)(PROBE_FRAMES[:1]).shape == (1, 1)
    for name in ("model.onnx", "model.tflite"):
        export_path = cloning.export(default_run.model_path, tmp_path / name).out
        np.testing.assert_allclose(predict_commands(export_path), commands, atol=1e-3)
    low_mph, high_mph = map(float, re.search(r"is (\S+) to (\S+) mph", default_run.verdict.text).groups())
    assert curve_mph < low_mph < high_mph == pytest.approx(straight_mph, abs=1)  # the recording's curves are gentler
    assert default_run.verdict.lane == "middle"


@pytest.mark.slow
def test_train_learns_lane_and_no_speed_from_recording_without_speed(right_lane_recording, tmp_path, run_cli):
    recording = replace(right_lane_recording, speed_mph=None)
    result = train_without_report(recording, tmp_path / "model.h5", samples=3200, epochs=1, batch_size=32)
    model = open_model(result.model_path)
    assert model.metadata["lane"] == result.verdict.lane == "right"
    assert measure_gains(model.pilot(), right_lane_recording, right_lane_recording.rig).steering_bias > 0.05
    commands = [
        ["drive", model.name],
        ["evaluate", model.name, "--track", "lake"],
        ["video", "lake", "--model", model.name],
    ]
    for arguments in commands:
        status, _, stderr = run_cli(*arguments, "--speed", "auto")
        assert status == 2
        assert "has not learned how fast" in stderr


@pytest.mark.slow
def test_train_fine_tuning_learns_new_laps_and_retains_base_behavior(speed_model, centered_recording, tmp_path):
    steering = centered_recording.steering + 0.2
    biased_recording = read_recording(write_recording(tmp_path / "laps", row_count=100, steering=steering, minute=9))
    recipe = replace(FINE_TUNING_RECIPE, network="nvidia")
    result = train_without_report(
        [biased_recording], tmp_path / "tuned.h5", recipe, validation=[centered_recording], start_from=speed_model
    )
    tuned_model = open_model(result.model_path)
    tuned_outputs = tuned_model.predict(PROBE_FRAMES)
    base_outputs = speed_model.predict(PROBE_FRAMES)
    assert np.mean(tuned_outputs - base_outputs) > 0.05
    assert np.corrcoef(tuned_outputs, base_outputs)[0, 1] > 0.9
    for recording in (centered_recording, biased_recording):
        assert estimate_trained_fraction(tuned_model.model_metadata, recording.images["center"]) > 0.8
    assert "not a fair test" in result.verdict.text
    assert "never saw" not in result.verdict.text


@pytest.mark.slow
def test_train_learns_corrections_and_compares_with_base_model(speed_model, centered_recording, tmp_path):
    recordings = [centered_recording, write_correction(tmp_path / "corner", 60, 0.6, lane_m=-3)]
    result = train_without_report(recordings, tmp_path / "tuned.h5", FINE_TUNING_RECIPE, start_from=speed_model)
    changes = result.as_dict()["changes"]
    assert {kind: change["rows"] for kind, change in changes.items()} == {"corrections": 60, "earlier_driving": 300}
    assert changes["corrections"]["after"]["steering_error"] < changes["corrections"]["before"]["steering_error"]
    assert result.verdict.text.startswith("It has learned the corrections")
    assert "earlier driving" in result.verdict.text


@pytest.mark.slow
def test_train_on_corrections_alone_retains_base_settings_and_warns(speed_model, tmp_path):
    correction = write_correction(tmp_path / "corner", 8, 0.6, speed_mph=5)
    result = train_without_report(correction, tmp_path / "tuned.h5", start_from=speed_model, epochs=1)
    metadata = open_model(result.model_path).metadata
    assert result.recipe.samples < 1000
    assert "forgotten is untested" in result.verdict.text
    assert metadata["recipe"]["lookahead_m"] == speed_model.metadata["recipe"]["lookahead_m"]
    assert metadata["speed"]["least_mph"] == speed_model.metadata["speed"]["least_mph"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "missing_column", "tolerance"), [("speed", "speed_mph", 0.5), ("throttle", "throttle", 0.03)]
)
def test_train_retains_base_head_outputs_without_labels_in_its_unit(kind, missing_column, tolerance, request, tmp_path):
    base_model = request.getfixturevalue(f"{kind}_model")
    correction = replace(write_correction(tmp_path / "corner", 20, 0.4), **{missing_column: None})
    result = train_without_report(correction, tmp_path / "tuned.h5", start_from=base_model, epochs=1, batch_size=32)
    tuned_model = open_model(result.model_path)
    assert tuned_model.chooses_speed == base_model.chooses_speed
    assert tuned_model.metadata.get("cornering_m_s2") == base_model.metadata.get("cornering_m_s2")
    assert tuned_model.metadata["throttle"]["most"] == base_model.metadata["throttle"]["most"]
    expected = predict_head(base_model, kind, PROBE_FRAMES)
    assert predict_head(tuned_model, kind, PROBE_FRAMES) == pytest.approx(expected, abs=tolerance)
    assert re.search(f"its {kind} output.*differs from", result.verdict.text)


@pytest.mark.slow
@pytest.mark.usefixtures("disable_reports")
def test_train_command_excludes_validation_laps_nested_in_data(run_cli, tmp_path):
    write_recording(tmp_path / "laps" / "train", row_count=30)
    validation = write_recording(tmp_path / "laps" / "validation", row_count=30, minute=59)
    out = tmp_path / "model.h5"
    options = ["--network", "nvidia", "--samples", "16", "--set", "batch_size=8", "--set", "epochs=1"]
    assert run_cli("train", "--data", tmp_path / "laps", "--validation", validation, "--out", out, *options)[0] == 0
    metadata = open_model(out).model_metadata
    assert estimate_trained_fraction(metadata, read_recording(validation).images["center"]) == 0
    assert (metadata.recipe["network"], metadata.input_transform["size"]) == ("nvidia", [66, 200])


@pytest.mark.slow
def test_train_raises_sampler_error_unwrapped(centered_recording, tmp_path, monkeypatch):
    error = CloningError("the frame cache is damaged")

    def raise_error(*_):
        raise error

    def damage_sampler(epoch):
        monkeypatch.setattr(Sampler, "sample_batch", raise_error)

    with pytest.raises(CloningError) as raised:
        train_without_report(centered_recording, tmp_path / "model.h5", SHORT_RECIPE, after_epoch=damage_sampler)
    assert raised.value is error


@pytest.mark.slow
def test_train_command_trains_recurrent_network_on_one_camera(recording_directory, run_cli, tmp_path):
    laps = write_recording(tmp_path / "one camera", row_count=40, cameras=["center"], minute=9)
    options = ["--network", "recurrent", "--samples", "64", "--set", "epochs=1", "--crop", "64", "30", "--json"]
    out = tmp_path / "mon modèle.h5"
    status, result, _ = run_cli("train", "--data", laps, "--validation", recording_directory, "--out", out, *options)
    assert status == 0
    assert result["best"]["scores"]["distance_m"] > 260
    model = open_model(out)
    assert model.is_recurrent
    assert model.metadata["framing"]["top"] == 64
    assert out.with_suffix(".html").exists()


@pytest.mark.slow
def test_train_without_speed_or_geometry_selects_epoch_by_steering_error(centered_recording, tmp_path):
    recording = replace(centered_recording, speed_mph=None, vehicle=Vehicle(), time_s=None)
    result = train_without_report([recording], tmp_path / "model.h5", SHORT_RECIPE)
    assert result.best.scores["cost"] == result.best.scores["balanced_mae"]
    assert "no speed" in result.verdict.text


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--out", str(get_shipped_model_path("steering"))], "shipped model"),
        (["--out", "model.txt"], "must end in .h5"),
        (["--recipe", "fancy"], "no recipe 'fancy'"),
        (["--set", "balance=7"], "balance must be from 0 to 1"),
        (["--crop", "100", "60"], "crop less"),
        (["--resume"], "damaged"),
    ],
)
def test_train_command_rejects_invalid_input_in_one_line(
    recording_directory, run_cli, tmp_path, monkeypatch, options, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.h5.resume").write_bytes(b"not a checkpoint")
    status, _, stderr = run_cli("train", "--data", recording_directory, *options)
    assert status == 2
    (line,) = stderr.splitlines()
    assert expected_message in line


@pytest.mark.slow
def test_train_command_uses_two_devices_and_logs_only_progress(tmp_path):
    laps = write_recording(tmp_path / "laps", row_count=40)
    arguments = ["train", "--data", laps, "--samples", "128", "--set", "epochs=1", "--out", tmp_path / "model.h5"]
    command = [sys.executable, "-c", TWO_DEVICE_PROGRAM, *arguments]
    device_line, epoch_line = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert "PU:0, " in device_line
    assert epoch_line.startswith("epoch 1/1")
    assert np.isfinite(open_model(tmp_path / "model.h5").predict(PROBE_FRAMES)).all()
