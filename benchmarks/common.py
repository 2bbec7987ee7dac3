"""Argument parsing, Markdown tables and timing, for all benchmarks."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
EXAMPLE_NETWORK = f"{REPOSITORY_ROOT / 'examples' / 'model.py'}:build"
SEEDS = range(3)


def create_parser(description: str | None, *path_flags: str) -> argparse.ArgumentParser:
    """Return a parser in which each of `path_flags` is a required path."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in path_flags:
        parser.add_argument(flag, type=parse_absolute_path, required=True)
    return parser


def parse_absolute_path(text: str) -> Path:
    """Return an absolute path. Symbolic links are kept, since a virtual environment's Python is one."""
    return Path(text).absolute()


def print_header(*column_names: str) -> None:
    """Start a Markdown table, with every column but the first aligned right."""
    print()
    print_row(*column_names)
    print("|---|" + "--:|" * (len(column_names) - 1))


def print_row(*cells: object) -> None:
    """Print a table row at once, since the next may take minutes. Floats get two decimals."""
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def measure_seconds[**Parameters](
    function: Callable[Parameters, object], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> float:
    """Return the wall time of one call."""
    start_s = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_s
