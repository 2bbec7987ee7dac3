"""Identifies, from their first bytes, file types that are commonly mistaken for damaged files."""

import re
from pathlib import Path

HEADER_BYTES = 1024  # enough for every signature below

# Each pattern is matched at offset 0. The first match wins.
_SIGNATURES = (
    (rb"version https://(git-lfs|hawser)\.github\.com/spec/", "a Git LFS pointer; run `git lfs pull`"),
    # The second form is a locked file's symlink, stored as text by a zip download or on Windows.
    (rb"(/|(\.\./)*\.git/)annex/objects/", "a git-annex pointer; run `git annex get`"),
    # The `ftyp` box lists 4-byte brands. AVIF shares `mif1` with HEIC, so only the HEVC brands count.
    (rb"\0\0\0.ftyp(.{4}){0,6}hei[cxms]", "a HEIC photo, which is not supported; export it as JPEG"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype\s+html|html[\s>])",
        "an HTML page, probably saved by a failed download; download the raw file",
    ),
    (rb"\x93NUMPY", "a NumPy .npy array, which is not supported; convert it to a supported format"),
    (rb"Rar!\x1a\x07", "a RAR archive, which is not supported; extract it first"),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive, which is not supported; extract it first"),
)


def describe_file_type(data: bytes) -> str | None:
    """Return the file type and the remedy, worded to follow "it is ", or None if no signature matches.

    `data` is the whole file or at least its first `HEADER_BYTES` bytes.
    """
    header = data[:HEADER_BYTES]
    for pattern, description in _SIGNATURES:
        if re.match(pattern, header, re.DOTALL):
            return description
    if _get_first_zip_member(header).endswith(b".npy"):
        return "a NumPy .npz archive, which is not supported; convert it to a supported format"
    return None


def read_file_type(path: Path) -> str | None:
    """Apply `describe_file_type` to the start of the file at `path`."""
    with path.open("rb") as file:
        return describe_file_type(file.read(HEADER_BYTES))


def _get_first_zip_member(header: bytes) -> bytes:
    """Return the name in a zip file's first local header, or b"" for any other file."""
    if not header.startswith(b"PK\x03\x04"):
        return b""
    name_length = int.from_bytes(header[26:28], "little")
    return header[30 : 30 + name_length]
