"""Expands the models, directories and archives that are passed to `evaluate` into uniquely named submissions."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cloning.errors import CloningError
from cloning.evaluation.submissions.discovery import discover_submissions
from cloning.evaluation.submissions.layout import find_submission_root
from cloning.evaluation.submissions.names import ALL_ARCHIVE_SUFFIXES, has_suffix, strip_suffixes
from cloning.evaluation.submissions.submission import Submission
from cloning.models.options import ModelLoadOptions
from cloning.models.steering_model import ModelSource
from cloning.skipped import report_skipped


def collect_submissions(
    models: Sequence[ModelSource], workspace: Path, excluded_paths: Sequence[Path] = ()
) -> list[Submission]:
    """Return the submissions in `models`. A repeated path counts once, and in-memory models of one name are numbered.

    `workspace` is a temporary directory for extracted files, which must exist until the models have been loaded.
    """
    if not models:
        raise CloningError("there is no model to evaluate")
    submissions: dict[str, Submission] = {}
    for number, model in enumerate(models, 1):
        if not isinstance(model, str | Path):
            label = f"{model.name} ({number})" if model.name in submissions else model.name
            submissions[label] = Submission(model=model, label=label)
        elif os.path.isdir(model) or (has_suffix(str(model), ALL_ARCHIVE_SUFFIXES) and os.path.isfile(model)):
            for submission in _expand_directory(Path(model), workspace, excluded_paths):
                submissions[str(submission.path)] = submission
        else:
            path = str(model)
            options = ModelLoadOptions(repository=find_submission_root(Path(model)))
            submissions[path] = Submission(model=model, label=path, path=path, load_options=options)
    return _assign_names(list(submissions.values()))


def shorten_paths(paths: Sequence[str], roots: Sequence[Path | None] = ()) -> list[str]:
    """Drop the common directories of `paths`, then retain each path's root and enough components to be unique."""
    if len(paths) < 2:
        return list(paths)
    all_parts = [Path(os.path.abspath(path)).parts for path in paths]
    common_length = _count_common_directories(all_parts)
    prefix_counts = Counter(parts[:length] for parts in all_parts for length in range(1, len(parts) + 1))
    short_paths = []
    for parts, root in zip(all_parts, roots or [None] * len(paths), strict=True):
        root_length = len(Path(os.path.abspath(root)).parts) if root else 0
        length = max(common_length + 1, root_length)
        while length < len(parts) and prefix_counts[parts[:length]] > 1:
            length += 1
        repeats_parent = length > common_length + 1 and parts[length - 1] == strip_suffixes(parts[length - 2])
        if repeats_parent and prefix_counts[parts[: length - 1]] == 1:
            length -= 1  # s1.zip/s1 becomes s1.zip
        short_paths.append(Path(*parts[common_length:length]).as_posix())
    return short_paths


def _count_common_directories(all_parts: Sequence[tuple[str, ...]]) -> int:
    """Return the number of leading directory components that are equal in all paths."""
    common_length = 0
    for components in zip(*(parts[:-1] for parts in all_parts), strict=False):
        if len(set(components)) > 1:
            break
        common_length += 1
    return common_length


def _assign_names(submissions: Sequence[Submission]) -> list[Submission]:
    """Give each submission a unique name. If there are several, advice about load options includes that name."""
    paths = [submission.path for submission in submissions if submission.path]
    roots = [submission.root for submission in submissions if submission.path]
    short_paths = iter(shorten_paths(paths, roots))
    submissions_by_name: dict[str, Submission] = {}
    for number, submission in enumerate(submissions, 1):
        name = next(short_paths) if submission.path else submission.label
        if name in submissions_by_name:
            name = f"{name} ({number})"
        options = replace(submission.load_options, submission_name=name if len(submissions) > 1 else None)
        submissions_by_name[name] = replace(submission, name=name, label=submission.label or name, load_options=options)
    return list(submissions_by_name.values())


def _expand_directory(path: Path, workspace: Path, excluded_paths: Sequence[Path]) -> list[Submission]:
    discovered_submissions, skipped = discover_submissions(path, workspace, excluded_paths)
    report_skipped(path, skipped)
    return [
        Submission(
            model=discovered.model,
            path=str(discovered.label),
            root=discovered.root,
            error=discovered.error,
            load_options=ModelLoadOptions(repository=discovered.script_root),
            path_labels=discovered.path_labels,
        )
        for discovered in discovered_submissions
    ]
