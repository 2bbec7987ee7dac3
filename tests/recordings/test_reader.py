"""Segments, row order, vehicles and control sources of a recording that has been read."""

import pytest

from cloning.driving.camera import UNITY_RIG
from cloning.driving.vehicle import UNITY_AUTONOMOUS
from cloning.recordings.analysis.curvature import compute_path_steering
from cloning.recordings.camera import CameraSetup
from cloning.recordings.parsers.units import AmbiguousLogError
from cloning.recordings.reader import read_recording
from cloning.recordings.recording import ControlSource
from cloning.recordings.summary import summarise
from cloning.skipped import count_skipped
from tests.recordings.support import (
    HEADER,
    SPEEDS,
    STEERING,
    format_timestamp,
    make_csv_log,
    make_recording,
    make_tub,
    write_lines,
)


def make_saved_drive(directory, times_s, drivers=None):
    """Write a log as a drive script does, with a `driver` column only if `drivers` is set."""
    header = f"{HEADER},reply_ms"
    lines = [f"{format_timestamp(time_s)}.jpg,,,0.9,0.2,0,9.5,1.7" for time_s in times_s]
    if drivers:
        header += ",driver"
        lines = [f"{line},{driver}" for line, driver in zip(lines, drivers, strict=True)]
    return make_csv_log(directory, header, lines, shape=(160, 320))


def test_split_into_segments_splits_at_pauses_and_backward_jumps(tmp_path):
    recording = read_recording(make_recording(tmp_path, times_s=[0, 0.1, 0.3, 60, 60.1, -5]))
    assert recording.segments == (range(3), range(3, 5), range(5, 6))
    assert recording.time_s.tolist() == [5, 5.1, 5.3, 65, 65.1, 0]
    assert recording.rig == UNITY_RIG


def test_restore_time_order_sorts_shuffled_log(tmp_path):
    log_path = make_recording(tmp_path) / "driving_log.csv"
    lines = log_path.read_text().splitlines()
    recording = read_recording(write_lines(log_path, [lines[row] for row in (4, 1, 5, 0, 3, 2)]))
    assert recording.steering.tolist() == STEERING
    assert recording.segments == (range(6),)


def test_restore_time_order_does_not_interleave_relative_clocks(tmp_path):
    for name, steering in (("a", 0.1), ("b", 0.2)):
        lines = [f"{row}.jpg,{steering},{row / 10}" for row in (4, 1, 5, 0, 3, 7, 2, 6)]
        make_csv_log(tmp_path / name, "image,steering,time_s", lines)
    assert read_recording(tmp_path).steering.tolist() == [0.1] * 8 + [0.2] * 8


def test_read_recording_keeps_missing_speed_and_time_local_to_their_log(tmp_path, caplog):
    timed = read_recording(make_recording(tmp_path / "b", times_s=[0, 0.1, 0.2, 9, 9.1, 9.2]))
    lines = [f"{row}.jpg,0.{row}" for row in range(3)]
    untimed = read_recording(make_csv_log(tmp_path / "a", "image,steering", lines, shape=(160, 320)))
    joined = read_recording(tmp_path)
    assert joined.segments == (range(3), range(3, 6), range(6, 9))
    assert [joined.get_logged_speed(row) for row in range(9)] == [None] * 3 + SPEEDS
    assert joined.time_s[3:].tolist() == timed.time_s.tolist()
    assert joined.rig == UNITY_RIG
    path_steering = compute_path_steering(joined, 10)
    assert path_steering[:3].tolist() == compute_path_steering(untimed, 10).tolist()
    assert path_steering[3:] == pytest.approx(compute_path_steering(timed, 10))
    assert summarise(joined).speed_mean == pytest.approx(summarise(timed).speed_mean)
    assert "no speed" in caplog.text
    assert "no times" in caplog.text


def test_read_recording_builds_rig_from_camera_setup(tmp_path):
    rig = read_recording(make_tub(tmp_path), camera=CameraSetup(90, 0.2, pitch_deg=0)).rig
    assert (rig.focal_px, rig.horizon_row, rig.hood_row) == pytest.approx((80, 60, 120))


def test_saved_drive_uses_autonomous_mode_rig(tmp_path):
    recording = read_recording(make_saved_drive(tmp_path, [0, 0.0025, 0.005]))
    assert recording.rig == UNITY_AUTONOMOUS.rig
    assert recording.segments == (range(3),)
    assert recording.speed_mph[0] == 9.5


def test_drop_model_rows_excludes_saved_drive_beside_manual_laps(tmp_path, caplog):
    make_recording(tmp_path / "manual")
    drive_path = make_saved_drive(tmp_path / "a run", [60 + row / 10 for row in range(9)])
    recording = read_recording(tmp_path)
    assert recording.steering.tolist() == STEERING
    assert recording.rig == UNITY_RIG
    assert recording.get_control_mask(ControlSource.MANUAL).all()
    assert count_skipped(recording.skipped, "frame") == 9
    assert "a model steered" in caplog.text
    assert read_recording(drive_path.parent).control_source.tolist() == [ControlSource.ASSUMED_MODEL] * 9


def test_control_source_ignores_letter_case_and_defaults_to_model(tmp_path):
    recording = read_recording(make_saved_drive(tmp_path, [0, 0.1, 0.2, 0.3], ["Human", "HUMAN", "Model", ""]))
    assert recording.control_source.tolist() == [ControlSource.TAKEOVER] * 2 + [ControlSource.MODEL] * 2


def test_saved_drive_rejects_unknown_driver(tmp_path):
    with pytest.raises(AmbiguousLogError, match="'me'"):
        read_recording(make_saved_drive(tmp_path, [0, 0.1], ["model", "me"]))
