"""The entry point: run one command, print its result, and convert errors to one line and an exit status."""

import argparse
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import override

from cloning.cli.parser import EXIT_INVALID_INPUT, build_parser, print_error
from cloning.cli.signals import treat_termination_as_interrupt
from cloning.cli.translation import FlagTranslator
from cloning.errors import CloningError
from cloning.process.logs import capture_warnings
from cloning.process.messages import use_message_formatter
from cloning.results import Result, format_json

EXIT_SUCCESS = 0
EXIT_NEGATIVE_RESULT = 1
EXIT_INTERRUPTED = 130


class _TranslatingFormatter(logging.Formatter):
    """A log formatter that replaces parameter names with flags."""

    def __init__(self, translator: FlagTranslator) -> None:
        super().__init__()
        self._translator = translator

    @override
    def format(self, record: logging.LogRecord) -> str:
        return self._translator.translate_message(super().format(record))


def main(argv: Sequence[str] | None = None, program: str | None = None) -> int:
    """Run the command in `argv` and return its exit status. `program` is its name in usage lines."""
    argv = sys.argv[1:] if argv is None else argv
    _escape_unencodable_output()
    parser = build_parser(program)
    args = parser.parse_args(argv)
    translator = FlagTranslator(args.parser, parser.walk_parsers())
    translator.protect_user_text(argv)
    _configure_logging(translator)
    _configure_libraries()
    try:
        return _run_command(args, translator)
    except BrokenPipeError:
        # A reader such as `head` closed the pipe. Without this, Python reports the error again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_SUCCESS
    except CloningError as error:
        print_error(translator.translate_message(str(error)))
        return EXIT_INVALID_INPUT
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return EXIT_INVALID_INPUT
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may have been closed
            print("\ninterrupted", file=sys.stderr)
        return EXIT_INTERRUPTED


def _run_command(args: argparse.Namespace, translator: FlagTranslator) -> int:
    """Run the parsed command, print its result and return the exit status."""
    result = None
    with use_message_formatter(translator.translate_message):
        if args.command is None:
            args.parser.print_help()
        else:
            with treat_termination_as_interrupt(), capture_warnings():
                result = args.command.run(args)
        if result is not None:
            _print_result(result, args.json, translator)
    sys.stdout.flush()
    return EXIT_SUCCESS if result is None or result.ok else EXIT_NEGATIVE_RESULT


def _print_result(result: Result, as_json: bool, translator: FlagTranslator) -> None:
    if as_json:
        json_data = result.as_dict()
        translator.protect_user_text(json_data)
        print(format_json(json_data))
        return
    for line in result.format_lines():
        if "`" in line:  # rare, so most commands never build their JSON data
            translator.protect_user_text(result.as_dict())
        print(translator.translate_message(line))


def _escape_unencodable_output() -> None:
    """Escape what stdout cannot encode. On Windows, redirected output uses a code page that lacks most scripts."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _configure_logging(translator: FlagTranslator) -> None:
    """Send log messages to stderr, so that stdout holds only the result."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_TranslatingFormatter(translator))
    logger = logging.getLogger("cloning")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _configure_libraries() -> None:
    """Make the permanent, process-wide changes that the Python API must not make."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # a corrupt image is already reported as a CloningError
    warnings.filterwarnings("ignore", module=r"PIL\.")  # corrupt metadata, and a size limit above `MAX_PIXELS`
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # by default, TensorFlow reserves all GPU memory
