from dataclasses import replace

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.training.checkpoint import (
    FORMAT_VERSION,
    Checkpoint,
    CheckpointMismatchError,
    load_task_checkpoint,
    read_legacy_hash,
)
from cloning.training.migrations import hash_legacy_identity
from cloning.training.outputs import get_checkpoint_path
from cloning.training.state import EpochMetrics, TrainingState
from tests.training.support import RegressionTask, write_legacy_checkpoint

STATE = TrainingState([EpochMetrics(1, 0.5, 2.0, {"cost": 0.3}, 0.4, [0.1, 0.2])], [np.ones(2)], [np.zeros(3)])


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.h5"


def save_checkpoint(model_path, task, **changes):
    replace(Checkpoint.for_task(task), state=STATE, **changes).save(get_checkpoint_path(model_path))


def test_load_task_checkpoint_returns_saved_config_and_state(model_path):
    save_checkpoint(model_path, RegressionTask())
    checkpoint = load_task_checkpoint(model_path, RegressionTask())
    assert checkpoint.format_version == FORMAT_VERSION
    assert checkpoint.config == RegressionTask().config
    assert checkpoint.state.history == STATE.history
    assert checkpoint.state.history[0].segment_costs == [0.1, 0.2]
    assert [array.tolist() for array in checkpoint.state.variables] == [[1, 1]]
    assert [array.tolist() for array in checkpoint.state.best_weights] == [[0, 0, 0]]
    assert read_legacy_hash(model_path) is None


def test_load_task_checkpoint_without_file_returns_empty_state(model_path):
    assert load_task_checkpoint(model_path, RegressionTask()).state.history == []
    assert read_legacy_hash(model_path) is None


@pytest.mark.parametrize(
    ("changes", "expected_fields", "expected_text"),
    [
        ({"epochs": 4}, ("epochs",), "epochs was 3 and is now 4"),
        ({"flip": False}, ("flip",), "flip was true and is now false"),
        ({"custom_code": "blur"}, ("custom_code",), "another network or augmentation"),
        ({"data_id": 1, "seed": 1}, ("training_images", "seed"), "other training images"),
    ],
)
def test_load_task_checkpoint_names_mismatched_fields(model_path, changes, expected_fields, expected_text):
    save_checkpoint(model_path, RegressionTask())
    with pytest.raises(CheckpointMismatchError, match=expected_text) as raised:
        load_task_checkpoint(model_path, RegressionTask(**changes))
    assert raised.value.fields == expected_fields


def test_load_task_checkpoint_compares_values_as_json(model_path):
    data_id = (1, float("nan"))
    save_checkpoint(model_path, RegressionTask(data_id=data_id, balance=1))
    assert load_task_checkpoint(model_path, RegressionTask(data_id=data_id, balance=1.0)).state.history


def test_checkpoint_load_rejects_newer_format(model_path):
    save_checkpoint(model_path, RegressionTask(), format_version=FORMAT_VERSION + 1)
    with pytest.raises(CloningError, match=f"format {FORMAT_VERSION + 1}"):
        Checkpoint.load(get_checkpoint_path(model_path))


@pytest.mark.parametrize("header", ["not JSON", "3", "{}", '{"format_version": 2}', '{"format_version": "2"}'])
def test_checkpoint_load_rejects_damaged_header(tmp_path, header):
    np.savez(tmp_path / "checkpoint.npz", header=header)
    with pytest.raises(CloningError, match="damaged"):
        Checkpoint.load(tmp_path / "checkpoint.npz")


@pytest.mark.parametrize("header_fields", [{}, {"code": "blur"}], ids=["0.1.0", "0.2.0"])
def test_load_task_checkpoint_adopts_config_for_matching_legacy_hash(model_path, header_fields):
    task = RegressionTask(custom_code="blur")
    write_legacy_checkpoint(model_path, task.get_legacy_identity(), **header_fields)
    checkpoint = load_task_checkpoint(model_path, task)
    assert (checkpoint.config, checkpoint.data_fingerprint) == (task.config, task.data_fingerprint)

    replace(checkpoint, format_version=FORMAT_VERSION).save(get_checkpoint_path(model_path))
    assert read_legacy_hash(model_path) == hash_legacy_identity(task.get_legacy_identity())


@pytest.mark.parametrize("changes", [{"epochs": 4}, {"data_id": 1}, {"custom_code": "blur"}])
def test_load_task_checkpoint_rejects_legacy_checkpoint_of_other_run(model_path, changes):
    write_legacy_checkpoint(model_path, RegressionTask().get_legacy_identity(), code="")
    with pytest.raises(CheckpointMismatchError):
        load_task_checkpoint(model_path, RegressionTask(**changes))
