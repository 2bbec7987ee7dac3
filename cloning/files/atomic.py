"""Atomic writes, and the checks on output paths that long jobs run before they start."""

import errno
import glob
import itertools
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from cloning.errors import CloningError

logger = logging.getLogger(__name__)


@contextmanager
def replace_atomically(path: Path, keep_previous: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds.

    With `keep_previous`, an existing file at `path` is first copied to a timestamped name. Set it for every path that
    the user did not specify.
    """
    check_writable(path)
    temporary_path = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.part{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if keep_previous and path.exists():
            _create_backup(path)
        temporary_path.replace(path)
    except OSError as error:
        if is_disk_full(error):
            raise CloningError(f"cannot write {path}: the disk is full") from error
        if error.filename == str(temporary_path):  # report the path that the caller knows
            raise CloningError(f"cannot write {path}: {error.strerror}") from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def is_disk_full(error: OSError) -> bool:
    """Return whether `error` reports a full disk or an exceeded quota. Such an error has no filename."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def remove_partial_files(path: Path) -> None:
    """Delete the temporary files of writes to `path` whose process was killed."""
    pattern = glob.escape(f".{path.stem}.") + "????????" + glob.escape(f".part{path.suffix}")
    for temporary_path in path.parent.glob(pattern):
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str, keep_previous: bool = False) -> None:
    """Write `text` atomically as UTF-8, without newline translation."""
    with replace_atomically(path, keep_previous) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_new_file(path: Path, data: bytes) -> None:
    """Create `path`, which must not exist, and delete it if the write fails.

    Unlike `replace_atomically`, this does not sync, so it is fast enough for every frame of a recording.
    """
    file = path.open("xb")
    try:
        with file:
            file.write(data)
    except BaseException:
        path.unlink()
        raise


def append_atomically(path: Path, data: bytes) -> None:
    """Append all of `data` or none of it, because a truncated row could parse as a valid row with other values."""
    file = path.open("ab")
    original_size = file.tell()
    try:
        with file:
            file.write(data)
    except BaseException:
        os.truncate(path, original_size)
        raise


def check_writable(path: Path) -> None:
    """Create the parent directory of `path`, and raise if a file cannot be written there."""
    if path.is_dir():
        raise CloningError(f"{path} is a directory; give a file name")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise CloningError(f"cannot write {path}: its directory is read-only")


def check_report_path(path: str | Path | None) -> None:
    """Raise if a report cannot be written to `path`, or would replace a file that is not HTML."""
    if not path:
        return
    path = Path(path)
    check_writable(path)
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise CloningError(f"{path} exists and is not a report; give a name that ends in .html")


def check_output_conflicts(outputs: Iterable[str | Path | None], inputs: Iterable[object] = ()) -> None:
    """Raise if two of `outputs` are the same file, or if one of them is among `inputs`.

    Outputs that are None are ignored, and so are inputs that are not paths, such as a recipe object.
    """
    output_paths = [Path(output) for output in outputs if output]
    for first, second in itertools.combinations(output_paths, 2):
        # File names are case-insensitive on Windows and macOS.
        if os.path.realpath(first).casefold() == os.path.realpath(second).casefold():
            raise CloningError(f"two results would be written to {second}; give them different names")
    existing_paths = [path for path in output_paths if path.exists()]
    if not existing_paths:
        return
    input_paths = [value for value in inputs if isinstance(value, str | Path)]
    for input_path, output_path in itertools.product(input_paths, existing_paths):
        if os.path.exists(input_path) and output_path.samefile(input_path):
            raise CloningError(f"{output_path} is one of the files being read; give the result another name")


def choose_backup_path(path: Path) -> Path:
    """Return an unused path in the directory of `path` whose name includes its modification time."""
    timestamp = datetime.fromtimestamp(path.stat().st_mtime).strftime("%Y-%m-%d-%H%M%S")
    backup_path = path.with_stem(f"{path.stem}-{timestamp}")
    copy_number = 1
    while backup_path.exists():
        copy_number += 1
        backup_path = path.with_stem(f"{path.stem}-{timestamp}-{copy_number}")
    return backup_path


def _create_backup(path: Path) -> None:
    """Copy `path` to a timestamped name. A rename would leave an interval in which `path` does not exist."""
    backup_path = choose_backup_path(path)
    with replace_atomically(backup_path) as temporary_path:
        shutil.copy2(path, temporary_path)
    logger.info("The previous %s is kept as %s.", path, backup_path.name)
