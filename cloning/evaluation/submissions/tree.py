"""A lazily listed directory tree in which archives are directories. An unlistable directory has an `error`."""

import os
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cloning.errors import CloningError
from cloning.evaluation.submissions import names
from cloning.files.archives import (
    ARCHIVE_SUFFIXES,
    MAX_COMPRESSION_RATIO,
    MAX_EXTRACTED_BYTES,
    extract_archive,
    is_hidden_name,
)
from cloning.models.importers.drive_scripts.sources import find_drive_scripts

MAX_DEPTH = 16  # below the top-level directory
MAX_DIRECTORIES = 2000  # searched for one submission's model
MAX_ARCHIVE_DEPTH = 3
_MIN_EXTRACTION_BUDGET_BYTES = 2**30
# These contain thousands of files and no submitted model, so they are neither listed nor extracted.
_UNSEARCHED_NAMES = frozenset({"img", "site-packages", "node_modules", "__pycache__", "venv"})


@dataclass(frozen=True)
class File:
    """A file that is not an archive."""

    path: Path  # in the workspace, for a member of an archive
    label: Path  # the path that messages show, such as class/s1.zip/model.h5

    @property
    def name(self) -> str:
        return self.label.name

    @property
    def owner(self) -> str:
        return names.parse_owner(names.strip_suffixes(self.name))

    @property
    def is_model(self) -> bool:
        return names.has_suffix(self.name, names.ALL_MODEL_SUFFIXES)


@dataclass
class _Listing:
    path: Path
    files: list[File] = field(default_factory=list)
    children: list["Directory"] = field(default_factory=list)
    error: str | None = None


@dataclass
class Subtree:
    """A directory's contents at every depth, outside archives."""

    files: list[File] = field(default_factory=list)
    archives: list["Directory"] = field(default_factory=list)
    unlisted: list[tuple[Path, str]] = field(default_factory=list)  # the label and the reason

    @property
    def models(self) -> list[File]:
        return [file for file in self.files if file.is_model]


class Directory:
    """A directory, or an archive that is extracted below `workspace` when it is first listed."""

    def __init__(self, source: Path, label: Path, workspace: Path, parent: "Directory | None" = None) -> None:
        self.workspace = workspace
        self.source = source
        self.label = label
        self.parent = parent
        self.is_archive = not source.is_dir()
        self.name = Path(os.path.abspath(label)).name
        self.stem = names.strip_suffixes(self.name) if self.is_archive else self.name
        self.owner = names.parse_owner(self.stem)
        self.depth: int = parent.depth + 1 if parent else 0
        # The archives that contain this directory or are this directory, outermost first.
        self.archives: list[Directory] = [*(parent.archives if parent else []), *([self] if self.is_archive else [])]
        self._extracted_bytes = 0

    @property
    def path(self) -> Path:
        return self._listing.path

    @property
    def files(self) -> list[File]:
        return self._listing.files

    @property
    def children(self) -> list["Directory"]:
        """The subdirectories and archives."""
        return self._listing.children

    @property
    def error(self) -> str | None:
        return self._listing.error

    @property
    def is_git_clone(self) -> bool:
        return os.path.exists(self.path / ".git")

    @cached_property
    def scripts(self) -> list[Path]:
        """The drive scripts that a model in this directory would be paired with."""
        return [] if self.error else find_drive_scripts(self.path / "model", Path(os.path.abspath(self.path)))

    @cached_property
    def subtree(self) -> Subtree:
        """The contents in breadth-first order, so that `MAX_DIRECTORIES` excludes the deepest directories."""
        subtree = Subtree()
        queue = [self]
        for index, directory in enumerate(queue):
            if index >= MAX_DIRECTORIES:
                subtree.unlisted.append((self.label, f"it is over the limit of {MAX_DIRECTORIES:,} directories"))
                break
            if directory.error:
                subtree.unlisted.append((directory.label, directory.error))
            subtree.files += directory.files
            for child in directory.children:
                (subtree.archives if child.is_archive else queue).append(child)
        return subtree

    def get_path_labels(self) -> dict[str, str]:
        """Map each workspace directory above this one to the archive that was extracted there."""
        return {str(archive.path): str(archive.label) for archive in self.archives}

    @cached_property
    def _listing(self) -> _Listing:
        try:
            listing = _Listing(self._resolve_path())
            if self.parent and self.name.lower() in _UNSEARCHED_NAMES:
                return listing
            with os.scandir(listing.path) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except CloningError as error:
            return _Listing(self.source, error=str(error).replace(str(self.source), "it"))
        except OSError as error:
            return _Listing(self.source, error=f"it cannot be read ({error.strerror})")
        for entry in entries:
            if is_hidden_name(entry.name):
                continue
            path = listing.path / entry.name
            is_archive = names.has_suffix(entry.name, names.ALL_ARCHIVE_SUFFIXES) and os.path.isfile(path)
            if is_archive or os.path.isdir(path):
                listing.children.append(Directory(path, self.label / entry.name, self.workspace, self))
            else:
                listing.files.append(File(path, self.label / entry.name))
        return listing

    def _resolve_path(self) -> Path:
        """Return the directory to list, extracting an archive first. Raise if a limit forbids listing it."""
        if self.depth > MAX_DEPTH:
            raise CloningError(f"it is over the limit of {MAX_DEPTH} nested directories")
        if self.is_archive:
            return self._extract_archive()
        # A teacher may link students into a class. A student's link could lead to another student's files.
        if self.parent and self.parent.depth and not names.is_group_name(self.parent.stem) and self.source.is_symlink():
            raise CloningError("it is a symbolic link, which is not followed inside a submission")
        return self.source

    def _extract_archive(self) -> Path:
        if not names.has_suffix(self.name, ARCHIVE_SUFFIXES):
            raise CloningError(f"{self.source.suffix} archives cannot be opened; extract it, or ask for a zip or tar")
        if len(self.archives) > MAX_ARCHIVE_DEPTH:
            raise CloningError(f"it is over the limit of {MAX_ARCHIVE_DEPTH} nested archives")
        # Nesting would multiply the per-archive limits, so nested archives use the outermost archive's budget.
        outermost = self.archives[0]
        budget_bytes = _MIN_EXTRACTION_BUDGET_BYTES + MAX_COMPRESSION_RATIO * outermost.source.stat().st_size
        budget_bytes = min(budget_bytes, MAX_EXTRACTED_BYTES)
        if outermost._extracted_bytes > budget_bytes:
            raise CloningError(f"{outermost.name} extracts to over {budget_bytes >> 20:,} MB; extract it yourself")
        path = Path(tempfile.mkdtemp(dir=self.workspace))
        try:
            extract_archive(self.source, path, _UNSEARCHED_NAMES)
        finally:
            outermost._extracted_bytes += sum(file.stat().st_size for file in path.rglob("*"))
        return path
