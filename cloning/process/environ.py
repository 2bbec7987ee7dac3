"""Temporary environment variables, for libraries that read their configuration at import."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def override_environment(**variables: str) -> Iterator[None]:
    """Set `variables` inside the block, then restore their previous values."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


def disable_onednn() -> AbstractContextManager[None]:
    """Return a context in which to import TensorFlow for single images, on which oneDNN can be 300 times slower."""
    return override_environment(TF_ENABLE_ONEDNN_OPTS="0")
