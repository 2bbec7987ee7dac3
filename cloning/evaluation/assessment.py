"""Measures every metric of a pilot that a recording supports."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from cloning.driving.moment import MomentCallback
from cloning.driving.pilot import Pilot
from cloning.evaluation.gains import measure_gains
from cloning.evaluation.lane_recovery import score_lane_recovery
from cloning.evaluation.offline import score_offline
from cloning.evaluation.records import RecordingMetrics
from cloning.evaluation.replay import get_unreplayable_reason, run_replay
from cloning.evaluation.replay_metrics import ReplayScore
from cloning.evaluation.replay_rollout import ReplayOptions
from cloning.process.threads import disable_opencv_threads, get_cpu_count
from cloning.recordings.recording import Recording

_MIN_OFFLINE_ROW_COUNT = 1000


def assess(
    make_pilot: Callable[[], Pilot],
    recording: Recording,
    watcher: MomentCallback | None = None,
    *,
    strict: bool = False,
    recurrent: bool = False,
    delay_ms: float = 0,
) -> dict[str, Any]:
    """Return the replay, lane, open-loop and gain metrics by name, with None for those that cannot be measured."""
    options = ReplayOptions(strict=strict, delay_ms=delay_ms)
    return measure_recording_metrics(make_pilot, recording, options, watcher, is_recurrent=recurrent).to_dict()


def measure_recording_metrics(
    make_pilot: Callable[[], Pilot],
    recording: Recording,
    options: ReplayOptions,
    callback: MomentCallback | None = None,
    *,
    is_recurrent: bool = False,
    replay_score: ReplayScore | None = None,
) -> RecordingMetrics:
    """Replay `recording`, unless `replay_score` is already known, and measure the other metrics in a second thread.

    A recurrent pilot gets no open-loop score if replay is possible: on the human's path, it can score well by
    inferring the previous steering from the motion.
    """
    unreplayable_reason = get_unreplayable_reason(recording)
    with disable_opencv_threads(), ThreadPoolExecutor(1) as executor:
        gains_future = executor.submit(measure_gains, make_pilot(), recording, recording.rig) if recording.rig else None
        if unreplayable_reason:
            return RecordingMetrics(
                offline=score_offline(make_pilot(), recording, callback=callback),
                gains=gains_future.result() if gains_future else None,
                unreplayable_reason=unreplayable_reason,
            )

        offline_future = None
        if not is_recurrent:
            offline_future = executor.submit(score_offline, make_pilot(), recording, _subsample_rows(recording))
        lane_future = executor.submit(score_lane_recovery, make_pilot(), recording, delay_ms=options.delay_ms)
        if replay_score is None:
            parallel_options = replace(options, thread_count=get_cpu_count())
            replay_score = run_replay(make_pilot, recording, parallel_options, callback).score
        return RecordingMetrics(
            replay=replay_score,
            gains=gains_future.result() if gains_future else None,
            offline=offline_future.result() if offline_future else None,
            lane_recovery=lane_future.result(),
        )


def _subsample_rows(recording: Recording) -> list[range] | None:
    """Return strided rows for the open-loop score, which is secondary to replay, or None to use all rows."""
    stride = len(recording) // _MIN_OFFLINE_ROW_COUNT
    return [range(0, len(recording), stride)] if stride > 1 else None
