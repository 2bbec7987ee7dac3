import socket
import time

import pytest

from cloning.bridge.server import Bridge
from cloning.driving.pilot import ZeroSteeringPilot
from cloning.errors import CloningError
from cloning.simulator.fake_unity import simulate
from tests.bridge.support import FunctionPilot
from tests.simulator.support import make_short_track, stub_rendering


class SimulationStoppedError(Exception):
    """Raised by a callback to end a simulation early."""


def test_simulate_command_reports_a_failed_lap_as_json_with_status_1(monkeypatch, run_cli):
    monkeypatch.setattr("cloning.simulator.tracks.make_track", lambda *_: make_short_track())
    stub_rendering(monkeypatch)
    with Bridge(ZeroSteeringPilot, port=0, speed_mph=30) as bridge:
        status, score, _ = run_cli("simulate", "--port", bridge.port, "--lockstep", "--json", "--culture", "de-DE")
    assert status == 1
    assert score["laps"] == 0
    assert score["departures"] > 3
    assert score["mean_speed_mph"] > 20


@pytest.mark.parametrize("lockstep", [False, True])
@pytest.mark.slow
def test_simulate_waits_for_a_slow_script_only_in_lockstep(lockstep):
    processed_speeds = []
    moments = []

    def steer_slowly(frame, speed_mph):
        time.sleep(0.2)
        processed_speeds.append(speed_mph)
        return 0.0

    def stop_once_moving(moment):
        moments.append(moment)
        if len(moments) >= 8 and moment.speed_mph:
            raise SimulationStoppedError

    with Bridge(lambda: FunctionPilot(steer_slowly), port=0) as bridge, pytest.raises(SimulationStoppedError):
        simulate(make_short_track(), port=bridge.port, lockstep=lockstep, watcher=stop_once_moving)
    assert (len(processed_speeds) >= len(moments)) is lockstep


def test_simulate_does_not_count_a_requested_stop_as_a_stall(monkeypatch):
    monkeypatch.setattr("cloning.simulator.scoring.STALL_TIMEOUT_S", 0.5)

    def stop_after_one_second(moment):
        if moment.time_s > 1:
            raise SimulationStoppedError

    with Bridge(ZeroSteeringPilot, port=0, speed_mph=0) as bridge, pytest.raises(SimulationStoppedError):
        simulate(make_short_track(), port=bridge.port, lockstep=True, watcher=stop_after_one_second)


def test_simulate_reports_a_script_that_disconnects_mid_lap():
    with Bridge(ZeroSteeringPilot, port=0) as bridge, pytest.raises(CloningError, match="lost the connection"):
        simulate(make_short_track(), port=bridge.port, lockstep=True, watcher=lambda moment: bridge.close())


def test_simulate_quotes_a_reply_that_unity_cannot_parse(monkeypatch):
    monkeypatch.setattr("cloning.simulator.client.parse_control_value", lambda *_: float("not a number"))
    with Bridge(ZeroSteeringPilot, port=0) as bridge, pytest.raises(CloningError, match=r'42\["steer"'):
        simulate(make_short_track(), port=bridge.port)


def test_simulate_suggests_the_drive_command_when_no_server_listens():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        port = reserved_socket.getsockname()[1]
    with pytest.raises(CloningError, match=r"python drive\.py"):
        simulate(make_short_track(), port=port, patience_s=0.1)
