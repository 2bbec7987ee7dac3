"""Turns a directory or an archive into submissions.

Every model file and archive becomes a submission, has an error, or is skipped with a reason.
"""

import hashlib
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cloning.errors import CloningError
from cloning.evaluation.submissions import layout, names
from cloning.evaluation.submissions.tree import Directory, File
from cloning.models.importers.drive_scripts.sources import find_drive_scripts
from cloning.models.importers.keras.reader import MODEL_SUFFIXES
from cloning.skipped import SkippedInput

MAX_MODELS_PER_SUBMISSION = 8
MAX_SUBMISSIONS = 5000
_MAX_LISTED_FILES = 3
_SIDECAR_SUFFIXES = (".py", ".json", ".spec", "preprocess.txt")  # read together with a model
# A loose file of these types is a roster, a report or a log more often than it is a student's only file.
_AUXILIARY_SUFFIXES = (
    *(".csv", ".tsv", ".xls", ".xlsx", ".ods", ".html", ".md", ".txt", ".json", ".yml", ".yaml", ".toml", ".ini"),
    *(".db", ".log", ".sh", ".spec", ".resume", ".png", ".jpg", ".jpeg", ".gif"),
)


@dataclass(frozen=True)
class DiscoveredSubmission:
    """A model file in a scanned directory, or the error that explains why a student has none."""

    label: Path  # the model or, with an `error`, the submitted file or directory
    root: Path  # the prefix of `label` that identifies the student
    model: Path | None = None
    script_root: Path | None = None  # no drive script outside it is read
    error: str | None = None
    path_labels: Mapping[str, str] = field(default_factory=dict)  # maps workspace paths to the submitted paths


def discover_submissions(
    path: Path, workspace: Path, excluded_paths: Iterable[Path] = ()
) -> tuple[list[DiscoveredSubmission], list[SkippedInput]]:
    """Return the submissions below `path` and the skipped entries. Archives are extracted below `workspace`.

    `excluded_paths` are the run's recordings and outputs, which are not submissions.
    """
    scanner = _SubmissionScanner(excluded_paths)
    submissions = scanner.scan_directory(Directory(path, path, workspace), is_top_level=True)
    return submissions, scanner.skipped


class _SubmissionScanner:
    """Walks a directory tree, and collects the entries that it does not use in `skipped`."""

    def __init__(self, excluded_paths: Iterable[Path]) -> None:
        self.skipped: list[SkippedInput] = []
        self._excluded_paths = {os.path.realpath(path) for path in excluded_paths}

    def scan_directory(self, directory: Directory, is_top_level: bool) -> list[DiscoveredSubmission]:
        """Scan `directory` as a group of students or, failing that, as one student's repository."""
        if directory.error:
            return [_create_failed_submission(directory.label, directory.error)]
        if layout.is_group(directory, is_top_level):
            skipped_count = len(self.skipped)
            if submissions := self._scan_group(directory, is_top_level):
                return submissions
            del self.skipped[skipped_count:]  # the repository's error lists these files
        return self._scan_repository(directory)

    def _record_skipped(self, label: Path, reason: str, kind: str) -> None:
        self.skipped.append(SkippedInput(str(label), reason, kind))

    def _scan_group(self, directory: Directory, is_top_level: bool) -> list[DiscoveredSubmission]:
        """Scan the loose files, subdirectories and archives of each student in `directory`."""
        files_by_owner = self._group_files_by_owner(directory)
        submissions_by_owner: defaultdict[str, list[DiscoveredSubmission]] = defaultdict(list)
        for owner, files in files_by_owner.items():
            submissions_by_owner[owner] += self._scan_loose_models(directory, files)

        has_teacher_files = bool(submissions_by_owner[""] or directory.scripts)
        children = [child for child in directory.children if self._is_student(child, has_teacher_files)]
        is_wrapper = is_top_level and directory.is_archive and len(children) == 1
        for child in sorted(children, key=lambda child: child.is_archive):
            previous = submissions_by_owner[child.owner]
            submissions_by_owner[child.owner] += self._scan_version(child, previous, is_wrapper)
            if sum(map(len, submissions_by_owner.values())) > MAX_SUBMISSIONS:
                raise CloningError(f"{directory.label} is over the limit of {MAX_SUBMISSIONS:,} submissions")

        for owner, files in files_by_owner.items():
            if not any(file.is_model for file in files):
                has_submission = bool(submissions_by_owner[owner])
                submissions_by_owner[owner] += self._scan_loose_documents(directory, files, has_submission)
        submissions = [submission for group in submissions_by_owner.values() for submission in group]
        self._record_unapplied_scripts(directory, submissions)
        return sorted(submissions, key=lambda submission: submission.label)

    def _group_files_by_owner(self, directory: Directory) -> dict[str, list[File]]:
        files_by_owner: defaultdict[str, list[File]] = defaultdict(list)
        for file in directory.files:
            if file.is_model or os.path.realpath(file.path) not in self._excluded_paths:
                files_by_owner[file.owner].append(file)
        return files_by_owner

    def _record_unapplied_scripts(self, directory: Directory, submissions: Sequence[DiscoveredSubmission]) -> None:
        if any(submission.model and not _find_scripts(submission) for submission in submissions):
            reason = "its directory has several submissions, so it is not applied to those that have no drive script"
            for script in layout.list_loose_scripts(directory):
                self._record_skipped(script.label, reason, "drive script")

    def _is_student(self, child: Directory, has_teacher_files: bool) -> bool:
        """Return false for a recording of the run, and for a directory of the teacher's, which is skipped."""
        is_recording = os.path.realpath(child.source) in self._excluded_paths
        if is_recording and (child.is_archive or not child.subtree.models):
            return False
        if has_teacher_files and not child.owner and not layout.has_model(child):
            self._record_skipped(
                child.label, "it has no model, and is not named after a student", _get_entry_kind(child)
            )
            return False
        return True

    def _scan_version(
        self, child: Directory, previous: Sequence[DiscoveredSubmission], is_top_level: bool
    ) -> list[DiscoveredSubmission]:
        """Scan one of a student's directories or archives. `previous` are the student's submissions so far."""
        submissions = self.scan_directory(child, is_top_level)
        previous = [submission for submission in previous if submission.model]
        if not previous:
            return submissions
        if child.is_archive and child.error:
            if any(submission.label.is_relative_to(child.label.with_name(child.stem)) for submission in previous):
                self._record_skipped(child.label, "the directory of the same name was preferred", "archive")
                return []
        elif child.is_archive and all(_is_duplicate(submission, previous) for submission in submissions):
            self._record_skipped(child.label, "an extracted copy of its model and scripts was preferred", "archive")
            return []
        elif names.is_lms_name(child.name) and not layout.has_model(child):
            self._record_skipped(
                child.label, "it has no model, and the same student's model was preferred", _get_entry_kind(child)
            )
            return []
        return submissions

    def _scan_loose_models(self, directory: Directory, files: Sequence[File]) -> list[DiscoveredSubmission]:
        """Return the models among one owner's `files`, copied if needed to hide other students' scripts from them."""
        models = self._prefer_keras([file for file in files if file.is_model])
        scripts = layout.list_loose_scripts(directory)
        owner_script_count = sum(script in files for script in scripts)
        has_lms_names = any(names.is_lms_name(file.name) for file in files)
        sidecars = [file for file in files if names.has_suffix(file.name, _SIDECAR_SUFFIXES)]
        needs_copy = bool(has_lms_names and sidecars) or 0 < owner_script_count < len(scripts)
        submissions = []
        for model in models:
            # With the model file itself as the root, the search for a script has no directory to visit.
            script_root = directory.path if owner_script_count else model.path
            submission = DiscoveredSubmission(model.label, model.label, model.path, script_root)
            submission = replace(submission, path_labels=directory.get_path_labels())
            if needs_copy:
                submission = _isolate_model(submission, model, sidecars, directory.workspace)
            submissions.append(submission)
        return submissions

    def _scan_loose_documents(
        self, directory: Directory, files: Sequence[File], has_submission: bool
    ) -> list[DiscoveredSubmission]:
        """Return a failed submission for one owner's `files`, which include no model, or record them as skipped."""
        # Python files next to a teacher's drive.py are assumed to be the teacher's too.
        has_teacher_script = any(not script.owner for script in layout.list_loose_scripts(directory))
        auxiliary_suffixes = (*_AUXILIARY_SUFFIXES, ".py") if has_teacher_script else _AUXILIARY_SUFFIXES
        submitted_files = [
            file
            for file in files
            if names.is_lms_name(file.name) or (file.owner and not names.has_suffix(file.name, auxiliary_suffixes))
        ]
        if submitted_files and not has_submission:
            return [_create_failed_submission(submitted_files[0].label, _describe_missing_model(files))]
        for file in files:
            if file not in layout.list_loose_scripts(directory):
                self._record_skipped(file.label, "it is not a model or an archive", "file")
        return []

    def _scan_repository(self, directory: Directory) -> list[DiscoveredSubmission]:
        """Return the models of one student's repository, or a failed submission if it has none."""
        subtree = directory.subtree
        if subtree.models:
            submissions = self._select_models(directory)
            for archive in subtree.archives:
                self._record_skipped(
                    archive.label, "a model outside it, in the same submission, was preferred", "archive"
                )
        else:
            submissions = self._scan_inner_archives(directory)
        if not submissions and subtree.unlisted:
            label, reason = subtree.unlisted[0]
            error = f"no model was found in {directory.label}, and {label} was not fully searched: {reason}"
            return [DiscoveredSubmission(directory.label, directory.label, error=error)]
        for label, reason in subtree.unlisted:
            self._record_skipped(label, reason, "directory")
        contents: list[File | Directory] = [*subtree.files, *subtree.archives]
        return submissions or [_create_failed_submission(directory.label, _describe_missing_model(contents))]

    def _scan_inner_archives(self, directory: Directory) -> list[DiscoveredSubmission]:
        """Scan the archives of a repository that has no model outside them, such as model.zip next to drive.py."""
        scripts = [file for file in directory.files if file.name.endswith(".py")] if directory.scripts else []
        submissions = []
        for archive in directory.subtree.archives:
            if not layout.has_model(archive):
                self._record_skipped(archive.label, "it contains no model", "archive")
                continue
            for submission in self.scan_directory(archive, is_top_level=False):
                if submission.root == archive.label:
                    submission = replace(submission, root=directory.label)
                if scripts and submission.model and not _find_scripts(submission):
                    model = File(submission.model, submission.label)
                    siblings = [file for file in archive.subtree.files if file.path.parent == model.path.parent]
                    sidecars = [file for file in siblings if names.has_suffix(file.name, _SIDECAR_SUFFIXES)]
                    submission = _isolate_model(submission, model, [*scripts, *sidecars], directory.workspace)
                submissions.append(submission)
        return submissions

    def _select_models(self, directory: Directory) -> list[DiscoveredSubmission]:
        """Select the model that the drive script loads, or else the one named `model`, or else all final models."""
        models = self._prefer_keras(directory.subtree.models)
        root = Path(os.path.abspath(directory.path))
        models_by_directory = {model.path.parent: model for model in models}
        scripts = directory.scripts or [
            script for model in models_by_directory.values() for script in find_drive_scripts(model.path, root)
        ]
        default_named_models = [model for model in models if model.path.stem.lower() == "model"]
        final_models = [model for model in models if not model.path.parent.name.lower().startswith("checkpoint")]
        preferences = {
            "the one that the drive script loads": layout.find_loaded_models(models, scripts),
            "the one named `model`": layout.select_shallowest(default_named_models),
            "the one outside the checkpoints": final_models,
        }
        rule = next((rule for rule, files in preferences.items() if files), "")
        selected_models = preferences.get(rule, models)
        if len(selected_models) > MAX_MODELS_PER_SUBMISSION:
            error = f"it holds {len(models)} models; name the one to grade model.h5"
            return [_create_failed_submission(directory.label, error)]
        for model in models:
            if model not in selected_models:
                self._record_skipped(model.label, f"{rule}, in the same submission, was preferred", "model")
        labels = directory.get_path_labels()
        return [
            DiscoveredSubmission(model.label, directory.label, model.path, root, None, labels)
            for model in selected_models
        ]

    def _prefer_keras(self, models: Sequence[File]) -> list[File]:
        """Drop the exports of an adjacent Keras file, and PyTorch files if there is a model that can be loaded."""
        keras_stems = {model.path.with_suffix("") for model in models if names.has_suffix(model.name, MODEL_SUFFIXES)}
        has_loadable_model = not all(names.has_suffix(model.name, names.PYTORCH_SUFFIXES) for model in models)
        retained_models = []
        for model in models:
            if names.has_suffix(model.name, names.EXPORT_SUFFIXES) and model.path.with_suffix("") in keras_stems:
                self._record_skipped(model.label, "the Keras file of the same name was preferred", "model")
            elif names.has_suffix(model.name, names.PYTORCH_SUFFIXES) and has_loadable_model:
                self._record_skipped(
                    model.label, "the same student's Keras, ONNX or LiteRT file was preferred", "model"
                )
            else:
                retained_models.append(model)
        return retained_models


def _isolate_model(
    submission: DiscoveredSubmission, model: File, sidecars: Iterable[File], workspace: Path
) -> DiscoveredSubmission:
    """Copy the model and its sidecar files to a new directory, under the names that the student used."""
    files = {names.strip_lms_prefix(file.name): file for file in [*sidecars, model]}
    directory = Path(tempfile.mkdtemp(dir=workspace))
    try:
        for name, file in files.items():
            shutil.copyfile(file.path, directory / name)
    except OSError as error:
        return _create_failed_submission(model.label, f"it cannot be copied to {workspace} ({error.strerror or error})")
    labels = {str(directory / name): str(file.label) for name, file in files.items()}
    model_path = directory / names.strip_lms_prefix(model.name)
    return replace(submission, model=model_path, script_root=directory, path_labels=labels)


def _find_scripts(submission: DiscoveredSubmission) -> list[Path]:
    if not submission.model or not submission.script_root:
        return []
    return find_drive_scripts(submission.model, Path(os.path.abspath(submission.script_root)))


def _is_duplicate(submission: DiscoveredSubmission, others: Iterable[DiscoveredSubmission]) -> bool:
    """Return whether one of `others` has the same model and the same sidecar files."""
    digests = _hash_inputs(submission)
    return bool(digests) and any(digests == _hash_inputs(other) for other in others)


def _hash_inputs(submission: DiscoveredSubmission) -> set[tuple[str, bytes]]:
    """Return the name and digest of each file that determines the grade, or an empty set if any is unreadable."""
    if not submission.model:
        return set()
    directories = {path.parent for path in [submission.model, *_find_scripts(submission)]}
    sidecars = [path for directory in directories for path in directory.iterdir()]
    paths = [submission.model, *(path for path in sidecars if names.has_suffix(path.name, _SIDECAR_SUFFIXES))]
    digests = set()
    for path in filter(Path.is_file, paths):
        try:
            with path.open("rb") as file:
                digests.add((path.name, hashlib.file_digest(file, "sha256").digest()))
        except OSError:
            return set()
    return digests


def _create_failed_submission(label: Path, reason: str) -> DiscoveredSubmission:
    return DiscoveredSubmission(label, label, error=f"{label}: {reason}")


def _describe_missing_model(contents: Sequence[File | Directory]) -> str:
    listing = ", ".join(entry.name for entry in contents[:_MAX_LISTED_FILES])
    if len(contents) > _MAX_LISTED_FILES:
        listing += ", ..."
    return "no model (.h5, .keras, .onnx or .tflite) was found" + (f", only {listing}" if listing else "")


def _get_entry_kind(directory: Directory) -> str:
    return "archive" if directory.is_archive else "directory"
