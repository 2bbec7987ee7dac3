"""A client that sends the same bytes as Udacity's simulator, including its protocol deviations.

It requests Engine.IO 4 but never joins the namespace, and pings as in revision 3. It writes each message in masked
fragments of 1016 bytes with Nagle's algorithm enabled, and reads and writes numbers in the culture of its OS.
"""

import base64
import json
import os
import re
import socket
import struct
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from cloning.driving.wire import DEFAULT_HOST, DEFAULT_PORT, Command, Telemetry, encode_telemetry

FRAGMENT_BYTES = 1016
PING_INTERVAL_S = 25.0
REQUEST_PATH = "/socket.io/?EIO=4&transport=websocket"
_FIN_BIT = 0x80
_MASK_BIT = 0x80
_EXTENDED_LENGTH = 126  # this length value means that a 16-bit length follows


class NumberFormat(NamedTuple):
    """The separators of a .NET culture."""

    decimal_mark: str
    group_mark: str  # .NET ignores it anywhere before the decimal mark


CULTURES = {
    "en-US": NumberFormat(".", ","),
    "ja-JP": NumberFormat(".", ","),
    "de-DE": NumberFormat(",", "."),
    "es-ES": NumberFormat(",", "."),
    "pt-BR": NumberFormat(",", "."),
    "tr-TR": NumberFormat(",", "."),
    "fr-FR": NumberFormat(",", " "),
    "ru-RU": NumberFormat(",", " "),
    "sv-SE": NumberFormat(",", " "),
}


@dataclass(frozen=True)
class Reply:
    """An event that makes the simulator send its next frame."""

    command: Command | None  # None for a `manual` event, which leaves the controls unchanged


class UnityClient:
    """One connection, which the constructor opens. A network failure or a closed connection raises `OSError`.

    The caller reproduces the simulator's pacing: two frames on connecting, then one per reply.
    """

    def __init__(
        self, host: str = DEFAULT_HOST, port: int = DEFAULT_PORT, culture: str = "en-US", timeout_s: float = 10.0
    ) -> None:
        self.culture = culture
        self.timeout_s = timeout_s
        self.last_command = Command(0.0, 0.0)  # the last command that was parsed, which telemetry echoes
        self.unreadable_reply: str | None = None  # the last `steer` event that the simulator would fail to parse
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._protocol = ClientProtocol(parse_uri(f"ws://{address}{REQUEST_PATH}"), state=State.OPEN)
        self._messages: deque[str] = deque()
        self._received_fragments: list[bytes] = []
        self.socket = socket.create_connection((host, port), timeout_s)
        try:
            self._perform_handshake(address)
            self.open_packet = self.receive_text()
            self._send_ping()
        except OSError:
            self.socket.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send_frame(self, jpeg: bytes, speed_mph: float) -> None:
        self.send_fragments(self.encode_frame(jpeg, speed_mph))

    def send_manual(self) -> None:
        """Send the empty telemetry event that replaces frames while the user holds W or S."""
        self.send_text('42["telemetry",null]')

    def send_text(self, text: str) -> None:
        self.send_fragments(fragment_message(text))

    def encode_frame(self, jpeg: bytes, speed_mph: float) -> list[bytes]:
        """Return a telemetry event for `send_fragments`, so that a benchmark can exclude the encoding time."""
        fields = encode_telemetry(Telemetry(jpeg, speed_mph), self.last_command, CULTURES[self.culture].decimal_mark)
        return fragment_message("42" + json.dumps(["telemetry", fields], separators=(",", ":")))

    def send_fragments(self, fragments: list[bytes]) -> None:
        self.socket.settimeout(self.timeout_s)
        for fragment in fragments:
            self.socket.sendall(fragment)

    def receive(self, timeout_s: float | None = None) -> Reply | None:
        """Return the next reply that the simulator could parse, or None after `timeout_s`. A timeout of 0 polls."""
        if time.perf_counter() > self._next_ping_s:
            self._send_ping()
        deadline_s = time.perf_counter() + (self.timeout_s if timeout_s is None else timeout_s)
        while (text := self.receive_text(max(0.0, deadline_s - time.perf_counter()))) is not None:
            if text == "2":
                self.send_text("3")
            elif text.startswith('42["manual"'):
                return Reply(None)
            elif text.startswith('42["steer"'):
                try:
                    self.last_command = self._parse_steer_event(text)
                    return Reply(self.last_command)
                except (ValueError, LookupError, TypeError):
                    self.unreadable_reply = text
        return None

    def receive_text(self, timeout_s: float | None = None) -> str | None:
        """Return the next Engine.IO packet of any type, or None after `timeout_s`."""
        self.socket.settimeout(self.timeout_s if timeout_s is None else timeout_s)
        while not self._messages:
            if self._protocol.state is not State.OPEN or self._protocol.parser_exc:
                raise ConnectionError("the server closed the connection")
            try:
                self._process_data(self.socket.recv(65536))
            except (TimeoutError, BlockingIOError):
                return None
        return self._messages.popleft()

    def close(self) -> None:
        """Send the Socket.IO, Engine.IO and WebSocket close packets, and close the socket."""
        with self.socket, suppress(OSError):
            close_frame = _encode_masked_frame(_FIN_BIT | Opcode.CLOSE, b"")
            self.send_fragments([*fragment_message("41"), *fragment_message("1"), close_frame])

    def _perform_handshake(self, address: str) -> None:
        self.socket.sendall(
            f"GET {REQUEST_PATH} HTTP/1.1\r\nUser-Agent: websocket-sharp/1.0\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Host: {address}\r\nSec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
            "Sec-WebSocket-Version: 13\r\n\r\n".encode()
        )
        # Unbuffered, because WebSocket frames may directly follow the headers.
        with self.socket.makefile("rb", buffering=0) as response:
            status_line = response.readline(1024)
            if status_line.split()[1:2] != [b"101"]:
                raise ConnectionError(f"the server rejected the WebSocket: {status_line.decode('latin-1').strip()!r}")
            while response.readline(8192).strip():
                pass

    def _send_ping(self) -> None:
        # A python-socketio 4 server disconnects a client that stops pinging.
        self.send_text("2")
        self._next_ping_s = time.perf_counter() + PING_INTERVAL_S

    def _parse_steer_event(self, packet: str) -> Command:
        fields = json.loads(packet[2:])[1]
        steering = parse_control_value(fields["steering_angle"], self.culture)
        throttle = parse_control_value(fields["throttle"], self.culture)
        return Command(steering, throttle, is_stop_requested="held" in fields)

    def _process_data(self, data: bytes) -> None:
        """Parse the received `data`, reply to WebSocket pings, and queue the complete messages."""
        if not data:
            raise ConnectionError("the server closed the connection")
        self._protocol.receive_data(data)
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.PING:
                self.send_fragments([_encode_masked_frame(_FIN_BIT | Opcode.PONG, bytes(frame.data))])
            elif frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                self._received_fragments.append(bytes(frame.data))
                if frame.fin:
                    self._messages.append(b"".join(self._received_fragments).decode(errors="replace"))
                    self._received_fragments.clear()


def fragment_message(text: str) -> list[bytes]:
    """Return `text` as the WebSocket frames that the simulator sends, each in a separate write."""
    data = text.encode()
    fragments = []
    for start in range(0, max(len(data), 1), FRAGMENT_BYTES):
        stop = start + FRAGMENT_BYTES
        fin_bit = _FIN_BIT if stop >= len(data) else 0
        opcode = Opcode.CONT if start else Opcode.TEXT
        fragments.append(_encode_masked_frame(fin_bit | opcode, data[start:stop]))
    return fragments


def parse_control_value(text: object, culture: str) -> float:
    """Parse `text` as .NET does in `culture`, and clamp it to -1..1 as the Unity car does."""
    decimal_mark, group_mark = CULTURES[culture]
    pattern = rf"\s*[+-]?(\d[\d{re.escape(group_mark)}]*)?({re.escape(decimal_mark)}\d*)?([eE][+-]?\d+)?\s*"
    if not isinstance(text, str) or not re.fullmatch(pattern, text):
        raise ValueError(f"{text!r} is not a number in {culture}")
    return min(max(float(text.replace(group_mark, "").replace(decimal_mark, ".")), -1.0), 1.0)


def _encode_masked_frame(first_byte: int, payload: bytes) -> bytes:
    size = len(payload)
    if size < _EXTENDED_LENGTH:
        header = bytes([first_byte, _MASK_BIT | size])
    else:
        header = struct.pack("!BBH", first_byte, _MASK_BIT | _EXTENDED_LENGTH, size)
    mask = os.urandom(4)
    masked_payload = int.from_bytes(payload) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
    return header + mask + masked_payload.to_bytes(size)
