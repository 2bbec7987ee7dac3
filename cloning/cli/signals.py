"""Conversion of termination signals to `KeyboardInterrupt`, so that a command can save its work and clean up."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_CTRL_CLOSE_EVENT = 2
_CLEANUP_TIMEOUT_S = 4.5  # Windows kills the process 5 s after its console closes


@contextmanager
def treat_termination_as_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` inside the block when the process is terminated or its terminal closes."""
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) == signal.SIG_DFL:  # under nohup, SIGHUP stays ignored
                    previous_handler = signal.signal(signal_number, _raise_interrupt)
                    cleanup.callback(signal.signal, signal_number, previous_handler)
            _install_console_handler(cleanup)
        yield


def _raise_interrupt(*_args: object) -> None:
    # A closing terminal sends two signals, and the second must not interrupt the cleanup.
    for signal_number in _TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) is _raise_interrupt:
            signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _install_console_handler(cleanup: ExitStack) -> None:
    """Raise SIGTERM when a Windows console closes, and block until `cleanup` exits.

    Windows kills the process as soon as the handler returns.
    """
    if sys.platform == "win32":
        import ctypes

        cleanup_finished = threading.Event()

        @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
        def handle_console_event(event: int) -> bool:
            if event != _CTRL_CLOSE_EVENT:
                return False
            signal.raise_signal(signal.SIGTERM)
            return cleanup_finished.wait(_CLEANUP_TIMEOUT_S)

        set_handler = ctypes.windll.kernel32.SetConsoleCtrlHandler
        set_handler(handle_console_event, True)
        cleanup.callback(set_handler, handle_console_event, False)
        cleanup.callback(cleanup_finished.set)
