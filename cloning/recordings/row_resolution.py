"""Resolves the rows of parsed logs to validated image files of one size."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloning.errors import CloningError
from cloning.files.archives import extract_to_cache
from cloning.files.images import format_image_size
from cloning.recordings.image_search import ImageSearch
from cloning.recordings.image_validation import ImageValidator
from cloning.recordings.parsers.log import LogRow, ParsedLog
from cloning.skipped import SkippedInput, count_skipped


class ResolvedRow(NamedTuple):
    """A log row whose center image exists and is valid."""

    log: ParsedLog
    log_row: LogRow
    paths: tuple[str, ...]  # absolute, in the order of CAMERAS; "" for a missing or invalid side image
    shape: tuple[int, int]  # height, width
    starts_segment: bool


def resolve_rows(logs: Sequence[ParsedLog]) -> list[ResolvedRow]:
    """Return the rows of `logs` that have a valid center image. Record each unusable image in its log's `skipped`."""
    rows = _keep_most_common_shape(_resolve_images(logs))
    for row in rows:
        if row.paths.count("") > row.log_row.images.count(""):
            row.log.skip_line(row.log_row.line, "it is missing or damaged; its row is used without it", "side image")
    return rows


def find_unlisted_images(
    image_names: Mapping[Path, Sequence[str]], rows: Sequence[ResolvedRow], skipped: Sequence[SkippedInput]
) -> list[SkippedInput]:
    """Return the images in `image_names` that no row uses, unless the rows in `skipped` account for that many."""
    used_names = defaultdict(set)
    for path in (path for row in rows for path in row.paths if path):
        directory, _, name = path.rpartition(os.sep)
        used_names[directory].add(name)
    used_names_by_real_path: defaultdict[str, set[str]] = defaultdict(set)
    for directory, names in used_names.items():
        used_names_by_real_path[os.path.realpath(directory)] |= names
    unlisted = []
    for image_directory, all_names in image_names.items():
        unused_names = set(all_names) - used_names_by_real_path[os.path.realpath(image_directory)]
        if unused_names:
            example_path = str(image_directory / min(unused_names))
            unlisted.append(SkippedInput(example_path, "no usable row lists it", "image", count=len(unused_names)))
    camera_count = max(len(row.paths) - row.paths.count("") for row in rows)
    skipped_row_count = count_skipped(entry for entry in skipped if entry.line is not None)
    return unlisted if count_skipped(unlisted) > camera_count * skipped_row_count else []


def _resolve_images(logs: Sequence[ParsedLog]) -> list[ResolvedRow]:
    validator = ImageValidator()
    searches = _create_image_searches(logs)
    first_log_by_path: dict[str, ParsedLog] = {}
    rows: list[ResolvedRow] = []
    for log in logs:
        search = searches[log.path.parent]
        starts_segment = False
        for log_row in log.rows:
            starts_segment |= log_row.starts_segment
            try:
                center_path, shape = _resolve_image(log_row.images[0], search, validator)
            except CloningError as error:
                log.skip_line(log_row.line, str(error))
                starts_segment |= log_row.time_s is None  # with timestamps, the length of the gap decides
                continue
            if first_log_by_path.setdefault(center_path, log) is not log:  # a merged log beside its source logs
                log.skip_line(log_row.line, "another log lists the same image", "duplicate row")
                starts_segment = True
                continue
            side_paths = [_resolve_side_image(path, shape, search, validator) for path in log_row.images[1:]]
            rows.append(ResolvedRow(log, log_row, (center_path, *side_paths), shape, starts_segment))
            starts_segment = False
    return rows


def _create_image_searches(logs: Sequence[ParsedLog]) -> dict[Path, ImageSearch]:
    """Return one search for each directory of logs. A log from an archive finds only that archive's images."""
    logs_by_directory = defaultdict(list)
    for log in logs:
        logs_by_directory[log.path.parent].append(log)
    searches = {}
    for directory, sibling_logs in logs_by_directory.items():
        logged_paths = (log_row.images[0] for log in sibling_logs for log_row in log.rows)
        archive = sibling_logs[0].archive
        root = Path(os.path.abspath(extract_to_cache(archive))) if archive else None
        searches[directory] = ImageSearch(directory, logged_paths, root)
    return searches


def _resolve_image(logged_path: str, search: ImageSearch, validator: ImageValidator) -> tuple[str, tuple[int, int]]:
    """Return the image's local path and shape. Raise CloningError if it is missing or invalid."""
    path = search.find_image(logged_path)
    if not path:
        raise CloningError("the image is missing")
    return path, validator.read_shape(path)


def _resolve_side_image(
    logged_path: str, expected_shape: tuple[int, int], search: ImageSearch, validator: ImageValidator
) -> str:
    """Return the image's local path, or "" unless it is valid and has `expected_shape`."""
    if not logged_path:
        return ""
    try:
        path, shape = _resolve_image(logged_path, search, validator)
    except CloningError:
        return ""
    return path if shape == expected_shape else ""


def _keep_most_common_shape(rows: list[ResolvedRow]) -> list[ResolvedRow]:
    """Skip rows whose image has another shape than the most common one, and start a segment after each gap."""
    shape_counts = Counter(row.shape for row in rows)
    if len(shape_counts) < 2:
        return rows
    expected_shape = shape_counts.most_common(1)[0][0]
    retained_rows = []
    follows_gap = False
    for row in rows:
        if row.shape == expected_shape:
            retained_rows.append(row._replace(starts_segment=True) if follows_gap else row)
        else:
            row.log.skip_line(row.log_row.line, f"the image is not {format_image_size(expected_shape)} like the rest")
        follows_gap = row.shape != expected_shape
    return retained_rows
