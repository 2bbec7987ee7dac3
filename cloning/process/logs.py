"""Logging: the default handler, capture of warnings for reports, and suppression of other libraries' output."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_MAX_CAPTURED_WARNINGS = 50
_STDERR_DESCRIPTOR = 2


class _WarningCollector(logging.Handler):
    """A handler that stores distinct warning messages, in order of first occurrence."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if len(self.messages) < _MAX_CAPTURED_WARNINGS and message not in self.messages:
            self.messages.append(message)


_active_collector: ContextVar[_WarningCollector | None] = ContextVar("warning_collector", default=None)


def get_captured_warnings() -> list[str]:
    """Return the enclosing `capture_warnings` block's list, which keeps growing until the block exits."""
    collector = _active_collector.get()
    return [] if collector is None else collector.messages


@contextmanager
def capture_warnings() -> Iterator[None]:
    """Collect logged warnings so that a report can repeat them. Nested blocks share the outermost block's list."""
    if _active_collector.get() is not None:
        yield
        return
    logger = logging.getLogger("cloning")
    collector = _WarningCollector()
    token = _active_collector.set(collector)
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)
        _active_collector.reset(token)


@contextmanager
def enable_default_logging() -> Iterator[None]:
    """Send the package's INFO messages to stderr, unless the application has configured a logging handler."""
    logger = logging.getLogger("cloning")
    if logger.hasHandlers():
        yield
        return
    handler = logging.StreamHandler(sys.stderr)
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(previous_level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def suppress_logger(name: str) -> Iterator[None]:
    """Drop the records below ERROR from the logger `name`."""
    logger = logging.getLogger(name)
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    # Keras logs through absl, which installs a permanent root handler if the root logger has none.
    root_logger = logging.getLogger()
    null_handler = logging.NullHandler()
    root_logger.addHandler(null_handler)
    try:
        yield
    finally:
        root_logger.removeHandler(null_handler)
        logger.setLevel(previous_level)


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Redirect the stderr descriptor to the null device, for native code that logs before it reads its log level."""
    if sys.stderr is None:  # a Windows program with no console
        yield
        return
    sys.stderr.flush()
    saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    try:
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
        yield
    finally:
        os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
        os.close(saved_descriptor)
