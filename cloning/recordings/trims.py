"""Matches stored trims to a recording's rows. A trim identifies image files, so it survives edits to their logs."""

import os
import re
import secrets
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from cloning.files.archives import extract_to_cache
from cloning.files.images import read_image_bytes
from cloning.recordings.filenames import parse_timestamp
from cloning.recordings.parsers.log import ParsedLog
from cloning.recordings.row_resolution import ResolvedRow
from cloning.recordings.trim_store import TRIM_FILE_NAME, TrimEntry, TrimmedImage, TrimStore
from cloning.skipped import SkippedInput

_MAX_SEARCH_DEPTH = 2  # directory levels around a log, and above its images, that are searched for trim files
_LEGACY_KEY_PATTERN = re.compile(
    r"(?P<name>.*?)( at (?P<time_s>-?\d+\.\d{3}))?( \((?P<occurrence>[1-9]\d{0,8})\))?", re.DOTALL
)
_LEGACY_TIME_PRECISION_S = 0.001
_MAX_TIME_ROUNDING_S = 1.0


@dataclass
class AppliedTrim:
    """One call of `trim`, as it affects one recording."""

    stores: set[TrimStore] = field(default_factory=set)
    rows: set[int] = field(default_factory=set)
    skipped: list[SkippedInput] = field(default_factory=list)


def find_trims(resolved_rows: Sequence[ResolvedRow]) -> dict[str, AppliedTrim]:
    """Return the trims that apply to `resolved_rows`, by ID. IDs sort by creation time."""
    rows_by_store: defaultdict[TrimStore, list[list[int]]] = defaultdict(list)
    stores_by_directory: dict[TrimStore, list[TrimStore]] = {}
    for rows in _group_rows_by_log(resolved_rows):
        log = resolved_rows[rows[0]].log
        log_store = _get_store(log)
        if log_store not in stores_by_directory:
            stores_by_directory[log_store] = _find_stores_near_log(log_store)
        image_directories = {os.path.dirname(resolved_rows[row].paths[0]) for row in rows}
        image_stores = (store for path in image_directories for store in _get_store_chain(Path(path), log.archive))
        for store in {*stores_by_directory[log_store], *image_stores}:
            rows_by_store[store].append(rows)

    trims: defaultdict[str, AppliedTrim] = defaultdict(AppliedTrim)
    for store, row_groups in rows_by_store.items():
        matcher = _TrimMatcher(store, resolved_rows, row_groups)
        for entry in store.read_entries():
            matched_rows, skipped = matcher.match_entry(entry)
            if matched_rows or skipped:
                trim = trims[entry.trim_id]
                trim.stores.add(store)
                trim.rows |= matched_rows
                trim.skipped += skipped
    return dict(trims)


def create_trim_mask(trims: Iterable[AppliedTrim], row_count: int) -> np.ndarray:
    """Return whether any of `trims` removes each row."""
    mask = np.zeros(row_count, bool)
    for trim in trims:
        mask[list(trim.rows)] = True
    return mask


def save_trim(resolved_rows: Iterable[ResolvedRow]) -> tuple[str, list[Path]]:
    """Store `resolved_rows` as one trim, beside their logs. Return its ID and the files written."""
    images_by_store: defaultdict[TrimStore, list[TrimmedImage]] = defaultdict(list)
    for resolved_row in resolved_rows:
        store = _get_store(resolved_row.log)
        relative_path = _get_relative_path(resolved_row.paths[0], store.directory)
        images_by_store[store].append(TrimmedImage(relative_path, *_compute_checksum(resolved_row.paths[0])))
    # Two processes can read the same time from the clock.
    trim_id = f"{datetime.now(UTC).isoformat(timespec='microseconds')} {secrets.token_hex(4)}"
    paths = [store.add_entry(TrimEntry(trim_id, tuple(images))) for store, images in images_by_store.items()]
    return trim_id, paths


class _TrimMatcher:
    """Finds the rows that one store's entries refer to, among `row_groups`: the rows of each log near the store."""

    def __init__(
        self, store: TrimStore, resolved_rows: Sequence[ResolvedRow], row_groups: Sequence[Sequence[int]]
    ) -> None:
        self._directory = store.directory
        self._resolved_rows = resolved_rows
        self._logs = [_LogIndex(resolved_rows, rows) for rows in row_groups]

    def match_entry(self, entry: TrimEntry) -> tuple[set[int], list[SkippedInput]]:
        """Return the row indices that `entry` removes, and its images that have since been replaced."""
        rows: set[int] = set()
        skipped = []
        for image in entry.images:
            path = os.path.normpath(self._directory / image.path)
            listed_rows = [row for log in self._logs for row in log.rows_by_path.get(path, ())]
            if listed_rows and not _is_same_image(path, image):
                reason = "the image has been replaced since it was trimmed, so its row is used; trim it again"
                skipped.append(SkippedInput(path, reason, "trim entry"))
            else:
                rows.update(listed_rows)
            for log in self._logs:
                if path not in log.rows_by_path and self._may_list_copy(log, path):
                    rows.update(log.find_copy(image))
        for key in entry.legacy_keys:
            rows.update(self._match_legacy_key(key))
        return rows, skipped

    def _may_list_copy(self, log: "_LogIndex", original_path: str) -> bool:
        """Return whether `log` can be a merged log, which has moved the image or copied it to a parent directory."""
        return log.directory in self._directory.parents or not os.path.exists(original_path)

    def _match_legacy_key(self, key: str) -> list[int]:
        """Return at most one row index for a format 1 `key`."""
        match = _LEGACY_KEY_PATTERN.fullmatch(key)
        assert match
        rows = self._legacy_rows_by_name.get(match["name"], [])
        if match["time_s"] and parse_timestamp(match["name"]) is None:
            time_s = float(match["time_s"])
            exact_rows = self._filter_by_time(rows, time_s, _LEGACY_TIME_PRECISION_S)
            rows = exact_rows or self._filter_by_time(rows, time_s, _MAX_TIME_ROUNDING_S)
        index = int(match["occurrence"] or 1) - 1
        return rows[index : index + 1]

    def _filter_by_time(self, rows: Sequence[int], time_s: float, tolerance_s: float) -> list[int]:
        times = (self._resolved_rows[row].log_row.time_s for row in rows)
        return [
            row
            for row, row_time_s in zip(rows, times, strict=True)
            if row_time_s is None or abs(row_time_s - time_s) <= tolerance_s
        ]

    @cached_property
    def _legacy_rows_by_name(self) -> dict[str, list[int]]:
        """Format 1 stored no paths, so a name matches in the logs beside the store, or else in images below it."""
        local_logs = [log for log in self._logs if log.directory == self._directory]
        rows_by_name = defaultdict(list)
        for log in local_logs or [log for log in self._logs if log.directory in self._directory.parents]:
            for row in log.rows:
                path = self._resolved_rows[row].paths[0]
                name = os.path.basename(path)
                if local_logs or Path(path).is_relative_to(self._directory) or parse_timestamp(name) is not None:
                    rows_by_name[name].append(row)
        return rows_by_name


class _LogIndex:
    """The rows of one log, indexed on demand by their center images."""

    def __init__(self, resolved_rows: Sequence[ResolvedRow], rows: Sequence[int]) -> None:
        self.rows = rows
        self.directory = _get_store(resolved_rows[rows[0]].log).directory
        self._resolved_rows = resolved_rows
        self._paths_by_checksum: dict[int, dict[tuple[int, int], list[str]]] = {}  # by file size first

    @cached_property
    def rows_by_path(self) -> dict[str, list[int]]:
        rows_by_path = defaultdict(list)
        for row in self.rows:
            rows_by_path[self._resolved_rows[row].paths[0]].append(row)
        return dict(rows_by_path)

    def find_copy(self, image: TrimmedImage) -> list[int]:
        """Return the rows of the only file with the checksum of `image`. Among duplicates, the name must match."""
        if image.size_bytes not in self._paths_by_checksum:
            self._paths_by_checksum[image.size_bytes] = defaultdict(list)
            for path in self._paths_by_size.get(image.size_bytes, ()):
                self._paths_by_checksum[image.size_bytes][_compute_checksum(path)].append(path)
        paths = self._paths_by_checksum[image.size_bytes][image.size_bytes, image.crc32]
        if len(paths) > 1:
            paths = [path for path in paths if os.path.basename(path) == os.path.basename(image.path)]
        return self.rows_by_path[paths[0]] if len(paths) == 1 else []

    @cached_property
    def _paths_by_size(self) -> dict[int, list[str]]:
        paths_by_size = defaultdict(list)
        for path in self.rows_by_path:
            paths_by_size[os.path.getsize(path)].append(path)
        return paths_by_size


def _group_rows_by_log(resolved_rows: Sequence[ResolvedRow]) -> list[list[int]]:
    rows_by_log = defaultdict(list)
    for row, resolved_row in enumerate(resolved_rows):
        rows_by_log[resolved_row.log.source_index].append(row)
    return list(rows_by_log.values())


def _get_store(log: ParsedLog) -> TrimStore:
    return TrimStore(log.path if log.path.is_dir() else log.path.parent, log.archive)


def _get_store_chain(directory: Path, archive: Path | None) -> list[TrimStore]:
    """Return the stores of `directory` and its nearest parents, without leaving `archive`."""
    directories = [directory, *directory.parents[:_MAX_SEARCH_DEPTH]]
    if archive:
        root = os.path.abspath(extract_to_cache(archive))
        directories = [path for path in directories if path.is_relative_to(root)]
    return [TrimStore(path, archive) for path in directories]


def _find_stores_near_log(store: TrimStore) -> list[TrimStore]:
    """Return `store`, its parents, and the stores in subdirectories, which remain after logs are merged."""
    patterns = ("*/" * depth + TRIM_FILE_NAME for depth in range(1, _MAX_SEARCH_DEPTH + 1))
    nested_stores = [
        TrimStore(path.parent, store.archive) for pattern in patterns for path in store.directory.glob(pattern)
    ]
    return _get_store_chain(store.directory, store.archive) + nested_stores


def _get_relative_path(path: str, directory: Path) -> str:
    if Path(path).drive != directory.drive:  # Windows has no relative path between drives
        return Path(path).as_posix()
    return Path(os.path.relpath(path, directory)).as_posix()


def _compute_checksum(path: str) -> tuple[int, int]:
    """Return the file's size and CRC-32."""
    data = read_image_bytes(path)
    return len(data), zlib.crc32(data)


def _is_same_image(path: str, image: TrimmedImage) -> bool:
    """Compare checksums, since a re-recorded tub reuses its numbered names. A timestamped name is never reused."""
    has_timestamp = parse_timestamp(os.path.basename(path)) is not None
    return has_timestamp or _compute_checksum(path) == (image.size_bytes, image.crc32)
