"""Keras building blocks that the classifier and the detector share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cloning.models.backend import keras, tf


def add_batch_norm_relu(x: keras.KerasTensor) -> keras.KerasTensor:
    """Apply batch normalization and then ReLU."""
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.95)(x))


@contextmanager
def use_fastest_precision() -> Iterator[None]:
    """Build layers with mixed bfloat16 if the CPU supports it natively. Emulated, it is ten times slower."""
    cpu_info = Path("/proc/cpuinfo")
    has_native_bfloat16 = cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()
    use_bfloat16 = has_native_bfloat16 and not tf.config.list_physical_devices("GPU")
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if use_bfloat16 else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)
