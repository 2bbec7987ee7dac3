"""Opens the Optuna storage of a search: a journal file or a database."""

import random
import time
from contextlib import suppress
from pathlib import Path

from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from cloning.errors import CloningError
from cloning.files.atomic import check_writable

_MAX_OPEN_ATTEMPTS = 6
_JOURNAL_PREFIX = b'{"op_code"'


def is_database_url(storage: str) -> bool:
    return "://" in storage


def open_storage(storage: str) -> BaseStorage:
    """Open `storage`, which is a database URL or the path of a journal file."""
    return _open_database(storage) if is_database_url(storage) else _open_journal(Path(storage))


def _open_database(url: str) -> RDBStorage:
    """Retry, because workers that start together race to create the tables."""
    for _ in range(_MAX_OPEN_ATTEMPTS - 1):
        with suppress(Exception):  # the error type depends on the database; the last attempt raises a persistent one
            return RDBStorage(url)
        time.sleep(random.uniform(0.1, 0.5))
    return RDBStorage(url)


def _open_journal(path: Path) -> JournalStorage:
    check_writable(path)
    _check_is_journal(path)
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


def _check_is_journal(path: Path) -> None:
    """Raise if `path` is some other file, to which Optuna would append without checking."""
    if not path.exists():
        return
    with path.open("rb") as file:
        prefix = file.read(len(_JOURNAL_PREFIX))
    if not _JOURNAL_PREFIX.startswith(prefix):
        raise CloningError(f"{path} is not a search journal; set `storage` to a new file")
