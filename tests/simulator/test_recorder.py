from dataclasses import replace

import numpy as np
import pytest

from cloning.driving.camera import CAMERAS, UNITY_RIG
from cloning.driving.vehicle import Vehicle
from cloning.recordings.camera import CameraSetup
from cloning.recordings.reader import read_recording
from cloning.simulator.recorder import record
from cloning.simulator.tracks import make_track
from tests.files.support import limit_file_size
from tests.simulator.support import make_short_track, stub_rendering


@pytest.fixture(autouse=True)
def short_default_track(monkeypatch):
    track = make_short_track()
    monkeypatch.setattr("cloning.simulator.tracks.make_track", lambda *_: track)


def test_record_command_writes_unity_format_and_never_overwrites(tmp_path, run_cli):
    output_directory = tmp_path / "tour, d'été"
    arguments = ["record", "--out", output_directory, "--speed", "30", "--json"]
    status, output, _ = run_cli(*arguments)
    assert status == 0
    recording = read_recording(output_directory)
    assert output == {"out": str(output_directory), "track": "lake", "rows": len(recording)}
    assert recording.rig == UNITY_RIG
    assert tuple(recording.images) == CAMERAS
    assert len(recording.segments) == 1
    assert not recording.skipped
    assert np.diff(recording.time_s).mean() == pytest.approx(1 / 15, rel=0.01)
    assert np.median(recording.steering) == pytest.approx(-0.26, abs=0.02)  # a left curve with a radius of 25 m

    log_bytes = (output_directory / "driving_log.csv").read_bytes()
    status, _, stderr = run_cli(*arguments)
    assert status == 2
    assert "already contains a recording" in stderr
    assert (output_directory / "driving_log.csv").read_bytes() == log_bytes


def test_record_command_emulates_key_presses_and_pauses_before_recoveries(tmp_path, monkeypatch, run_cli):
    stub_rendering(monkeypatch)
    status, _, _ = run_cli("record", "--out", tmp_path, "--speed", "30", "--keyboard", "--recoveries")
    assert status == 0
    recording = read_recording(tmp_path)
    assert np.mean(recording.steering == 0) > 0.2
    assert np.abs(np.diff(recording.steering)).max() == pytest.approx(0.2)
    assert len(recording.segments) >= 3


def test_record_command_records_swerves_without_a_pause(tmp_path, monkeypatch, run_cli):
    stub_rendering(monkeypatch)
    status, _, _ = run_cli("record", "--out", tmp_path, "--speed", "30", "--swerves")
    assert status == 0
    recording = read_recording(tmp_path)
    assert len(recording.segments) == 1
    assert np.ptp(recording.steering[60:]) > 0.2


@pytest.mark.parametrize("max_file_bytes", [2000, 30_000])
def test_record_leaves_a_valid_recording_on_a_full_disk(tmp_path, max_file_bytes):
    with limit_file_size(max_file_bytes), pytest.raises(OSError):
        record(make_short_track(), tmp_path)
    assert all(path.read_bytes().endswith(b"\xff\xd9") for path in tmp_path.glob("IMG/*"))
    assert all(path.read_text().endswith("\n") for path in tmp_path.glob("*.csv"))


@pytest.mark.slow
def test_record_starts_at_a_different_position_for_each_seed(tmp_path, monkeypatch):
    stub_rendering(monkeypatch)
    track = make_track("lake")
    row_counts = [record(track, tmp_path / str(seed), speed_mph=30, seed=seed) for seed in (0, 1)]
    first_steering, second_steering = (read_recording(tmp_path / str(seed)).steering[:1000] for seed in (0, 1))
    assert row_counts[0] == pytest.approx(row_counts[1], rel=0.02)
    assert np.abs(first_steering - second_steering).mean() > 0.02


def test_record_derives_stable_file_names_from_its_settings(tmp_path, monkeypatch):
    stub_rendering(monkeypatch)
    record(make_short_track(), tmp_path, speed_mph=30, lane="left", dusk=True)
    assert min(tmp_path.glob("IMG/center_*")).name == "center_2021_08_20_22_46_50_000.jpg"


@pytest.mark.slow
def test_record_uses_the_camera_and_steering_geometry_of_a_custom_vehicle(tmp_path):
    rig = CameraSetup(100, 1.0, pitch_deg=12, ahead_of_axle_m=1.4).build_fallback_vehicle((60, 80)).rig
    vehicle = Vehicle(rig, wheelbase_m=1.4, full_lock_deg=30)
    record(make_short_track(), tmp_path, speed_mph=30, vehicle=vehicle)
    recording = replace(read_recording(tmp_path), vehicle=vehicle)
    total_turn_rad = vehicle.steering_to_curvature(recording.steering) @ recording.compute_row_distances()
    assert recording.frame_shape == (60, 80)
    assert abs(total_turn_rad) == pytest.approx(2 * np.pi, rel=0.03)
