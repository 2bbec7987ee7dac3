"""Published third-party models must reproduce the steering that is recorded for them."""

import json

import numpy as np
import pytest

from cloning.files.images import read_rgb
from cloning.recordings.reader import read_recording
from cloning.steering.pilot import open_model

SPECS_BY_MODEL = {
    **dict.fromkeys(("steven", "techprav", "tmssmith", "john_t1")),
    "naoki": "crop=60:135,resize=200x66,colour=old-yuv",
    "xslittlegrass_json": "colour=saturation,resize=32x16",
    "fail_hampton_json": "crop=60:140",
}


@pytest.fixture(scope="module")
def frames(real_data_directory):
    recording = read_recording(real_data_directory / "logs" / "driving_log.csv")
    return np.stack([read_rgb(path) for path in recording.images["center"]])


@pytest.mark.parametrize(("name", "spec"), SPECS_BY_MODEL.items())
def test_open_model_reproduces_public_model_steering(name, spec, frames, real_data_directory):
    models_directory = real_data_directory / "models"
    expected = json.loads((models_directory / "expected.json").read_text())[name]
    steering = open_model(models_directory / name / "model.h5", spec).predict(frames)
    assert steering == pytest.approx(expected, abs=0.03 if spec else 0.005)
