"""Reads untrusted HDF5 files, without following external links or allocating more than a fixed budget."""

import math
import mmap
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from cloning.models.graph import MAX_WEIGHT_BYTES

MAX_OBJECTS = 20_000
MAX_COMPRESSION_RATIO = 20  # trained weights are almost incompressible
BASE_BUDGET_BYTES = 2**24
_HEAP_SIGNATURE = b"GCOL\1\0\0\0"
_HEAP_ENTRY_HEADER = struct.Struct("<H6xQ")  # index and size
_CHECKSUM_BYTES = 4
_ALLOWED_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


class WeightReader:
    """Reads the datasets of `file`, and raises ValueError once they need more than `budget_bytes` in total."""

    def __init__(self, file: h5py.File, budget_bytes: int) -> None:
        _check_links(file)
        self._remaining_bytes = min(MAX_WEIGHT_BYTES, budget_bytes)

    def read_array(self, dataset: h5py.Dataset) -> np.ndarray:
        """Return `dataset` as float32."""
        if dataset.is_virtual or dataset.external:
            raise ValueError(f"{dataset.name} is stored in another file, and links to other files are rejected")
        if dataset.dtype.kind not in "fiu":
            raise ValueError(f"{dataset.name} does not hold numbers")
        # HDF5 decompresses whole chunks, which may be far larger than the array.
        value_count = max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
        self._remaining_bytes -= value_count * max(dataset.dtype.itemsize, 4)
        if self._remaining_bytes < 0:
            raise ValueError(
                f"its weights decompress to over {MAX_COMPRESSION_RATIO} times the file's size, "
                f"or over {MAX_WEIGHT_BYTES >> 20} MB"
            )
        if dataset.chunks:
            _check_chunks(dataset)
        with np.errstate(all="ignore"):
            return np.asarray(dataset[()], np.float32)


def check_global_heaps(contents: bytes | mmap.mmap) -> None:
    """Raise ValueError for a string heap that ends in zeros, as in a partial download. HDF5 loops forever on one."""
    entry_count = 0
    heap_start = contents.find(_HEAP_SIGNATURE)
    while heap_start >= 0:
        heap_bytes = int.from_bytes(contents[heap_start + 8 : heap_start + 16], "little")
        heap_end = min(heap_start + heap_bytes, len(contents))
        position = heap_start + _HEAP_ENTRY_HEADER.size
        while position + _HEAP_ENTRY_HEADER.size <= heap_end:
            index, size = _HEAP_ENTRY_HEADER.unpack_from(contents, position)
            padded_size = (size + 7) // 8 * 8
            # Entry 0 is the free space, and its size includes its header.
            position += _HEAP_ENTRY_HEADER.size + padded_size if index else size
            entry_count += 1
            if not (index or size) or size > heap_bytes or entry_count > 10 * MAX_OBJECTS:
                raise ValueError("it is truncated or damaged")
        heap_start = contents.find(_HEAP_SIGNATURE, heap_start + 1)


def compute_budget_bytes(path: Path) -> int:
    """Return the maximum decompressed size of the file at `path`."""
    return BASE_BUDGET_BYTES + MAX_COMPRESSION_RATIO * path.stat().st_size


def decode_text(value: object) -> str:
    """Convert an attribute, which older versions of h5py stored as bytes, to a string."""
    return value.decode() if isinstance(value, bytes) else str(value)


def read_names(group: h5py.Group, attribute: str) -> Iterator[str]:
    """Read a list of names. Keras splits a long list into attributes numbered from 0."""
    keys = [attribute] if attribute in group.attrs else [f"{attribute}{index}" for index in range(len(group.attrs))]
    return (decode_text(name) for key in keys for name in group.attrs.get(key, ()))


def _check_links(file: h5py.File) -> None:
    """Raise ValueError if `file` has an external link, or more than `MAX_OBJECTS` links."""
    link_types: list[int] = []

    def record_link(_name: bytes, link: h5py.h5l.LinkInfo) -> bool | None:
        link_types.append(link.type)
        return len(link_types) > MAX_OBJECTS or None  # any value but None stops the traversal

    file.id.links.visit(record_link, info=True)
    if len(link_types) > MAX_OBJECTS:
        raise ValueError(f"it holds over {MAX_OBJECTS:,} objects")
    if set(link_types) - {h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT}:
        raise ValueError("it links to another file, and links to other files are rejected")


def _check_chunks(dataset: h5py.Dataset) -> None:
    """Reject unknown filters, for which HDF5 loads plug-ins, and chunks that inflate beyond their declared size."""
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    if not _ALLOWED_FILTERS.issuperset(filters) or len(set(filters)) < len(filters):
        raise ValueError("it is compressed by something other than gzip; decompress it with `h5repack -f NONE`")
    chunk_counts = ((size + chunk - 1) // chunk for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    if math.prod(chunk_counts) > MAX_OBJECTS:
        raise ValueError(f"{dataset.name} has over {MAX_OBJECTS:,} chunks")
    if h5py.h5z.FILTER_DEFLATE not in filters:
        return
    deflate_bit = 1 << filters.index(h5py.h5z.FILTER_DEFLATE)
    max_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize + _CHECKSUM_BYTES
    offsets: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
    for offset in offsets:
        skipped_filter_mask, data = dataset.id.read_direct_chunk(offset)
        is_deflated = not skipped_filter_mask & deflate_bit
        if is_deflated and len(zlib.decompressobj().decompress(data, max_bytes + 1)) > max_bytes:
            raise ValueError(f"{dataset.name} decompresses to more than its declared size")
