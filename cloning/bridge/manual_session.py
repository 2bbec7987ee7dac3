"""Runs the built-in simulator in real time under a human's steering from the dashboard."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta

from cloning.bridge.inference import Takeover
from cloning.bridge.sessions import ClientSession, DriveState, DriveStep
from cloning.driving.wire import HUMAN_DRIVER, Command, Telemetry
from cloning.files.images import encode_jpeg
from cloning.simulator.clocks import FRAME_HZ, REAL_TIME_HZ
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.recorder import RECOVERY_PAUSE_S, PendingRow
from cloning.simulator.world import World
from cloning.skipped import format_count

PAGE_TIMEOUT_S = 0.7  # a page that sends no request for this long is hidden or closed
DISCARD_WINDOW_S = 1.5  # rows within this time before a departure are discarded


class ManualSession:
    """Queues the rows that a human drives in `pending_rows`, which a departure clears.

    The car waits for steering input at the start, after a departure, and after the page has been hidden.
    """

    def __init__(self, world: World, state: DriveState, laps: float) -> None:
        self.pending_rows: deque[PendingRow] = deque()
        self.track_name = world.track.name
        self.row_count = 0  # every row that was driven, saved or not
        self.discarded_count = 0
        self._world = world
        self._state = state
        self._requested_lap_count = laps
        self._client_session = ClientSession(ExpertPilot(world))  # the expert supplies only the "auto" speed
        state.sessions["built-in simulator"] = self._client_session
        self._start_time = datetime.now()
        self._frame_count = 0
        self._departure_count = 0
        self._is_driving = False
        self._is_awaiting_release = False  # after a departure, the steering input must be released first

    def run_frames(self) -> Iterator[None]:
        """Run at `REAL_TIME_HZ` until the laps are complete, and yield after each frame."""
        world = self._world
        deadline_s = time.perf_counter()
        while (laps := world.along_m / world.track.route.length_m) < self._requested_lap_count:
            self._state.lap_status = self._format_lap_status(laps)
            self.process_frame(Telemetry(encode_jpeg(world.render_frame()), world.car.speed_mph))
            yield
            deadline_s = max(deadline_s + 1 / REAL_TIME_HZ, time.perf_counter())
            time.sleep(max(0.0, deadline_s - time.perf_counter()))

    def process_frame(self, telemetry: Telemetry) -> None:
        """Publish `telemetry` to the dashboard and, unless the car is waiting, advance the world by one frame."""
        takeover = self._state.takeover
        self._update_driving_state(takeover)
        if not self._is_driving:
            self._client_session.record_step(DriveStep(time.time(), telemetry, Command(0, 0), 0))
            return
        command = self._compute_command(telemetry, takeover or Takeover(0.0))
        world = self._world
        if self._frame_count % (REAL_TIME_HZ // FRAME_HZ) == 0:
            timestamp = self._start_time + timedelta(seconds=world.time_s)
            self.pending_rows.append(PendingRow(world.take_snapshot(), timestamp, command))
            self.row_count += 1
        self._frame_count += 1
        world.send_command(command)
        world.advance_frame(REAL_TIME_HZ)
        if world.is_off_road:
            self._handle_departure()

    def _update_driving_state(self, takeover: Takeover | None) -> None:
        is_page_active = takeover is not None or time.perf_counter() - self._state.last_poll_s < PAGE_TIMEOUT_S
        if takeover is None:
            self._is_awaiting_release = False
        if self._state.is_stopped or not is_page_active or self._is_awaiting_release:
            self._is_driving = False
        elif takeover and not self._is_driving:
            self._is_driving = True
            self._start_time += timedelta(seconds=RECOVERY_PAUSE_S)  # a gap in the timestamps starts a new segment

    def _compute_command(self, telemetry: Telemetry, takeover: Takeover) -> Command:
        """Return the human's steering with the speed controller's throttle, and publish the step."""
        start_s = time.perf_counter()
        inference = self._client_session.inference
        (response,) = inference.compute_responses([telemetry], self._state.effective_target_mph, takeover)
        assert response.command
        reply_ms = 1000 * (time.perf_counter() - start_s)
        self._client_session.record_step(DriveStep(time.time(), telemetry, response.command, reply_ms, HUMAN_DRIVER))
        return response.command

    def _handle_departure(self) -> None:
        self.discarded_count += len(self.pending_rows)
        self.pending_rows.clear()
        self._departure_count += 1
        self._is_awaiting_release = True
        self._is_driving = False
        self._world.car.speed_m_s = 0.0
        self._world.teleport_car(self._world.along_m)

    def _format_lap_status(self, laps: float) -> str:
        status = f"{max(laps, 0):.2f} laps"
        if self._departure_count:
            status += f", off the road {format_count(self._departure_count, 'time')}"
        return status
