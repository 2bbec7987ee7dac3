"""The client for the Donkey simulator, a TCP server that pushes frames at a fixed rate without waiting for replies."""

import json
import logging
import math
import re
import select
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any
from urllib.parse import urlsplit

from cloning.bridge.http_servers import STOP_POLL_INTERVAL_S
from cloning.bridge.inference import MAX_FRAME_PIXELS, ControlRequest
from cloning.bridge.sessions import DriveState, DriveStep, StepCallback
from cloning.driving.camera import CameraRig
from cloning.driving.speed_controller import BRAKE_LATCH_MPH
from cloning.driving.vehicle import METERS_PER_SECOND_PER_MPH, Vehicle
from cloning.driving.wire import DEFAULT_HOST, Command, Telemetry, decode_telemetry
from cloning.errors import CloningError
from cloning.files.images import decode_rgb

logger = logging.getLogger(__name__)

type Message = dict[str, Any]

DEFAULT_DONKEY_PORT = 9091
DEFAULT_SCENE = "generated_track"
RETRY_INTERVAL_S = 0.5
HANDSHAKE_TIMEOUT_S = 30  # for each phase; loading a scene is the slowest
MAX_MESSAGE_BYTES = 2**22
MAX_STALE_FRAMES = 40  # frames of the old size that may arrive before the camera configuration takes effect

_SESSION_ID = "donkey"
# The simulated world is full size, but speeds are reported in m/s at 1:8 scale.
_MPH_PER_SPEED_UNIT = 8 / METERS_PER_SECOND_PER_MPH
_BRAKE_PER_THROTTLE = 10  # `SpeedController` brakes with a very small negative throttle
# The position from which the simulator measures camera offsets.
_CAMERA_ORIGIN_HEIGHT_M = 0.55
_CAMERA_ORIGIN_AHEAD_M = 0.8
_CAMERA_FIELD_NAMES = ("fov", "fish_eye_x", "fish_eye_y", "offset_x", "offset_y", "offset_z", "rot_x")
_UNQUOTED_VALUE_PATTERN = re.compile(r'":\s?([^\s"\[{][^"}]{0,40}?)(?=,\s?"|})')


@dataclass(frozen=True)
class DonkeyConfig:
    """The simulator's address, the scene to load, and the camera to request. `rig=None` keeps the default camera."""

    address: str = DEFAULT_HOST
    scene: str | None = None
    frame_shape: tuple[int, int] = (120, 160)
    rig: CameraRig | None = None

    @property
    def host_and_port(self) -> tuple[str, int]:
        with suppress(ValueError):
            parts = urlsplit(f"//{self.address}")
            if parts.hostname:
                parts.hostname.encode("idna")  # raises for a name that `socket` would reject
                return parts.hostname, parts.port or DEFAULT_DONKEY_PORT
        raise CloningError(f"expected an address of the form HOST or HOST:PORT, got {self.address!r}")

    @property
    def vehicle(self) -> Vehicle:
        """The simulator's car with the requested camera."""
        height, width = self.frame_shape
        default_rig = CameraRig(
            width, height, focal_px=height / 2, height_m=1.65, pitch_deg=15, ahead_of_axle_m=1.32, hood_row=height
        )
        rig = replace(self.rig or default_rig, yaw_deg=0, roll_deg=0)
        return Vehicle(rig, wheelbase_m=1.602, axle_width_m=1.2, full_lock_deg=16, steering_lag_s=0)

    @property
    def camera_fields(self) -> dict[str, object]:
        """The body of a `cam_config` message. Every field is required, and 0 keeps its current value."""
        height, width = self.frame_shape
        fields: dict[str, object] = dict.fromkeys(_CAMERA_FIELD_NAMES, 0.0)
        fields |= {"img_w": width, "img_h": height, "img_d": 3, "img_enc": "JPG"}
        if self.rig:
            fields |= {
                "fov": 2 * math.degrees(math.atan(height / 2 / self.rig.focal_px)),
                "offset_y": self.rig.height_m - _CAMERA_ORIGIN_HEIGHT_M,
                "offset_z": self.rig.ahead_of_axle_m - _CAMERA_ORIGIN_AHEAD_M,
                "rot_x": self.rig.pitch_deg,
            }
        return fields


def decode_message(line: bytes) -> Message:
    """Parse `line`, or return an empty dict if it is malformed.

    Numbers are returned as strings, because in many locales they are not valid JSON: `"speed":1,25`.
    """
    try:
        message = json.loads(_UNQUOTED_VALUE_PATTERN.sub(r'":"\1"', line.decode(errors="replace")))
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def encode_message(message_type: str, **fields: object) -> bytes:
    """Serialize a message with every value as a string. The simulator drops a message that ends in a newline."""
    strings = {name: f"{value:.6f}" if isinstance(value, float) else str(value) for name, value in fields.items()}
    return json.dumps({"msg_type": message_type} | strings, separators=(",", ":")).encode()


def encode_control(command: Command, speed_mph: float) -> dict[str, float]:
    """Return the body of a `control` message, in which braking is separate and a negative throttle is reverse gear."""
    is_braking = command.throttle < 0 and speed_mph > BRAKE_LATCH_MPH
    return {
        "steering": float(command.steering),
        "throttle": 0.0 if is_braking else float(command.throttle),
        "brake": min(-_BRAKE_PER_THROTTLE * command.throttle, 1.0) if is_braking else 0.0,
    }


class _Phase(Enum):
    """The phases of a connection. A value says what the simulator failed to do if that phase times out."""

    CONNECTED = "sent neither car_loaded nor scene_names"
    EXITING_SCENE = "did not return to its menu after exit_scene"
    LOADING_SCENE = "sent no car_loaded after load_scene"
    AWAITING_TELEMETRY = "sent no telemetry after car_loaded"
    DRIVING = None  # no timeout: the user may pause the simulator or open its menu


class DonkeyClient:
    """Drives one car, and reconnects whenever the connection is lost."""

    _phase: _Phase

    def __init__(self, config: DonkeyConfig, state: DriveState, on_step: StepCallback | None = None) -> None:
        self.error: CloningError | None = None  # the fatal error that ended `run`
        self._config = config
        self._address = config.host_and_port
        self._state = state
        self._on_step = on_step
        self._stale_frame_budget = 0
        self._enter_phase(_Phase.CONNECTED)

    def run(self, stop_event: threading.Event) -> None:
        """Connect and drive until `stop_event` is set or a fatal error is stored in `error`."""
        while not (stop_event.is_set() or self.error):
            try:
                with socket.create_connection(self._address, timeout=RETRY_INTERVAL_S) as self._socket:
                    self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._serve_connection(stop_event)
            except socket.gaierror:
                self.error = CloningError(f"cannot resolve the host {self._address[0]}; check `sim_address`")
            except CloningError as error:
                self.error = error
            except OSError:
                pass  # the simulator has not started yet, or has just exited
            self._state.remove_session(_SESSION_ID)
            stop_event.wait(RETRY_INTERVAL_S)

    def _serve_connection(self, stop_event: threading.Event) -> None:
        self._enter_phase(_Phase.CONNECTED)
        self._state.add_session(_SESSION_ID)
        logger.info("connected to the Donkey simulator at %s port %d", *self._address)
        partial_line = b""
        pending_telemetry: Message | None = None
        while not stop_event.is_set():
            self._check_timeout()
            self._poll_scene_names()
            # The socket is drained before replying, so that only the newest frame is processed.
            readable, _, _ = select.select([self._socket], [], [], 0 if pending_telemetry else STOP_POLL_INTERVAL_S)
            if readable:
                data = self._socket.recv(MAX_MESSAGE_BYTES)
                if not data or len(partial_line) > MAX_MESSAGE_BYTES:
                    return
                *lines, partial_line = (partial_line + data).split(b"\n")
                pending_telemetry = self._dispatch_messages(lines) or pending_telemetry
            elif pending_telemetry:
                self._handle_telemetry(pending_telemetry)
                pending_telemetry = None
        # The simulator would otherwise keep applying the last control message.
        self._send_message("control", steering=0.0, throttle=0.0, brake=1.0)

    def _dispatch_messages(self, lines: list[bytes]) -> Message | None:
        """Handle the scene messages in `lines`, and return the newest telemetry message, if any."""
        newest_telemetry = None
        for message in map(decode_message, lines):
            if message.get("msg_type") != "telemetry":
                self._handle_scene_message(message)
            elif self._phase in (_Phase.AWAITING_TELEMETRY, _Phase.DRIVING):
                self._phase = _Phase.DRIVING
                newest_telemetry = message
        return newest_telemetry

    def _enter_phase(self, phase: _Phase) -> None:
        self._phase = phase
        self._next_poll_s = time.monotonic()
        self._deadline_s = self._next_poll_s + HANDSHAKE_TIMEOUT_S

    def _check_timeout(self) -> None:
        if self._phase is not _Phase.DRIVING and time.monotonic() > self._deadline_s:
            host, port = self._address
            raise CloningError(
                f"timeout after {HANDSHAKE_TIMEOUT_S:g} s: the server at {host} port {port} {self._phase.value}; "
                "restart the Donkey simulator, or check `sim_address`"
            )

    def _poll_scene_names(self) -> None:
        """Detect the menu, which sends no message after `exit_scene`. A track ignores the request."""
        if self._phase in (_Phase.CONNECTED, _Phase.EXITING_SCENE) and time.monotonic() >= self._next_poll_s:
            self._next_poll_s = time.monotonic() + RETRY_INTERVAL_S
            self._send_message("get_scene_names")

    def _handle_scene_message(self, message: Message) -> None:
        is_scene_pending = self._phase in (_Phase.CONNECTED, _Phase.EXITING_SCENE)
        match message:
            case {"msg_type": "scene_names", "scene_names": list(scene_names)} if is_scene_pending:
                self._load_scene(scene_names)
            case {"msg_type": "car_loaded"} if self._config.scene and is_scene_pending:
                self._send_message("exit_scene")  # no message identifies the scene that is open
                if self._phase is _Phase.CONNECTED:
                    self._enter_phase(_Phase.EXITING_SCENE)
            case {"msg_type": "car_loaded"}:
                self._state.add_session(_SESSION_ID)
                self._stale_frame_budget = MAX_STALE_FRAMES
                self._send_message("cam_config", **self._config.camera_fields)
                self._enter_phase(_Phase.AWAITING_TELEMETRY)

    def _load_scene(self, scene_names: list[str]) -> None:
        """Request the configured scene, or else the default scene, or else the first of `scene_names`."""
        fallback_scene = DEFAULT_SCENE if DEFAULT_SCENE in scene_names or not scene_names else scene_names[0]
        scene = self._config.scene or fallback_scene
        if scene not in scene_names:  # the simulator would silently ignore the request
            choices = ", ".join(map(repr, scene_names[:30]))
            raise CloningError(f"the simulator has no scene {scene!r}; set `scene` to one of {choices}")
        logger.info("loading the scene %r", scene)
        self._send_message("load_scene", scene_name=scene)
        self._enter_phase(_Phase.LOADING_SCENE)

    def _handle_telemetry(self, message: Message) -> None:
        arrival_s = time.perf_counter()
        session = self._state.sessions[_SESSION_ID]
        request: ControlRequest
        try:
            telemetry = decode_telemetry(message)
            if self._stale_frame_budget and not self._has_requested_shape(telemetry.jpeg):
                self._stale_frame_budget -= 1
                return
            self._stale_frame_budget = 0
            request = Telemetry(telemetry.jpeg, abs(telemetry.speed_mph) * _MPH_PER_SPEED_UNIT)
        except CloningError as error:
            request = error
        (response,) = self._state.compute_responses(session, [request])
        assert response.command
        speed_mph = response.telemetry.speed_mph if response.telemetry else 0
        self._send_message("control", **encode_control(response.command, speed_mph))
        if response.telemetry:
            reply_ms = (time.perf_counter() - arrival_s) * 1000
            step = DriveStep(time.time(), response.telemetry, response.command, reply_ms, response.driver)
            session.record_step(step)
            if self._on_step:
                self._on_step(step)

    def _has_requested_shape(self, jpeg: bytes) -> bool:
        return decode_rgb(jpeg, MAX_FRAME_PIXELS).shape[:2] == self._config.frame_shape

    def _send_message(self, message_type: str, **fields: object) -> None:
        self._socket.sendall(encode_message(message_type, **fields))
