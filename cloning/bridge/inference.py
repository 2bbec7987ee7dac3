"""Runs one connection's pilot on incoming telemetry, independently of any wire protocol."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cloning.arguments import Auto
from cloning.driving.controller import VehicleController
from cloning.driving.pilot import Pilot
from cloning.driving.wire import HUMAN_DRIVER, MODEL_DRIVER, Command, Telemetry
from cloning.errors import CloningError
from cloning.files.images import decode_rgb

logger = logging.getLogger(__name__)

MAX_FRAME_PIXELS = 1920 * 1080

# A parsed frame, the error from parsing it, or None while the simulator is in manual mode.
type ControlRequest = Telemetry | CloningError | None


@dataclass(frozen=True)
class Takeover:
    """Steering input from the dashboard, which overrides the pilot's."""

    steering: float
    is_braking: bool = False
    received_s: float = field(default_factory=time.perf_counter)


@dataclass(frozen=True)
class ControlResponse:
    """The reply to one `ControlRequest`."""

    command: Command | None  # None while the simulator is in manual mode
    telemetry: Telemetry | None = None  # None unless the frame was decoded
    driver: str = MODEL_DRIVER


class InferenceSession:
    """The pilot and the controller of a single connection."""

    def __init__(self, pilot: Pilot) -> None:
        self.pilot = pilot
        self.controller = VehicleController(pilot)
        self.is_manual = False
        self.error_message: str | None = None  # why the latest frame got no throttle
        self._steering = 0.0
        self._last_command_s = time.perf_counter()
        self._needs_reset = True

    def compute_responses(
        self, requests: Sequence[ControlRequest], target_mph: float | Auto, takeover: Takeover | None = None
    ) -> list[ControlResponse]:
        """Return one response for each of `requests`, in order. All valid frames get the newest one's command."""
        results: list[Telemetry | ControlResponse] = []  # a `Telemetry` is a valid frame that has no response yet
        newest_input: tuple[np.ndarray, float] | None = None
        for request in requests:
            self.is_manual = request is None
            if isinstance(request, Telemetry):
                try:
                    newest_input = decode_rgb(request.jpeg, MAX_FRAME_PIXELS), request.speed_mph
                except CloningError as error:
                    request = error
            if request is None:
                self._needs_reset = True
                results.append(ControlResponse(None))
            elif isinstance(request, CloningError):
                results.append(ControlResponse(self._make_coasting_command(f"invalid frame: {request}")))
            else:
                results.append(request)
        # Reversing is the controller's action, even during a takeover.
        driver = HUMAN_DRIVER if takeover is not None and not self.controller.is_reversing else MODEL_DRIVER
        command = self._compute_command(*newest_input, target_mph, takeover) if newest_input else None
        return [
            result if isinstance(result, ControlResponse) else ControlResponse(command, result, driver)
            for result in results
        ]

    def _compute_command(
        self, frame: np.ndarray, speed_mph: float, target_mph: float | Auto, takeover: Takeover | None
    ) -> Command:
        """Return the command for `frame`. The pilot also runs during a takeover, so that its state stays current."""
        if self._needs_reset:
            self._reset_state()
        steering, error_message = self._run_pilot(frame, speed_mph)
        if takeover:
            steering = takeover.steering
            if takeover.is_braking:
                target_mph = 0.0
        elif error_message:
            return self._make_coasting_command(error_message)
        self._steering = min(max(steering, -1.0), 1.0)
        now_s = time.perf_counter()
        elapsed_s = now_s - self._last_command_s
        try:
            command = self.controller.compute_command(self._steering, speed_mph, target_mph, elapsed_s)
        except CloningError as error:
            return self._make_coasting_command(str(error))
        self.error_message = None
        self._last_command_s = now_s
        return command

    def _run_pilot(self, frame: np.ndarray, speed_mph: float) -> tuple[float, str | None]:
        """Return the pilot's steering and None, or 0 and an error message."""
        try:
            steering = float(self.pilot.steer(frame, speed_mph))
        except Exception as error:  # the pilot may be user code, and a frame without a reply stalls the simulator
            return 0.0, f"the pilot failed: {error}"
        if not math.isfinite(steering):
            self.pilot.reset()  # a recurrent pilot would keep the value in its state indefinitely
            return 0.0, "the pilot's steering is not a finite number"
        return steering, None

    def _make_coasting_command(self, error_message: str) -> Command:
        """Return zero throttle with the previous steering, since straightening in a curve would leave the road.

        `error_message` is logged only when it changes.
        """
        if error_message != self.error_message:
            logger.warning("%s; coasting", " ".join(error_message.split()))
        self.error_message = error_message
        return Command(self._steering, 0.0)

    def _reset_state(self) -> None:
        self.pilot.reset()
        self.controller.reset()
        self._steering = 0.0
        self._needs_reset = False
        self._last_command_s = time.perf_counter()
