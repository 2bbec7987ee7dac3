"""Reads and writes the file that lists the images trimmed from a recording."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import SoftFileLock, Timeout

from cloning.errors import CloningError
from cloning.files.archives import extract_to_cache
from cloning.files.atomic import write_text
from cloning.files.paths import get_data_directory
from cloning.recordings.parsers.log import MAX_LOG_BYTES

TRIM_FILE_NAME = "cloning-trim.json"
_FORMAT_VERSION = 2
_LOCK_TIMEOUT_S = 30


@dataclass(frozen=True)
class TrimmedImage:
    """The identity of a trimmed center image."""

    path: str  # relative to the store's directory, with forward slashes
    size_bytes: int
    crc32: int


@dataclass(frozen=True)
class TrimEntry:
    """One call of `trim`."""

    trim_id: str  # the time in UTC and a random suffix; the same in every file that the call wrote to
    images: tuple[TrimmedImage, ...]
    legacy_keys: tuple[str, ...] = ()  # format 1 identified a frame as "NAME at TIME (OCCURRENCE)"


@dataclass(frozen=True)
class TrimStore:
    """The trims made on the logs in `directory`: stored there or, if it is read-only, in the user's data directory."""

    directory: Path
    archive: Path | None  # the archive that `directory` was extracted from

    def read_entries(self) -> list[TrimEntry]:
        """Return the entries from both locations."""
        return _read_entries(self._local_path) + _read_entries(self._user_path)

    def add_entry(self, entry: TrimEntry) -> Path:
        """Append `entry`, and return the path of the file that was written."""
        path = self._local_path if self._is_writable() else self._user_path
        with _lock_file(path):
            _write_entries(path, [*_read_entries(path), entry])
        return path

    def remove_entry(self, trim_id: str) -> None:
        """Remove the entries with `trim_id`. Raise if one is stored in a read-only directory or an archive."""
        for path in (self._local_path, self._user_path):
            if all(entry.trim_id != trim_id for entry in _read_entries(path)):
                continue
            if path == self._local_path and not self._is_writable():
                raise CloningError(f"the trim is stored in {self.archive or self.directory}, which is read-only")
            with _lock_file(path):
                _write_entries(path, [entry for entry in _read_entries(path) if entry.trim_id != trim_id])

    @property
    def _local_path(self) -> Path:
        return self.directory / TRIM_FILE_NAME

    @cached_property
    def _user_path(self) -> Path:
        location = self.directory.resolve()
        if self.archive:
            location = self.archive.resolve() / location.relative_to(extract_to_cache(self.archive).resolve())
        return get_data_directory() / "trims" / f"{sha256(os.fsencode(location)).hexdigest()[:32]}.json"

    def _is_writable(self) -> bool:
        # An administrator can write anywhere, but a directory that is marked read-only is meant to stay unchanged.
        if self.archive or not os.access(self.directory, os.W_OK):
            return False
        return bool(self.directory.stat().st_mode & 0o222)


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    """Serialize updates of `path`. A soft lock leaves no file behind, and works on shared drives."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        with SoftFileLock(lock_path, timeout=_LOCK_TIMEOUT_S):
            yield
    except Timeout:
        raise CloningError(f"another process is updating {path}; if none is running, delete {lock_path}") from None


def _read_entries(path: Path) -> list[TrimEntry]:
    if not os.path.isfile(path):
        return []
    if path.stat().st_size > MAX_LOG_BYTES:
        raise CloningError(f"{path} is over the limit of {MAX_LOG_BYTES >> 20} MB")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > _FORMAT_VERSION:
            raise CloningError(f"{path} is from a later release of cloning; upgrade to read it")
        return list(map(_deserialize_entry, stored["cuts"]))
    except FileNotFoundError:  # another process undid the last trim
        return []
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise CloningError(f"{path} is damaged; delete it to restore every row, and trim again") from None


def _write_entries(path: Path, entries: list[TrimEntry]) -> None:
    if not entries:
        path.unlink(missing_ok=True)
        return
    stored = {"format": _FORMAT_VERSION, "cuts": list(map(_serialize_entry, entries))}
    write_text(path, json.dumps(stored, indent=1) + "\n")


def _deserialize_entry(stored: dict[str, Any]) -> TrimEntry:
    images = tuple(
        TrimmedImage(str(image["path"]), int(image["size"]), int(image["crc32"])) for image in stored.get("images", ())
    )
    legacy_keys = () if images else tuple(map(str, stored["frames"]))
    return TrimEntry(str(stored["made"]), images, legacy_keys)


def _serialize_entry(entry: TrimEntry) -> dict[str, Any]:
    if not entry.images:
        return {"made": entry.trim_id, "frames": entry.legacy_keys}
    images = [{"path": image.path, "size": image.size_bytes, "crc32": image.crc32} for image in entry.images]
    return {"made": entry.trim_id, "images": images}
