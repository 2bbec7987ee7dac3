"""Adapts python-socketio to Unity. No other module depends on its internals or on python-engineio's."""

import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, override
from wsgiref.types import WSGIApplication, WSGIEnvironment

import engineio
import socketio

from cloning.bridge.udacity.websocket import MAX_MESSAGE_BYTES, WebSocket

type WebSocketHandler = Callable[[WebSocket], list[bytes]]  # Engine.IO's loop, which runs until the WebSocket closes

PING_INTERVAL_S = 25
CONNECT_PACKET = "0"
DISCONNECT_PACKET = "1"
TELEMETRY_PATTERN = re.compile(r'2[0-9]*\[\s*"telemetry"')  # the start of the event, with or without an ack ID
INVALID_JSON_BODY = object()  # the sentinel body of a telemetry event that is not valid JSON


class _TracebackFilter(logging.Filter):
    """Replaces a record's traceback with the exception's repr, so that it is one line."""

    @override
    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info:
            record.msg = f"{record.getMessage()}: {record.exc_info[1]!r}"
            record.args = None
            record.exc_info = None
        return True


# The libraries log every packet, and a traceback for some malformed packets.
_library_logger = logging.getLogger(f"{__name__}.libraries")
_library_logger.setLevel(logging.ERROR)
_library_logger.addFilter(_TracebackFilter())


def _synchronize_method[**P, R](
    method: Callable[Concatenate["_LockedManager", P], R],
) -> Callable[Concatenate["_LockedManager", P], R]:
    def call_with_lock(manager: "_LockedManager", /, *args: P.args, **kwargs: P.kwargs) -> R:
        with manager._lock:
            return method(manager, *args, **kwargs)

    return call_with_lock


class _LockedManager(socketio.Manager):
    """Serializes every access to the client tables.

    The base class checks for a namespace's entry and then uses it, while another thread may delete it once it is
    empty. A client that connects at that moment raises KeyError, and its frames get no reply.
    """

    _lock = threading.RLock()
    pre_connect = _synchronize_method(socketio.Manager.pre_connect)
    connect = _synchronize_method(socketio.Manager.connect)
    pre_disconnect = _synchronize_method(socketio.Manager.pre_disconnect)
    basic_disconnect = _synchronize_method(socketio.Manager.basic_disconnect)
    is_pre_connected = _synchronize_method(socketio.Manager.is_pre_connected)
    is_connected = _synchronize_method(socketio.Manager.is_connected)
    is_pre_disconnected = _synchronize_method(socketio.Manager.is_pre_disconnected)


class UnitySocketIO(socketio.Server):
    """A server that dispatches only `connect`, `telemetry` and `disconnect`, in the thread that read them."""

    def __init__(self, async_mode: str, create_websocket_app: Callable[[WebSocketHandler], WSGIApplication]) -> None:
        super().__init__(
            async_mode=async_mode,
            async_handlers=False,
            client_manager=_LockedManager(),
            max_http_buffer_size=MAX_MESSAGE_BYTES,
            ping_interval=PING_INTERVAL_S,
            logger=_library_logger,
            engineio_logger=_library_logger,
        )
        self.eio._async = self.eio._async | {"websocket": lambda handler, _engine: create_websocket_app(handler)}

    def stop_monitoring(self) -> None:
        """Stop the task that detects dead connections. Unlike `shutdown`, this does not wait for it."""
        if self.eio.service_task_event:
            self.eio.service_task_event.set()

    def _handle_eio_connect(self, engine_sid: str, environ: WSGIEnvironment) -> None:
        super()._handle_eio_connect(engine_sid, environ)
        connection = self.eio.sockets[engine_sid]
        connection._send_ping = lambda: self._send_delayed_ping(connection)

    def _send_delayed_ping(self, connection: engineio.socket.Socket) -> None:
        """Send a ping after `PING_INTERVAL_S`, unless `connection` closes first.

        The library's version sleeps for the whole interval, so each reconnect would leak a thread for that long.
        """
        for _ in range(PING_INTERVAL_S):
            self.sleep(1)
            if connection.closing or connection.closed:
                return
        connection.last_ping = time.time()
        connection.send(engineio.packet.Packet(engineio.packet.PING))

    def _handle_eio_message(self, engine_sid: str, packet: object) -> None:
        # If a binary event were dispatched, Socket.IO would consume the following frames as its attachments.
        if not isinstance(packet, str):
            return
        dispatch_packet = super()._handle_eio_message
        if packet.startswith((CONNECT_PACKET, DISCONNECT_PACKET)):
            with suppress(ValueError, RecursionError):
                dispatch_packet(engine_sid, packet)
        elif TELEMETRY_PATTERN.match(packet):
            if self.manager.sid_from_eio_sid(engine_sid, "/") is None:
                dispatch_packet(engine_sid, CONNECT_PACKET)  # Unity never sends it
            try:
                dispatch_packet(engine_sid, packet)
            except (ValueError, RecursionError):
                self._handle_event(engine_sid, "/", None, ["telemetry", INVALID_JSON_BODY])
