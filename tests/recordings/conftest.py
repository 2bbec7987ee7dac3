"""Simulated recordings that several modules share, since rendering and calibrating them takes seconds."""

import pytest

from cloning.driving.vehicle import MODEL_CAR, UNITY
from cloning.files.images import encode_jpeg
from cloning.recordings.reader import read_recording
from tests.recordings.support import write_lines
from tests.recordings.variants import WEAVING_SPEED_MPH, simulate_weaving, write_log


@pytest.fixture(scope="session")
def model_car_directory(tmp_path_factory):
    """Write a weaving drive of the model car, as an image list with no speed and no timestamps."""
    directory = tmp_path_factory.mktemp("model_car")
    frames, steering = simulate_weaving(MODEL_CAR)
    for row, frame in enumerate(frames):
        (directory / f"{row}.jpg").write_bytes(encode_jpeg(frame))
    write_lines(directory / "data.txt", [f"{row}.jpg {value:.4f}" for row, value in enumerate(steering)])
    return directory


@pytest.fixture(scope="session")
def model_car_recording(model_car_directory):
    return read_recording(model_car_directory)


@pytest.fixture(scope="session")
def unity_directory(tmp_path_factory):
    """Write the same drive with Unity's vehicle and log format."""
    frames, steering = simulate_weaving(UNITY)
    return write_log(tmp_path_factory.mktemp("unity"), frames, steering, WEAVING_SPEED_MPH)
