"""The drive server. It serves the dashboard and Udacity's simulator on one port, or connects to Donkey's."""

import errno
import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self
from wsgiref.types import WSGIApplication

import socketio

from cloning.arguments import Auto
from cloning.bridge.dashboard import create_dashboard_app
from cloning.bridge.donkey import DonkeyClient, DonkeyConfig
from cloning.bridge.drive_log import DriveLog
from cloning.bridge.http_servers import STOP_POLL_INTERVAL_S, create_http_server
from cloning.bridge.origin_guard import add_origin_guard
from cloning.bridge.saliency_worker import SaliencyFunction
from cloning.bridge.sessions import DriveState
from cloning.bridge.udacity.events import EventHandler
from cloning.driving.pilot import Pilot
from cloning.driving.vehicle import UNITY_AUTONOMOUS, Vehicle
from cloning.driving.wire import DEFAULT_HOST, DEFAULT_PORT
from cloning.errors import CloningError

logger = logging.getLogger(__name__)

THREAD_JOIN_TIMEOUT_S = 1.0


class Bridge:
    """Serves in background threads from construction until `close`, or the end of a `with` block.

    `make_pilot` is called once per connection. `port=0` selects a free port. `saliency` maps a frame to weights in
    0..1 for the dashboard, which shows `name` as its title and draws the path of `vehicle`. With `donkey`, the pilot
    drives the Donkey simulator instead of Udacity's.
    """

    def __init__(
        self,
        make_pilot: Callable[[], Pilot],
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        *,
        speed_mph: float | Auto = 15.0,
        image_folder: str | Path | None = None,
        server: str = "threading",
        saliency: SaliencyFunction | None = None,
        name: str = "",
        donkey: DonkeyConfig | None = None,
        vehicle: Vehicle = UNITY_AUTONOMOUS,
    ) -> None:
        http_server = create_http_server(server)
        self.state = DriveState(make_pilot, speed_mph)
        stop_event = threading.Event()
        # Callbacks run in reverse order: set `stop_event`, close the connections, join the threads, close the log.
        with ExitStack() as cleanup:
            listener = cleanup.enter_context(_create_listener(host, port))
            address, self.port = listener.getsockname()[:2]
            self.url = _format_url(address, self.port)
            on_step = None
            if image_folder:
                drive_log = DriveLog(Path(image_folder))
                cleanup.callback(drive_log.close)
                on_step = drive_log.add_step

            def start_http_server(app: WSGIApplication) -> None:
                _start_thread(partial(http_server.run, listener, add_origin_guard(app, host), stop_event), cleanup)

            dashboard = create_dashboard_app(self.state, name, saliency, donkey, vehicle, http_server.sleep)
            self._donkey_client = DonkeyClient(donkey, self.state, on_step) if donkey else None
            if self._donkey_client:
                start_http_server(dashboard)
                _start_thread(partial(self._donkey_client.run, stop_event), cleanup)
            else:
                event_handler = EventHandler(http_server, self.state, on_step)
                start_http_server(socketio.WSGIApp(event_handler, dashboard))
                cleanup.callback(event_handler.close)
            cleanup.callback(stop_event.set)
            self._cleanup = cleanup.pop_all()
        if not ipaddress.ip_address(address).is_loopback:
            logger.warning("listening on %s: anyone who can reach this machine can watch and control the car", address)

    def wait(self) -> None:
        """Block until Ctrl-C. If the Donkey client fails, raise its error."""
        client = self._donkey_client
        with suppress(KeyboardInterrupt):
            instruction = "the Donkey simulator: start it" if client else "the simulator: choose Autonomous Mode"
            logger.info("waiting for %s. Dashboard: %s (Ctrl-C stops)", instruction, self.url)
            while not (client and client.error):
                # The OS may deliver SIGINT to any thread. Python then handles it only when the main thread wakes.
                time.sleep(STOP_POLL_INTERVAL_S)
            raise client.error

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(make_pilot: Callable[[], Pilot], host: str = DEFAULT_HOST, port: int = DEFAULT_PORT, **options: Any) -> None:
    """Run a `Bridge` with these arguments until Ctrl-C."""
    with Bridge(make_pilot, host, port, **options) as bridge:
        bridge.wait()


def _start_thread(target: Callable[[], None], cleanup: ExitStack) -> None:
    """Run `target` in a daemon thread that `cleanup` joins."""
    thread = threading.Thread(target=target, name="bridge", daemon=True)
    thread.start()
    cleanup.callback(thread.join, THREAD_JOIN_TIMEOUT_S)


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CloningError(f"port {port} is in use; stop the other drive script, or set another `port`") from None
        reason = (error.strerror or str(error)).partition(" (while")[0].rstrip(".")
        raise CloningError(f"cannot listen on {host} port {port} ({reason}); check `host` and `port`") from None


def _format_url(address: str, port: int) -> str:
    """Return the dashboard's URL. A wildcard `address` is replaced with the loopback address."""
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
