"""Safe extraction of zip and tar archives: only regular files and directories, and only inside the output directory."""

import bz2
import gzip
import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple, cast

from tqdm import tqdm

from cloning.errors import CloningError
from cloning.files.cache import get_or_create_entry

MAX_EXTRACTED_BYTES = 16 * 2**30
MAX_MEMBERS = 1_000_000
MAX_DEPTH = 32
# Images barely compress and logs compress about 20 times, so a higher ratio indicates a decompression bomb.
MAX_COMPRESSION_RATIO = 100
_RATIO_EXEMPT_BYTES = 64 * 2**20
_MAX_TAR_HEADER_BYTES = 2**20
_ZIP64_TRAILER_BYTES = 98
_EXTRACTION_HINT = "extract it and pass the directory"

type _Opener = Callable[[Path, str], IO[bytes] | gzip.GzipFile]

_TAR_OPENERS = cast(
    dict[str, _Opener],
    {".tar": open, ".tar.gz": gzip.open, ".tgz": gzip.open, ".tar.bz2": bz2.open, ".tar.xz": lzma.open},
)
ARCHIVE_SUFFIXES = (".zip", *_TAR_OPENERS)
_FORMAT_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)


class _Member(NamedTuple):
    name: str
    content: IO[bytes] | None  # None for a directory


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file whose name ends in one of `ARCHIVE_SUFFIXES`."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def is_hidden_name(name: str) -> bool:
    """Return whether `name` is a hidden file or directory, or the metadata directory that macOS adds to archives."""
    return name.startswith(".") or name == "__MACOSX"


def extract_to_cache(path: Path) -> Path:
    """Return the cache directory that holds the archive's files, extracting it if it is new or has changed."""
    status = path.stat()
    identity = os.fsencode(f"{path.resolve()}|{status.st_size}|{status.st_mtime_ns}")
    return get_or_create_entry("archives", hashlib.sha256(identity).hexdigest()[:16], partial(extract_archive, path))


def extract_archive(path: Path, output_directory: Path, excluded_directories: Collection[str] = ()) -> None:
    """Extract into `output_directory`. Directories whose lowercase name is in `excluded_directories` are left empty."""
    try:
        _write_members(path, output_directory, excluded_directories)
    except _FORMAT_ERRORS as error:
        raise CloningError(f"{path} is truncated, damaged or not in the format of its extension ({error})") from None
    except OSError as error:
        raise CloningError(f"cannot extract {path} into {output_directory.parent}: {error.strerror or error}") from None


def _write_members(path: Path, output_directory: Path, excluded_directories: Collection[str]) -> None:
    existing_directories = {output_directory}
    members = tqdm(_read_members(path), desc=f"extracting {path.name}", unit=" files", delay=1, leave=False)
    for name, content in members:
        parts = _split_member_name(path, name)
        if not parts or parts[-1].startswith("._") or "__MACOSX" in parts:
            continue
        excluded_indexes = [index for index, part in enumerate(parts[:-1]) if part.lower() in excluded_directories]
        if excluded_indexes:
            parts = parts[: excluded_indexes[0] + 1]
            content = None
        target = output_directory.joinpath(*parts)
        directory = target if content is None else target.parent
        if directory not in existing_directories:
            directory.mkdir(parents=True, exist_ok=True)
            existing_directories.add(directory)
        if content is not None:
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)


def _read_members(path: Path) -> Iterator[_Member]:
    for suffix, opener in _TAR_OPENERS.items():
        if path.name.lower().endswith(suffix):
            return _read_tar_members(path, opener)
    return _read_zip_members(path)


def _read_zip_members(path: Path) -> Iterator[_Member]:
    # zipfile loads the whole member list when it opens the file, so the declared count is checked first.
    _check_limits(path, _read_zip64_member_count(path), path.stat().st_size)
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        _check_limits(path, len(entries), sum(entry.file_size for entry in entries))
        for entry in entries:
            # zipfile does not bound the memory use of its other compression methods.
            if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise CloningError(f"{path} has a password or an unsupported compression method; {_EXTRACTION_HINT}")
            if entry.filename.endswith(("/", "\\")):
                yield _Member(entry.filename.lstrip("/"), None)  # some archivers store the root directory as "/"
            else:
                with archive.open(entry) as content:
                    yield _Member(entry.filename, content)


def _read_zip64_member_count(path: Path) -> int:
    """Return the member count in the ZIP64 end-of-central-directory record, or 0 if there is no such record."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _ZIP64_TRAILER_BYTES))
        trailer = file.read()
    return int.from_bytes(trailer[32:40], "little") if trailer.startswith(b"PK\x06\x06") else 0


def _read_tar_members(path: Path, opener: _Opener) -> Iterator[_Member]:
    with opener(path, "rb") as file:
        reader = _LimitedReader(file.read)
        with tarfile.open(fileobj=cast(IO[bytes], reader), mode="r|") as archive:
            for member_count, entry in enumerate(archive, 1):
                _check_limits(path, member_count, entry.offset_data + entry.size)
                reader.remaining_bytes = entry.size + _MAX_TAR_HEADER_BYTES
                if entry.isdir():
                    yield _Member(entry.name.lstrip("/"), None)
                elif entry.isfile() and not entry.issparse():
                    yield _Member(entry.name, archive.extractfile(entry))


class _LimitedReader:
    """A stream that raises after `remaining_bytes`, because tarfile would load a header of any size into memory."""

    def __init__(self, read_bytes: Callable[[int], bytes]) -> None:
        self._read_bytes = read_bytes
        self.remaining_bytes = _MAX_TAR_HEADER_BYTES

    def read(self, size: int) -> bytes:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            raise tarfile.ReadError("a header is oversized")
        return self._read_bytes(size)


def _check_limits(path: Path, member_count: int, extracted_bytes: int) -> None:
    if member_count > MAX_MEMBERS:
        raise CloningError(f"{path} is over the limit of {MAX_MEMBERS:,} files; {_EXTRACTION_HINT}")
    if extracted_bytes > MAX_EXTRACTED_BYTES:
        raise CloningError(f"{path} is over the limit of {MAX_EXTRACTED_BYTES >> 30} GB; {_EXTRACTION_HINT}")
    if extracted_bytes > _RATIO_EXEMPT_BYTES and extracted_bytes > MAX_COMPRESSION_RATIO * path.stat().st_size:
        raise CloningError(
            f"{path} extracts to over the limit of {MAX_COMPRESSION_RATIO} times its size, unlike any dataset"
        )


def _split_member_name(path: Path, name: str) -> tuple[str, ...]:
    """Return the path components of `name`. Raise if it escapes the output directory or exceeds `MAX_DEPTH`."""
    member_path = PureWindowsPath(name)  # on every platform, to recognize both separators and drive letters
    if member_path.anchor or ".." in member_path.parts or (os.name == "nt" and ":" in name):
        raise CloningError(f"{path} is unsafe: {name[:80]!r} would be written outside the output directory")
    if len(member_path.parts) > MAX_DEPTH:
        raise CloningError(f"{path} is over the limit of {MAX_DEPTH} nested directories")
    return member_path.parts
