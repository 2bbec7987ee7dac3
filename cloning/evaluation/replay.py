"""Closed-loop replay, after Bojarski et al. (arXiv 1604.07316): a pilot drives through a real recording."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from cloning.driving.moment import MomentCallback
from cloning.driving.pilot import Pilot
from cloning.errors import CloningError
from cloning.evaluation.replay_metrics import ReplayScore, ReplayTrace
from cloning.evaluation.replay_rollout import ReplayOptions, ReplayRollout
from cloning.evaluation.reprojection import FrameReprojector
from cloning.process.threads import disable_opencv_threads, get_cpu_count
from cloning.recordings.recording import Recording

_MAX_CHUNK_ROWS = 1000  # chunks are independent, so they can run concurrently
_MAX_SHARED_FRAME_BYTES = 2**29


def replay(
    make_pilot: Callable[[], Pilot],
    recording: Recording,
    watcher: MomentCallback | None = None,
    *,
    stretches: Sequence[range] | None = None,
    strict: bool = False,
    threads: int = 1,
    delay_ms: float = 0,
) -> ReplayScore:
    """Drive the row ranges in `stretches` (default: all) that have a speed, and return the metrics.

    An intervention is a deviation of more than the car's width from the human's path. With `strict`, deviations from
    the human's swerves count too. Each command takes effect `delay_ms` after its frame.
    With `threads=1` or a `watcher` callback, a single pilot is called once for each row, in order.
    """
    options = ReplayOptions(segments=stretches, strict=strict, thread_count=threads, delay_ms=delay_ms)
    return run_replay(make_pilot, recording, options, watcher).score


def run_replay(
    make_pilot: Callable[[], Pilot],
    recording: Recording,
    options: ReplayOptions,
    callback: MomentCallback | None = None,
) -> ReplayTrace:
    """Replay `recording`, and return the per-row values with the score."""
    chunks = _select_chunks(recording, options)
    rollout = ReplayRollout(recording, options, callback)
    if callback or options.thread_count == 1:
        pilot = make_pilot()
        for chunk in chunks:
            rollout.drive_chunk(pilot, chunk)
    else:
        with disable_opencv_threads(), ThreadPoolExecutor(options.thread_count) as executor:
            list(executor.map(lambda chunk: rollout.drive_chunk(make_pilot(), chunk), chunks))
    return rollout.get_trace(np.concatenate(chunks))


def replay_concurrently(
    pilots: Sequence[Pilot],
    recording: Recording,
    options: ReplayOptions,
    callbacks: Sequence[MomentCallback | None],
) -> list[ReplayScore | CloningError]:
    """Return each pilot's score or error. All pilots drive a chunk together, so its frames are decoded only once."""
    chunks = _select_chunks(recording, options)
    rollouts = [ReplayRollout(recording, options, callback) for callback in callbacks]
    errors: dict[int, CloningError] = {}
    cpu_times_s = [0.0] * len(pilots)

    def drive_chunk(chunk: range, reprojectors: Mapping[int, FrameReprojector], pilot_index: int) -> None:
        start_time_s = time.thread_time()
        try:
            rollouts[pilot_index].drive_chunk(pilots[pilot_index], chunk, reprojectors)
        except CloningError as error:
            errors[pilot_index] = error
        cpu_times_s[pilot_index] = time.thread_time() - start_time_s

    assert recording.rig
    bytes_per_row = 3 * math.prod(recording.frame_shape) * len(recording.images)
    max_shared_rows = _MAX_SHARED_FRAME_BYTES // bytes_per_row
    with disable_opencv_threads(), ThreadPoolExecutor(get_cpu_count()) as executor:
        for chunk in chunks:
            reprojectors = {row: FrameReprojector(recording, recording.rig, row) for row in chunk[:max_shared_rows]}
            active_indices = [index for index in range(len(pilots)) if index not in errors]
            active_indices.sort(key=lambda index: -cpu_times_s[index])  # slowest first, to balance the threads
            list(executor.map(partial(drive_chunk, chunk, reprojectors), active_indices))
    rows = np.concatenate(chunks)
    return [errors.get(index) or rollout.get_trace(rows).score for index, rollout in enumerate(rollouts)]


def get_unreplayable_reason(recording: Recording) -> str | None:
    """Return why `recording` cannot be replayed, or None if it can."""
    if recording.ground_mph is None:
        return "it has no speed"
    if recording.rig is None:
        return "its camera geometry is unknown"
    is_driven = recording.get_moving_mask() & (recording.compute_row_distances() > 0)
    return None if is_driven.any() else "the car never moves in it"


def _select_chunks(recording: Recording, options: ReplayOptions) -> list[range]:
    """Return the row ranges to drive. Raise if `recording` cannot be replayed with `options`."""
    if reason := get_unreplayable_reason(recording):
        raise CloningError(f"{recording.source} cannot be replayed: {reason}")
    if not options.delay_ms >= 0:
        raise CloningError(f"`delay_ms` must be at least 0, not {options.delay_ms}")
    segments = filter(recording.has_speed, options.segments or recording.segments)
    chunks = [chunk for segment in segments for chunk in _split_segment(segment)]
    if not chunks:
        raise CloningError(f"the requested rows of {recording.source} cannot be replayed: they have no speed")
    return chunks


def _split_segment(segment: range) -> list[range]:
    """Split `segment` into chunks of similar size, with at most `_MAX_CHUNK_ROWS` rows."""
    chunk_count = math.ceil(len(segment) / _MAX_CHUNK_ROWS)
    chunk_size = math.ceil(len(segment) / chunk_count)
    return [segment[start : start + chunk_size] for start in range(0, len(segment), chunk_size)]
