"""Loading Donkeycar pilots, and exporting models as pilots."""

import json

import numpy as np
import pytest

import cloning
from cloning.files.images import encode_jpeg
from cloning.models.backend import keras
from cloning.models.errors import ModelLoadError, OptionAdvice
from cloning.models.export import convert_to_named_litert
from cloning.models.graph import ModelGraph
from cloning.models.onnx.converter import convert_to_onnx
from cloning.steering.pilot import open_model
from tests.recordings.support import make_tub

FRAMES = np.random.default_rng(0).integers(0, 256, (6, 1, 1, 3), np.uint8).repeat(24, 1).repeat(32, 2)
OUTPUT_SIZES = {"linear": {"n_outputs0": 1, "n_outputs1": 1}, "categorical": {"angle_out": 15, "throttle_out": 20}}


def build_pilot(pilot_type, channel_count=3):
    """Return a small Keras model with the input and outputs of Donkeycar's `pilot_type`."""
    keras.utils.set_random_seed(1)
    image = keras.Input((24, 32, channel_count), name="img_in")
    scaled = keras.layers.Rescaling(2, -1)(image)
    features = keras.layers.Flatten()(keras.layers.Conv2D(8, 5, 4, activation="relu")(scaled))
    activation = "softmax" if pilot_type == "categorical" else None
    output_sizes = OUTPUT_SIZES[pilot_type].items()
    return keras.Model(
        image, [keras.layers.Dense(size, activation, name=name)(features) for name, size in output_sizes]
    )


def compute_donkeycar_steering(model, frames):
    """Return the steering that Donkeycar derives from the first output of the Keras `model`."""
    outputs = np.asarray(model(frames / 255)[0])
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(axis=1) / 7 - 1


def save_pilot(model, path):
    if path.suffix == ".tflite":
        path.write_bytes(convert_to_named_litert(model, "img_in", model.output_names))
    else:
        model.save(path)
    return path


def run_litert_pilot(path, frames):
    """Return the steering and throttle of an exported pilot, which is called as Donkeycar calls it."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    runner = litert.Interpreter(str(path)).get_signature_runner("serving_default")
    outputs = [runner(img_in=frame[None].astype(np.float32) / 255) for frame in frames]
    return [np.array([output[name].item() for output in outputs]) for name in ("n_outputs0", "n_outputs1")]


def write_throttle_tub(directory, slow_frame, fast_frame, rng):
    """Write a tub whose throttle is 0.2 on frames like `slow_frame`, and 0.4 on frames like `fast_frame`."""
    tub = make_tub(directory, 400)
    for catalog in tub.glob("*.catalog"):
        records = [json.loads(line) for line in catalog.read_text().splitlines()]
        for record in records:
            is_fast = record["_index"] // 100 % 2
            record |= {"user/angle": rng.uniform(-0.2, 0.2), "user/throttle": 0.4 if is_fast else 0.2}
            # Without a texture that changes, the frames would be skipped as blank or static.
            texture = rng.integers(-30, 30, (6, 8, 1)).repeat(20, axis=0).repeat(20, axis=1)
            frame = (fast_frame if is_fast else slow_frame) + texture
            (tub / "images" / record["cam/image_array"]).write_bytes(encode_jpeg(frame.astype(np.uint8)))
        catalog.write_text("\n".join(map(json.dumps, records)))
    return tub


@pytest.mark.parametrize("suffix", [".h5", ".keras", ".tflite"])
@pytest.mark.parametrize("pilot_type", OUTPUT_SIZES)
@pytest.mark.usefixtures("disabled_sandbox")
def test_open_model_matches_donkeycar_steering_without_options(tmp_path, pilot_type, suffix):
    model = build_pilot(pilot_type)
    expected = compute_donkeycar_steering(model, FRAMES)
    assert np.ptp(expected) > 0.1
    path = save_pilot(model, tmp_path / f"pilot{suffix}")
    np.testing.assert_allclose(open_model(path).predict(FRAMES), expected, atol=1e-4)


def test_open_model_appends_donkeycar_scale_unless_spec_has_one(tmp_path):
    model = build_pilot("linear")
    path = save_pilot(model, tmp_path / "pilot.h5")
    large_frames = FRAMES.repeat(2, 1).repeat(2, 2)
    expected = compute_donkeycar_steering(model, FRAMES)
    for spec in ("resize=32x24", "resize=32x24,scale=x/255"):
        actual = open_model(path, spec, frame_shape=(48, 64)).predict(large_frames)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    with pytest.raises(ModelLoadError, match="add a resize"):
        open_model(path, frame_shape=(48, 64))


def test_open_model_converts_frames_for_grayscale_pilot(tmp_path):
    model = build_pilot("linear", channel_count=1)
    path = save_pilot(model, tmp_path / "pilot.h5")
    expected = compute_donkeycar_steering(model, FRAMES @ np.array([[0.299], [0.587], [0.114]]))
    np.testing.assert_allclose(open_model(path).predict(FRAMES), expected, atol=1e-4)


@pytest.mark.usefixtures("disabled_sandbox")
def test_open_model_requires_spec_for_third_party_export(tmp_path):
    graph = ModelGraph((3, 4, 4))  # channels first, as PyTorch exports; the output is the mean of the red channel
    kernel = np.repeat([[1 / 16], [0], [0]], 16, axis=0)
    flattened = graph.add_layer("Flatten", graph.input)
    graph.add_layer("Dense", flattened, weights=[kernel], units=1, use_bias=False, activation="linear")
    path = tmp_path / "red.onnx"
    path.write_bytes(convert_to_onnx(graph))
    with pytest.raises(ModelLoadError, match="scaled") as error_info:
        open_model(path)
    assert error_info.value.advice == [OptionAdvice("preprocess")]
    model = open_model(path, "resize=4x4,scale=x/255", frame_shape=(24, 32))
    np.testing.assert_allclose(model.predict(FRAMES), FRAMES[:, 0, 0, 0] / 255, atol=1e-5)


@pytest.mark.slow
def test_export_includes_learned_throttle_within_recorded_range(tmp_path):
    rng = np.random.default_rng(0)
    gradient = np.broadcast_to(np.linspace(40, 215, 120)[:, None, None], (120, 160, 3))
    frames = np.stack([gradient[::-1], gradient]).astype(np.uint8)
    tub = write_throttle_tub(tmp_path / "tub", slow_frame=frames[0], fast_frame=frames[1], rng=rng)
    run = cloning.train(tub, tmp_path / "model.h5", samples=1600, epochs=1, batch_size=16, report=False)
    result = cloning.export(run.model_path, format="donkey")

    test_frames = np.concatenate([frames, rng.integers(0, 256, (10, 120, 160, 3), np.uint8)])
    steering, throttle = run_litert_pilot(result.out, test_frames)
    model = open_model(run.model_path)
    np.testing.assert_allclose(steering, model.predict(test_frames).clip(-1, 1), atol=1e-4)
    assert throttle[1] > throttle[0] + 0.1
    assert 0.2 - 1e-6 <= throttle.min() <= throttle.max() <= 0.4 + 1e-6
    assert "between 0.20 and 0.40" in result.advice
    assert not model.chooses_speed


def test_export_outputs_zero_throttle_without_throttle_head(tmp_path):
    model = build_pilot("categorical")
    result = cloning.export(save_pilot(model, tmp_path / "pilot.h5"), format="donkey")
    steering, throttle = run_litert_pilot(result.out, FRAMES)
    np.testing.assert_allclose(steering, compute_donkeycar_steering(model, FRAMES), atol=1e-4)
    assert not throttle.any()
    assert "no throttle" in result.advice
    assert "IMAGE_W = 32" in result.advice
