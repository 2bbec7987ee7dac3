import pytest

from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from tests.recordings.support import STEERING, make_angle_list, make_recording


def test_steering_in_degrees_requires_scale(tmp_path):
    make_angle_list(tmp_path, ["0.jpg 0.000000", "1.jpg -45.5", "2.jpg 200"])
    with pytest.raises(CloningError, match=r"-45\.5 on line 2.*`steering_scale`"):
        read_recording(tmp_path)
    recording = read_recording(tmp_path, steering_scale=-91)
    assert recording.steering.tolist() == [0, 0.5, -1]
    assert recording.frame_shape == (40, 60)
    assert (recording.rig, recording.speed_mph, recording.time_s) == (None, None, None)


def test_steering_scale_for_degrees_is_ignored_for_normalized_log(tmp_path):
    make_recording(tmp_path)
    assert read_recording(tmp_path, steering_scale=25).steering.tolist() == STEERING
    assert read_recording(tmp_path, steering_scale=-1).steering.tolist() == [-value for value in STEERING]


@pytest.mark.parametrize(
    ("angles", "options", "expected_steering"),
    [
        ([90, 135, 81], {}, [0, 1, -0.2]),
        ([90, 30, 120], {}, [0, -1, 0.5]),
        ([1500, 1750, 1400], {}, [0, 0.5, -0.2]),
        ([90, 120, 75], {"steering_scale": 60}, [0, -1, 0.5]),
        ([370, 460, 325], {"steering_centre": 370, "steering_scale": 460}, [0, 1, -0.5]),
        ([50, 100, 75], {"steering_centre": 0, "steering_scale": 100}, [0.5, 1, 0.75]),
    ],
)
@pytest.mark.parametrize("extra_field", ["", " 20"])
def test_normalize_steering_subtracts_nonzero_center(tmp_path, angles, options, expected_steering, extra_field):
    log_path = make_angle_list(tmp_path, [f"{row}.jpg {angle}{extra_field}" for row, angle in enumerate(angles)])
    assert read_recording(log_path, **options).steering == pytest.approx(expected_steering)


def test_normalize_steering_requires_center_outside_servo_ranges(tmp_path):
    with pytest.raises(CloningError, match="`steering_centre`"):
        read_recording(make_angle_list(tmp_path, ["0.jpg 370", "1.jpg 460", "2.jpg 325"]))
