import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.recordings.parsers.units import AmbiguousLogError
from cloning.recordings.reader import read_recording
from tests.recordings.support import format_timestamp, write_images

SHAPE = (24, 32)


def write_indexed_images(directory, template):
    """Write four images. `template` takes the index as {0} and a timestamp as {1}."""
    return write_images(directory, [template.format(index, format_timestamp(index / 10)) for index in range(4)], SHAPE)


@pytest.mark.parametrize("template", ["video01_{row:03}_{angle:03}.jpg", "frame_{row}_ttl_30_agl_{angle}_mil_0.jpg"])
def test_read_labeled_images_returns_angles_in_frame_order(tmp_path, template):
    angles = np.random.default_rng(0).integers(45, 136, 25)
    write_images(tmp_path, (template.format(row=row, angle=angle) for row, angle in enumerate(angles)), SHAPE)
    recording = read_recording(tmp_path)
    assert recording.steering == pytest.approx((angles - 90) / 45)
    assert len(recording.segments) == 1


@pytest.mark.parametrize("template", ["frame_{}.jpg", "center_2020_01_31_23_59_{0}_{0}0.jpg"])
def test_parse_filename_angles_rejects_counters_and_timestamps(tmp_path, template):
    with pytest.raises(CloningError, match="no recording"):
        read_recording(write_images(tmp_path, map(template.format, range(40, 59)), SHAPE))


def test_read_labeled_images_parses_carla_controls_and_cameras(tmp_path):
    cameras = ["MAIN", "LEFT", "RIGHT"]
    names = [f"{index:08}_{cameras[index % 3]}_{index // 3 / -10:f}_0.500000_0.100000.jpg" for index in range(9)]
    recording = read_recording(write_images(tmp_path, names, SHAPE))
    assert recording.steering.tolist() == [0, -0.1, -0.2]
    assert recording.throttle == pytest.approx(0.4)
    assert all("LEFT" in path for path in recording.images["left"])


@pytest.mark.parametrize(
    "template", ["{0}_0.{0}_0.5.jpg", "img_{0}_-{0}_20.jpg", "{0}_90_6{0}.jpg", "{1}_0.{0}_0.5.jpg"]
)
def test_read_labeled_images_rejects_several_values(tmp_path, template):
    with pytest.raises(AmbiguousLogError, match="several values"):
        read_recording(write_indexed_images(tmp_path, template))


@pytest.mark.parametrize(
    "template",
    [
        "{0}_0.{0}.jpg",
        "run_2_{0}_0.{0}.jpg",
        "{1}_0.{0}.jpg",
        "{0}_170000000{0}.5_0.{0}.jpg",
        "{0}_steer_0.{0}_0.5.jpg",
    ],
)
def test_read_labeled_images_accepts_single_value(tmp_path, template):
    assert read_recording(write_indexed_images(tmp_path, template)).steering.tolist() == [0, 0.1, 0.2, 0.3]
