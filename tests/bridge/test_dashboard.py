import base64
import re
import socket
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

from cloning.bridge import dashboard, saliency_worker
from cloning.bridge.dashboard import create_dashboard_app
from cloning.bridge.sessions import DriveState
from cloning.report import style
from cloning.simulator.client import UnityClient
from tests.bridge.support import EchoPilot, get_warnings, make_gray_jpeg, request_reply, wait_until

requests = pytest.importorskip("requests")
JPEG = make_gray_jpeg(100)


class TargetSpeedPilot(EchoPilot):
    target_mph = 9.0


def fetch_state(bridge, query=""):
    return requests.get(f"{bridge.url}state?{query}", timeout=10).json()


def post_speed_settings(bridge, **settings):
    requests.post(f"{bridge.url}control", json=settings, timeout=10).raise_for_status()


def wait_for_status(bridge, status):
    wait_until(lambda: fetch_state(bridge)["status"] == status)


def test_state_endpoint_follows_the_connection(bridge_factory, monkeypatch):
    bridge = bridge_factory()
    wait_for_status(bridge, "waiting")
    with UnityClient(port=bridge.port) as client:
        request_reply(client, JPEG, 12.5)
        wait_for_status(bridge, "driving")
        state = fetch_state(bridge)
        assert base64.b64decode(state["view"]["jpeg"]) == JPEG
        assert state["trace"][0][1:3] == pytest.approx([0.100001, 12.5])
        assert fetch_state(bridge, f"since={state['trace'][0][0]}")["trace"] == []
        monkeypatch.setattr(dashboard, "TELEMETRY_TIMEOUT_S", 0)
        wait_for_status(bridge, "quiet")
        request_reply(client, b"not a JPEG")
        wait_for_status(bridge, "fault")
        client.send_manual()
        wait_for_status(bridge, "manual")
    wait_for_status(bridge, "disconnected")


def test_state_endpoint_reports_a_stuck_car_that_is_reversing(bridge_factory, monkeypatch):
    monkeypatch.setattr("cloning.driving.controller.STUCK_TIMEOUT_S", 0.05)
    bridge = bridge_factory()
    with UnityClient(port=bridge.port) as client:
        wait_until(lambda: request_reply(client, JPEG, 0.0).command.throttle < 0)
        assert fetch_state(bridge)["status"] == "stuck"


def test_state_endpoint_distinguishes_rolling_from_stopped(bridge_factory):
    bridge = bridge_factory(speed_mph=0)
    with UnityClient(port=bridge.port) as client:
        for speed_mph, status in [(4.0, "rolling"), (0.2, "stopped")]:
            request_reply(client, JPEG, speed_mph)
            wait_for_status(bridge, status)


def test_state_endpoint_long_poll_returns_the_next_frame_without_blocking_replies(bridge_factory, monkeypatch):
    monkeypatch.setattr(dashboard, "LONG_POLL_TIMEOUT_S", 60)
    bridge = bridge_factory()
    responses = []
    with UnityClient(port=bridge.port) as client:
        request_reply(client, JPEG)
        wait_until(lambda: bridge.state.active_session.frame_count == 1)
        poll_thread = threading.Thread(
            target=lambda: responses.append(requests.get(f"{bridge.url}state?after=1", timeout=60))
        )
        poll_thread.start()
        wait_until(lambda: bridge.state.last_poll_s > 0)
        request_reply(client, JPEG)
        poll_thread.join()
    assert responses[0].json()["frames"] == 2


def test_control_endpoint_settings_apply_and_persist_across_reconnects(bridge_factory):
    bridge = bridge_factory(speed_mph=9)

    def get_throttle_after(**settings):
        post_speed_settings(bridge, **settings)
        with UnityClient(port=bridge.port) as client:
            return request_reply(client, JPEG, 12.0).command.throttle

    assert get_throttle_after() <= 0
    assert get_throttle_after(target_mph=25) == 1
    assert get_throttle_after(stopped=True) < 0
    assert get_throttle_after(stopped=False) == 1


def test_control_endpoint_toggles_the_pilot_target_speed(bridge_factory):
    bridge = bridge_factory(TargetSpeedPilot, speed_mph="auto")
    with UnityClient(port=bridge.port) as client:
        assert request_reply(client, JPEG, 14.0).command.throttle < 0
        state = fetch_state(bridge)
        assert (state["target_mph"], state["chosen_mph"]) == ("auto", 9)
        for target_mph, expects_braking in ((25, False), ("auto", True)):
            post_speed_settings(bridge, target_mph=target_mph)
            assert (request_reply(client, JPEG, 14.0).command.throttle < 0) == expects_braking


@pytest.mark.parametrize(
    "body",
    ["[]", "{", "[" * 1000, " " * 2000 + "{}", '{"stopped": "no"}']
    + [f'{{"target_mph": {value}}}' for value in ("NaN", "-1", "31", '"auto"', "true", '"9"', "null")],
    ids=lambda body: body.strip()[:24],
)
def test_control_endpoint_rejects_an_invalid_body(body):
    state = DriveState(EchoPilot, 15)
    http_client = create_dashboard_app(state, "", None).test_client()
    assert http_client.post("/control", data=body, content_type="application/json").status_code in (400, 413)
    assert http_client.post("/control", data='{"stopped": true}', content_type="text/plain").status_code == 415
    assert state.effective_target_mph == 15


def test_dashboard_slow_saliency_and_stalled_browsers_do_not_block_replies(bridge_factory):
    release_event = threading.Event()

    def compute_saliency(frame):
        release_event.wait(30)
        return np.full(frame.shape[:2], 0.5)

    bridge = bridge_factory(saliency=compute_saliency)
    address = ("127.0.0.1", bridge.port)
    with (
        UnityClient(port=bridge.port) as client,
        socket.create_connection(address) as stalled_writer,
        socket.socket() as stalled_reader,
    ):
        request_reply(client, JPEG)
        wait_until(lambda: fetch_state(bridge)["view"])  # the reply may be sent before its step is recorded
        stalled_writer.sendall(b"GET /state HTTP/1.1\r\nHo")
        stalled_reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled_reader.connect(address)
        stalled_reader.sendall(b"GET /page/dashboard.js HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" * 50)
        assert fetch_state(bridge, "saliency")["view"]["saliency_png"] is None
        assert all(request_reply(client, JPEG) for _ in range(20))
        release_event.set()
        wait_until(lambda: fetch_state(bridge, "saliency")["view"]["saliency_png"])
        png = base64.b64decode(fetch_state(bridge, "saliency")["view"]["saliency_png"])
    assert (cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)[..., 3] == 127).all()


def test_saliency_worker_reports_an_error_once_and_recovers(bridge_factory, caplog, monkeypatch):
    monkeypatch.setattr(saliency_worker, "RETRY_DELAY_S", 0)
    bridge = bridge_factory(saliency=lambda frame: np.ones(frame.shape[:2]) * (1 // int(frame.mean() > 50)))
    with UnityClient(port=bridge.port) as client:
        request_reply(client, make_gray_jpeg(0))
        wait_until(lambda: "by zero" in (fetch_state(bridge, "saliency")["saliency_problem"] or ""))
        request_reply(client, JPEG)
        wait_until(lambda: fetch_state(bridge, "saliency")["view"]["saliency_png"])
        assert fetch_state(bridge)["saliency_problem"] is None
    assert len(get_warnings(caplog)) == 1


def test_page_files_are_served_with_fixed_mime_types(monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda *_: ("text/plain", None))  # as the Windows registry may
    http_client = create_dashboard_app(DriveState(EchoPilot, 15), "", None).test_client()
    mime_types = [http_client.get(path).mimetype for path in ("/", "/page/dashboard.js", "/page/dashboard.css")]
    assert mime_types == ["text/html", "text/javascript", "text/css"]


def test_page_references_only_files_that_are_served():
    http_client = create_dashboard_app(DriveState(EchoPilot, 15), "", None).test_client()
    paths = re.findall(r'"(page/[^"]+)"', http_client.get("/").text)
    assert {http_client.get(f"/{path}").status_code for path in paths} == {200}


def test_stylesheet_colors_match_the_reports():
    light_theme_css = (Path(dashboard.__file__).parent / "page" / "dashboard.css").read_text().partition("@media")[0]
    colors = dict(re.findall(r"--(\w+): (#\w+)", light_theme_css))
    for name in ("text", "muted", "border", "background", "model", "good", "bad"):
        assert colors[name] == getattr(style, f"{name.upper()}_COLOR")
