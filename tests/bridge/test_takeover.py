import csv

import pytest

from cloning.bridge import drive_log, sessions
from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from cloning.recordings.recording import ControlSource
from cloning.simulator.client import UnityClient
from cloning.steering.data import load_training_data
from tests.bridge.support import FunctionPilot, request_reply, wait_until
from tests.recordings.support import encode_test_image, make_recording

requests = pytest.importorskip("requests")
JPEG = encode_test_image()


def post_steering(bridge, steering, **extra_fields):
    """Send a takeover request, and return the HTTP status."""
    return requests.post(f"{bridge.url}steer", json={"steering": steering, **extra_fields}, timeout=10).status_code


def make_constant_pilot():
    return FunctionPilot(lambda *_: 0.1)


@pytest.fixture(autouse=True)
def long_takeover_timeout(monkeypatch):
    monkeypatch.setattr(sessions, "TAKEOVER_TIMEOUT_S", 60)  # so that a takeover cannot expire on a loaded machine


def test_takeover_rows_are_logged_as_human_and_become_corrections(bridge_factory, tmp_path, monkeypatch):
    bridge = bridge_factory(make_constant_pilot, image_folder=tmp_path / "run")
    with UnityClient(port=bridge.port) as client:
        replies = [request_reply(client, JPEG)]
        for steering in (-0.5, 1, None, 0.25):
            post_steering(bridge, steering)
            replies.append(request_reply(client, JPEG))
        monkeypatch.setattr(sessions, "TAKEOVER_TIMEOUT_S", 0)
        replies.append(request_reply(client, JPEG))
        wait_until(lambda: bridge.state.active_session.frame_count == 6)
    bridge.close()
    assert [reply.command.steering for reply in replies] == pytest.approx([0.1, -0.5, 1, 0.1, 0.25, 0.1])
    with (tmp_path / "run" / "driving_log.csv").open() as log_file:
        drivers = [row["driver"] for row in csv.DictReader(log_file)]
    assert drivers == ["model", "human", "human", "model", "human", "model"]

    assert len(read_recording(tmp_path / "run")) == 6
    make_recording(tmp_path / "laps")
    for sources in ([tmp_path / "laps", tmp_path / "run"], tmp_path):
        data = load_training_data(sources)
        (correction,) = data.corrections
        assert correction.steering.tolist() == [-0.5, 1, 0.25]
        assert len(correction.segments) == 2
        assert list(map(len, data.train)) == [6]


def test_drive_log_without_a_takeover_is_rejected_for_training(bridge_factory, tmp_path):
    bridge = bridge_factory(make_constant_pilot, image_folder=tmp_path)
    with UnityClient(port=bridge.port) as client:
        request_reply(client, JPEG)
        wait_until(lambda: bridge.state.active_session.frame_count)
    bridge.close()
    with pytest.raises(CloningError, match="a model steered"):
        load_training_data(tmp_path)


def test_takeover_appended_to_a_log_without_a_driver_column_is_read(bridge_factory, tmp_path):
    (tmp_path / "2020_01_01_00_00_00_000.jpg").write_bytes(JPEG)
    (tmp_path / "driving_log.csv").write_bytes(
        drive_log.HEADER_PREFIX + b"\n2020_01_01_00_00_00_000.jpg,,,0.3,0,0,9,1\n"
    )
    bridge = bridge_factory(make_constant_pilot, image_folder=tmp_path)
    with UnityClient(port=bridge.port) as client:
        post_steering(bridge, -1)
        request_reply(client, JPEG)
        wait_until(lambda: bridge.state.active_session.frame_count)
    bridge.close()
    assert read_recording(tmp_path).control_source.tolist() == [ControlSource.MODEL, ControlSource.TAKEOVER]


def test_takeover_steers_and_brakes_when_the_pilot_fails(bridge_factory):
    bridge = bridge_factory(lambda: FunctionPilot(lambda *_: 1 / 0))
    with UnityClient(port=bridge.port) as client:
        post_steering(bridge, 0.5)
        command = request_reply(client, JPEG).command
        assert command.steering == 0.5
        assert command.throttle > 0
        post_steering(bridge, 0.5, braking=True)
        assert request_reply(client, JPEG).command.throttle < 0


def test_takeover_applies_only_to_the_active_session(bridge_factory):
    bridge = bridge_factory(make_constant_pilot)
    with UnityClient(port=bridge.port) as first_client, UnityClient(port=bridge.port) as second_client:
        clients = (first_client, second_client)
        for client in clients:
            request_reply(client, JPEG)
        wait_until(lambda: all(session.latest_step for session in bridge.state.sessions.values()))
        post_steering(bridge, -1)
        assert [request_reply(client, JPEG).command.steering for client in clients] == pytest.approx([0.1, -1])


def test_steer_endpoint_rejects_an_invalid_body(bridge_factory):
    bridge = bridge_factory()
    assert [post_steering(bridge, value) for value in (1.5, "0", True, [])] == [400] * 4
    assert post_steering(bridge, 0, braking=1) == 400
    assert requests.post(f"{bridge.url}steer", json={}, timeout=10).status_code == 400
    assert requests.post(f"{bridge.url}steer", data='{"steering": 1}', timeout=10).status_code == 415
    assert bridge.state.takeover is None
