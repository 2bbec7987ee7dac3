"""Checks the client against a scripted server, byte for byte as Unity's network code was observed to behave."""

import io
import itertools
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from cloning.driving.wire import Command
from cloning.simulator.client import Reply, UnityClient, fragment_message, parse_control_value


class Connection(NamedTuple):
    client: UnityClient
    server_socket: socket.socket
    server_stream: io.BufferedReader
    handshake_request: bytes


def read_frame(stream):
    """Return the next WebSocket frame's header in hex, and its unmasked payload."""
    header = stream.read(2)
    size = header[1] & 0x7F
    if size == 126:
        header += stream.read(2)
        size = int.from_bytes(header[2:])
    mask = stream.read(4)
    return header.hex(), bytes(byte ^ key for byte, key in zip(stream.read(size), itertools.cycle(mask)))


def send_messages(server_socket, *texts):
    server_socket.sendall(b"".join(bytes([0x81, len(text)]) + text.encode() for text in texts))


@pytest.fixture
def connection():
    """Connect a de-DE client to a server that opens the session as python-socketio 4 does."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        client_future = pool.submit(UnityClient, port=listener.getsockname()[1], culture="de-DE")
        server_socket, _ = listener.accept()
        with server_socket, server_socket.makefile("rb") as stream:
            request = b"".join(iter(stream.readline, b"\r\n"))
            server_socket.sendall(b'HTTP/1.1 101 Switching Protocols\r\n\r\n\x81\x0c0{"sid":"x"}\x81\x0240')
            with client_future.result() as client:
                yield Connection(client, server_socket, stream, request)


def test_client_sends_the_same_bytes_as_unity(connection):
    client = connection.client
    stream = connection.server_stream
    assert re.fullmatch(
        rb"GET /socket.io/\?EIO=4&transport=websocket HTTP/1.1\r\nUser-Agent: websocket-sharp/1.0\r\n"
        rb"Upgrade: websocket\r\nConnection: Upgrade\r\nHost: 127.0.0.1:\d+\r\n"
        rb"Sec-WebSocket-Key: \S{22}==\r\nSec-WebSocket-Version: 13\r\n",
        connection.handshake_request,
    )
    assert not client.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    assert read_frame(stream) == ("8181", b"2")

    client.last_command = Command(-0.25, 0.2)
    client.send_frame(bytes(1800), 12.3456)
    headers, payloads = zip(*(read_frame(stream) for _ in range(3)), strict=True)
    assert headers == ("01fe03f8", "00fe03f8", "80fe01cd")
    assert b"".join(payloads) == (
        b'42["telemetry",{"steering_angle":"-6,2500","throttle":"0,2000","speed":"12,3456","image":"%s"}]'
        % (b"A" * 2400)
    )

    client.send_manual()
    client.close()
    assert [read_frame(stream) for _ in range(4)] == [
        ("8194", b'42["telemetry",null]'),
        ("8182", b"41"),
        ("8181", b"1"),
        ("8880", b""),
    ]


def test_client_receives_only_replies_that_unity_can_parse(connection):
    client = connection.client
    server_socket = connection.server_socket
    invalid_bodies = [
        '{"steering_angle":0.1,"throttle":0.2}',
        '{"throttle":"0"}',
        '{"steering_angle":"nan","throttle":"0"}',
    ]
    send_messages(server_socket, "3", "2", *(f'42["steer",{body}]' for body in invalid_bodies))
    assert client.receive(0.1) is None
    assert "nan" in client.unreadable_reply
    assert [read_frame(connection.server_stream)[1] for _ in range(2)] == [b"2", b"3"]

    steer_event = '42["steer",{"steering_angle":"-250000e-6","throttle":"0,5","extra":1}]'
    send_messages(server_socket, steer_event, '42["manual",{}]')
    assert [client.receive(), client.receive(), client.receive(0)] == [Reply(Command(-0.25, 0.5)), Reply(None), None]

    server_socket.shutdown(socket.SHUT_RDWR)
    with pytest.raises(ConnectionError):
        client.receive()


def test_parse_control_value_misreads_a_decimal_point_in_other_cultures():
    assert parse_control_value("0.25", "en-US") == 0.25
    assert parse_control_value("0.25", "de-DE") == 1.0
    with pytest.raises(ValueError, match="fr-FR"):
        parse_control_value("0.25", "fr-FR")


@pytest.mark.parametrize(("size", "expected_first_bytes"), [(0, [0x81]), (1016, [0x81]), (1017, [0x01, 0x80])])
def test_fragment_message_splits_at_1016_bytes(size, expected_first_bytes):
    assert [fragment[0] for fragment in fragment_message("x" * size)] == expected_first_bytes
