"""Base classes for the results of public functions: text, JSON, an HTML report and notebook display."""

import json
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

from cloning.arguments import validate_arguments
from cloning.process.logs import get_captured_warnings
from cloning.process.messages import format_message

# The JSON keys whose strings are messages. Other strings are data, such as file names, and are never rewritten.
MESSAGE_KEYS = frozenset({"text", "error", "notes", "advice", "findings", "doubts", "reason", "not_replayed"})


class ReportPage(Protocol):
    """The methods of `report.page.Page` that results call. That module is in a higher layer."""

    def add_warnings(self, warnings: Iterable[str], /) -> None: ...

    def write(self, path: str | Path, keep_previous: bool, /) -> None: ...

    def save_figures(self, directory: Path, /) -> list[Path]: ...

    def to_html_fragment(self) -> str: ...


class Result:
    """The return value of a public function, which its command prints."""

    @property
    def ok(self) -> bool:
        """False if the function completed with a negative outcome, as when a model leaves the road."""
        return True

    def format_lines(self) -> Iterable[str]:
        """Return the lines that the command prints."""
        raise NotImplementedError

    def as_dict(self) -> Any:
        """Return the command's JSON output. Its keys are a public format, so subclasses write them as literals."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(self.format_lines())


class ReportResult(Result):
    """A result that also has an HTML report."""

    _warnings: list[str]  # logged by the call that created the result

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        # Subclasses are dataclasses, whose generated `__init__` does not call this class's.
        result = super().__new__(cls)
        result._warnings = get_captured_warnings()
        return result

    def build_page(self) -> ReportPage:
        """Return a new page with the result's tables and charts."""
        raise NotImplementedError

    @cached_property
    def _page(self) -> ReportPage:
        page = self.build_page()
        page.add_warnings([format_message(warning) for warning in self._warnings])
        return page

    @validate_arguments
    def save_report(self, path: str | Path, keep_previous: bool = False) -> None:
        """Write the report as one HTML file. With `keep_previous`, an existing file is renamed, not overwritten."""
        self._page.write(path, keep_previous)

    @validate_arguments
    def save_figures(self, folder: str | Path) -> list[Path]:
        """Write each chart and gallery of the report as a PNG file in the directory `folder`, and return the paths."""
        return self._page.save_figures(Path(folder))

    def save_report_if_requested(self, path: str | Path | None) -> Self:
        """Write the report if `path` is set, and return this result."""
        if path:
            self.save_report(path)
        return self

    def _repr_html_(self) -> str:
        return self._page.to_html_fragment()


def format_json(value: object) -> str:
    """Serialize `value` as indented JSON, with paths as strings and messages passed through `format_message`."""
    return json.dumps(_format_messages(value), indent=2, allow_nan=False, default=os.fspath)


def _format_messages(value: object, is_message: bool = False) -> object:
    if isinstance(value, dict):
        return {key: _format_messages(item, key in MESSAGE_KEYS) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_format_messages(item, is_message) for item in value]
    if is_message and isinstance(value, str):
        return format_message(value)
    return value
