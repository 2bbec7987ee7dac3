"""The training loop: build a model, train and validate each epoch, write a checkpoint, and save the best epoch."""

import logging
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import numpy as np

from cloning.errors import CloningError
from cloning.models.backend import keras, tf
from cloning.models.importers.keras.reader import read_keras_file
from cloning.models.loading import import_declared_graph
from cloning.models.summary import NetworkSummary
from cloning.process.logs import suppress_logger
from cloning.process.threads import disable_opencv_threads, get_cpu_count
from cloning.training import migrations
from cloning.training.batch_norm import update_batch_norm_statistics
from cloning.training.checkpoint import (
    FORMAT_VERSION,
    Checkpoint,
    CheckpointMismatchError,
    delete_checkpoint,
    load_task_checkpoint,
)
from cloning.training.data_loader import DataLoader
from cloning.training.optimizers import create_cosine_schedule, create_optimizer
from cloning.training.outputs import OutputPaths, get_checkpoint_path
from cloning.training.progress import ProgressReporter
from cloning.training.result import TrainingResult
from cloning.training.selection import select_best_epoch
from cloning.training.settings import Settings
from cloning.training.state import EpochMetrics
from cloning.training.task import Batch, DivergenceError, Task, ValidationScores

logger = logging.getLogger(__name__)

_STEPS_PER_EXECUTION = 16  # each return to Python contends for the GIL with the data loader
_VALIDATION_BATCH_SIZE = 64


def run_training[RecipeT: Settings](
    task: Task[RecipeT],
    paths: OutputPaths,
    resume: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    after_epoch: Callable[[EpochMetrics], None] | None = None,
) -> TrainingResult[RecipeT]:
    """Train `task`, and save its best epoch at `paths.model`. Call this inside `configure_tensorflow`."""
    config = task.trainer_config
    checkpoint = load_task_checkpoint(paths.model, task) if resume else Checkpoint.for_task(task)
    model = _compile_model(task, callbacks)
    if checkpoint.state.history:
        checkpoint = _restore_checkpoint(model, checkpoint)
    state = checkpoint.state

    loader = DataLoader(task.sample_batch, config.seed)
    epoch_steps = config.split_steps_by_epoch()
    reporter = ProgressReporter(model, callbacks, epoch_steps, len(state.history), paths.tensorboard)
    with reporter, disable_opencv_threads():
        reporter.begin_training()
        for steps in epoch_steps[len(state.history) :]:
            epoch = _run_epoch(task, model, loader, reporter, len(state.history) + 1, steps)
            state.history.append(epoch)
            state.variables = [variable.numpy() for variable in _list_variables(model)]
            if select_best_epoch(state.history, config.tolerance) is epoch:
                state.best_weights = model.get_weights()
            checkpoint.save(get_checkpoint_path(paths.model))

            reporter.end_epoch(epoch)
            if after_epoch:
                after_epoch(epoch)
            if model.stop_training:
                break
        reporter.end_training(state.history[-1])

    model.set_weights(state.best_weights)
    best = select_best_epoch(state.history, config.tolerance)
    task.save_model(model, paths.model, best)
    delete_checkpoint(paths.model)
    _warn_if_constant_classifier(model, task.validation_batch)

    network = NetworkSummary.from_graph(import_declared_graph(read_keras_file(paths.model)), task.network_name)
    result = TrainingResult(paths.model, task.recipe, tuple(task.sources), network, tuple(state.history), best)
    if len(state.history) < len(epoch_steps):
        result.stopped_after_samples = epoch_steps[len(state.history)].start * config.batch_size
    return result


@contextmanager
def configure_tensorflow(is_custom_network: bool = False) -> Iterator[None]:
    """Make TensorFlow quiet and deterministic. On exit, restore it and the global random states."""
    from tensorflow.python.framework import config  # the public API can enable determinism, but not disable it

    # An operation that uses every core waits for the core that runs the data loader. That slows the small built-in
    # networks. Custom networks are usually so much larger that the loader's time is negligible.
    has_thread_limit = tf.config.threading.get_intra_op_parallelism_threads() or "TF_NUM_INTRAOP_THREADS" in os.environ
    if not (is_custom_network or has_thread_limit):
        with suppress(RuntimeError):  # the caller has already initialized TensorFlow
            tf.config.threading.set_intra_op_parallelism_threads(max(1, get_cpu_count() - 1))
    with ExitStack() as cleanup, suppress_logger("tensorflow"):
        cleanup.callback(random.setstate, random.getstate())
        cleanup.callback(np.random.set_state, np.random.get_state())
        if not config.is_op_determinism_enabled():
            cleanup.callback(config.disable_op_determinism)
        config.enable_op_determinism()
        yield


def has_learning_rate_callback(callbacks: Sequence[object]) -> bool:
    """Return whether a callback sets the learning rate, replacing the cosine schedule. Raise for a non-callback."""
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise CloningError(f"`callbacks` must be Keras callbacks, and {callback!r} is not one")
    scheduler_classes = keras.callbacks.LearningRateScheduler | keras.callbacks.ReduceLROnPlateau
    return any(isinstance(callback, scheduler_classes) for callback in callbacks)


def _compile_model(task: Task, callbacks: Sequence[keras.callbacks.Callback]) -> keras.Model:
    config = task.trainer_config
    learning_rate = config.learning_rate
    if not has_learning_rate_callback(callbacks) and config.cosine_decay:
        learning_rate = create_cosine_schedule(learning_rate, config.step_count)
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    logger.info("Training on %s.", ", ".join(device.name.removeprefix("/device:") for device in devices))
    random.seed(config.seed)  # Keras draws each layer's seed from this generator
    np.random.seed(config.seed)
    strategy = tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()
    with strategy.scope():
        model, loss = task.build_model()
        optimizer = create_optimizer(config.optimizer, learning_rate, config.weight_decay)
        # Keras cannot run several steps per execution across devices, and a callback expects an event for every step.
        steps_per_execution = 1 if tf.distribute.has_strategy() or callbacks else _STEPS_PER_EXECUTION
        model.compile(optimizer, loss, steps_per_execution=steps_per_execution, jit_compile=False)
        optimizer.build(model.trainable_variables)
    return model


def _list_variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]


def _restore_checkpoint(model: keras.Model, checkpoint: Checkpoint) -> Checkpoint:
    """Load the variables of `checkpoint` into `model` and its optimizer. Return it in the current format."""
    state = checkpoint.state
    # The best weights pass through the model, which supplies any that an older format lacks.
    _assign_variables(model.weights, state.best_weights, checkpoint.format_version)
    best_weights = model.get_weights()
    _assign_variables(_list_variables(model), state.variables, checkpoint.format_version)
    return replace(checkpoint, format_version=FORMAT_VERSION, state=replace(state, best_weights=best_weights))


def _assign_variables(variables: list[keras.Variable], values: list[np.ndarray], format_version: int) -> None:
    variables, values = migrations.select_stored_variables(format_version, variables, values)
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in values]:
        raise CheckpointMismatchError(
            "the checkpoint has the weights of another network; use that network, or train without `resume=True`",
            ["network"],
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _run_epoch(
    task: Task, model: keras.Model, loader: DataLoader, reporter: ProgressReporter, number: int, steps: range
) -> EpochMetrics:
    """Train on the batches of `steps`, then validate."""
    config = task.trainer_config
    start_time = time.perf_counter()
    reporter.begin_epoch(number)
    task.prepare_epoch(model, np.random.default_rng([config.seed, number, 1]))
    with loader.open_dataset(steps) as dataset:
        fit_result = model.fit(dataset, verbose=0, shuffle=False, callbacks=[reporter.create_batch_callback(steps)])
    loss = float(fit_result.history["loss"][0])
    if not math.isfinite(loss):
        raise DivergenceError(f"training diverged: the loss of epoch {number} is {loss}; lower `learning_rate`")
    update_batch_norm_statistics(model, loader.get_inputs, steps, config.batch_size)

    validation_loss = _compute_validation_loss(model, task.validation_batch)
    validation = task.evaluate_model(model)
    if not isinstance(validation, ValidationScores):
        validation = ValidationScores(validation)
    return EpochMetrics(
        number=number,
        loss=loss,
        seconds=time.perf_counter() - start_time,
        scores={name: float(value) for name, value in validation.scores.items()},
        validation_loss=validation_loss,
        segment_costs=[float(cost) for cost in validation.segment_costs],
    )


def _compute_validation_loss(model: keras.Model, batch: Batch | None) -> float | None:
    """Return the mean loss, or None if it is not finite. It runs eagerly: tracing would take longer than the batch."""
    if batch is None:
        return None
    total_loss = 0.0
    for inputs, targets in _split_batch(batch):
        outputs = model(inputs, training=False)
        total_loss += len(inputs) * float(model.compute_loss(inputs, targets, outputs, training=False))
    return total_loss / len(batch[0]) if math.isfinite(total_loss) else None


def _warn_if_constant_classifier(model: keras.Model, batch: Batch | None) -> None:
    if batch is None or not isinstance(model.loss, keras.losses.CategoricalCrossentropy):
        return
    predicted_classes = set()
    for inputs, _ in _split_batch(batch):
        predicted_classes.update(np.argmax(model(inputs, training=False), axis=1).tolist())
        if len(predicted_classes) > 1:
            return
    _, targets = batch
    if len(np.unique(targets.argmax(axis=1))) > 1:
        logger.warning(
            "The saved model is constant: it predicts one class for all %d validation samples.", len(targets)
        )


def _split_batch(batch: Batch) -> Iterator[Batch]:
    """Yield float32 slices of `_VALIDATION_BATCH_SIZE` samples."""
    inputs, targets = batch
    for start in range(0, len(inputs), _VALIDATION_BATCH_SIZE):
        rows = slice(start, start + _VALIDATION_BATCH_SIZE)
        yield inputs[rows].astype(np.float32), targets[rows].astype(np.float32)
