"""Adapters for the HTTP servers that the bridge can run on."""

import socket
import threading
import time
import warnings
from contextlib import AbstractContextManager
from typing import Protocol, override
from wsgiref.types import WSGIApplication, WSGIEnvironment

from werkzeug.serving import WSGIRequestHandler, make_server

from cloning.errors import CloningError

IDLE_TIMEOUT_S = 60  # a live client replies to a ping every 25 s
STOP_POLL_INTERVAL_S = 0.1


class HttpServer(Protocol):
    """A WSGI server and the concurrency primitives that are safe to use inside it."""

    async_mode: str  # python-socketio's name for the concurrency model

    def run(self, listener: socket.socket, app: WSGIApplication, stop_event: threading.Event) -> None:
        """Serve `app` on `listener` until `stop_event` is set."""
        ...

    def create_lock(self) -> AbstractContextManager[object]: ...

    def sleep(self, duration_s: float) -> None:
        """Sleep without blocking other requests."""
        ...

    def get_socket(self, environ: WSGIEnvironment) -> socket.socket:
        """Return the client socket of the request."""
        ...

    def skip_response(self) -> None:
        """Suppress the HTTP response of a request whose socket was used as a WebSocket."""
        ...


class ThreadedServer:
    """Werkzeug, Flask's default server, with one thread per connection."""

    async_mode = "threading"

    def run(self, listener: socket.socket, app: WSGIApplication, stop_event: threading.Event) -> None:
        host, port = listener.getsockname()[:2]
        with make_server(
            host, port, app, threaded=True, request_handler=_SilentRequestHandler, fd=listener.fileno()
        ) as server:
            server.timeout = STOP_POLL_INTERVAL_S
            while not stop_event.is_set():
                server.handle_request()

    def create_lock(self) -> AbstractContextManager[object]:
        return threading.Lock()

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)

    def get_socket(self, environ: WSGIEnvironment) -> socket.socket:
        return environ["werkzeug.socket"]

    def skip_response(self) -> None:
        raise ConnectionError  # Werkzeug treats this as a client disconnect


class _SilentRequestHandler(WSGIRequestHandler):
    """A request handler without an access log, to which an open dashboard would add dozens of lines per second."""

    timeout = IDLE_TIMEOUT_S

    @override
    def log(self, type: str, message: str, *args: object) -> None:
        pass


class EventletServer:
    """The server that Udacity's course uses. Nothing is monkey-patched, and no other code imports eventlet."""

    async_mode = "eventlet"

    def __init__(self) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # the command's help already mentions the deprecation
                import eventlet.greenio
                import eventlet.wsgi
        except ModuleNotFoundError:
            raise CloningError(
                "eventlet is not installed; run `pip install eventlet`, or use `server='threading'`"
            ) from None
        self._eventlet = eventlet

    def run(self, listener: socket.socket, app: WSGIApplication, stop_event: threading.Event) -> None:
        eventlet = self._eventlet
        server_thread = eventlet.spawn(
            eventlet.wsgi.server,
            eventlet.greenio.GreenSocket(listener.dup()),
            app,
            log_output=False,
            debug=False,
            keepalive=False,
            socket_timeout=IDLE_TIMEOUT_S,
        )
        eventlet.sleep(0)  # only a server that has started can be stopped cleanly
        while not stop_event.is_set():
            eventlet.sleep(STOP_POLL_INTERVAL_S)
        server_thread.kill(SystemExit)
        server_thread.wait()

    def create_lock(self) -> AbstractContextManager[object]:
        return self._eventlet.Semaphore()

    def sleep(self, duration_s: float) -> None:
        self._eventlet.sleep(duration_s)

    def get_socket(self, environ: WSGIEnvironment) -> socket.socket:
        return environ["eventlet.input"].get_socket()

    def skip_response(self) -> None:
        self._eventlet.wsgi.WSGI_LOCAL.already_handled = True


def create_http_server(name: str) -> HttpServer:
    if name == "threading":
        return ThreadedServer()
    if name == "eventlet":
        return EventletServer()
    raise CloningError(f"expected `server` to be threading or eventlet, got {name!r}")
