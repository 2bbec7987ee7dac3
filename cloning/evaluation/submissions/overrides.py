"""Assigns the load options of `evaluate` to submissions, by name, path or wildcard pattern."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cloning.errors import CloningError
from cloning.evaluation.submissions.submission import Submission
from cloning.models.errors import OptionAdvice
from cloning.models.options import ModelLoadOptions

_MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class LoadOverrides:
    """The public keywords of the same names. In `defaults`, `preprocess` and `layers` need a single submission."""

    defaults: ModelLoadOptions = field(default_factory=ModelLoadOptions)
    preprocess_for: Mapping[str, str] = field(default_factory=dict)
    layers_for: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


def apply_overrides(submissions: Sequence[Submission], overrides: LoadOverrides) -> list[Submission]:
    """Return `submissions` with the load options that `overrides` selects for each."""
    defaults = overrides.defaults
    if defaults.preprocess is not None:
        _require_single_submission(submissions, OptionAdvice("preprocess", "SPEC"))
    if defaults.layers:
        _require_single_submission(submissions, OptionAdvice("layers", "SPEC", "LAYER"))

    preprocess_by_name = _match_overrides(submissions, overrides.preprocess_for, "preprocess_for")
    layers_by_name = _match_overrides(submissions, overrides.layers_for, "layers_for")
    if preprocess_by_name and defaults.preprocess is not None:
        raise CloningError(f"both `preprocess` and `preprocess_for` apply to {submissions[0].name}; set only one")
    if layers_by_name and defaults.layers:
        raise CloningError(f"both `layers` and `layers_for` apply to {submissions[0].name}; set only one")

    updated_submissions = []
    for submission in submissions:
        options = replace(
            submission.load_options,
            preprocess=preprocess_by_name.get(submission.name, defaults.preprocess),
            layers=layers_by_name.get(submission.name, defaults.layers),
            frame_shape=defaults.frame_shape,
        )
        updated_submissions.append(replace(submission, load_options=options))
    return updated_submissions


def _require_single_submission(submissions: Sequence[Submission], advice: OptionAdvice) -> None:
    """Raise if the option of `advice`, which names no submission, is ambiguous."""
    if len(submissions) > 1:
        raise CloningError(
            f"`{advice.option}` does not specify which of the {len(submissions)} models it applies to; "
            f"use {advice.format('NAME')}, where NAME is '*' for all or one of {_format_names(submissions)}"
        )


def _match_overrides[Value](
    submissions: Sequence[Submission], values_by_key: Mapping[str, Value], parameter_name: str
) -> dict[str, Value]:
    """Return the values by submission name. An exact name or path has priority over a wildcard pattern."""
    exact_values: dict[str, Value] = {}
    pattern_values: dict[str, Value] = {}
    for key, value in values_by_key.items():
        exact_names = _find_exact_matches(submissions, key)
        names = exact_names or [
            submission.name for submission in submissions if fnmatch.fnmatchcase(submission.name, key)
        ]
        if not names:
            raise CloningError(
                f"`{parameter_name}[{key!r}]` matches no model; the names are {_format_names(submissions)}"
            )
        values_by_name = exact_values if exact_names else pattern_values
        for name in names:
            if values_by_name.setdefault(name, value) != value:
                raise CloningError(f"`{parameter_name}` assigns two different values to {name}; expected one")
    return pattern_values | exact_values


def _find_exact_matches(submissions: Sequence[Submission], key: str) -> list[str]:
    """Return the name that equals `key`, or else the names of the submissions at the path `key`."""
    if any(submission.name == key for submission in submissions):
        return [key]
    return [submission.name for submission in submissions if _is_path_match(submission, key)]


def _is_path_match(submission: Submission, key: str) -> bool:
    """Return whether `key` is the model's path or its student's directory. Unlike names, these are run-independent."""
    if not submission.path:
        return False
    if os.path.abspath(key) == os.path.abspath(submission.path):
        return True
    root = submission.root or Path(submission.path).parent
    key_parts = Path(key).parts
    return bool(key_parts) and root.parts[-len(key_parts) :] == key_parts


def _format_names(submissions: Sequence[Submission]) -> str:
    names = ", ".join(submission.name for submission in submissions[:_MAX_LISTED_NAMES])
    return names + (", ..." if len(submissions) > _MAX_LISTED_NAMES else "")
