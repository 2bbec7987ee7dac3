"""A fingerprint of a model's training frames, which recognizes them after they are copied, renamed or re-encoded."""

import hashlib
import math
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from cloning.errors import CloningError
from cloning.files.images import read_image_bytes, read_rgb
from cloning.models.metadata import JsonObject, ModelMetadata

LEAKAGE_THRESHOLD = 0.01  # a test is reported as unfair if the model trained on at least this fraction of its frames
_MAX_HASH_COUNT = 2048
_MAX_THUMBNAIL_COUNT = 256
_HASH_LIMIT = 2**32
_THUMBNAIL_SIZE = (8, 4)  # width and height
_THUMBNAIL_TOLERANCE = 1.0  # the mean absolute difference, in levels of 255
_MALFORMED_DATA_ERRORS = (KeyError, TypeError, ValueError, OverflowError)

type _Thumbnail = tuple[int, np.ndarray]  # the hash of the file's stem, and gray pixels


class _ContentHashes(NamedTuple):
    crc32: int
    sha256: bytes


class ContentHashCache:
    """The hashes of image files by path, so that the validation split and the fingerprint share one read of each."""

    def __init__(self) -> None:
        self._hashes: dict[str, _ContentHashes] = {}

    def get_crc32(self, path: str) -> int:
        return self._get_hashes(path).crc32

    def get_sha256(self, path: str) -> bytes:
        return self._get_hashes(path).sha256

    def _get_hashes(self, path: str) -> _ContentHashes:
        if path not in self._hashes:
            content = read_image_bytes(path)
            self._hashes[path] = _ContentHashes(zlib.crc32(content), hashlib.sha256(content).digest())
        return self._hashes[path]


@dataclass(frozen=True)
class _HashSample:
    """All the hashes of a set of frames that are under `below`, so that any other set can be sampled the same way."""

    below: int = _HASH_LIMIT
    hashes: frozenset[int] = frozenset()

    def truncate(self, max_count: int) -> "_HashSample":
        below = _find_bound(self.hashes, self.below, max_count)
        return _HashSample(below, frozenset(value for value in self.hashes if value < below))

    def merge(self, other: "_HashSample", max_count: int) -> "_HashSample":
        return _HashSample(min(self.below, other.below), self.hashes | other.hashes).truncate(max_count)

    def to_dict(self) -> JsonObject:
        return {"below": self.below, "marks": sorted(self.hashes)}

    def compute_match_fraction(self, hashes: Iterable[int]) -> float | None:
        """Return the fraction of `hashes` under `below` that are in this sample, or None if none is under it."""
        matches = [value in self.hashes for value in hashes if value < self.below]
        return sum(matches) / len(matches) if matches else None


_NO_SAMPLE = _HashSample()


def _hash_content(path: str) -> int:
    return zlib.crc32(read_image_bytes(path))


def compute_fingerprint(paths: Iterable[str], hash_content: Callable[[str], int] = _hash_content) -> JsonObject:
    """Identify frames by their bytes, which survive renaming, and by name and thumbnail, which survive re-encoding.

    The top-level sample, of names and sizes, is the one that earlier releases read.
    """
    paths = list(paths)
    stem_hashes = {path: _hash_stem(path) for path in paths}
    below = _find_bound(stem_hashes.values(), _HASH_LIMIT, _MAX_THUMBNAIL_COUNT)
    thumbnails = []
    for path, stem_hash in stem_hashes.items():
        if stem_hash < below:
            with suppress(CloningError):  # the sampler reports undecodable images
                thumbnails.append((stem_hash, _compute_thumbnail(path)))
    return _sample_hashes(map(_hash_name_and_size, paths)) | {
        "content": _sample_hashes(map(hash_content, paths)),
        "thumbnails": _serialize_thumbnails(below, thumbnails),
    }


def merge_base_fingerprint(fingerprint: JsonObject, base_metadata: ModelMetadata) -> JsonObject:
    """Return the fingerprint of a fine-tuned model, which also covers the training frames of its base model."""
    base_fingerprint = _get_fingerprint(base_metadata)

    def merge_samples(first: object, second: object) -> JsonObject:
        return _parse_sample(first).merge(_parse_sample(second), _MAX_HASH_COUNT).to_dict()

    below, thumbnails = _parse_thumbnails(fingerprint)
    base_below, base_thumbnails = _parse_thumbnails(base_fingerprint)
    merged = merge_samples(fingerprint, base_fingerprint)
    merged["content"] = merge_samples(fingerprint.get("content"), base_fingerprint.get("content"))
    merged["thumbnails"] = _serialize_thumbnails(min(below, base_below), thumbnails + base_thumbnails)
    if not base_fingerprint or "partial" in base_fingerprint:
        merged["partial"] = True
    if not _has_all_content(base_fingerprint):
        merged["content"]["partial"] = True
    return merged


def estimate_trained_fraction(metadata: ModelMetadata, paths: Iterable[str]) -> float | None:
    """Return the approximate fraction of `paths` that the model trained on, or None if `metadata` cannot tell.

    Names and sizes, which are all that older files hold, can show that frames were trained on but not the opposite.
    """
    fraction = match_training_frames(metadata, paths)
    if fraction is not None and fraction < LEAKAGE_THRESHOLD and not _has_all_content(_get_fingerprint(metadata)):
        return None
    return fraction


def match_training_frames(
    metadata: ModelMetadata, paths: Iterable[str], hash_content: Callable[[str], int] = _hash_content
) -> float | None:
    """Return the fraction of `paths` that the stored fingerprint recognizes, a lower bound for an older file."""
    fingerprint = _get_fingerprint(metadata)
    if not fingerprint:
        return None
    paths = list(paths)
    fractions = []
    if not _has_all_content(fingerprint):
        fractions.append(_parse_sample(fingerprint).compute_match_fraction(map(_hash_name_and_size, paths)))
    if "content" in fingerprint:
        fractions.append(_parse_sample(fingerprint["content"]).compute_match_fraction(map(hash_content, paths)))
        # The thumbnails are a smaller sample, so they are used only where nothing else matches.
        if all((fraction or 0) < LEAKAGE_THRESHOLD for fraction in fractions):
            fractions.append(_match_thumbnails(fingerprint, paths))
    fraction = max((fraction for fraction in fractions if fraction is not None), default=None)
    # A model that was fine-tuned from a third-party one may have trained on any frame.
    return None if "partial" in fingerprint and not fraction else fraction


def _match_thumbnails(fingerprint: JsonObject, paths: Sequence[str]) -> float | None:
    """Compare only frames of the same name: other laps of one track have similar thumbnails too."""
    below, thumbnails = _parse_thumbnails(fingerprint)
    thumbnails_by_stem: defaultdict[int, list[np.ndarray]] = defaultdict(list)
    for stem_hash, thumbnail in thumbnails:
        thumbnails_by_stem[stem_hash].append(thumbnail)

    def is_match(path: str) -> bool:
        candidates = thumbnails_by_stem.get(_hash_stem(path))
        if not candidates:
            return False
        try:
            differences = np.abs(np.array(candidates, float) - _compute_thumbnail(path))
        except CloningError:
            return False
        return bool(differences.mean(axis=1).min() <= _THUMBNAIL_TOLERANCE)

    matches = [is_match(path) for path in paths if _hash_stem(path) < below]
    return sum(matches) / len(matches) if matches else None


def _get_fingerprint(metadata: ModelMetadata) -> JsonObject:
    """Return the stored fingerprint, or an empty dict if it is missing or malformed."""
    fingerprint = metadata.frame_fingerprint
    return fingerprint if fingerprint and _parse_sample(fingerprint) is not _NO_SAMPLE else {}


def _has_all_content(fingerprint: JsonObject) -> bool:
    """Return whether the content hashes cover the training frames of the model and of all its ancestors."""
    return _parse_sample(fingerprint.get("content")) is not _NO_SAMPLE and "partial" not in fingerprint["content"]


def _sample_hashes(hashes: Iterable[int]) -> JsonObject:
    return _HashSample(hashes=frozenset(hashes)).truncate(_MAX_HASH_COUNT).to_dict()


def _parse_sample(stored: Any) -> _HashSample:
    try:
        return _HashSample(int(stored["below"]), frozenset(map(int, stored["marks"])))
    except _MALFORMED_DATA_ERRORS:
        return _NO_SAMPLE


def _parse_thumbnails(fingerprint: JsonObject) -> tuple[int, list[_Thumbnail]]:
    """Return the bound on the stem hashes and the thumbnails, or no thumbnails if they are malformed."""
    try:
        stored = fingerprint["thumbnails"]
        return int(stored["below"]), [
            (int(stem_hash), np.frombuffer(bytes.fromhex(pixels), np.uint8).reshape(math.prod(_THUMBNAIL_SIZE)))
            for stem_hash, pixels in stored["images"]
        ]
    except _MALFORMED_DATA_ERRORS:
        return _HASH_LIMIT, []


def _serialize_thumbnails(below: int, thumbnails: Sequence[_Thumbnail]) -> JsonObject:
    images = sorted({(stem_hash, pixels.tobytes().hex()) for stem_hash, pixels in thumbnails})
    below = _find_bound((stem_hash for stem_hash, _ in images), below, _MAX_THUMBNAIL_COUNT)
    return {"below": below, "images": [[stem_hash, pixels] for stem_hash, pixels in images if stem_hash < below]}


def _find_bound(hashes: Iterable[int], below: int, max_count: int) -> int:
    """Return the highest bound, up to `below`, that has at most `max_count` of `hashes` under it."""
    ordered = sorted(hashes)
    return min(below, ordered[max_count]) if len(ordered) > max_count else below


def _compute_thumbnail(path: str) -> np.ndarray:
    gray = cv2.cvtColor(read_rgb(path), cv2.COLOR_RGB2GRAY)
    return cv2.resize(gray, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel()


def _hash_stem(path: str) -> int:
    return zlib.crc32(ascii(os.path.splitext(os.path.basename(path))[0]).encode())


def _hash_name_and_size(path: str) -> int:
    return zlib.crc32(ascii((os.path.basename(path), os.path.getsize(path))).encode())
