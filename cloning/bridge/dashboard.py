"""The Flask app behind the dashboard. The page polls for each update, so a stalled browser uses no resources."""

import base64
import math
import time
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from flask import Flask, Response, abort, request, send_from_directory

from cloning.bridge.donkey import DonkeyConfig
from cloning.bridge.inference import Takeover
from cloning.bridge.saliency_worker import SaliencyFunction, SaliencyWorker
from cloning.bridge.sessions import TRACE_DURATION_S, ClientSession, DriveState
from cloning.driving.path_overlay import compute_path_outline
from cloning.driving.vehicle import UNITY_AUTONOMOUS, Vehicle
from cloning.driving.wire import HUMAN_DRIVER

type JsonObject = dict[str, Any]

TELEMETRY_TIMEOUT_S = 2.0
MIN_ROLLING_MPH = 1.0
MAX_TARGET_MPH = UNITY_AUTONOMOUS.top_speed_mph
LONG_POLL_TIMEOUT_S = 0.1
LONG_POLL_INTERVAL_S = 0.003
MAX_REQUEST_BYTES = 256
# The Windows registry may map .js to text/plain, which browsers do not execute, so `mimetypes` is not used.
MIME_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_dashboard_app(
    state: DriveState,
    title: str,
    saliency: SaliencyFunction | None,
    donkey: DonkeyConfig | None = None,
    vehicle: Vehicle = UNITY_AUTONOMOUS,
    sleep: Callable[[float], None] = time.sleep,
) -> Flask:
    """Return the app that displays and controls `state`. `sleep` must let the HTTP server handle other requests."""
    api = _DashboardApi(state, title, SaliencyWorker(saliency), donkey, vehicle, sleep)
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.add_url_rule("/", view_func=_send_page_file)
    app.add_url_rule("/page/<file_name>", view_func=_send_page_file)
    app.add_url_rule("/state", view_func=api.get_state)
    app.add_url_rule("/control", view_func=api.update_speed_settings, methods=["POST"])
    app.add_url_rule("/steer", view_func=api.update_takeover, methods=["POST"])
    app.after_request(_add_security_headers)
    return app


class _DashboardApi:
    """The JSON endpoints that `page/` calls."""

    def __init__(
        self,
        state: DriveState,
        title: str,
        saliency_worker: SaliencyWorker,
        donkey: DonkeyConfig | None,
        vehicle: Vehicle,
        sleep: Callable[[float], None],
    ) -> None:
        self._state = state
        self._title = title
        self._saliency_worker = saliency_worker
        self._donkey = donkey
        self._vehicle = donkey.vehicle if donkey else vehicle
        self._sleep = sleep

    def get_state(self) -> JsonObject:
        """Return everything that the page displays.

        The query may have `after`, a frame count to long-poll on; `since`, the time of the last trace point that the
        page has; and `saliency`.
        """
        state = self._state
        state.last_poll_s = time.perf_counter()
        session = self._wait_for_frame(request.args.get("after", type=int))
        since_s = request.args.get("since", 0.0, type=float)
        return {
            "name": self._title,
            "donkey_address": "{}, port {}".format(*self._donkey.host_and_port) if self._donkey else None,
            "time_s": time.time(),
            "status": _get_status(state, session),
            "lap_note": state.lap_status,
            "cars": len(state.sessions),
            "frames": session.frame_count if session else 0,
            "fault": session.inference.error_message if session else None,
            "has_saliency": self._saliency_worker.is_available,
            "saliency_problem": self._saliency_worker.error_message,
            "view": self._serialize_view(session, "saliency" in request.args) if session else None,
            "trace": [point for point in session.trace.copy() if point.time_s > since_s] if session else [],
            "trace_s": TRACE_DURATION_S,
            **_serialize_speed_settings(state),
        }

    def update_speed_settings(self) -> JsonObject:
        """Apply the request's `target_mph` and `stopped`, both optional, and return the resulting settings."""
        state = self._state
        body = _read_json_object()
        target_mph = body.get("target_mph")
        is_valid_auto = target_mph == "auto" and state.pilot_target_mph is not None
        if "target_mph" in body and not (_is_number_between(target_mph, 0, MAX_TARGET_MPH) or is_valid_auto):
            abort(
                400,
                f'target_mph must be a number from 0 to {MAX_TARGET_MPH:g}, or "auto" if the pilot chooses its speed',
            )
        if not isinstance(body.get("stopped", False), bool):
            abort(400, "stopped must be true or false")
        state.update_speed_settings(target_mph, body.get("stopped"))
        return _serialize_speed_settings(state)

    def update_takeover(self) -> JsonObject:
        """Apply the request's `steering` and `braking`. A null `steering` returns control to the pilot."""
        body = _read_json_object()
        steering = body.get("steering", math.nan)
        is_braking = body.get("braking", False)
        if steering is not None and not _is_number_between(steering, -1, 1):
            abort(400, "steering must be a number from -1 to 1, or null to return control to the pilot")
        if not isinstance(is_braking, bool):
            abort(400, "braking must be true or false")
        self._state.last_takeover = None if steering is None else Takeover(float(steering), is_braking)
        return {}

    def _wait_for_frame(self, shown_frame_count: int | None) -> ClientSession | None:
        """Return the active session once its frame count differs from `shown_frame_count`, or after the timeout."""
        deadline_s = time.perf_counter() + LONG_POLL_TIMEOUT_S
        while True:
            session = self._state.active_session
            if session is None or session.frame_count != shown_frame_count or time.perf_counter() >= deadline_s:
                return session
            self._sleep(LONG_POLL_INTERVAL_S)

    def _serialize_view(self, session: ClientSession, include_saliency: bool) -> JsonObject | None:
        """Return the camera frame with its overlays and values, or None if there is no frame or no camera rig."""
        step = session.latest_step
        rig = self._vehicle.rig
        if step is None or rig is None:
            return None
        # A saliency map is shown on the older frame that it belongs to. That delay is too long during a takeover.
        saliency = None
        if include_saliency and step.driver != HUMAN_DRIVER:
            saliency = self._saliency_worker.request_result(step)
        if saliency:
            step = saliency.step
        return {
            "jpeg": base64.b64encode(step.telemetry.jpeg).decode(),
            "saliency_png": base64.b64encode(saliency.png).decode() if saliency else None,
            "path": compute_path_outline(step.command.steering, self._vehicle).round(1).tolist(),
            "rig": {"width": rig.width_px, "height": rig.height_px, "bonnet_row": rig.hood_row},
            "steering": step.command.steering,
            "driver": step.driver,
            "throttle": step.command.throttle,
            "speed_mph": step.telemetry.speed_mph,
            "reply_ms": step.reply_ms,
        }


def _send_page_file(file_name: str = "index.html") -> Response:
    return send_from_directory("page", file_name, mimetype=MIME_TYPES.get(PurePath(file_name).suffix))


def _add_security_headers(response: Response) -> Response:
    response.headers.update(SECURITY_HEADERS)
    return response


def _read_json_object() -> JsonObject:
    body = request.get_json()  # requires the JSON content type, which a cross-site form cannot send
    if not isinstance(body, dict):
        abort(400, "expected a JSON object")
    return body


def _is_number_between(value: object, minimum: float, maximum: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and minimum <= value <= maximum


def _serialize_speed_settings(state: DriveState) -> JsonObject:
    return {
        "target_mph": state.target_mph,
        "chosen_mph": state.pilot_target_mph,
        "top_mph": MAX_TARGET_MPH,
        "stopped": state.is_stopped,
    }


def _get_status(state: DriveState, session: ClientSession | None) -> str:
    """Return a key of `STATUSES` in page/dashboard.js."""
    if session is None:
        return "disconnected" if state.has_connected else "waiting"
    if session.inference.is_manual:
        return "manual"
    step = session.latest_step
    if state.lap_status is not None and step:
        if step.driver == HUMAN_DRIVER:
            return "recording"
        return "stopped" if state.is_stopped else "ready"
    if session.inference.error_message:
        return "fault"
    if step is None or time.time() - step.time_s > TELEMETRY_TIMEOUT_S:
        return "quiet"
    if session.inference.controller.is_reversing:
        return "stuck"
    if state.effective_target_mph == 0:
        return "rolling" if step.telemetry.speed_mph > MIN_ROLLING_MPH else "stopped"
    return "takeover" if step.driver == HUMAN_DRIVER else "driving"
