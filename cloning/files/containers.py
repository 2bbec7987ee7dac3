"""Detects a truncated video file from the chunk lengths that its container declares.

FFmpeg ends such a file without an error. Comparing durations does not work either: FFmpeg rescales an AVI's to the
file size, and a longer audio track, a held last frame or an edit list makes an intact file look short.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_HEADER_BYTES = 24  # the longest chunk header, ASF's
# The EBML header, Segment, its children (Cluster, SeekHead, Info, Tracks, Cues, Tags, Chapters, Attachments, Void),
# and a Cluster's children (Timestamp, SimpleBlock, BlockGroup).
_MATROSKA_IDS = "1a45dfa3 18538067 1f43b675 114d9b74 1549a966 1654ae6b 1c53bb6b 1254c367 1043a770 1941a469 ec e7 a3 a0"
_ASF_OBJECT_IDS = (b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75")  # the start of the Header and Data GUIDs
_MP4_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"uuid", b"meta", b"sidx", b"styp")


def is_truncated(path: str | Path, format_name: str) -> bool:
    """Return whether a chunk extends past the end of the file. `format_name` is the name of FFmpeg's demuxer."""
    with open(path, "rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        if format_name == "mpegts":
            return _has_partial_packet(file, file_size)
        return _has_partial_chunk(file, file_size, _LENGTH_PARSERS[format_name.split(",")[0]])


def _has_partial_packet(file: BinaryIO, file_size: int) -> bool:
    """Check a transport stream, whose packets have one size and a sync byte at a fixed offset."""
    prefix = file.read(2048)
    for packet_size, sync_offset in ((188, 0), (192, 4)):  # AVCHD puts a timestamp before each packet
        if set(prefix[sync_offset::packet_size]) == {0x47}:
            return file_size % packet_size != 0
    return False


def _has_partial_chunk(file: BinaryIO, file_size: int, parse_length: Callable[[bytes], int]) -> bool:
    """Walk the top-level chunks, and return whether the last one ends beyond `file_size`.

    `parse_length` takes a chunk's header and returns the distance to the next one. It returns 0 if the length is not
    declared or the bytes are not a chunk, such as the trailers and padding that cameras append.
    """
    offset = 0
    while offset < file_size:
        file.seek(offset)
        length = parse_length(file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0"))
        if not length:
            return False
        offset += length
    return offset > file_size


def _parse_mp4_length(header: bytes) -> int:
    if header[4:8] not in _MP4_BOX_TYPES:
        return 0
    length = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if length == 1 else length


def _parse_matroska_length(header: bytes) -> int:
    # An element starts with two variable-length integers, its ID and its size. Leading zero bits give their widths.
    id_width = 9 - header[0].bit_length()
    size_width = 9 - header[id_width].bit_length()
    if header[:id_width].hex() not in _MATROSKA_IDS.split() or size_width > 8:
        return 0
    header_length = id_width + size_width
    unknown_size = (1 << 7 * size_width) - 1
    size = int.from_bytes(header[id_width:header_length]) & unknown_size
    if size == unknown_size:  # a live recording, so check its children
        return header_length
    return header_length + size


def _parse_avi_length(header: bytes) -> int:
    size = int.from_bytes(header[4:8], "little")
    if not header.startswith(b"RIFF") or size == 0xFFFFFFFF:
        return 0
    return 8 + size


def _parse_asf_length(header: bytes) -> int:
    return int.from_bytes(header[16:24], "little") if header.startswith(_ASF_OBJECT_IDS) else 0


def _parse_flv_length(header: bytes) -> int:
    # The file header and each tag are followed by a 4-byte back pointer.
    if header.startswith(b"FLV"):
        return int.from_bytes(header[5:9]) + 4
    return 11 + int.from_bytes(header[1:4]) + 4 if header[0] in (8, 9, 18) else 0


def _parse_program_stream_length(header: bytes) -> int:
    if not header.startswith(b"\0\0\1") or header[3] < 0xBA:
        return 0
    if header[3] > 0xBA:
        return 6 + int.from_bytes(header[4:6])
    is_mpeg2_pack = header[4] >> 6 == 1
    return 14 + (header[13] & 7) if is_mpeg2_pack else 12


_LENGTH_PARSERS: dict[str, Callable[[bytes], int]] = {
    "mov": _parse_mp4_length,
    "matroska": _parse_matroska_length,
    "avi": _parse_avi_length,
    "asf": _parse_asf_length,
    "flv": _parse_flv_length,
    "mpeg": _parse_program_stream_length,
}
FORMAT_NAMES = (*_LENGTH_PARSERS, "mpegts")
