from dataclasses import replace

import cv2
import numpy as np
import pytest

from cloning.recordings.reader import read_recording
from cloning.steering.config import resolve_config
from cloning.steering.data import load_training_data
from cloning.steering.migrations import create_legacy_identity, list_legacy_runs
from cloning.steering.networks import create_network
from cloning.training.checkpoint import FORMAT_VERSION, load_task_checkpoint
from cloning.training.outputs import get_checkpoint_path
from tests.steering.support import create_steering_task
from tests.synthetic_road import write_recording
from tests.training.support import write_legacy_checkpoint

OVERRIDES = {"samples": 8, "batch_size": 8}


@pytest.fixture(scope="module")
def recording_with_blank_frames(tmp_path_factory):
    directory = write_recording(tmp_path_factory.mktemp("blank") / "laps", row_count=90, cameras=["center"])
    for path in sorted((directory / "IMG").iterdir())[60:]:
        cv2.imwrite(str(path), np.zeros((160, 320, 3), np.uint8))
    return read_recording(directory)


def list_runs(recording):
    data = load_training_data(recording, drop_suspect=False)
    config = resolve_config("default", {**OVERRIDES, "drop_suspect": False}, data)
    return [(config, data), *list_legacy_runs(config, data)]


def test_list_legacy_runs_retains_blank_frames_for_0_2(recording_with_blank_frames):
    (config, data), (config_0_2, data_0_2), *_ = list_runs(recording_with_blank_frames)
    assert (len(data.recordings[0]), len(data_0_2.recordings[0])) == (60, 90)
    assert config_0_2.requested == config.requested


@pytest.mark.parametrize("run_index", [0, 1, -1], ids=["current", "0.2.0", "0.1.0"])
def test_create_task_resumes_legacy_run_repeatedly_with_its_config_and_data(
    recording_with_blank_frames, tmp_path, run_index
):
    model_path = tmp_path / "model.h5"
    config, data = list_runs(recording_with_blank_frames)[run_index]
    network = create_network(config.recipe, data.recordings[0])
    write_legacy_checkpoint(model_path, create_legacy_identity(config, data, network, None))

    for _ in range(2):  # the second pass resumes from the checkpoint that the first one wrote
        task = create_steering_task(recording_with_blank_frames, resumed_model_path=model_path, drop_suspect=False)
        assert task.recipe == config.recipe
        assert len(task.data.recordings[0]) == len(data.recordings[0])
        checkpoint = load_task_checkpoint(model_path, task)
        replace(checkpoint, format_version=FORMAT_VERSION).save(get_checkpoint_path(model_path))
