import base64
import json
import math
import queue
import random
import socket
import statistics
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import socketio

from cloning.bridge.server import Bridge
from cloning.bridge.udacity import socket_io
from cloning.bridge.udacity.websocket import MAX_MESSAGE_BYTES
from cloning.errors import CloningError
from cloning.simulator.client import CULTURES, UnityClient, fragment_message
from tests.bridge.support import (
    EchoPilot,
    FunctionPilot,
    decode_echo,
    get_warnings,
    make_gray_jpeg,
    make_noisy_jpeg,
    request_reply,
    wait_until,
)

JPEG = make_gray_jpeg(100)


def make_telemetry_packet(**overrides):
    return "42" + json.dumps(["telemetry", {"speed": "1.0", "image": base64.b64encode(JPEG).decode()} | overrides])


INVALID_FRAME_PACKETS = [
    make_telemetry_packet(image="a"),
    make_telemetry_packet(image=""),
    make_telemetry_packet(image="é"),
    make_telemetry_packet(image=None),
    make_telemetry_packet(image=base64.b64encode(b"not a JPEG").decode()),
    make_telemetry_packet(image=base64.b64encode(make_noisy_jpeg()[:300]).decode()),
    make_telemetry_packet(image=base64.b64encode(make_gray_jpeg(0, (1500, 1500))).decode()),
    make_telemetry_packet(speed="NaN"),
    make_telemetry_packet(speed=[1]),
    '42["telemetry","text"]',
    '42["telemetry",{"speed":"1","ima',
    '42["telemetry",' + "[" * 50_000,
]
MALFORMED_PACKETS = [
    *("", "hello", "9", "4", "42", "42{}", "42[]", "40{", "44", "431[]", "4" + "[" * 9999, "bAAA", "0", "3", "6"),
    '451-["telemetry",{"_placeholder":true,"num":0}]',
    '42["disconnect","x"]',
    '42/other,["telemetry",{}]',
]


def test_bridge_sends_exactly_the_packets_that_unity_expects(bridge_factory):
    bridge = bridge_factory(lambda: FunctionPilot(lambda frame, speed_mph: -0.25))
    with UnityClient(port=bridge.port) as client:
        assert client.open_packet.startswith('0{"sid":')
        assert client.receive_text() == "3"
        assert client.receive_text(0.1) is None  # an unsolicited steer event would put a third frame in flight
        client.send_frame(make_noisy_jpeg(), 0.0)
        client.send_frame(make_noisy_jpeg(), 0.0)
        assert client.receive_text().startswith('40{"sid":')
        for _ in range(2):
            assert client.receive_text() == '42["steer",{"steering_angle":"-250000e-6","throttle":"1000000e-6"}]'
        client.send_manual()
        assert client.receive_text() == '42["manual",{}]'
        assert client.receive_text(0.1) is None


def test_bridge_exchanges_numbers_in_every_culture(bridge_factory):
    bridge = bridge_factory(lambda: FunctionPilot(lambda frame, speed_mph: -speed_mph / 100))
    for culture in CULTURES:
        with UnityClient(port=bridge.port, culture=culture) as client:
            command = request_reply(client, JPEG, 12.3456).command
        assert command.steering == pytest.approx(-0.123456)
        assert 0 < command.throttle < 1


@pytest.mark.parametrize("has_quickack", [True, False])
def test_websocket_avoids_the_delayed_ack_stall(bridge_factory, monkeypatch, has_quickack):
    if not has_quickack:
        monkeypatch.setattr("cloning.bridge.udacity.websocket.TCP_QUICKACK", None)  # as on Windows and macOS
    with UnityClient(port=bridge_factory().port) as client:
        fragments = client.encode_frame(make_noisy_jpeg(), 10.0)
        latencies_s = []
        for _ in range(40):
            start_s = time.perf_counter()
            client.send_fragments(fragments)
            assert client.receive()
            latencies_s.append(time.perf_counter() - start_s)
    assert statistics.median(latencies_s) < 0.035  # the stall is a 40 ms timer on any machine


def test_bridge_keeps_separate_pilot_state_per_connection(bridge_factory):
    bridge = bridge_factory()
    with UnityClient(port=bridge.port) as first_client, UnityClient(port=bridge.port) as second_client:
        assert [decode_echo(request_reply(first_client, JPEG)) for _ in range(2)] == [(100, 1), (100, 2)]
        assert decode_echo(request_reply(second_client, make_gray_jpeg(50))) == (50, 1)
        assert first_client.receive(0.05) is None
    wait_until(lambda: not bridge.state.sessions)
    with UnityClient(port=bridge.port) as third_client:
        assert decode_echo(request_reply(third_client, JPEG)) == (100, 1)


def test_bridge_resets_the_pilot_after_manual_mode(bridge_factory):
    with UnityClient(port=bridge_factory().port) as client:
        request_reply(client, JPEG)
        client.send_manual()
        assert client.receive().command is None
        assert decode_echo(request_reply(client, JPEG)) == (100, 1)


def test_bridge_replies_to_all_queued_frames_with_the_newest_command(bridge_factory):
    started_event = threading.Event()
    release_event = threading.Event()

    class BlockingPilot(EchoPilot):
        def steer(self, frame, speed_mph):
            started_event.set()
            release_event.wait(10)
            return super().steer(frame, speed_mph)

    with UnityClient(port=bridge_factory(BlockingPilot).port) as client:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # so that every frame is sent immediately
        client.send_frame(make_gray_jpeg(10), 5.0)
        assert started_event.wait(10)
        for level in (20, 30, 40):
            client.send_frame(make_gray_jpeg(level), 5.0)
        release_event.set()
        assert [decode_echo(client.receive()) for _ in range(4)] == [(10, 1), (40, 2), (40, 2), (40, 2)]


def test_bridge_coasts_and_warns_once_on_an_invalid_frame(bridge_factory, caplog):
    with UnityClient(port=bridge_factory().port) as client:
        for expected_warning_count, packet in enumerate(INVALID_FRAME_PACKETS, 1):
            valid_command = request_reply(client, JPEG).command
            assert valid_command.throttle > 0
            for _ in range(2):
                client.send_text(packet)
                command = client.receive().command
                assert (command.steering, command.throttle) == (valid_command.steering, 0)
            assert len(get_warnings(caplog)) == expected_warning_count


@pytest.mark.parametrize("steer", [lambda *_: math.nan, lambda *_: -math.inf, lambda *_: 1 / 0])
def test_bridge_coasts_and_warns_once_on_a_pilot_failure(bridge_factory, caplog, steer):
    with UnityClient(port=bridge_factory(lambda: FunctionPilot(steer)).port) as client:
        commands = [request_reply(client, JPEG).command for _ in range(3)]
    assert {(command.steering, command.throttle) for command in commands} == {(0, 0)}
    assert len(get_warnings(caplog)) == 1


def test_bridge_drops_no_frame_after_a_malformed_packet(bridge_factory):
    with UnityClient(port=bridge_factory().port) as client:
        for frame_count, packet in enumerate(MALFORMED_PACKETS, 1):
            client.send_text(packet)
            assert decode_echo(request_reply(client, JPEG)) == (100, frame_count), packet


def test_bridge_isolates_a_connection_with_an_oversized_or_partial_message(bridge_factory):
    bridge = bridge_factory()
    with UnityClient(port=bridge.port) as valid_client, UnityClient(port=bridge.port) as stalled_client:
        stalled_client.send_fragments(stalled_client.encode_frame(make_noisy_jpeg(), 1.0)[:3])
        with UnityClient(port=bridge.port) as oversized_client, pytest.raises(ConnectionError):
            oversized_client.send_fragments(fragment_message("4" * (MAX_MESSAGE_BYTES + 5000))[:-1])
            oversized_client.receive()
        assert decode_echo(request_reply(valid_client, JPEG)) == (100, 1)


@pytest.mark.parametrize("transports", [["websocket"], ["polling"], None])
def test_bridge_serves_a_standard_socket_io_client(bridge_factory, transports):
    bridge = bridge_factory()
    replies = queue.Queue()
    client = socketio.Client(reconnection=False)
    client.on("*", lambda *event: replies.put(event))
    client.connect(bridge.url, transports=transports, wait_timeout=10)
    try:
        client.emit("telemetry", {"speed": 3.5, "image": base64.b64encode(JPEG).decode(), "cte": 0.2})
        event_name, fields = replies.get(timeout=10)
        assert (event_name, float(fields["steering_angle"])) == ("steer", 0.100001)
        client.emit("telemetry")
        assert replies.get(timeout=10) == ("manual", {})
    finally:
        client.eio.disconnect(abort=True)


def test_bridge_close_disconnects_clients_and_frees_the_port(bridge_factory):
    bridge = bridge_factory()
    with UnityClient(port=bridge.port) as client:
        request_reply(client, JPEG)
        bridge.close()
        with pytest.raises(ConnectionError):
            client.receive()
    with Bridge(EchoPilot, port=bridge.port) as new_bridge, UnityClient(port=new_bridge.port) as client:
        assert request_reply(client, JPEG)


def test_bridge_defaults_to_loopback_and_reports_a_port_in_use(bridge_factory):
    bridge = bridge_factory()
    assert bridge.url == f"http://127.0.0.1:{bridge.port}/"
    with pytest.raises(CloningError, match=f"port {bridge.port} is in use"):
        Bridge(EchoPilot, port=bridge.port)


def test_bridge_reports_the_os_error_when_it_cannot_listen(monkeypatch):
    def raise_bind_error(*_, **__):
        raise OSError(10049, "The address is not valid in its context (while attempting to bind on address)")

    monkeypatch.setattr(socket, "create_server", raise_bind_error)
    with pytest.raises(CloningError, match=r"\(The address is not valid in its context\);"):
        Bridge(EchoPilot, port=0)


@pytest.mark.slow
def test_socket_io_keeps_pinging_a_responsive_client(bridge_factory, monkeypatch):
    monkeypatch.setattr(socket_io, "PING_INTERVAL_S", 1)
    with UnityClient(port=bridge_factory().port) as client:
        assert [client.receive_text(), client.receive_text()] == ["3", "2"]
        client.send_text("3")
        assert client.receive_text() == "2"
        assert request_reply(client, JPEG)


def test_socket_io_leaks_no_threads_on_reconnects(bridge_factory):
    bridge = bridge_factory()
    initial_thread_count = threading.active_count()
    for _ in range(30):
        with UnityClient(port=bridge.port) as client:
            request_reply(client, JPEG)
            client.socket.close()
    wait_until(lambda: not bridge.state.sessions and threading.active_count() <= initial_thread_count + 2)


def test_socket_io_accepts_clients_that_connect_and_disconnect_concurrently():
    manager = socket_io.UnitySocketIO("threading", None).manager
    rng = random.Random(0)

    def preempt_thread(_frame, event, function):
        if event == "c_return" and function.__name__ in ("append", "remove"):
            time.sleep(rng.uniform(0, 0.002))  # as a loaded machine may, after any call

    def reconnect_repeatedly(engine_sid):
        sys.setprofile(preempt_thread)
        for _ in range(50):
            sid = manager.pre_connect(engine_sid, "/")
            manager.connect(sid, "/")
            assert manager.is_connected(sid, "/")
            manager.pre_disconnect(sid, "/")
            manager.disconnect(sid, "/")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(reconnect_repeatedly, ["first", "second"]))
    assert manager.rooms == manager.pending_connect == manager.pending_disconnect == {}


def test_websocket_keeps_an_unfinished_message_off_the_heap(bridge_factory):
    unfinished_message = fragment_message("4" * MAX_MESSAGE_BYTES)[:-1]
    bridge = bridge_factory()
    with UnityClient(port=bridge.port) as client:
        request_reply(client, JPEG)
        tracemalloc.start()
        try:
            client.send_fragments(unfinished_message)
            client.socket.shutdown(socket.SHUT_WR)
            wait_until(lambda: not bridge.state.sessions)
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak_bytes < MAX_MESSAGE_BYTES / 2
