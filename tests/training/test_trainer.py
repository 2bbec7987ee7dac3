import errno
import os

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.training.outputs import OutputPaths
from cloning.training.task import DivergenceError
from cloning.training.trainer import (
    _warn_if_constant_classifier,
    configure_tensorflow,
    has_learning_rate_callback,
    run_training,
)
from tests.training.support import RegressionTask


def train_task(task, model_path, **options):
    with configure_tensorflow():
        return run_training(task, OutputPaths(model_path, report=False), **options)


def test_run_training_after_full_disk_resumes_to_identical_weights(tmp_path, monkeypatch):
    model_path = tmp_path / "model.h5"
    uninterrupted = RegressionTask()
    train_task(uninterrupted, model_path)
    previous_model = model_path.read_bytes()
    assert uninterrupted.model.layers[2].moving_variance.numpy().max() < 0.01  # the initial value is 1

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(CloningError, match=r"model\.h5.*disk is full"):
        train_task(RegressionTask(), model_path, after_epoch=lambda _: patch.setattr(os, "fsync", raise_disk_full))
    assert model_path.read_bytes() == previous_model

    resumed = RegressionTask()
    resumed_epochs = []
    result = train_task(resumed, model_path, resume=True, after_epoch=resumed_epochs.append)
    assert [epoch.number for epoch in resumed_epochs] == [2, 3]
    assert (len(result.history), result.best.number) == (3, 3)
    assert all(map(np.array_equal, resumed.model.get_weights(), uninterrupted.model.get_weights()))
    assert [path.read_bytes() for path in tmp_path.iterdir() if path != model_path] == [previous_model]


def test_run_training_presents_one_run_to_callbacks_which_can_stop_it(tmp_path):
    events = []
    event_recorder = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: events.append("begin"),
        on_train_batch_end=lambda step, logs: events.append(step),
        on_epoch_end=lambda epoch, logs: events.append((epoch, "val_loss" in logs, "cost" in logs)),
        on_train_end=lambda logs: events.append("end"),
    )
    early_stopping = keras.callbacks.EarlyStopping("val_loss", min_delta=1000, patience=1)
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0)
    task = RegressionTask(optimiser="adam")
    result = train_task(task, tmp_path / "model.h5", callbacks=[event_recorder, early_stopping, scheduler])
    assert events == ["begin", 0, 1, (0, True, True), 0, 1, (1, True, True), "end"]
    assert result.stopped_after_samples == 32
    assert not task.model.layers[-1].bias.numpy().any()  # its initial value


def test_run_training_raises_divergence_error_for_nan_loss(tmp_path):
    task = RegressionTask(optimiser="adam")
    images, targets = task.validation_batch
    task.sample_batch = lambda rng: (images, targets * np.nan)
    with pytest.raises(DivergenceError, match="learning_rate"):
        train_task(task, tmp_path / "model.h5")
    assert not list(tmp_path.iterdir())


def test_has_learning_rate_callback_rejects_non_callback():
    assert has_learning_rate_callback([keras.callbacks.ReduceLROnPlateau()])
    assert not has_learning_rate_callback([keras.callbacks.EarlyStopping()])
    with pytest.raises(CloningError, match="callbacks"):
        has_learning_rate_callback([print])


@pytest.mark.parametrize(("initializer", "is_constant"), [("zeros", True), ("identity", False)])
def test_warn_if_constant_classifier_detects_single_predicted_class(initializer, is_constant, caplog):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_initializer=initializer)])
    model.compile(loss=keras.losses.CategoricalCrossentropy(from_logits=True))
    _warn_if_constant_classifier(model, (np.eye(3), np.eye(3)))
    assert ("is constant" in caplog.text) == is_constant
