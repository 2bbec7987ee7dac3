"""A hook through which an application rewrites the messages that go into reports and JSON.

Library messages name Python parameters in backticks. The command line installs a formatter that shows its flags.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type MessageFormatter = Callable[[str], str]

_active_formatter: ContextVar[MessageFormatter | None] = ContextVar("message_formatter", default=None)


@contextmanager
def use_message_formatter(formatter: MessageFormatter) -> Iterator[None]:
    """Make `format_message` apply `formatter` inside the block."""
    token = _active_formatter.set(formatter)
    try:
        yield
    finally:
        _active_formatter.reset(token)


def format_message(message: str) -> str:
    """Apply the active formatter to `message`, or return it unchanged if there is none."""
    formatter = _active_formatter.get()
    return message if formatter is None else formatter(message)
