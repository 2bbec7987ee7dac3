"""Input that a reader found and did not use, and the one function that reports it."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

logger = logging.getLogger(__name__)

_MAX_EXAMPLE_PATHS = 3
_MAX_EXAMPLE_LINES = 5


@dataclass(frozen=True)
class SkippedInput:
    """An unused file, row or label.

    Entries with the same `kind` and `reason` are reported together, so `reason` does not repeat `path`.
    """

    path: str
    reason: str
    kind: str = "file"  # a singular noun, such as "row", "image" or "label file"
    line: int | None = None  # 1-based, for an entry inside the file at `path`
    count: int = 1
    line_unit: str = "line"  # what `line` counts

    @classmethod
    def from_error(cls, path: str | Path, error: Exception, kind: str = "file") -> Self:
        """Use the error's message as the reason, without the `path` that it names."""
        reason = str(error).removeprefix(f"{path}: ").replace(f"{path} ", "it ", 1)
        return cls(str(path), reason, kind)


def report_skipped(source: str | Path, skipped: Iterable[SkippedInput]) -> None:
    """Log one warning for each reason. Reports and notebooks show the warnings of their call too."""
    for message in format_skipped(skipped):
        logger.warning("%s: skipped %s", source, message)


def format_skipped(skipped: Iterable[SkippedInput]) -> list[str]:
    """Return one message for each kind and reason, most frequent first, with a count and example locations."""
    groups: defaultdict[tuple[str, str], list[SkippedInput]] = defaultdict(list)
    for entry in skipped:
        groups[entry.kind, entry.reason].append(entry)
    messages = []
    for entries in sorted(groups.values(), key=count_skipped, reverse=True):
        first_entry = entries[0]
        locations = _format_paths(entries) if first_entry.line is None else _format_lines(entries)
        count_text = format_count(count_skipped(entries), first_entry.kind)
        messages.append(f"{count_text}: {first_entry.reason} ({locations})")
    return messages


def count_skipped(skipped: Iterable[SkippedInput], kind: str | None = None) -> int:
    """Count the items of one `kind`, or of every kind."""
    return sum(entry.count for entry in skipped if kind in (None, entry.kind))


def format_count(count: int, noun: str) -> str:
    """Return "1 row", "1,200 rows", "2 boxes" or "2 directories"."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("y"):
        return f"{count:,} {noun[:-1]}ies"
    suffix = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{suffix}"


def _format_paths(entries: Sequence[SkippedInput]) -> str:
    paths = list(dict.fromkeys(entry.path for entry in entries))
    examples = ", ".join(map(_shorten_path, paths[:_MAX_EXAMPLE_PATHS]))
    return examples + (", ..." if len(paths) > _MAX_EXAMPLE_PATHS else "")


def _format_lines(entries: Sequence[SkippedInput]) -> str:
    first_entry = entries[0]
    lines = [str(entry.line) for entry in entries[:_MAX_EXAMPLE_LINES] if entry.path == first_entry.path]
    examples = ", ".join(lines) + (", ..." if len(entries) > len(lines) else "")
    unit = f"{first_entry.line_unit}s" if len(entries) > 1 else first_entry.line_unit
    return f"{unit} {examples} of {_shorten_path(first_entry.path)}"


def _shorten_path(path: str) -> str:
    """Keep the last two components, since the message already names the source."""
    return os.path.join(*Path(path).parts[-2:] or ".")
