from dataclasses import replace

import numpy as np
import pytest

from cloning.recordings.reader import read_recording
from tests.synthetic_road import write_recording


@pytest.fixture(scope="session")
def short_recording(tmp_path_factory):
    return read_recording(write_recording(tmp_path_factory.mktemp("short") / "laps", row_count=30, cameras=["center"]))


@pytest.fixture(scope="session")
def correction_recording(tmp_path_factory):
    """Return 60 rows that steer hard right from the left edge of the road."""
    directory = tmp_path_factory.mktemp("correction") / "corner"
    steering = np.full(60, 0.6)
    write_recording(directory, row_count=60, cameras=["center"], steering=steering, minute=9, lane_m=-3)
    return read_recording(directory)


@pytest.fixture(scope="session")
def hairpin_recording(centered_recording):
    """Return a recording that takes every hairpin at 10 mph, and brakes only once it is turning."""
    is_turning = np.arange(len(centered_recording)) % 100 >= 60
    return replace(
        centered_recording,
        images={"center": centered_recording.images["center"]},
        steering=np.where(is_turning, 0.9, 0.0),
        speed_mph=np.where(is_turning, 10.0, 25.0),
    )
