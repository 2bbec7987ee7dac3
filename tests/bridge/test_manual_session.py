import errno
import itertools

import pytest

import cloning
from cloning.bridge.inference import Takeover
from cloning.bridge.manual_session import ManualSession
from cloning.bridge.sessions import DriveState
from cloning.driving.pilot import ZeroSteeringPilot
from cloning.driving.wire import Telemetry
from cloning.errors import CloningError
from cloning.simulator import recorder, unity_writer
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World
from tests.bridge.support import make_gray_jpeg
from tests.simulator.support import make_short_track, stub_rendering

TELEMETRY = Telemetry(make_gray_jpeg(0, (8, 8)), 0)


@pytest.fixture(autouse=True)
def long_takeover_timeout(monkeypatch):
    monkeypatch.setattr("cloning.bridge.sessions.TAKEOVER_TIMEOUT_S", 60)


@pytest.fixture
def scripted_driver(monkeypatch):
    """Make `record(human=True)` drive 40 rows around the short track, without a browser."""

    def run_scripted_frames(session):
        session._state.last_takeover = Takeover(-0.26)
        while session.row_count < 40:
            session.process_frame(TELEMETRY)
            yield

    monkeypatch.setattr(ManualSession, "run_frames", run_scripted_frames)
    stub_rendering(monkeypatch)


def inject_failure(monkeypatch, module, function_name, call_index, error):
    """Patch `function_name` in `module` to raise `error` at its call number `call_index`."""
    function = getattr(module, function_name)
    call_indices = itertools.count()

    def call_or_fail(*arguments):
        if next(call_indices) == call_index:
            raise error
        return function(*arguments)

    monkeypatch.setattr(module, function_name, call_or_fail)


def test_manual_session_discards_rows_on_a_departure_and_waits_for_release():
    state = DriveState(ZeroSteeringPilot, 15)
    world = World(make_track("lake"))
    session = ManualSession(world, state, laps=1)

    def step_session(steering):
        """Process one frame, and return the number of pending rows."""
        state.last_takeover = None if steering is None else Takeover(steering)
        session.process_frame(TELEMETRY)
        return len(session.pending_rows)

    assert step_session(None) == 0
    assert world.time_s == 0
    pending_counts = [step_session(1.0) for _ in range(200)]
    assert max(pending_counts) > 10
    assert pending_counts[-1] == 0
    assert world.car.speed_mph == 0
    assert not world.is_off_road
    assert step_session(None) == 0
    assert step_session(0.0) + step_session(0.0) > 0


def test_human_recording_reports_the_rows_lost_to_a_full_disk(tmp_path, monkeypatch, scripted_driver, caplog):
    inject_failure(monkeypatch, unity_writer, "append_atomically", 5, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(CloningError, match="saved 5 rows"):
        cloning.record(make_short_track(), tmp_path, human=True, port=0)
    assert len((tmp_path / "driving_log.csv").read_text().splitlines()) == 5
    assert "skipped 23 rows: not saved: No space left" in caplog.text  # 1.5 s of rows were queued


def test_human_recording_keeps_the_row_that_ctrl_c_interrupts(tmp_path, monkeypatch, scripted_driver, caplog):
    inject_failure(monkeypatch, recorder, "render_row", 5, KeyboardInterrupt())
    assert cloning.record(make_short_track(), tmp_path, human=True, port=0) == 28
    assert len((tmp_path / "driving_log.csv").read_text().splitlines()) == 28
    assert "skipped" not in caplog.text
