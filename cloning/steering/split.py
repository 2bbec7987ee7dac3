"""Holds out contiguous blocks of rows. Adjacent frames are near duplicates, so a shuffled split would leak."""

import logging
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cloning.errors import CloningError
from cloning.recordings.filenames import parse_timestamp
from cloning.recordings.recording import Recording, find_true_ranges
from cloning.steering.fingerprint import ContentHashCache

logger = logging.getLogger(__name__)

_VALIDATION_FRACTION = 0.1
_MAX_VALIDATION_ROWS = 1200  # every epoch replays them
_BLOCK_ROWS = 120
_MARGIN_ROWS = 10  # about a second, dropped on each side of a validation block


class RecordingSubset(NamedTuple):
    """Some segments of a recording."""

    recording: Recording
    segments: Sequence[range]


class DataSplit(NamedTuple):
    """Disjoint rows to train on and to validate on."""

    train: list[RecordingSubset]
    validation: list[RecordingSubset]


def split_train_validation(
    recordings: Sequence[Recording],
    validation: Sequence[Recording],
    corrections: Sequence[Recording] = (),
    content_hashes: ContentHashCache | None = None,
) -> DataSplit:
    """Return subsets that share no frame, even if directories are nested or copied.

    Without `validation`, blocks are held out of `recordings`. None is held out of `corrections`, which are too short.
    """
    if validation:
        split = DataSplit(select_all_rows(recordings), select_all_rows(validation))
    else:
        split = _hold_out_blocks(recordings)
    candidates = split.train + select_all_rows(corrections)
    train = _exclude_validation_frames(candidates, split.validation, content_hashes or ContentHashCache())

    excluded_count = count_rows(candidates) - count_rows(train)
    if excluded_count and not count_rows(train):
        raise CloningError("every frame to train on is also a validation frame; set `validation` to other laps")
    if excluded_count:
        logger.info(
            "%s rows are validation frames or adjacent to them, so they are not trained on.", f"{excluded_count:,}"
        )
    return DataSplit(train, split.validation)


def split_recording(recording: Recording, data_fraction: float = 1.0) -> tuple[list[range], list[range]]:
    """Return the training segments, and evenly spaced validation blocks.

    `data_fraction` is the fraction of all the run's rows that are in `recording`.
    """
    row_count = len(recording)
    validation_count = round(min(_MAX_VALIDATION_ROWS * data_fraction, row_count * _VALIDATION_FRACTION))
    block_size = max(1, min(_BLOCK_ROWS, validation_count))
    block_count = max(1, round(validation_count / block_size))
    starts = [int((index + 0.6) * row_count / block_count - block_size / 2) for index in range(block_count)]
    validation_blocks = [range(start, start + block_size) for start in starts]

    margin = _compute_margin(block_size)
    train_starts = [0, *(block.stop + margin for block in validation_blocks)]
    train_stops = [*(block.start - margin for block in validation_blocks), row_count]
    train_blocks = map(range, train_starts, train_stops)
    return intersect_ranges(recording.segments, train_blocks), intersect_ranges(recording.segments, validation_blocks)


def intersect_ranges(segments: Sequence[range], blocks: Iterable[range]) -> list[range]:
    """Return the non-empty intersections of `segments` with `blocks`."""
    intersections = (
        range(max(segment.start, block.start), min(segment.stop, block.stop))
        for block in blocks
        for segment in segments
    )
    return [rows for rows in intersections if rows]


def select_all_rows(recordings: Iterable[Recording]) -> list[RecordingSubset]:
    return [RecordingSubset(recording, recording.segments) for recording in recordings]


def count_rows(subsets: Iterable[RecordingSubset]) -> int:
    return sum(len(segment) for _, segments in subsets for segment in segments)


def list_center_images(subsets: Iterable[RecordingSubset]) -> list[str]:
    return [recording.images["center"][row] for recording, segments in subsets for rows in segments for row in rows]


def _hold_out_blocks(recordings: Sequence[Recording]) -> DataSplit:
    row_count = sum(map(len, recordings))
    split = DataSplit([], [])
    for recording in recordings:
        train_segments, validation_segments = split_recording(recording, len(recording) / row_count)
        split.train.append(RecordingSubset(recording, train_segments))
        split.validation.append(RecordingSubset(recording, validation_segments))
    return split


def _exclude_validation_frames(
    train: Sequence[RecordingSubset], validation: Sequence[RecordingSubset], content_hashes: ContentHashCache
) -> list[RecordingSubset]:
    """Remove from `train` every copy of a frame in `validation`, with a margin around it."""
    validation_ids: set[Hashable] = set()
    for recording, segments in validation:
        for segment in segments:
            # An image that repeats within a segment, such as a parked car's, is no evidence of a copy.
            counts = Counter(frame_id for row in segment for frame_id in _get_frame_ids(recording, row, content_hashes))
            validation_ids.update(frame_id for frame_id, count in counts.items() if count == 1)

    def list_remaining_segments(recording: Recording, segments: Sequence[range]) -> Iterator[range]:
        for segment in segments:
            is_copy = [not validation_ids.isdisjoint(_get_frame_ids(recording, row, content_hashes)) for row in segment]
            is_retained = np.ones(len(segment), bool)
            for copies in find_true_ranges(np.array(is_copy, bool)):
                margin = _compute_margin(len(copies))
                is_retained[max(0, copies.start - margin) : copies.stop + margin] = False
            yield from (segment[rows.start : rows.stop] for rows in find_true_ranges(is_retained))

    return [
        RecordingSubset(recording, list(list_remaining_segments(recording, segments))) for recording, segments in train
    ]


def _compute_margin(block_size: int) -> int:
    return min(_MARGIN_ROWS, block_size // 4)


def _get_frame_ids(recording: Recording, row: int, content_hashes: ContentHashCache) -> set[Hashable]:
    """Return the frame's content hash, which survives renaming, and its timestamp, which survives re-encoding."""
    path = recording.images["center"][row]
    return {content_hashes.get_sha256(path), parse_timestamp(os.path.basename(path)) or _get_file_id(path)}


def _get_file_id(path: str) -> Hashable:
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else path
