import errno
import logging
import re
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from cloning.bridge import drive_log
from cloning.bridge.drive_log import DriveLog
from cloning.bridge.sessions import DriveStep
from cloning.driving.wire import HUMAN_DRIVER, Command, Telemetry
from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from cloning.simulator.client import UnityClient
from cloning.skipped import count_skipped
from tests.bridge.support import get_warnings, make_gray_jpeg, request_reply, wait_until
from tests.files.support import limit_file_size

STEP = DriveStep(86_400.25, Telemetry(b"jpeg", 9.0), Command(0.5, -0.02), 1.5)


def test_drive_log_is_readable_as_a_recording(bridge_factory, tmp_path):
    output_directory = tmp_path / "première run"
    jpegs = [make_gray_jpeg(level) for level in range(10, 110, 10)]
    bridge = bridge_factory(image_folder=output_directory)
    with UnityClient(port=bridge.port, culture="de-DE") as client:
        steering = [request_reply(client, jpeg, 12.5).command.steering for jpeg in jpegs]
        client.send_manual()
        client.receive()
    bridge.close()

    image_paths = sorted(output_directory.glob("*.jpg"))
    assert [path.read_bytes() for path in image_paths] == jpegs
    assert all(re.fullmatch(r"\d{4}(_\d\d){5}_\d{3}\.jpg", path.name) for path in image_paths)
    recording = read_recording(output_directory)
    assert list(recording.steering) == pytest.approx(steering)
    assert set(recording.speed_mph) == {12.5}


def test_drive_log_overwrites_nothing_and_terminates_a_partial_row(tmp_path):
    existing_image = tmp_path / "1970_01_02_00_00_00_250.jpg"
    existing_image.write_bytes(b"previous")
    (tmp_path / "driving_log.csv").write_bytes(drive_log.HEADER + b"\n1970_")
    log = DriveLog(tmp_path)
    log.add_step(STEP)
    log.add_step(STEP)
    log.close()
    assert existing_image.read_bytes() == b"previous"
    assert (tmp_path / "driving_log.csv").read_text().splitlines()[1:] == [
        "1970_",
        "1970_01_02_00_00_00_251.jpg,,,0.500000,0.000000,0.020000,9.0000,1.500,model",
        "1970_01_02_00_00_00_252.jpg,,,0.500000,0.000000,0.020000,9.0000,1.500,model",
    ]


def test_drive_log_rejects_a_training_recording_or_a_file(tmp_path):
    (tmp_path / "driving_log.csv").write_text("center,left,right,steering,throttle,brake,speed\n")
    with pytest.raises(CloningError, match="another recording"):
        DriveLog(tmp_path)
    with pytest.raises(CloningError, match="is a file"):
        DriveLog(tmp_path / "driving_log.csv")


def test_drive_log_does_not_block_replies_on_a_stalled_disk(bridge_factory, tmp_path, monkeypatch, caplog):
    release_event = threading.Event()
    original_open = Path.open

    def open_with_stall(path, *args, **kwargs):
        if path.parent != tmp_path:
            return original_open(path, *args, **kwargs)
        release_event.wait(30)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(drive_log, "MAX_QUEUED_STEPS", 5)
    monkeypatch.setattr(Path, "open", open_with_stall)
    bridge = bridge_factory(image_folder=tmp_path)
    with UnityClient(port=bridge.port) as client:
        assert all(request_reply(client, make_gray_jpeg(9)) for _ in range(20))
        client.send_manual()
        client.receive()  # ensures that the last frame has been queued
    release_event.set()
    bridge.close()
    first_warning, *report_lines = get_warnings(caplog)
    assert "not being saved" in first_warning
    assert sum(int(re.search(r"skipped (\d+) frame", line)[1]) for line in report_lines) == 20


@pytest.mark.parametrize("jpeg_size", [100, 5000])
def test_drive_log_leaves_no_partial_image_or_row_on_a_full_disk(tmp_path, jpeg_size):
    with limit_file_size(200):
        log = DriveLog(tmp_path)
        for _ in range(5):
            log.add_step(replace(STEP, telemetry=Telemetry(bytes(jpeg_size), 9.0)))
        log.close()
    assert count_skipped(log.skipped) == 5 - log.saved_count > 0
    assert [path.stat().st_size for path in tmp_path.glob("*.jpg")] == [jpeg_size] * log.saved_count
    rows = [row for path in tmp_path.glob("*.csv") for row in path.read_text().split()]
    assert all(row.endswith((",driver", ",model")) for row in rows)


@pytest.mark.parametrize("failing_function", ["write_new_file", "append_atomically"])
def test_drive_log_counts_only_saved_takeover_frames(tmp_path, monkeypatch, caplog, failing_function):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    caplog.set_level(logging.INFO, "cloning")
    takeover_step = replace(STEP, driver=HUMAN_DRIVER)
    log = DriveLog(tmp_path)
    for step in (STEP, takeover_step):
        log.add_step(step)
    wait_until(lambda: log.saved_count == 2)
    monkeypatch.setattr(drive_log, failing_function, raise_disk_full)
    for step in (STEP, takeover_step, takeover_step, takeover_step):
        log.add_step(step)
    log.close()

    assert len(list(tmp_path.glob("*.jpg"))) == 2
    assert (tmp_path / "driving_log.csv").read_text().count(HUMAN_DRIVER) == 1
    assert "saved 2 frames" in caplog.text
    assert "you steered 1 " in caplog.text
    assert "skipped 3 takeover frames: not saved: No space left on device" in caplog.text
    assert "skipped 1 frame: " in caplog.text
