"""Cached directory listings of a sign data set, and the parsing of split names."""

import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cloning.errors import CloningError
from cloning.files.archives import extract_to_cache, is_archive, is_hidden_name
from cloning.files.images import IMAGE_SUFFIXES
from cloning.files.signatures import read_file_type
from cloning.skipped import SkippedInput

SPLIT_NAMES = ("train", "validation", "test")
_SEARCH_DEPTH = 3
_MAX_DEPTH = 64
_WINDOWS_METADATA_FILES = ("thumbs.db", "desktop.ini")
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# A name with any other extra word is not a split name: "train crossing" is a class.
_IGNORED_WORDS = {"set", "data", "dataset", "images", "imgs", "split", "final", "autosplit", "obj"}


class DirectoryListing(NamedTuple):
    """The sorted contents of one directory."""

    directories: list[Path]
    files: list[str]  # names, not paths


class FileTree:
    """A cache of directory listings, without hidden files. File paths are strings, which is faster than `Path`."""

    def __init__(self) -> None:
        self._listings: dict[Path, DirectoryListing] = {}
        self.skipped: list[SkippedInput] = []

    def list_directory(self, directory: Path) -> DirectoryListing:
        if directory not in self._listings:
            self._listings[directory] = self._scan_directory(directory)
        return self._listings[directory]

    def list_subdirectories(self, directory: Path) -> list[Path]:
        return self.list_directory(directory).directories

    def list_files(self, directory: Path) -> list[str]:
        """Return the paths of the files directly in `directory`."""
        prefix = os.path.join(directory, "")
        return [prefix + name for name in self.list_directory(directory).files]

    def list_images(self, directory: Path) -> list[str]:
        return list(filter(is_image_name, self.list_files(directory)))

    def find_file(self, directory: Path, lowercase_name: str) -> Path | None:
        """Return the file whose name equals `lowercase_name`, ignoring letter case."""
        names = self.list_directory(directory).files
        return next((directory / name for name in names if name.lower() == lowercase_name), None)

    def find_subdirectories(self, directory: Path, lowercase_name: str) -> list[Path]:
        """Return the subdirectories whose name equals `lowercase_name`, ignoring letter case."""
        return [child for child in self.list_subdirectories(directory) if child.name.lower() == lowercase_name]

    def walk_files(self, root: Path) -> Iterator[str]:
        """Yield every file under `root`, depth first. A symlink's target is visited once, which breaks cycles."""
        link_targets = set()
        stack = [(root, 0)]
        while stack:
            directory, depth = stack.pop()
            if depth > _MAX_DEPTH:
                raise CloningError(f"{root} is over the limit of {_MAX_DEPTH} nested directories")
            if depth and directory.is_symlink():
                target = directory.resolve()
                if target in link_targets or directory.parent.resolve().is_relative_to(target):
                    continue
                link_targets.add(target)
            yield from self.list_files(directory)
            stack += [(child, depth + 1) for child in reversed(self.list_subdirectories(directory))]

    def walk_images(self, root: Path) -> Iterator[str]:
        return filter(is_image_name, self.walk_files(root))

    def has_images(self, root: Path) -> bool:
        return any(self.walk_images(root))

    def list_levels(self, root: Path) -> list[list[Path]]:
        """Return `_SEARCH_DEPTH` levels of directories, from `root` down. Numbered ones are omitted as classes."""
        levels = [[root]]
        while len(levels) < _SEARCH_DEPTH:
            children = (child for directory in levels[-1] for child in self.list_subdirectories(directory))
            levels.append([child for child in children if not child.name.isdecimal()])
        return levels

    def list_nearby(self, root: Path) -> list[Path]:
        """Return the directories of `list_levels` as one list, breadth first."""
        return [directory for level in self.list_levels(root) for directory in level]

    def _scan_directory(self, directory: Path) -> DirectoryListing:
        directories = []
        files = []
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    if is_hidden_name(entry.name) or entry.name.lower() in _WINDOWS_METADATA_FILES:
                        continue
                    if entry.is_dir():
                        directories.append(directory / entry.name)
                    else:
                        files.append(entry.name)
        except OSError as error:
            self.skipped.append(SkippedInput(str(directory), f"it cannot be listed ({error.strerror})", "directory"))
        return DirectoryListing(sorted(directories), sorted(files))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name such as `X_train`, `trainImages` or `val2017`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*", name)]


def parse_split_name(name: str) -> str | None:
    """Return the split that a directory name or file stem denotes, as `Final_Training` and `val2017` do."""
    words = [word for word in split_words(name) if word not in _IGNORED_WORDS]
    return _SPLIT_BY_WORD.get(words[0]) if len(words) == 1 else None


def open_directory(path: Path) -> Path:
    """Return `path` if it is a directory, or the directory into which it is extracted if it is an archive."""
    if path.is_dir():
        return path
    file_type = read_file_type(path) if path.is_file() else "not a regular file"
    if file_type:
        raise CloningError(f"{path} is {file_type}")
    if not is_archive(path) and not zipfile.is_zipfile(path):
        raise CloningError(f"{path} is not a directory, a zip or tar archive, a pickle or an .npz file")
    return extract_to_cache(path)
