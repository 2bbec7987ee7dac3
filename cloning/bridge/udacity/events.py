"""Handles the Socket.IO events of Udacity's simulator and of standard Socket.IO clients."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.exceptions import BadRequest

from cloning.bridge.http_servers import HttpServer
from cloning.bridge.inference import ControlRequest
from cloning.bridge.sessions import DriveState, DriveStep, StepCallback
from cloning.bridge.udacity.socket_io import UnitySocketIO, WebSocketHandler
from cloning.bridge.udacity.websocket import WebSocket
from cloning.driving.wire import decode_telemetry, encode_command
from cloning.errors import CloningError

logger = logging.getLogger(__name__)

_UPGRADED_KEY = "cloning.upgraded"  # set in the WSGI environment of a request that became a WebSocket


@dataclass
class _RequestBatch:
    """Telemetry that one HTTP request or WebSocket has delivered, and that has no reply yet."""

    sid: str = ""
    arrival_s: float = 0.0
    requests: list[ControlRequest] = field(default_factory=list)


_current_batch: ContextVar[_RequestBatch] = ContextVar("request_batch")


class EventHandler:
    """The app that `socketio.WSGIApp` serves under /socket.io/. The thread that reads a frame also replies to it."""

    def __init__(self, server: HttpServer, state: DriveState, on_step: StepCallback | None = None) -> None:
        self._server = server
        self._state = state
        self._on_step = on_step
        self._websockets: set[WebSocket] = set()
        self._sio = UnitySocketIO(server.async_mode, self._create_websocket_app)
        self._sio.on("connect", self._handle_connect)
        self._sio.on("disconnect", self._handle_disconnect)
        self._sio.on("telemetry", self._handle_telemetry)

    def handle_request(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Serve one polling request, or one WebSocket until it closes."""
        if "HTTP_UPGRADE" in environ and "HTTP_SEC_WEBSOCKET_KEY" not in environ:
            return BadRequest("The WebSocket handshake has no key.")(environ, start_response)
        _current_batch.set(_RequestBatch())
        response: Iterable[bytes] = self._sio.handle_request(environ, start_response)
        self._reply_to_batch()
        if environ.get(_UPGRADED_KEY):
            self._server.skip_response()
        return response

    def close(self) -> None:
        if self._server.async_mode == "threading":  # green threads end with their server
            self._sio.stop_monitoring()
        for websocket in list(self._websockets):
            websocket.shutdown()

    def _create_websocket_app(self, handler: WebSocketHandler) -> WSGIApplication:
        def serve_websocket(environ: WSGIEnvironment, _start_response: StartResponse) -> list[bytes]:
            environ[_UPGRADED_KEY] = True
            websocket = WebSocket(self._server.get_socket(environ), self._server.create_lock(), self._reply_to_batch)
            self._websockets.add(websocket)
            with suppress(OSError):  # the first read detects a client that has already disconnected, and cleans up
                websocket.accept(environ)
            try:
                return handler(websocket)
            finally:
                self._websockets.remove(websocket)
                websocket.shutdown()
                websocket.release_buffers()

        return serve_websocket

    def _handle_connect(self, sid: str, environ: WSGIEnvironment, _auth: object) -> None:
        self._state.add_session(sid)
        logger.info("simulator connected from %s", environ.get("REMOTE_ADDR"))

    def _handle_disconnect(self, sid: str, _reason: str) -> None:
        self._state.remove_session(sid)

    def _handle_telemetry(self, sid: str, fields: object = None, *_extra: object) -> None:
        batch = _current_batch.get()
        if not batch.requests or batch.sid != sid:
            batch.sid = sid
            batch.arrival_s = time.perf_counter()
            batch.requests = []
        batch.requests.append(_parse_request(fields))

    def _reply_to_batch(self) -> None:
        """Reply to the queued requests. This runs once the input is drained, so the newest frame sets the command."""
        batch = _current_batch.get()
        requests = batch.requests
        batch.requests = []
        session = self._state.sessions.get(batch.sid)
        if not requests or session is None:
            return
        responses = self._state.compute_responses(session, requests)
        for response in responses:
            if response.command:
                self._sio.emit("steer", encode_command(response.command), to=batch.sid)
            else:
                self._sio.emit("manual", {}, to=batch.sid)
        reply_ms = (time.perf_counter() - batch.arrival_s) * 1000
        for response in responses:
            if response.command and response.telemetry:
                step = DriveStep(time.time(), response.telemetry, response.command, reply_ms, response.driver)
                session.record_step(step)
                if self._on_step:
                    self._on_step(step)
        self._sio.sleep(0)  # lets Engine.IO's writer send the replies before the next read


def _parse_request(fields: object) -> ControlRequest:
    """Parse the body of a `telemetry` event. An empty body means manual mode."""
    if fields is None or fields == {}:
        return None
    try:
        return decode_telemetry(fields)
    except CloningError as error:
        return error
