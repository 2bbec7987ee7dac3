"""Leases on cache entries, which stop other processes from deleting an entry until this process exits.

A process locks one numbered slot in the cache directory and lists its entries beside that lock. It therefore holds one
file descriptor for any number of entries, and the operating system ends its leases even if it is killed.
"""

import itertools
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

_LEASE_DIRECTORY = ".cloning-leases"


@dataclass
class _Slot:
    """A process's lock, and the file that lists its leased entries."""

    lock: BaseFileLock
    list_path: Path
    entry_ids: set[str] = field(default_factory=set)


_slots: dict[tuple[int, Path], _Slot] = {}  # by process ID, since a forked child needs a separate slot
_slots_lock = threading.Lock()


def lease_entry(entry: Path) -> None:
    """Lease the entry at CACHE/KIND/KEY. The caller holds that entry's lock."""
    directory = _get_lease_directory(entry)
    key = (os.getpid(), directory)
    with _slots_lock:
        if key not in _slots or not _slots[key].list_path.exists():  # the user may delete the cache directory
            _slots[key] = _acquire_slot(directory)
        slot = _slots[key]
        entry_id = _get_entry_id(entry)
        if entry_id not in slot.entry_ids:
            with slot.list_path.open("a", encoding="utf-8") as entry_list:
                entry_list.write(f"{entry_id}\n")
            slot.entry_ids.add(entry_id)


def is_leased(entry: Path) -> bool:
    """Return whether a running process, this one included, has leased `entry`. The caller holds that entry's lock."""
    for list_path in _get_lease_directory(entry).glob("*.entries"):
        if _get_entry_id(entry) in list_path.read_text(encoding="utf-8").splitlines():
            try:
                FileLock(list_path.with_suffix(".lock")).acquire(timeout=0).lock.release()
            except Timeout:
                return True
    return False


def _acquire_slot(directory: Path) -> _Slot:
    """Lock the lowest free slot, and clear the list of the process that had it before."""
    directory.mkdir(exist_ok=True)
    for index in itertools.count():
        lock = FileLock(directory / f"{index}.lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        break
    list_path = directory / f"{index}.entries"
    list_path.write_bytes(b"")
    return _Slot(lock, list_path)


def _get_lease_directory(entry: Path) -> Path:
    return entry.absolute().parents[1] / _LEASE_DIRECTORY


def _get_entry_id(entry: Path) -> str:
    return f"{entry.parent.name}/{entry.name}"
