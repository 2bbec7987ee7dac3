import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from unittest.mock import MagicMock

import numpy as np
import pytest

from cloning.cli.signals import treat_termination_as_interrupt
from cloning.simulator.client import UnityClient
from tests.bridge.support import make_gray_jpeg, request_reply, wait_until

requires_posix_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

# Prints the exit status, and whether each heavy module was imported.
CLI_SCRIPT = """
import signal, sys
from cloning.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)
print(main(sys.argv[1:]), 'tensorflow' in sys.modules, 'eventlet' in sys.modules)
"""
WORKER_THREAD_SIGINT_SCRIPT = """
import signal, threading
from cloning.bridge.server import serve
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)).start()
serve(object, port=0)
"""


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """Save a model whose steering is proportional to brightness: a gray level of 100 gives 0.3."""
    from cloning.models.backend import keras
    from cloning.models.metadata import ModelMetadata
    from cloning.models.saving import save_model

    frame = keras.Input((160, 320, 3))
    dense = keras.layers.Dense(1, use_bias=False)
    model = keras.Model(frame, dense(keras.layers.GlobalAveragePooling2D()(frame)))
    dense.set_weights([np.full((3, 1), 0.001)])
    path = tmp_path_factory.mktemp("shipped") / "model.h5"
    save_model(model, path, ModelMetadata(task="steering"))
    return path


@pytest.fixture
def bridge_mock(monkeypatch, model_path, tmp_path):
    """Mock the `Bridge` class, in an empty working directory, with `model_path` as the shipped model."""
    mock = MagicMock()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cloning.workflows.drive.get_shipped_model_path", lambda task: model_path)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("cloning.workflows.drive.Bridge", mock)
    return mock


@requires_posix_signals
@pytest.mark.parametrize(
    "signal_name",
    ["SIGINT", pytest.param("SIGTERM", marks=pytest.mark.slow), pytest.param("SIGHUP", marks=pytest.mark.slow)],
)
def test_drive_runs_without_tensorflow_and_saves_every_frame_on_a_signal(model_path, tmp_path, signal_name):
    image_directory = tmp_path / "run 1"
    command = [sys.executable, "-c", CLI_SCRIPT, "drive", model_path, image_directory, "--port", "0", "--speed", "9"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"http://127.0.0.1:(\d+)/", process.stderr.readline())[1])
            with UnityClient(port=port) as client:
                below_target_command = request_reply(client, make_gray_jpeg(100), 5.0).command
                above_target_command = request_reply(client, make_gray_jpeg(100), 14.0).command
                client.send_manual()
                client.receive()
                process.send_signal(getattr(signal, signal_name))
                stdout, stderr = process.communicate(timeout=30)
        finally:
            process.kill()
    assert below_target_command.steering == pytest.approx(0.3, abs=1e-4)
    assert below_target_command.throttle > 0 >= above_target_command.throttle
    assert stdout.split() == ["0", "False", "False"]
    assert "Traceback" not in stderr
    assert len(list(image_directory.glob("*.jpg"))) == 2


@requires_posix_signals
@pytest.mark.slow
def test_serve_stops_when_a_worker_thread_receives_sigint():
    assert subprocess.run([sys.executable, "-c", WORKER_THREAD_SIGINT_SCRIPT], timeout=30).returncode == 0


@pytest.mark.skipif(sys.platform != "win32", reason="requires the Windows console API")
def test_console_close_handler_waits_for_cleanup(monkeypatch):
    handlers = []
    events = []
    monkeypatch.setattr("ctypes.windll.kernel32.SetConsoleCtrlHandler", lambda handler, _: handlers.append(handler))
    handler_thread = threading.Thread(target=lambda: events.append(f"handler returned {handlers[0](2)}"))
    with treat_termination_as_interrupt():
        with pytest.raises(KeyboardInterrupt):
            handler_thread.start()
            wait_until(lambda: False)
        events.append("cleaned up")
    handler_thread.join()
    assert events == ["cleaned up", "handler returned 1"]


def test_drive_falls_back_to_the_shipped_model_and_logs_it(bridge_mock, run_cli):
    status, _, stderr = run_cli("drive", "model.h5")
    assert status == 0
    assert [call.kwargs["name"] for call in bridge_mock.call_args_list] == ["the shipped model"]
    assert "shipped model" in stderr


def test_drive_never_falls_back_when_model_h5_exists(bridge_mock, model_path, tmp_path, run_cli):
    shutil.copy(model_path, "model.h5")
    status, _, stderr = run_cli("drive", "model.h5")
    assert status == 0
    assert "shipped" not in stderr

    (tmp_path / "model.h5").write_text("not a model")
    status, _, stderr = run_cli("drive", "model.h5")
    assert status == 2
    assert "shipped" not in stderr


@pytest.mark.parametrize("path", ["./model.h5", "runs/model.h5", "other.h5"])
def test_drive_does_not_fall_back_for_other_paths(bridge_mock, run_cli, path):
    status, _, stderr = run_cli("drive", path)
    assert status == 2
    assert len(stderr.splitlines()) == 1
    bridge_mock.assert_not_called()


def test_drive_reports_a_port_in_use_and_creates_no_directory(model_path, tmp_path, monkeypatch, run_cli):
    monkeypatch.setattr("gc.freeze", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        status, _, stderr = run_cli("drive", model_path, tmp_path / "run", "--port", port)
    assert status == 2
    (line,) = stderr.splitlines()
    assert f"port {port} is in use" in line
    assert not (tmp_path / "run").exists()
