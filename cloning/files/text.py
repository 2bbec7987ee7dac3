"""Reads text files in UTF-8 or UTF-16, with any line ending and a size limit."""

from pathlib import Path

import webencodings

from cloning.errors import CloningError
from cloning.files.signatures import read_file_type

_DEFAULT_PREFIX_BYTES = 2**16


def read_text(path: Path, max_bytes: int, kind: str, strict: bool = False) -> str:
    """Return the text of `path`, decoded by `decode_text` with `strict`.

    Raise if the file exceeds `max_bytes`. `kind` describes the file in that error message.
    """
    file_type = read_file_type(path)
    if file_type:
        raise CloningError(f"{path} is {file_type}")
    if path.stat().st_size > max_bytes:
        raise CloningError(f"{path} is over the limit of {max_bytes >> 20} MB for {kind}")
    return decode_text(path.read_bytes(), strict)


def read_text_prefix(path: Path, max_bytes: int = _DEFAULT_PREFIX_BYTES) -> str:
    """Return the text of the first `max_bytes` of `path`, or "" if it cannot be read."""
    try:
        with path.open("rb") as file:
            return decode_text(file.read(max_bytes))
    except OSError:
        return ""


def decode_text(data: bytes, strict: bool = False) -> str:
    """Decode `data` as UTF-8, or as UTF-16 if it has that byte-order mark, and normalize line endings to LF.

    Invalid bytes raise UnicodeDecodeError if `strict`. Otherwise they are replaced: they mostly occur in the directory
    part of a path, and only the file name is used.
    """
    text: str = webencodings.decode(data, "utf-8", "strict" if strict else "replace")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")
