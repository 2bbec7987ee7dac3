"""Reports a run's progress to the terminal, TensorBoard and the caller's Keras callbacks."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from tqdm import tqdm

from cloning.models.backend import keras, tf
from cloning.training.state import EpochMetrics

logger = logging.getLogger(__name__)

_UNLOGGED_SCORES = ("cost", "distance_m", "lane_places")


class ProgressReporter:
    """A context manager that displays a progress bar, and presents the epochs to `callbacks` as a single run.

    The trainer calls `model.fit` once for each epoch, so Keras itself would begin and end a run each time.
    """

    def __init__(
        self,
        model: keras.Model,
        callbacks: Sequence[keras.callbacks.Callback],
        epoch_steps: Sequence[range],
        completed_epoch_count: int,
        tensorboard_directory: Path | None,
    ) -> None:
        self._epoch_steps = epoch_steps
        self._callbacks = keras.callbacks.CallbackList(
            list(callbacks), model=model, epochs=len(epoch_steps), steps=len(epoch_steps[0]), verbose=0
        )
        self._summary_writer = tensorboard_directory and tf.summary.create_file_writer(str(tensorboard_directory))
        self._progress_bar = tqdm(
            desc="training",
            total=epoch_steps[-1].stop,
            initial=sum(map(len, epoch_steps[:completed_epoch_count])),
            leave=False,
            disable=None,
            smoothing=0.02,
            bar_format="{desc} {percentage:3.0f}% |{bar}| {remaining} left",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._progress_bar.close()

    def begin_training(self) -> None:
        self._callbacks.on_train_begin()

    def begin_epoch(self, number: int) -> None:
        self._callbacks.on_epoch_begin(number - 1)

    def create_batch_callback(self, steps: range) -> keras.callbacks.Callback:
        """Return the callback for the `model.fit` that runs `steps`. It forwards only the batch events."""

        def end_batch(batch_index: int, logs: dict[str, float]) -> None:
            self._set_completed_steps(steps.start + batch_index + 1)
            self._callbacks.on_train_batch_end(batch_index, logs)

        return keras.callbacks.LambdaCallback(
            on_train_batch_begin=self._callbacks.on_train_batch_begin,
            on_train_batch_end=end_batch,
            on_train_end=lambda _: self._set_completed_steps(steps.stop),
        )

    def end_epoch(self, epoch: EpochMetrics) -> None:
        self._log_epoch(epoch)
        if self._summary_writer:
            with self._summary_writer.as_default(step=epoch.number):
                for name, value in _create_keras_logs(epoch).items():
                    tf.summary.scalar(name, value)
            self._summary_writer.flush()
        self._callbacks.on_epoch_end(epoch.number - 1, _create_keras_logs(epoch))

    def end_training(self, last_epoch: EpochMetrics) -> None:
        self._callbacks.on_train_end(_create_keras_logs(last_epoch))

    def _set_completed_steps(self, step_count: int) -> None:
        self._progress_bar.update(step_count - self._progress_bar.n)

    def _log_epoch(self, epoch: EpochMetrics) -> None:
        metrics = "  ".join(
            f"{name.replace('spoilt', 'augmented').replace('_', ' ')} {value:.4g}"
            for name, value in _create_keras_logs(epoch).items()
            if name not in _UNLOGGED_SCORES
        )
        epoch_count = len(self._epoch_steps)
        remaining_time = tqdm.format_interval(epoch.seconds * (epoch_count - epoch.number))
        with tqdm.external_write_mode(sys.stderr):
            logger.info("epoch %d/%d  %s  (%s left)", epoch.number, epoch_count, metrics, remaining_time)


def _create_keras_logs(epoch: EpochMetrics) -> dict[str, float]:
    """Return the epoch's metrics under the names that Keras callbacks monitor."""
    logs = {"loss": epoch.loss}
    if epoch.validation_loss is not None:
        logs["val_loss"] = epoch.validation_loss
    return logs | epoch.scores
