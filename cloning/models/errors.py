"""Errors from loading a model, and the advice that they give about its options."""

import itertools
from dataclasses import dataclass
from typing import Literal

from cloning.errors import CloningError

# What Python, NumPy and h5py raise on data that does not have the expected structure.
MALFORMED_DATA_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError)
_MAX_SUMMARY_LENGTH = 300


@dataclass(frozen=True)
class OptionAdvice:
    """A load option that a message tells the user to set."""

    option: Literal["preprocess", "layers"] = "preprocess"
    spec: str | None = None  # the suggested value; None names the option alone
    layer_name: str | None = None  # the layer that `spec` replaces, for the option "layers"

    def format(self, submission_name: str | None = None) -> str:
        """Return the option in backticks. With `submission_name`, use the form that applies to one of many models."""
        target = self.option if submission_name is None else f"{self.option}_for[{submission_name!r}]"
        if self.spec is None:
            return f"`{target}`"
        value = self.spec if self.layer_name is None else {self.layer_name: self.spec}
        return f"`{target}={value!r}`"


class ModelLoadError(CloningError):
    """A model that cannot be loaded with the requested options. The message is the concatenation of `parts`."""

    def __init__(self, *parts: str | OptionAdvice) -> None:
        super().__init__(*parts)
        self.parts = parts
        self.submission_name: str | None = None  # set from `ModelLoadOptions` by the loader

    @property
    def advice(self) -> list[OptionAdvice]:
        """The options that the message suggests, in order."""
        return [part for part in self.parts if isinstance(part, OptionAdvice)]

    @property
    def problem(self) -> str:
        """The message without its fix, which begins at the first part that starts with a semicolon."""
        parts = itertools.takewhile(lambda part: not part.startswith(";"), self._format_parts())
        return "".join(parts)

    def __str__(self) -> str:
        return "".join(self._format_parts())

    def _format_parts(self) -> list[str]:
        return [part if isinstance(part, str) else part.format(self.submission_name) for part in self.parts]


class InputShapeError(ModelLoadError):
    """The network does not accept an input of the requested shape."""


def summarize_error(error: Exception) -> str:
    """Return the message of `error` as one line of bounded length, since it may quote an untrusted file."""
    message = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return " ".join(message.split())[:_MAX_SUMMARY_LENGTH]
