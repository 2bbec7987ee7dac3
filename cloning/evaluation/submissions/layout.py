"""Decides whether a directory is a group of submissions or one repository.

An ambiguous directory is classified as a group. A false group only adds a row, while a false repository drops students
and pairs their models with another student's drive script.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cloning.evaluation.submissions import names
from cloning.evaluation.submissions.tree import MAX_DEPTH, Directory, File
from cloning.models.importers.drive_scripts.sources import find_drive_scripts, find_repository_root, read_source

_TRAINING_SCRIPTS = ("model.py", "train.py", "clone.py")
_LOAD_CALL = re.compile(r"""load\w*\(\s*r?['"]([^'"\n]+)['"]""")


def is_group(directory: Directory, is_top_level: bool) -> bool:
    """Return whether `directory` contains several students' submissions.

    `is_top_level` is true for the path that the caller passed, and for the only directory in an archive at that path.
    """
    entries: list[File | Directory] = [*directory.files, *directory.children]
    lms_owners = {entry.owner for entry in entries if names.is_lms_name(entry.name)}
    if len(lms_owners) > (0 if is_top_level else 1):
        return True
    if any(_contains_students(child) for child in directory.children if not child.owner):
        return True
    is_top_level = is_top_level or names.is_group_name(directory.stem)
    if directory.scripts:
        return _is_group_with_script(directory, is_top_level)

    students = [child for child in directory.children if child.owner]
    model_owners = {file.owner for file in directory.files if file.is_model} - {""}
    if any(map(has_model, students)) or len(model_owners) > 1 or _has_numbered_students(directory):
        return True
    if names.is_group_name(directory.stem) and _list_student_candidates(directory):
        return True
    if any(not file.owner for file in directory.subtree.models):
        # Without a script that selects a model, all the models are graded.
        return is_top_level and len(directory.subtree.models) > 1
    document_owners = {file.owner for file in directory.files if is_document(file)} - {""}
    owners = document_owners | {file.owner for file in directory.subtree.models}
    return len(owners) > 1 or any(map(_is_incomplete_submission, students))


def has_model(directory: Directory) -> bool:
    """Return whether `directory` contains a model. An unreadable archive counts, since it may contain one."""
    if directory.subtree.models or (directory.is_archive and directory.error):
        return True
    return any(map(has_model, directory.subtree.archives))


def is_document(file: File) -> bool:
    return names.has_suffix(file.name, names.DOCUMENT_SUFFIXES)


def list_loose_scripts(directory: Directory) -> list[File]:
    """Return the drive scripts that are directly in `directory`."""
    scripts = set(directory.scripts)
    return [file for file in directory.files if Path(os.path.abspath(file.path)) in scripts]


def find_loaded_models(models: Sequence[File], scripts: Iterable[Path]) -> list[File]:
    """Return the models that the scripts load by a literal path, matching as many trailing components as possible."""
    loaded_models: set[File] = set()
    for literal in set(_LOAD_CALL.findall(_read_code(scripts))):
        expected_parts = tuple(re.split(r"[/\\]+", literal))
        for length in range(min(len(expected_parts), MAX_DEPTH), 0, -1):
            matches = [model for model in models if model.path.parts[-length:] == expected_parts[-length:]]
            if matches:
                loaded_models.update(select_shallowest(matches))
                break
    return [model for model in models if model in loaded_models]


def select_shallowest(files: Sequence[File]) -> list[File]:
    depth = min((len(file.label.parts) for file in files), default=0)
    return [file for file in files if len(file.label.parts) == depth]


def find_submission_root(model: Path) -> Path | None:
    """For a model file in a git clone of a whole class, return its student's directory; otherwise return None."""
    repository = find_repository_root(model)
    root = None
    for path in reversed(Path(os.path.abspath(model)).parents):
        if repository in path.parents and names.parse_owner(path.name):
            siblings = (sibling for sibling in path.parent.glob("*/") if sibling != path)
            if any(names.parse_owner(sibling.name) and _has_model_and_script(sibling) for sibling in siblings):
                root = path
    return root


def _has_model_and_script(path: Path) -> bool:
    if not find_drive_scripts(path / "model", path):
        return False
    return any(names.has_suffix(file.name, names.ALL_MODEL_SUFFIXES) for file in path.glob("*"))


def _is_group_with_script(directory: Directory, is_top_level: bool) -> bool:
    """Return whether the script is a teacher's, and not that of one repository with several models."""
    children = [child for child in directory.children if child.owner]
    students = [child for child in children if has_model(child)]
    independent_count = sum(map(_is_independent, children))
    if directory.is_git_clone and not is_top_level:
        return independent_count > 1
    model_owners = {file.owner for file in directory.files if file.is_model}
    script_owners = {file.owner for file in list_loose_scripts(directory)}
    if independent_count or len((model_owners & script_owners) - {""}) > 1:
        return True

    # A script that loads foo/model.h5 shows that foo is a part of its repository.
    code = _read_code(directory.scripts)
    if any(re.search(rf"""['"/\\]{re.escape(student.name)}[/\\]""", code) for student in students):
        return False
    if len(students) > 1 or _has_numbered_students(directory):
        return True
    owners = {entry.owner for entry in _list_student_candidates(directory)}
    if names.is_group_name(directory.stem):
        return bool(students) or len(owners | model_owners) > 1
    if not is_top_level or directory.is_git_clone or any(file.name in _TRAINING_SCRIPTS for file in directory.files):
        return False

    if students:
        return bool(model_owners) or any(map(_is_incomplete_submission, children))
    if any(model.owner for model in find_loaded_models(directory.subtree.models, directory.scripts)):
        return False
    return len(model_owners - {""}) > 1


def _list_student_candidates(directory: Directory) -> list[File | Directory]:
    """Return the entries that have an owner in their name, and content that a student could submit."""
    files = [file for file in directory.files if file.owner and (file.is_model or is_document(file))]
    children = [child for child in directory.children if child.owner]
    return [*files, *(child for child in children if has_model(child) or _is_incomplete_submission(child))]


def _has_numbered_students(directory: Directory) -> bool:
    """Return whether names differ only in a number, as s1.h5 and s2.pdf do. Files of one type may be versions."""
    entries_by_pattern: defaultdict[str, list[File | Directory]] = defaultdict(list)
    for entry in _list_student_candidates(directory):
        entries_by_pattern[re.sub(r"\d+", "0", entry.owner)].append(entry)
    for entries in entries_by_pattern.values():
        suffixes = {entry.label.suffix if isinstance(entry, File) else None for entry in entries}
        if len({entry.owner for entry in entries}) > 1 and (len(suffixes) > 1 or None in suffixes):
            return True
    return False


def _read_code(scripts: Iterable[Path]) -> str:
    """Return the concatenated source of `scripts`, without comments."""
    return re.sub("#.*", "", "\n".join(map(read_source, scripts)))


def _is_independent(directory: Directory) -> bool:
    """Return whether `directory` is a complete repository or a group, so that a script above it is not its script."""
    if names.is_group_name(directory.stem) or _has_numbered_students(directory):
        return True
    if not has_model(directory):
        return False
    if directory.scripts or directory.is_git_clone:
        return True
    owners = {entry.owner for entry in _list_student_candidates(directory)}
    return len(owners) > 1 or any(_is_independent(child) for child in directory.children if has_model(child))


def _contains_students(directory: Directory) -> bool:
    """Return whether a generically named directory contains students.

    `project3/` may contain a class, but `models/` does only if several students have a script there.
    """
    is_storage = names.is_storage_name(directory.stem)
    if is_storage and directory.is_archive:
        return False
    students = [child for child in directory.children if child.owner and has_model(child)]
    if is_storage:
        return sum(bool(student.scripts) for student in students) > 1
    if directory.scripts:
        return is_group(directory, is_top_level=False)
    return len(students) > 1 or any(_contains_students(child) for child in directory.children if not child.owner)


def _is_incomplete_submission(directory: Directory) -> bool:
    """Return whether `directory` has no model and is empty or contains documents or code, not images or logs."""
    files = directory.subtree.files
    if has_model(directory):
        return False
    return not files or any(is_document(file) or file.name.endswith(".py") for file in files)
