"""Resolves the image paths in a log, which may come from another machine, to local files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath

from cloning.files.archives import is_hidden_name
from cloning.recordings.filenames import get_base_name, parse_timestamp
from cloning.recordings.parsers.fields import is_image_name

type _PathParts = tuple[str, ...]

_DEFAULT_IMAGE_DIRECTORIES = ("IMG", ".", "images", "../IMG")
_MAX_SUFFIX_LENGTH = 4  # trailing directory names of a logged path that are tried near the log
_MAX_PARENT_LEVELS = 3  # above the log, for a relative path that starts at a project's root


class ImageSearch:
    """A case-insensitive search near `log_directory`, since most logs come from case-insensitive file systems.

    `logged_paths` are the paths that will be looked up, if known. With `root`, files outside it are never returned.
    Each directory is listed once.
    """

    def __init__(self, log_directory: Path, logged_paths: Iterable[str] = (), root: Path | None = None) -> None:
        self._log_directory = str(log_directory)
        self._root = root
        self._listings: dict[str, dict[str, str]] = {}
        self._candidates_by_logged_directory: dict[str, list[str]] = {}
        self._ambiguous_suffixes = _find_ambiguous_suffixes(logged_paths)

    def find_image(self, logged_path: str) -> str | None:
        """Return the local path for `logged_path`, or None if there is no match."""
        name = get_base_name(logged_path)
        logged_directory = logged_path.removesuffix(name)
        if logged_directory not in self._candidates_by_logged_directory:
            self._candidates_by_logged_directory[logged_directory] = self._find_candidate_directories(logged_directory)
        candidates = self._candidates_by_logged_directory[logged_directory]
        if candidates and (path := self._find_entry(candidates[0], name)):
            return path
        # A timestamped name identifies one image in any directory. A name such as 0.jpg does not.
        if parse_timestamp(name) is not None:
            paths = (self._find_entry(directory, name) for directory in [*candidates, *self._default_directories])
            return next(filter(None, paths), None) or self._nested_paths_by_name.get(name.lower())
        if not candidates and len(self._nested_image_directories) == 1 and () not in self._ambiguous_suffixes:
            return self._find_entry(self._nested_image_directories[0], name)
        return None

    def _find_candidate_directories(self, logged_directory: str) -> list[str]:
        """Return the local image directories that `logged_directory` may refer to, most likely first."""
        parts = _split_path(logged_directory)
        is_absolute = bool(PureWindowsPath(logged_directory).anchor) or logged_directory.startswith("~")
        names = tuple(part for part in parts if part != "..")
        suffixes = [names[start:] for start in range(max(0, len(names) - _MAX_SUFFIX_LENGTH), len(names))]
        suffixes = [suffix for suffix in suffixes if suffix not in self._ambiguous_suffixes]

        directories = [] if is_absolute else [self._resolve_relative(parts)]
        # Paths near the log precede the absolute path, so that a copied recording reads the copied images.
        directories += map(self._resolve_relative, suffixes)
        if is_absolute and not logged_directory.startswith(("//", "\\\\")):  # a network path is never contacted
            directories.append(os.path.normpath(os.path.expanduser(logged_directory)))
        directories += (self._resolve_relative(("..", *suffix)) for suffix in suffixes)
        if names and not is_absolute:
            levels = range(1, _MAX_PARENT_LEVELS + 1)
            directories += (self._resolve_relative(("..",) * level + parts) for level in levels)
        if () not in self._ambiguous_suffixes:
            directories += self._default_directories
        return self._filter_image_directories(directories)

    @cached_property
    def _default_directories(self) -> list[str]:
        directories = (self._resolve_relative(path.split("/")) for path in _DEFAULT_IMAGE_DIRECTORIES)
        return self._filter_image_directories(directories)

    def _filter_image_directories(self, directories: Iterable[str]) -> list[str]:
        return [path for path in dict.fromkeys(directories) if self._is_inside_root(path) and self._has_images(path)]

    def _is_inside_root(self, path: str) -> bool:
        return self._root is None or Path(path).is_relative_to(self._root)

    def _resolve_relative(self, parts: Iterable[str]) -> str:
        """Join `parts` to the log's directory, ignoring letter case."""
        directory = self._log_directory
        for part in parts:
            if part == "..":
                directory = os.path.dirname(os.path.abspath(directory))
            elif part != ".":
                # The listing ignores letter case, but omits hidden directories.
                directory = self._find_entry(directory, part) or os.path.join(directory, part)
        return directory

    @cached_property
    def _nested_image_directories(self) -> list[str]:
        """Every directory that contains images, up to two levels below the log."""
        children = self._list_subdirectories(self._log_directory)
        grandchildren = [directory for child in children for directory in self._list_subdirectories(child)]
        return [directory for directory in children + grandchildren if self._has_images(directory)]

    @cached_property
    def _nested_paths_by_name(self) -> dict[str, str]:
        """The entries of `_nested_image_directories`. The first directory wins for a duplicate name."""
        return {
            key: directory + os.sep + name
            for directory in reversed(self._nested_image_directories)
            for key, name in self._list_directory(directory).items()
        }

    def _list_subdirectories(self, directory: str) -> list[str]:
        names = sorted(name for name in set(self._list_directory(directory).values()) if not is_image_name(name))
        paths = (os.path.join(directory, name) for name in names)
        return [path for path in paths if os.path.isdir(path)]

    def _has_images(self, directory: str) -> bool:
        return any(map(is_image_name, self._list_directory(directory)))

    def _find_entry(self, directory: str, name: str) -> str | None:
        listing = self._list_directory(directory)
        actual_name = listing.get(name) or listing.get(name.lower())
        return directory + os.sep + actual_name if actual_name else None

    def _list_directory(self, directory: str) -> dict[str, str]:
        """Return the entry names of `directory`, keyed by both their exact and lowercase forms."""
        if directory not in self._listings:
            try:
                names = [name for name in os.listdir(directory) if not is_hidden_name(name)]
            except (OSError, ValueError):  # ValueError: a null character from a corrupt log
                names = []
            self._listings[directory] = {name.lower(): name for name in names} | {name: name for name in names}
        return self._listings[directory]


def _split_path(path: str) -> _PathParts:
    return tuple(part for part in re.split(r"[\\/]", path) if part not in ("", "."))


def _find_ambiguous_suffixes(logged_paths: Iterable[str]) -> set[_PathParts]:
    """Return the trailing parts common to directories that list the same untimestamped name, such as 0.jpg.

    Those are different images, so the directories must not resolve to the same one. The empty suffix is included.
    """
    directories_by_name = defaultdict(set)
    for path in logged_paths:
        name = get_base_name(path)
        directories_by_name[name].add(path.removesuffix(name))
    groups = {
        frozenset(directories)
        for name, directories in directories_by_name.items()
        if len(directories) > 1 and parse_timestamp(name) is None
    }
    ambiguous_suffixes: set[_PathParts] = set()
    for group in groups:
        distinct_parts = set(map(_split_path, group))
        suffix_counts = Counter(parts[start:] for parts in distinct_parts for start in range(len(parts) + 1))
        ambiguous_suffixes.update(suffix for suffix, count in suffix_counts.items() if count > 1)
    return ambiguous_suffixes
