"""The disk cache. Entries are directories that are built atomically and evicted in least-recently-used order.

The cache directory may also hold the user's files, so only a directory with a marker file beside it is ever deleted.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from cloning.errors import CloningError
from cloning.files.atomic import is_disk_full
from cloning.files.leases import is_leased, lease_entry
from cloning.files.paths import get_cache_directory

DEFAULT_LIMIT_GB = 20.0
ENTRY_KINDS = ("archives", "cars", "frames", "motion")
_STAGING_SUFFIX = ".part"


def get_or_create_entry(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """Return the directory of an entry. If it is missing, `build` fills an empty directory that is then renamed."""
    entry = get_cache_directory() / kind / key
    entry.parent.mkdir(parents=True, exist_ok=True)
    with _create_lock(entry):
        lease_entry(entry)
        _get_marker_path(entry).touch()
        if entry.is_dir():
            os.utime(entry)
            return entry
        _build_entry(entry, build)
    evict_entries(get_limit_bytes())
    return entry


def compute_cache_key(paths: Sequence[str], variant: str) -> str:
    """Hash `variant` with the absolute path, size and timestamps of each file. An empty path is a missing file."""
    digest = hashlib.sha256(variant.encode())
    for path in paths:
        metadata = None
        if path:
            status = os.stat(path)
            metadata = (os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest.update(ascii(metadata).encode())
    return digest.hexdigest()[:32]


def usage(clear: bool = False) -> dict[str, Any]:
    """Return the cache's `folder`, `bytes` and `limit_bytes`. With `clear`, first delete every unused entry."""
    used_bytes = evict_entries(max_bytes=-1) if clear else sum(measure_entry_sizes().values())
    return {"folder": get_cache_directory(), "bytes": used_bytes, "limit_bytes": get_limit_bytes()}


def get_limit_bytes() -> int:
    """Return the size limit, which the environment variable CLONING_CACHE_LIMIT_GB overrides."""
    limit_gb = os.environ.get("CLONING_CACHE_LIMIT_GB", DEFAULT_LIMIT_GB)
    try:
        return int(float(limit_gb) * 1e9)
    except (ValueError, OverflowError):
        raise CloningError(f"CLONING_CACHE_LIMIT_GB must be a number of gigabytes, not {limit_gb!r}") from None


def measure_entry_sizes() -> dict[Path, int]:
    """Return the size in bytes of each entry and each staging directory, least recently used first."""
    records = []
    for directory in _list_managed_directories():
        try:
            size = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
            records.append((directory.stat().st_mtime, directory, size))
        except FileNotFoundError:  # another process has just renamed or evicted it
            continue
    return {directory: size for _, directory, size in sorted(records)}


def evict_entries(max_bytes: int) -> int:
    """Delete entries that are not in use until the cache is within `max_bytes`, and return its remaining size."""
    sizes = measure_entry_sizes()
    total_bytes = sum(sizes.values())
    for directory, size in sizes.items():
        if total_bytes > max_bytes and _try_delete_entry(_get_entry_path(directory)):
            total_bytes -= size
    return total_bytes


def _build_entry(entry: Path, build: Callable[[Path], object]) -> None:
    staging_directory = _get_staging_path(entry)
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        build(staging_directory)
        staging_directory.rename(entry)
    except OSError as error:
        if is_disk_full(error):
            raise CloningError(
                f"the disk that holds {get_cache_directory()} is full; run `cloning cache --clear`, "
                "or set CLONING_CACHE to a directory on another disk"
            ) from error
        raise
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _list_managed_directories() -> list[Path]:
    """Return the entries and staging directories that have a marker file."""
    directories = (path for kind in ENTRY_KINDS for path in (get_cache_directory() / kind).glob("*/"))
    return [directory for directory in directories if _get_marker_path(_get_entry_path(directory)).exists()]


def _try_delete_entry(entry: Path) -> bool:
    """Delete `entry` and its staging directory. Return False if a process has locked or leased it."""
    staging_directory = _get_staging_path(entry)
    try:
        with _create_lock(entry).acquire(timeout=0):
            if is_leased(entry):
                return False
            shutil.rmtree(staging_directory, ignore_errors=True)
            if entry.is_dir():
                entry.rename(staging_directory)  # so that a killed process cannot leave a partial entry
                shutil.rmtree(staging_directory, ignore_errors=True)
            if not staging_directory.exists():
                _get_marker_path(entry).unlink(missing_ok=True)
    except Timeout:
        return False
    return True


def _get_entry_path(directory: Path) -> Path:
    """Return the entry path for `directory`, which is an entry or its staging directory."""
    return directory.with_name(directory.name.removesuffix(_STAGING_SUFFIX))


def _get_staging_path(entry: Path) -> Path:
    return entry.with_name(entry.name + _STAGING_SUFFIX)


def _get_marker_path(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.made-by-cloning")


def _create_lock(entry: Path) -> BaseFileLock:
    return FileLock(f"{entry}.lock")
