"""The connected clients and the speed settings that they share. The dashboard displays this state."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cloning.arguments import Auto
from cloning.bridge.inference import ControlRequest, ControlResponse, InferenceSession, Takeover
from cloning.driving.controller import DEFAULT_SPEED_MPH
from cloning.driving.pilot import Pilot, get_target_speed
from cloning.driving.wire import HUMAN_DRIVER, MODEL_DRIVER, Command, Telemetry

logger = logging.getLogger(__name__)

TAKEOVER_TIMEOUT_S = 0.25  # the page repeats its steering request several times within this interval
TRACE_DURATION_S = 30
TRACE_INTERVAL_S = 0.1


@dataclass(frozen=True)
class DriveStep:
    """A frame and the reply that was sent for it."""

    time_s: float  # since the epoch
    telemetry: Telemetry
    command: Command
    reply_ms: float  # from the frame's arrival to its reply
    driver: str = MODEL_DRIVER


type StepCallback = Callable[[DriveStep], None]


class TracePoint(NamedTuple):
    """One sample of the dashboard's charts. It is sent as a JSON array, in this order."""

    time_s: float
    steering: float
    speed_mph: float
    reply_ms: float
    is_takeover: bool


class ClientSession:
    """One simulator connection: its inference state and its recent steps."""

    def __init__(self, pilot: Pilot) -> None:
        self.inference = InferenceSession(pilot)
        self.frame_count = 0
        self.latest_step: DriveStep | None = None
        self.trace: deque[TracePoint] = deque(maxlen=round(TRACE_DURATION_S / TRACE_INTERVAL_S))

    def record_step(self, step: DriveStep) -> None:
        """Store `step` as the latest, and add at most one trace point per `TRACE_INTERVAL_S`."""
        self.frame_count += 1
        self.latest_step = step
        if self.trace and abs(step.time_s - self.trace[-1].time_s) < TRACE_INTERVAL_S:
            return
        is_takeover = step.driver == HUMAN_DRIVER
        self.trace.append(
            TracePoint(step.time_s, step.command.steering, step.telemetry.speed_mph, step.reply_ms, is_takeover)
        )


class DriveState:
    """The client sessions, oldest first, and the speed settings that apply to all of them.

    Sessions only assign and append, and the dashboard reads copies, so neither takes a lock.
    """

    def __init__(self, make_pilot: Callable[[], Pilot], target_mph: float | Auto) -> None:
        self.target_mph = target_mph
        self.is_stopped = False
        self.sessions: dict[str, ClientSession] = {}
        self.has_connected = False
        self.last_takeover: Takeover | None = None
        self.last_poll_s = -math.inf  # when a page last requested the state
        self.lap_status: str | None = None  # the progress text while a human records laps, and otherwise None
        self._resume_mph = target_mph or DEFAULT_SPEED_MPH  # the latest nonzero target
        self._make_pilot = make_pilot

    def update_speed_settings(self, target_mph: float | Auto | None, is_stopped: bool | None) -> None:
        """Set the arguments that are not None. Resuming with a target of 0 restores the latest nonzero target."""
        self._resume_mph = self.target_mph or self._resume_mph
        if target_mph is not None:
            self.target_mph = target_mph
        elif is_stopped is False:
            self.target_mph = self._resume_mph
        if is_stopped is not None:
            self.is_stopped = is_stopped

    def add_session(self, session_id: str) -> None:
        """Create a session with a new pilot, replacing any that has the same `session_id`."""
        self.sessions[session_id] = ClientSession(self._make_pilot())
        self.has_connected = True

    def remove_session(self, session_id: str) -> None:
        """Remove the session and log its frame count. An unknown `session_id` is ignored."""
        session = self.sessions.pop(session_id, None)
        if session:
            logger.info("simulator disconnected after %s frames", f"{session.frame_count:,}")

    def compute_responses(self, session: ClientSession, requests: Sequence[ControlRequest]) -> list[ControlResponse]:
        """Return the responses of `session` to `requests`. A takeover applies only to the active session."""
        takeover = self.takeover
        if takeover and session is not self.active_session:
            takeover = None
        return session.inference.compute_responses(requests, self.effective_target_mph, takeover)

    @property
    def takeover(self) -> Takeover | None:
        """The current takeover, or None once the page has released it or it has timed out."""
        takeover = self.last_takeover
        if takeover and time.perf_counter() - takeover.received_s < TAKEOVER_TIMEOUT_S:
            return takeover
        return None

    @property
    def effective_target_mph(self) -> float | Auto:
        return 0.0 if self.is_stopped else self.target_mph

    @property
    def active_session(self) -> ClientSession | None:
        """The session that the dashboard shows: the newest that has sent a frame, or else the newest."""
        sessions = list(self.sessions.values())
        for session in reversed(sessions):
            if session.latest_step:
                return session
        return sessions[-1] if sessions else None

    @property
    def pilot_target_mph(self) -> float | None:
        """The speed that the active session's pilot chooses, or None if it does not choose one."""
        session = self.active_session
        return get_target_speed(session.inference.pilot) if session else None
