"""The commands that take one model: `convert`, `export` and `features`."""

import json

import cv2
import numpy as np
import pytest

import cloning
from cloning.cli.main import main
from cloning.models.backend import keras
from cloning.models.engines import OnnxEngine
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.steering.pilot import open_model
from tests.model_files import (
    FRAME_SHAPE,
    make_lambda_layer,
    make_layer,
    make_random_images,
    make_sequential,
    randomize_weights,
    write_h5,
    write_steering_model,
)

FRAMES = make_random_images(FRAME_SHAPE)


def run_command(*arguments):
    """Return the exit status. Unlike `run_cli`, this can be combined with `capfd`."""
    return main([str(argument) for argument in arguments])


def write_color_recording(directory, compute_steering):
    """Write frames of uniform random colors, labeled with `compute_steering(red, green, blue)`."""
    directory.mkdir()
    colors = np.random.default_rng(0).integers(60, 200, (20, 3)).repeat(8, axis=0)
    lines = []
    for index, color in enumerate(colors):
        cv2.imwrite(str(directory / f"{index}.png"), np.full((16, 32, 3), color[::-1], np.uint8))
        lines.append(f"{index}.png {compute_steering(*color):.3f}\n")
    (directory / "data.txt").write_text("".join(lines))
    return directory


@pytest.fixture
def second_channel_model(tmp_path):
    """Return the path of a model that steers by the mean of its second input channel."""
    layers = [
        make_lambda_layer(lambda x: x / 128 - 1),
        make_layer("GlobalAveragePooling2D"),
        make_layer("Dense", units=1),
    ]
    return write_h5(tmp_path / "source.h5", make_sequential(layers, (4, 8, 3)), {"dense": [[[0], [1], [0]], [0]]})


def test_convert_writes_standard_keras_model_for_raw_frames(tmp_path):
    source_path = write_steering_model(tmp_path / "source.h5", (16, 32, 1), make_lambda_layer("not code", "custom"))
    output_path = tmp_path / "converted.h5"
    spec = "crop=60:135,blur=3,colour=saturation,resize=32x16:area"
    options = ["--preprocess", spec, "--lambda", "custom=x/255"]
    assert run_command("convert", source_path, "--out", output_path, *options) == 0

    expected = open_model(source_path, spec, {"custom": "scale=x/255"}).predict(FRAMES)
    keras_model = keras.models.load_model(output_path)
    assert all(type(layer).__module__.startswith("keras.") for layer in keras_model.layers)
    assert np.ravel(keras_model(FRAMES)) == pytest.approx(expected, abs=1e-4)
    converted = open_model(output_path)
    assert converted.predict(FRAMES) == pytest.approx(expected, abs=1e-6)
    assert converted.metadata["converted_from"]["preprocess"] == spec


def test_convert_preserves_arctangent_layer(tmp_path):
    arctangent = make_lambda_layer(eval("lambda x: tf.atan(x / 255)"))
    source_path = write_steering_model(tmp_path / "source.h5", first_layer=arctangent)
    assert run_command("convert", source_path, "--out", tmp_path / "converted.h5") == 0
    expected = open_model(source_path).predict(FRAMES)
    assert open_model(tmp_path / "converted.h5").predict(FRAMES) == pytest.approx(expected)


def test_convert_rejects_overwriting_companion_weights(tmp_path, run_cli):
    (tmp_path / "model.json").write_text(json.dumps(make_sequential([make_layer("ReLU")], FRAME_SHAPE)))
    weights_path = write_h5(tmp_path / "model.h5", None)
    original_contents = weights_path.read_bytes()
    exit_status, _, stderr = run_cli("convert", tmp_path / "model.json", "--out", weights_path)
    assert exit_status == 2
    assert f"{weights_path} is one of the" in stderr
    assert weights_path.read_bytes() == original_contents


def test_convert_infers_color_space_from_data(second_channel_model, tmp_path, run_cli):
    def compute_blue_chroma(red, green, blue):
        return (blue - (0.299 * red + 0.587 * green + 0.114 * blue)) / 255

    data = write_color_recording(tmp_path / "data", compute_blue_chroma)
    output_path = tmp_path / "converted.h5"
    exit_status, result, _ = run_cli("convert", second_channel_model, "--out", output_path, "--data", data, "--json")
    assert exit_status == 0
    assert result["preprocess"].endswith("=yuv")
    assert output_path.exists()


def test_convert_writes_nothing_without_winning_spec(second_channel_model, tmp_path, run_cli):
    data = write_color_recording(tmp_path / "data", lambda red, green, blue: -green / 255)
    output_path = tmp_path / "converted.h5"
    exit_status, result, _ = run_cli("convert", second_channel_model, "--out", output_path, "--data", data, "--json")
    assert exit_status == 1
    assert result["preprocess"] is None
    assert not output_path.exists()


@pytest.mark.parametrize(("export_format", "suffix"), [("onnx", ".onnx"), ("litert", ".tflite")])
def test_export_matches_stateful_keras_model(export_format, suffix, tmp_path, capfd):
    model = keras.Sequential(
        [
            keras.Input((12, 16, 3), batch_size=1),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Resizing(8, 8),
            keras.layers.Conv2D(2, 3),
            keras.layers.Reshape((1, -1)),
            keras.layers.GRU(3, stateful=True),
            keras.layers.Dense(1, "tanh"),
        ]
    )
    save_model(randomize_weights(model), tmp_path / "model.h5", ModelMetadata(task="steering"))
    assert run_command("export", tmp_path / "model.h5", "--format", export_format) == 0
    assert capfd.readouterr().err == ""
    export_path = tmp_path / f"model{suffix}"
    pilot = open_model(export_path).pilot()
    for frame in make_random_images((12, 16, 3), 3):
        assert pilot.steer(frame, 9) == pytest.approx(float(model(frame[None])[0, 0]), abs=1e-4)
    assert run_command("features", export_path, "frame.png") == 2


def test_export_adds_metadata_to_file_without_modifying_open_model(tmp_path):
    model = open_model(write_steering_model(tmp_path / "model.h5", (8, 8, 3)), frame_shape=(8, 8))
    result = cloning.export(model)
    assert OnnxEngine(result.out.read_bytes()).stored_metadata == {"format": 1, "task": "steering"}
    assert model.network.graph.metadata.is_empty


def test_features_plots_first_convolution_and_rejects_invalid_options(tmp_path, run_cli):
    image_path = tmp_path / "frame.png"
    cv2.imwrite(str(image_path), FRAMES[0].astype(np.uint8))
    command = ["features", write_steering_model(tmp_path / "model.h5"), image_path]
    output_path = tmp_path / "maps.png"

    exit_status, result, _ = run_cli(*command, "--out", output_path, "--json")
    assert exit_status == 0
    assert result == {"out": str(output_path), "layer": "conv2d", "layers": ["conv2d"]}
    assert cv2.imread(str(output_path)).std() > 20

    exit_status, _, stderr = run_cli(*command, "--layer", "2", "--out", output_path)
    assert exit_status == 2
    assert "conv2d" in stderr
    assert run_command(*command, "--out", image_path) == 2
