import json
import urllib.request

import numpy as np
import pytest

import cloning
from cloning.bridge import donkey
from cloning.bridge.donkey import DonkeyConfig, decode_message, encode_control
from cloning.bridge.server import Bridge
from cloning.driving.wire import Command
from cloning.errors import CloningError
from cloning.files.paths import get_shipped_model_path
from tests.bridge.fake_donkey import FakeDonkey
from tests.bridge.support import EchoPilot, get_warnings, wait_until


def start_bridge(simulator, scene=None, **options):
    return Bridge(EchoPilot, port=0, donkey=DonkeyConfig(f"127.0.0.1:{simulator.port}", scene), **options)


def wait_for_controls(simulator, count=3):
    """Wait until `simulator` has handled `count` control messages, and assert that no message was malformed."""
    wait_until(lambda: len(simulator.get_messages("control")) >= count)
    assert not simulator.malformed_messages


def get_client_error(bridge):
    wait_until(lambda: bridge._donkey_client.error)  # so that a hang fails the test
    with pytest.raises(CloningError) as raised:
        bridge.wait()
    return str(raised.value)


@pytest.mark.parametrize("decimal_mark", [".", ",", "\N{ARABIC DECIMAL SEPARATOR}"])
def test_client_drives_logs_and_updates_the_dashboard_in_any_locale(tmp_path, decimal_mark, caplog):
    with FakeDonkey(decimal_mark=decimal_mark) as simulator:
        with start_bridge(simulator, image_folder=tmp_path) as bridge:
            wait_for_controls(simulator)
            state = json.load(urllib.request.urlopen(f"{bridge.url}state"))
        wait_until(lambda: float(simulator.get_messages("control")[-1]["brake"]) == 1)
    first_control = simulator.get_messages("control")[0]
    assert float(first_control["steering"]) == pytest.approx(0.1, abs=1e-3)
    assert float(first_control["throttle"]) > 0.5
    assert simulator.scene == "generated_track"
    assert not get_warnings(caplog)
    assert (state["status"], state["view"]["rig"]["width"]) == ("driving", 160)
    assert cloning.read_recording(tmp_path).speed_mph[0] == pytest.approx(2.237, abs=1e-3)  # 1 m/s


@pytest.mark.parametrize(
    ("requested_scene", "expected_scene"), [(None, "warehouse"), ("generated_track", "generated_track")]
)
def test_client_exits_an_open_scene_only_if_one_is_requested(requested_scene, expected_scene):
    with FakeDonkey("warehouse") as simulator, start_bridge(simulator, requested_scene):
        wait_for_controls(simulator)
        assert simulator.scene == expected_scene
        assert len(simulator.get_messages("exit_scene")) == bool(requested_scene)


@pytest.mark.parametrize("open_scene", [None, "warehouse"])
def test_client_rejects_an_unknown_scene_and_lists_the_valid_names(open_scene):
    with FakeDonkey(open_scene) as simulator, start_bridge(simulator, "moon") as bridge:
        assert "'warehouse', 'generated_track'" in get_client_error(bridge)
    assert not simulator.get_messages("control")


@pytest.mark.parametrize(
    ("open_scene", "ignored_types", "expected"),
    [
        (None, ["scene_selection_ready", "scene_names"], "neither car_loaded nor scene_names"),
        ("warehouse", ["exit_scene"], "after exit_scene"),
        (None, ["load_scene"], "after load_scene"),
        (None, ["telemetry"], "no telemetry"),
    ],
)
def test_client_times_out_in_each_handshake_phase(monkeypatch, open_scene, ignored_types, expected):
    with (
        FakeDonkey(open_scene, ignored_types=ignored_types) as simulator,
        start_bridge(simulator, "generated_track") as bridge,
    ):
        wait_until(lambda: bridge.state.has_connected and expected in bridge._donkey_client._phase.value)
        monkeypatch.setattr(bridge._donkey_client, "_deadline_s", 0)
        assert expected in get_client_error(bridge)
    assert not simulator.get_messages("control")


def test_client_times_out_on_a_server_that_never_sends(monkeypatch):
    monkeypatch.setattr(donkey, "HANDSHAKE_TIMEOUT_S", 0.1)
    with (
        FakeDonkey("warehouse", ignored_types=["car_loaded", "telemetry"]) as simulator,
        start_bridge(simulator) as bridge,
    ):
        message = get_client_error(bridge)
    assert "0.1 s" in message
    assert f"127.0.0.1 port {simulator.port}" in message


def test_client_loads_a_slow_scene_once(monkeypatch):
    monkeypatch.setattr(donkey, "RETRY_INTERVAL_S", 0.1)
    with FakeDonkey("warehouse") as simulator:
        simulator.load_duration_s = 0.4
        with start_bridge(simulator, "generated_track"):
            wait_for_controls(simulator)
            assert simulator.scene == "generated_track"
    assert len(simulator.get_messages("load_scene")) == 1


def test_client_drives_the_track_that_the_user_opens_later():
    with FakeDonkey() as simulator, start_bridge(simulator, "generated_track"):
        wait_for_controls(simulator)
        simulator.start_loading(None)
        wait_until(lambda: simulator.scene is None)
        simulator.start_loading("warehouse")
        wait_until(lambda: len(simulator.get_messages("cam_config")) == 2)
        wait_for_controls(simulator, len(simulator.get_messages("control")) + 3)
        assert simulator.scene == "warehouse"


@pytest.mark.parametrize("open_scene", [None, "generated_track"])
def test_client_reloads_the_requested_scene_after_a_simulator_restart(open_scene):
    with FakeDonkey() as first_simulator:
        bridge = start_bridge(first_simulator, "warehouse")
        wait_for_controls(first_simulator)
    with bridge:
        wait_until(lambda: not bridge.state.sessions)
        with FakeDonkey(open_scene, port=first_simulator.port) as second_simulator:
            wait_for_controls(second_simulator)
            assert second_simulator.scene == "warehouse"


def test_client_ignores_malformed_messages_and_replies_only_to_the_newest_frame():
    with FakeDonkey("warehouse", frame_interval_s=60) as simulator, start_bridge(simulator):
        wait_for_controls(simulator, 1)
        simulator.connection.sendall(b'text\n[1]\n\xff{\n{"msg_type":"scene_names","scene_names":3}\n')
        simulator.connection.sendall(b'{"msg_type":"telemetry"}\n' * 50)
        wait_for_controls(simulator, 2)
    controls = simulator.get_messages("control")
    assert len(controls) <= 3
    assert float(controls[1]["throttle"]) == 0


def test_drive_requests_the_camera_that_the_model_was_trained_with(caplog):
    model_path = get_shipped_model_path("steering")
    with (
        FakeDonkey() as simulator,
        cloning.drive(model_path, sim="donkey", sim_address=f"127.0.0.1:{simulator.port}", port=0, wait=False),
    ):
        wait_for_controls(simulator)
    (camera,) = simulator.get_messages("cam_config")
    assert (camera["img_w"], camera["img_h"], round(float(camera["fov"]))) == ("320", "160", 60)
    assert not get_warnings(caplog)


def test_decode_message_reads_numbers_with_a_decimal_comma():
    rng = np.random.default_rng(0)
    for numbers in rng.normal(size=(200, 2)) * 10.0 ** rng.integers(-8, 4, (200, 2)):
        first, last = (f"{number:.7G}".replace(".", ",") for number in numbers)
        message = decode_message(f'{{"a":{first},"hit":"a,1","b":{last}}}'.encode())
        assert message == {"a": first, "hit": "a,1", "b": last}


def test_encode_control_brakes_a_fast_car_and_reverses_a_slow_one():
    assert encode_control(Command(0, -0.03), 20) == pytest.approx({"steering": 0, "throttle": 0, "brake": 0.3})
    assert encode_control(Command(0, -0.5), 1) == {"steering": 0, "throttle": -0.5, "brake": 0}


@pytest.mark.parametrize("address", ["", "a:b", "127.0.0.1:99999", "[::1", "a..b"])
def test_config_rejects_an_invalid_address(address):
    with pytest.raises(CloningError, match="HOST:PORT"):
        Bridge(EchoPilot, port=0, donkey=DonkeyConfig(address))
