"""Feeds a task's batches to Keras."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from cloning.models.backend import tf
from cloning.training.task import Batch

_PREFETCH_BATCH_COUNT = 8


class DataLoader:
    """Samples batches in order on one background thread. More threads would only contend for the GIL.

    Each batch has its own generator, seeded by `seed` and its step index, so resuming does not change the batches.

    This is not a `keras.utils.PyDataset`, which Keras wraps in `tf.data.Dataset.from_generator`. That makes malloc
    return freed memory to the system immediately, for the rest of the process.
    """

    def __init__(self, sample_batch: Callable[[np.random.Generator], Batch], seed: int) -> None:
        self._sample_batch = sample_batch
        self._seed = seed
        self._first_error: Exception | None = None
        self._example_batch = self._get_batch(0)

    @contextmanager
    def open_dataset(self, steps: range) -> "Iterator[tf.data.Dataset]":
        """Yield the batches of `steps`. An error from `sample_batch` is raised without TensorFlow's wrapper."""
        dataset = tf.data.Dataset.range(steps.start, steps.stop).map(self._load_tensors).prefetch(_PREFETCH_BATCH_COUNT)
        # The autotuner sleeps with exponential backoff, and the end of an epoch would block until it wakes.
        options = tf.data.Options()
        options.autotune.enabled = False
        try:
            yield dataset.with_options(options)
        except tf.errors.OpError as error:
            raise self._first_error or error from None

    def get_inputs(self, step: int) -> np.ndarray:
        inputs, _ = self._get_batch(step)
        return inputs

    def _load_tensors(self, step: "tf.Tensor") -> "tuple[tf.Tensor, ...]":
        examples = self._example_batch
        tensors = tf.numpy_function(self._get_batch, [step], [example.dtype for example in examples])
        return tuple(tf.ensure_shape(tensor, example.shape) for tensor, example in zip(tensors, examples, strict=True))

    def _get_batch(self, step: int) -> Batch:
        try:
            return self._sample_batch(np.random.default_rng([self._seed, int(step)]))
        except Exception as error:
            self._first_error = self._first_error or error
            raise
