"""The WebSocket transport under Engine.IO, for both HTTP servers.

The libraries' transports unmask in pure Python, acknowledge Unity's fragments too late, and do not signal when the
received messages are drained. This one runs the sans-I/O protocol of `websockets` on the server's socket.
"""

import logging
import mmap
import re
import socket
import sys
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from wsgiref.types import WSGIEnvironment

from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key

logger = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 1_000_000  # a frame from Unity is about 20,000 bytes
READ_BYTES = 64 * 1024  # three frames; Unity has at most two in flight
TCP_QUICKACK = socket.TCP_QUICKACK if sys.platform == "linux" else None

# The packets that a valid client sends. On some others, Engine.IO abandons the connection without cleaning up.
_ALLOWED_PACKET_PATTERN = re.compile(r"4[0-9]|([135]|2probe)\Z")
_PING_PACKET = "2"
_PONG_PACKET = "3"


class WebSocket:
    """One server-side connection. Engine.IO calls `wait`, `send` and `close`, from two threads.

    `on_drained` is called whenever every received message has been returned, before the next socket read.
    """

    def __init__(
        self, connection: socket.socket, write_lock: AbstractContextManager[object], on_drained: Callable[[], None]
    ) -> None:
        self._socket = connection
        # Reading takes this lock too, which applies backpressure to a client that never reads its replies.
        self._write_lock = write_lock
        self._on_drained = on_drained
        self._protocol = Protocol(Side.SERVER, max_size=MAX_MESSAGE_BYTES)
        self._messages: deque[str] = deque()
        # Not on the heap: glibc spreads threads over many arenas, and each retains its peak size after a free.
        self._message_buffer = mmap.mmap(-1, MAX_MESSAGE_BYTES)

    def accept(self, environ: WSGIEnvironment) -> None:
        """Send the handshake response."""
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Accept: {accept_key(environ['HTTP_SEC_WEBSOCKET_KEY'])}\r\n\r\n".encode()
        )

    def wait(self) -> str | None:
        """Return the next Engine.IO packet, or None once the connection has closed."""
        while True:
            while self._messages:
                message = self._messages.popleft()
                if _ALLOWED_PACKET_PATTERN.match(message):
                    return message
                if message == _PING_PACKET:  # in protocol revision 3, which Unity implements, the client pings
                    self.send(_PONG_PACKET)
            self._on_drained()
            with suppress(OSError):
                if self._read_messages():
                    continue
            return None

    def send(self, message: str) -> None:
        with self._write_lock:
            if self._protocol.state is State.OPEN:
                self._protocol.send_text(message.encode())
                self._flush_output()

    def close(self) -> None:
        with suppress(OSError), self._write_lock:
            if self._protocol.state is State.OPEN:
                self._protocol.send_close()
                self._flush_output()
        self.shutdown()

    def shutdown(self) -> None:
        """Shut down the socket, which wakes any thread that is blocked on it. This is thread-safe."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def release_buffers(self) -> None:
        """Free the buffers after the last `wait`. The object itself stays in a reference cycle until a collection."""
        self._message_buffer.close()
        if self._protocol.parser_exc:
            self._protocol.parser_exc.__traceback__ = None

    def _read_messages(self) -> bool:
        """Read from the socket once, and queue the complete messages. Return False if the connection has closed."""
        if self._protocol.state is not State.OPEN:
            return False
        self._force_tcp_ack()
        data = self._socket.recv(READ_BYTES)
        if not data:
            return False
        with self._write_lock:
            self._protocol.receive_data(data)
            self._flush_output()
        for frame in self._protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode in DATA_OPCODES:
                self._message_buffer.write(frame.data)
                if frame.fin:
                    self._messages.append(self._message_buffer[: self._message_buffer.tell()].decode(errors="replace"))
                    self._message_buffer.seek(0)
        if self._protocol.parser_exc:
            logger.warning("closed a connection: %s", self._protocol.parser_exc)
        return True

    def _force_tcp_ack(self) -> None:
        """Bypass the 40 ms delayed ACK, since Unity sends no more fragments until the last one is acknowledged."""
        if TCP_QUICKACK is not None:
            self._socket.setsockopt(socket.IPPROTO_TCP, TCP_QUICKACK, 1)  # Linux resets it after every read
        elif self._message_buffer.tell():
            # Any outgoing segment carries the ACK, and clients ignore an unsolicited pong.
            with self._write_lock:
                if self._protocol.state is State.OPEN:
                    self._protocol.send_pong(b"")
                    self._flush_output()

    def _flush_output(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._socket.sendall(data)
