"""A column's role and unit are inferred from evidence, or else the error names the parameter to set."""

import numpy as np
import pytest

from cloning.recordings.parsers.units import AmbiguousLogError
from cloning.recordings.reader import read_recording
from cloning.skipped import count_skipped
from tests.recordings.support import HEADER, format_timestamp, make_csv_log

ROWS = range(8)
MPH_PER_M_S = 2.2369363
AIRSIM_HEADER = "TimeStamp POS_X POS_Y POS_Z Q_W Q_X Q_Y Q_Z Throttle Steering Brake Gear Handbrake RPM Speed ImageFile"


@pytest.mark.parametrize(
    ("heading", "expected_mph"),
    [
        ("Speed (kmph)", 22.369),
        ("speed_kph", 22.369),
        ("SpeedKmh", 22.369),
        ("velocity [km/hr]", 22.369),
        ("speed in kilometres per hour", 22.369),
        ("speed_mps", 80.530),
        ("speed_ms", 80.530),
        ("vehicle speed (m/sec)", 80.530),
        ("speed (cm/s)", 0.805),
        ("speed_knots", 41.428),
        ("mph", 36),
    ],
)
def test_speed_unit_is_read_from_heading(tmp_path, heading, expected_mph):
    log_path = make_csv_log(tmp_path, f"image,steering,{heading}", [f"{row}.jpg,0.1,36" for row in ROWS])
    assert read_recording(log_path).speed_mph == pytest.approx(expected_mph, abs=1e-3)


@pytest.mark.parametrize(
    ("header", "controls"), [("image,steering,speed", "0.1,10"), (HEADER, ",,0.1,1,0,10"), ("", ",,0.1,1,0,10")]
)
def test_speed_without_unit_requires_flag(tmp_path, run_cli, header, controls):
    log_path = make_csv_log(tmp_path, header, [f"{row}.jpg,{controls}" for row in ROWS])
    status, _, stderr = run_cli("inspect", tmp_path)
    assert status == 2
    assert "--speed-unit" in stderr
    _, result, _ = run_cli("inspect", log_path, "--speed-unit", "m/s", "--json")
    assert result["speed_mean"] == pytest.approx(10 * MPH_PER_M_S)


def test_speed_unit_is_mph_for_simulator_columns_and_frame_size(tmp_path):
    log_path = make_csv_log(tmp_path, HEADER, [f"{row}.jpg,,,0.1,1,0,10" for row in ROWS], shape=(160, 320))
    assert read_recording(log_path).speed_mph == pytest.approx(10)


def test_speed_unit_argument_is_ignored_for_simulator_log(tmp_path):
    lines = [f"center_{format_timestamp(row / 10)}.jpg,0.1,10" for row in ROWS]
    log_path = make_csv_log(tmp_path, "image,steering,speed", lines)
    assert read_recording(log_path, speed_unit="m/s").speed_mph == pytest.approx(10)


@pytest.mark.parametrize("heading", ["speed_limit", "target speed", "angular_velocity", "lap_time"])
def test_infer_columns_skips_similar_heading(tmp_path, heading):
    lines = [f"{row}.jpg,0.1,{row / 9}" for row in ROWS]
    recording = read_recording(make_csv_log(tmp_path, f"image,steering,{heading}", lines))
    assert recording.speed_mph is None
    assert recording.time_s is None
    assert count_skipped(recording.skipped, "column") == 1


def test_infer_columns_prefers_specific_headings(tmp_path):
    header = "image,accel_x,hand_brake,target_speed,yaw_angle,angle,throttle,brake,speed_mph"
    lines = [f"{row}.jpg,0.9,1,30,0.7,0.1,0.5,0.2,10" for row in ROWS]
    recording = read_recording(make_csv_log(tmp_path, header, lines))
    assert (recording.steering[0], recording.throttle[0], recording.speed_mph[0]) == pytest.approx((0.1, 0.3, 10))


def test_read_recording_skips_throttle_in_percent(tmp_path):
    recording = read_recording(make_csv_log(tmp_path, "image,steering,throttle", [f"{row}.jpg,0.1,45" for row in ROWS]))
    assert recording.throttle is None
    assert count_skipped(recording.skipped, "column") == 1


def test_infer_columns_does_not_read_depth_as_side_camera(tmp_path):
    lines = [f"d{row}.jpg,{row}.jpg,0.1" for row in ROWS]
    with pytest.raises(AmbiguousLogError, match="center"):
        read_recording(make_csv_log(tmp_path, "depth,image,steering", lines))
    recording = read_recording(make_csv_log(tmp_path, "depth,center,steering", lines))
    assert recording.images == {"center": tuple(str(tmp_path / f"{row}.jpg") for row in ROWS)}


def test_read_recording_skips_rows_of_side_cameras(tmp_path):
    cameras = ["left_camera", "center_camera"]
    lines = [f"{cameras[row % 2]},{row}.jpg,0.{row}" for row in ROWS]
    recording = read_recording(make_csv_log(tmp_path, "frame_id,filename,angle", lines))
    assert recording.steering.tolist() == [0.1, 0.3, 0.5, 0.7]


def test_airsim_log_uses_meters_per_second_and_simulated_time(tmp_path):
    # 2 m per row at 20 m/s takes 0.1 s, while the wall clock advances 0.2 s.
    lines = [f"{1597175876004 + 200 * row} {2.0 * row} 0 0 1 0 0 0 1 0.5 0 2 0 6500 20 {row}.jpg" for row in ROWS]
    header, *lines = (line.replace(" ", "\t") for line in [AIRSIM_HEADER, *lines])
    recording = read_recording(make_csv_log(tmp_path, header, lines))
    assert recording.speed_mph == pytest.approx(20 * MPH_PER_M_S)
    assert recording.time_s == pytest.approx(np.array(ROWS) / 10, abs=1e-3)
