import json
import random
import subprocess
import sys

import numpy as np
import pytest

from cloning.models.backend import keras
from cloning.training.checkpoint import Checkpoint
from tests.synthetic_road import write_recording

EPOCH_COUNT = 24
PREVIOUS_MODEL = b"the previous model"
# Imports TensorFlow once, then forks a resumed run for each request on stdin and prints its exit code. All runs
# therefore have the same thread settings. A run's last checkpoint is copied before the trainer deletes it.
FORK_SERVER = f"""
import json, os, shutil, signal, sys, threading
import keras, tensorflow
from cloning.workflows.train import train

def run_request(out, kill_event, kill_delay_s):
    timer = threading.Timer(kill_delay_s, os.kill, (os.getpid(), signal.SIGKILL))

    def after_epoch(epoch):
        with open(out + ".epochs", "a") as file:
            print(epoch.number, file=file)
        if kill_event == "epoch" and not timer.is_alive():
            timer.start()
        if epoch.number == {EPOCH_COUNT}:
            shutil.copy(out + ".resume", out + ".last")

    if kill_event == "start":
        timer.start()
    settings = dict(samples=8 * {EPOCH_COUNT}, epochs={EPOCH_COUNT}, batch_size=8, optimiser="muon", dropout=0.1)
    train(sys.argv[1], out, resume=True, report=False, after_epoch=after_epoch, **settings)

for line in sys.stdin:
    if not os.fork():
        run_request(*json.loads(line))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def request_run(server, model_path, kill_event=None, kill_delay_s=0.0):
    """Run a training process, kill it `kill_delay_s` after `kill_event` if there is one, and return its exit code."""
    print(json.dumps([str(model_path), kill_event, kill_delay_s]), file=server.stdin, flush=True)
    return int(server.stdout.readline())


def assert_arrays_equal(actual_arrays, expected_arrays):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks after importing TensorFlow")
def test_train_with_muon_after_six_kills_equals_uninterrupted_run(tmp_path):
    recording_directory = write_recording(tmp_path / "laps", row_count=40)
    resumed_path = tmp_path / "resumed.h5"
    resumed_path.write_bytes(PREVIOUS_MODEL)
    uninterrupted_path = tmp_path / "uninterrupted.h5"
    rng = random.Random(0)
    command = [sys.executable, "-c", FORK_SERVER, recording_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for kill_event, max_delay_s in [("start", 0.02), ("epoch", 0.15)] * 3:
            assert request_run(server, resumed_path, kill_event, rng.uniform(0, max_delay_s)) == -9
            assert resumed_path.read_bytes() == PREVIOUS_MODEL
        assert request_run(server, resumed_path) == 0
        assert request_run(server, uninterrupted_path) == 0

    epoch_numbers = (tmp_path / "resumed.h5.epochs").read_text().split()
    assert len(set(epoch_numbers)) == len(epoch_numbers), "an epoch was repeated"
    resumed = Checkpoint.load(tmp_path / "resumed.h5.last").state
    uninterrupted = Checkpoint.load(tmp_path / "uninterrupted.h5.last").state
    assert [epoch.loss for epoch in resumed.history] == [epoch.loss for epoch in uninterrupted.history]
    assert_arrays_equal(resumed.variables, uninterrupted.variables)  # with Muon's momentum and the dropout seed
    assert_arrays_equal(*(keras.models.load_model(path).get_weights() for path in (resumed_path, uninterrupted_path)))
    assert [path.read_bytes() for path in tmp_path.glob("resumed-*.h5")] == [PREVIOUS_MODEL]
