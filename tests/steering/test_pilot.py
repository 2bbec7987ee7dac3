"""`open_model`, and the pilots of the model that it returns."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.models.errors import InputShapeError, ModelLoadError, OptionAdvice
from cloning.steering.pilot import open_model
from tests.model_files import (
    FRAME_SHAPE,
    make_lambda_layer,
    make_layer,
    make_sequential,
    make_steering_layers,
    write_h5,
    write_steering_model,
)

SPEED_MPH = 9


def make_gray_frame(level, shape=FRAME_SHAPE):
    return np.full(shape, level, np.uint8)


def test_steer_clips_but_predict_does_not(tmp_path):
    scaling = make_lambda_layer(lambda x: x / 50 - 2)
    model = open_model(write_steering_model(tmp_path / "model.h5", first_layer=scaling))
    steering = [model.pilot().steer(make_gray_frame(level), SPEED_MPH) for level in (0, 125, 255)]
    assert steering == pytest.approx([-1, 0.5, 1], abs=1e-3)
    assert model.predict(make_gray_frame(255)[None]) == pytest.approx([3.1], abs=1e-2)


def test_predict_preserves_order_across_chunks(tmp_path):
    model = open_model(write_steering_model(tmp_path / "model.h5"))
    levels = np.arange(0, 250, 10)
    frames = np.stack([make_gray_frame(level) for level in levels])
    assert model.predict(frames) == pytest.approx(levels / 255 - 0.5, abs=1e-3)


def test_steer_returns_nan_for_infinite_output(tmp_path):
    exponential = make_layer("Activation", activation="exponential")
    model = open_model(write_steering_model(tmp_path / "model.h5", first_layer=exponential))
    assert math.isnan(model.pilot().steer(make_gray_frame(255), SPEED_MPH))


def test_steer_rejects_wrong_frame_size(tmp_path):
    pilot = open_model(write_steering_model(tmp_path / "model.h5")).pilot()
    with pytest.raises(CloningError, match=r"320x160.*160x120"):
        pilot.steer(make_gray_frame(0, (120, 160, 3)), SPEED_MPH)


def test_pilots_have_independent_recurrent_state(tmp_path):
    layers, weights = make_steering_layers()
    layers.append(make_layer("Reshape", target_shape=[1, 1]))
    layers.append(make_layer("SimpleRNN", units=1, stateful=True, use_bias=False))
    weights["simplernn"] = [[[1]], [[1]]]
    model = open_model(write_h5(tmp_path / "model.h5", make_sequential(layers, FRAME_SHAPE), weights))
    assert model.is_recurrent

    def steer_twice_then_reset(level):
        pilot = model.pilot()
        frame = make_gray_frame(level)
        steering = [pilot.steer(frame, SPEED_MPH), pilot.steer(frame, SPEED_MPH)]
        pilot.reset()
        return [*steering, pilot.steer(frame, SPEED_MPH)]

    levels = range(0, 256, 17)
    with ThreadPoolExecutor(4) as executor:
        for level, steering in zip(levels, executor.map(steer_twice_then_reset, levels), strict=True):
            first_step = math.tanh(level / 255 - 0.5)
            second_step = math.tanh(level / 255 - 0.5 + first_step)
            assert steering == pytest.approx([first_step, second_step, first_step], abs=1e-3)


def test_open_model_requires_spec_that_fits_input_size(tmp_path):
    path = write_steering_model(tmp_path / "model.h5", (66, 200, 3))
    with pytest.raises(ModelLoadError, match=r"200x66.*--data") as error_info:
        open_model(path)
    assert [advice.spec for advice in error_info.value.advice] == ["SPEC", "course", "naoki"]
    with pytest.raises(InputShapeError, match=r"200x66.*320x75"):
        open_model(path, "crop=60:135")
    assert open_model(path, "crop=60:135,resize=200x66").frame_shape == (160, 320)
    assert open_model(path, frame_shape=(66, 200)).frame_shape == (66, 200)


def test_open_model_checks_weights_against_raw_frame_without_declared_shape(tmp_path):
    for name, shape in (("raw.h5", FRAME_SHAPE), ("small.h5", (40, 80, 3))):
        layers, weights = make_steering_layers(shape)
        write_h5(tmp_path / name, make_sequential(layers, None), weights)
    assert open_model(tmp_path / "raw.h5").frame_shape == (160, 320)
    with pytest.raises(ModelLoadError) as error_info:
        open_model(tmp_path / "small.h5")
    assert error_info.value.advice == [OptionAdvice("preprocess", "SPEC")]
    assert open_model(tmp_path / "small.h5", "resize=80x40").frame_shape == (160, 320)


def test_open_model_imports_no_large_library(tmp_path):
    script = "import sys; from cloning.steering.pilot import open_model; open_model(sys.argv[1]); print(*sys.modules)"
    path = write_steering_model(tmp_path / "model.h5")
    module_names = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"tensorflow", "keras", "onnx", "cv2", "pandas", "matplotlib"} & set(module_names)
