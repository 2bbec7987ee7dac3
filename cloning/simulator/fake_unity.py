"""A substitute for the Unity simulator: it drives laps under a drive script's commands, over the real protocol."""

import logging
import time

import numpy as np

from cloning.arguments import (
    DelayMs,
    Lane,
    LapCount,
    Port,
    TimeoutSeconds,
    validate_arguments,
)
from cloning.driving.moment import MomentCallback
from cloning.driving.vehicle import UNITY, Vehicle
from cloning.driving.wire import DEFAULT_HOST, DEFAULT_PORT
from cloning.errors import CloningError
from cloning.files.images import encode_jpeg
from cloning.simulator.client import CULTURES, Reply, UnityClient
from cloning.simulator.clocks import FRAME_HZ, REAL_TIME_HZ
from cloning.simulator.progress import show_lap_progress
from cloning.simulator.scoring import LapScore, LapScorer
from cloning.simulator.track_spec import Track
from cloning.simulator.tracks import resolve_track
from cloning.simulator.world import World

logger = logging.getLogger(__name__)

INITIAL_FRAME_COUNT = 2  # Unity sends this many frames on connecting
RECEIVE_INTERVAL_S = 0.3
CONNECT_RETRY_INTERVAL_S = 0.2


@validate_arguments
def simulate(
    track: str | Track = "lake",
    host: str = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    *,
    laps: LapCount = 1,
    lane: Lane | None = None,
    delay_ms: DelayMs = 0,
    dusk: bool = False,
    fog: bool = False,
    lockstep: bool = False,
    culture: str = "en-US",
    patience_s: TimeoutSeconds = 20,
    watcher: MomentCallback | None = None,
    vehicle: Vehicle = UNITY,
) -> LapScore:
    """Connect to a drive script as Unity does, and return the score of its laps.

    By default the simulation runs in real time, and does not wait for a slow script. With `lockstep`, it advances one
    frame per reply. `patience_s` is the timeout for the connection and for each reply. `watcher` is called per frame.
    """
    if culture not in CULTURES:
        raise CloningError(f"unknown culture {culture!r}; choose one of {', '.join(CULTURES)}")
    world = World(resolve_track(track, dusk, fog), delay_ms, vehicle.with_autonomous_pitch(), lane)
    scorer = LapScorer(world, laps, callback=watcher)
    first_frame = world.render_frame()
    with (
        _connect_client(host, port, culture, timeout_s=patience_s) as client,
        show_lap_progress(world.track, laps, "driving") as update_progress,
    ):
        try:
            _warm_up_script(client, first_frame)
            pacer = _LockstepPacer(client, world) if lockstep else _RealTimePacer(client, world)
            while not scorer.is_finished:
                frame = world.render_frame()
                pacer.exchange_frame(frame)
                if client.last_command.is_stop_requested:
                    scorer.reset_stall_timer()
                scorer.advance_frame(frame, client.last_command.steering, pacer.frame_hz)
                update_progress(world.along_m)
        except OSError as error:
            raise CloningError(
                f"lost the connection to the drive script after {world.along_m:.0f} m: {error}"
            ) from None
    return scorer.compute_score()


class _LockstepPacer:
    """Sends each frame and blocks until its reply."""

    frame_hz = FRAME_HZ

    def __init__(self, client: UnityClient, world: World) -> None:
        self._client = client
        self._world = world

    def exchange_frame(self, frame: np.ndarray) -> None:
        self._client.send_frame(encode_jpeg(frame), self._world.car.speed_mph)
        command = _wait_for_reply(self._client).command
        if command:
            self._world.send_command(command)


class _RealTimePacer:
    """Sends one frame per reply received, and applies each reply from the time at which it arrives."""

    frame_hz = REAL_TIME_HZ

    def __init__(self, client: UnityClient, world: World) -> None:
        self._client = client
        self._world = world
        self._frame_credits = INITIAL_FRAME_COUNT
        self._frame_deadline_s = time.perf_counter()  # `time.monotonic` has a resolution of 16 ms on Windows
        self._last_reply_s = self._frame_deadline_s

    def exchange_frame(self, frame: np.ndarray) -> None:
        """Send `frame` if a credit is available, then receive replies until the next frame is due."""
        start_s = time.perf_counter()
        # If this process falls behind on a loaded machine, the script still gets half a frame period.
        self._frame_deadline_s = max(self._frame_deadline_s + 1 / self.frame_hz, start_s + 0.5 / self.frame_hz)
        if self._frame_credits:
            self._frame_credits -= 1
            self._client.send_frame(encode_jpeg(frame), self._world.car.speed_mph)
        while (remaining_s := self._frame_deadline_s - time.perf_counter()) > 0:
            reply = self._client.receive(remaining_s)
            if reply is None:
                break
            self._frame_credits += 1
            self._last_reply_s = time.perf_counter()
            if reply.command:
                self._world.send_command(reply.command, latency_ms=1000 * (self._last_reply_s - start_s))
        if time.perf_counter() - self._last_reply_s > self._client.timeout_s:
            raise _make_no_reply_error(self._client)


def _connect_client(host: str, port: int, culture: str, timeout_s: float) -> UnityClient:
    """Retry the connection for `timeout_s`, so that either side may start first, as with Unity."""
    deadline_s = time.perf_counter() + timeout_s
    is_first_attempt = True
    while True:
        try:
            return UnityClient(host, port, culture, timeout_s)
        except ConnectionRefusedError:
            if time.perf_counter() > deadline_s:
                raise CloningError(
                    f"no server is listening on {host} port {port}; start `python drive.py MODEL`"
                ) from None
            if is_first_attempt:
                logger.info("waiting up to %g s for a drive script on %s port %d", timeout_s, host, port)
            is_first_attempt = False
            time.sleep(CONNECT_RETRY_INTERVAL_S)
        except (OSError, UnicodeError) as error:
            raise CloningError(f"cannot connect to a drive script on {host} port {port}: {error}") from None


def _warm_up_script(client: UnityClient, frame: np.ndarray) -> None:
    """Exchange the initial frames before the clock starts, and discard a reply that the script sent on connecting."""
    for _ in range(INITIAL_FRAME_COUNT):
        client.send_frame(encode_jpeg(frame), 0.0)
    for _ in range(INITIAL_FRAME_COUNT):
        _wait_for_reply(client)
    client.receive(RECEIVE_INTERVAL_S)


def _wait_for_reply(client: UnityClient) -> Reply:
    """Return the next reply. Raise `CloningError` on a timeout, or on a reply that Unity could not parse."""
    deadline_s = time.perf_counter() + client.timeout_s
    while not (reply := client.receive(RECEIVE_INTERVAL_S)):
        if client.unreadable_reply or time.perf_counter() > deadline_s:
            raise _make_no_reply_error(client)
    return reply


def _make_no_reply_error(client: UnityClient) -> CloningError:
    if client.unreadable_reply:
        return CloningError(
            f"Unity could not parse the reply {client.unreadable_reply[:100]!r} in the culture {client.culture}; "
            "steering_angle and throttle must both be strings that contain a number"
        )
    return CloningError(
        f"the drive script sent no reply for {client.timeout_s:g} s; check its output for an error "
        "(an unmodified python-socketio 5 server never replies to Unity)"
    )
