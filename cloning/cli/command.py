"""The definition of a subcommand, and a result type for commands that format their own output."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, override

from cloning.results import Result


class Command(NamedTuple):
    """A subcommand. `run` calls the public function of the same name, and returns the result to print."""

    name: str
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], Result | None]


@dataclass(frozen=True)
class TextResult(Result):
    """A result with preformatted `text`, and with `json_data` for --json."""

    json_data: dict[str, Any]
    text: str

    @override
    def format_lines(self) -> list[str]:
        return [self.text]

    @override
    def as_dict(self) -> dict[str, Any]:
        return self.json_data
