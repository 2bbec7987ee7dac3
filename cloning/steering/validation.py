"""Scores a pilot on the validation set of a steering run."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cloning.driving.pilot import Pilot, ZeroSteeringPilot
from cloning.evaluation.lane_recovery import score_lane_recovery
from cloning.evaluation.offline import compute_balanced_weights, compute_steering_errors, score_steering_errors
from cloning.evaluation.replay import get_unreplayable_reason, run_replay
from cloning.evaluation.replay_rollout import ReplayOptions
from cloning.process.threads import get_cpu_count
from cloning.recordings.recording import Recording
from cloning.steering.split import RecordingSubset
from cloning.steering.verdict import InterventionCounts, TrainingReplay, Verdict, VerdictBuilder
from cloning.training.task import ValidationScores

type PilotFactory = Callable[[], Pilot]

# Most of the offset is noise in the driver's path, so a smaller difference matters less than another epoch does.
COST_TOLERANCE = 0.08
_SEGMENT_S = 3.0  # an offset from the path persists for about this long, so shorter segments would be correlated
_INTERVENTION_COST_M = 50  # for a full-size car, one intervention per kilometer counts as 5 cm of mean offset
_LANE_COST = 0.2  # for never returning from the wrong lane
_MIN_REPLAY_M = 20.0  # over a shorter distance, even the zero-steering baseline stays on the path
_MAX_TRAINING_REPLAY_ROWS = 3000  # two or three laps


class ValidationEvaluator:
    """Replays those of `subsets` that can be replayed. If none can, it compares steering frame by frame."""

    def __init__(self, subsets: Sequence[RecordingSubset]) -> None:
        replayable = [subset for subset in subsets if _is_replayable(*subset)]
        self.is_closed_loop = bool(replayable)
        self._subsets = replayable or subsets
        self.recordings = [recording for recording, _ in self._subsets]  # those that are scored
        self.baseline = self.compute_scores(ZeroSteeringPilot)

    def evaluate(self, make_pilot: PilotFactory, lane: str = "middle") -> ValidationScores:
        """Score a pilot that should keep to `lane`."""
        if not self.is_closed_loop:
            return self._evaluate_offline(make_pilot)
        validation = self._evaluate_replay(make_pilot)
        return validation if lane == "middle" else self._add_lane_recovery(validation, make_pilot, lane)

    def compute_scores(self, make_pilot: PilotFactory, lane: str = "middle") -> dict[str, float]:
        return self.evaluate(make_pilot, lane).scores

    def create_verdict(
        self,
        scores: dict[str, float],
        trained_fraction: float | None = 0.0,
        lane: str = "middle",
        replay_training_data: TrainingReplay = lambda: None,
        collapse: str | None = None,
    ) -> Verdict:
        """Interpret `scores` from this evaluator. See `VerdictBuilder` for the other parameters."""
        builder = VerdictBuilder(self._subsets, self.is_closed_loop, self.baseline, scores, trained_fraction)
        return builder.build_verdict(lane, replay_training_data, collapse)

    def _evaluate_offline(self, make_pilot: PilotFactory) -> ValidationScores:
        balanced_errors = []
        segment_costs = []
        for recording, segments in self._subsets:
            rows = np.concatenate(segments)
            errors = compute_steering_errors(make_pilot(), recording, segments)
            balanced_errors.append(score_steering_errors(errors, recording.steering[rows]).balanced_mae)
            row_costs = errors * compute_balanced_weights(recording.steering[rows]) / len(self._subsets)
            segment_costs += _sum_by_segment(row_costs, recording.compute_row_durations()[rows])
        cost = float(np.mean(balanced_errors))
        return ValidationScores({"balanced_mae": cost, "cost": cost}, segment_costs)

    def _evaluate_replay(self, make_pilot: PilotFactory) -> ValidationScores:
        traces = [
            run_replay(make_pilot, recording, ReplayOptions(segments=segments, thread_count=get_cpu_count()))
            for recording, segments in self._subsets
        ]
        scale = self.recordings[0].vehicle.relative_size
        distance_m = sum(trace.score.distance_m for trace in traces)
        interventions = sum(trace.score.interventions for trace in traces)
        offset_m = sum(trace.score.mean_offset_m * trace.score.distance_m for trace in traces) / distance_m
        cost = offset_m / scale + _INTERVENTION_COST_M * interventions / (distance_m / scale)
        scores = {"interventions": interventions, "mean_offset_m": offset_m, "distance_m": distance_m, "cost": cost}
        segment_costs = []
        for trace in traces:
            row_costs = np.abs(trace.offsets_m) * trace.distances_m / scale
            row_costs += _INTERVENTION_COST_M * scale * trace.is_intervention
            segment_costs += _sum_by_segment(row_costs / distance_m, trace.durations_s)
        return ValidationScores(scores, segment_costs)

    def _add_lane_recovery(self, validation: ValidationScores, make_pilot: PilotFactory, lane: str) -> ValidationScores:
        """Add a cost for each trial in which the pilot starts in the wrong lane and does not return to `lane`."""
        recoveries = [score_lane_recovery(make_pilot(), recording, segments) for recording, segments in self._subsets]
        trial_count = sum(recovery.trial_count for recovery in recoveries if recovery.lane == lane)
        return_count = sum(recovery.return_count for recovery in recoveries if recovery.lane == lane)
        if not trial_count:
            return validation
        scores = validation.scores | {"lane_places": trial_count, "lane_returns": return_count}
        scores["cost"] += _LANE_COST * (1 - return_count / trial_count)
        trial_costs = [0.0] * return_count + [_LANE_COST / trial_count] * (trial_count - return_count)
        return ValidationScores(scores, [*validation.segment_costs, *trial_costs])


def count_training_interventions(make_pilot: PilotFactory, recording: Recording) -> InterventionCounts | None:
    """Replay training laps, since the validation set may miss the tightest curve. Return None if that is impossible."""
    segments = select_longest_segments(filter(recording.has_speed, recording.segments), _MAX_TRAINING_REPLAY_ROWS)
    if not _is_replayable(recording, segments):
        return None
    return InterventionCounts(
        model=count_interventions(make_pilot, recording, segments),
        baseline=count_interventions(ZeroSteeringPilot, recording, segments),
    )


def count_interventions(make_pilot: PilotFactory, recording: Recording, segments: Sequence[range]) -> int:
    options = ReplayOptions(segments=segments, thread_count=get_cpu_count())
    return run_replay(make_pilot, recording, options).score.interventions


def select_longest_segments(segments: Iterable[range], max_row_count: int) -> list[range]:
    """Return the longest of `segments`, with the last one truncated so that they total at most `max_row_count`."""
    selected = []
    remaining_count = max_row_count
    for segment in sorted(segments, key=len, reverse=True):
        if remaining_count <= 0:
            break
        selected.append(segment[:remaining_count])
        remaining_count -= len(segment)
    return selected


def _is_replayable(recording: Recording, segments: Sequence[range]) -> bool:
    if get_unreplayable_reason(recording):
        return False
    distances_m = recording.compute_row_distances()
    return sum(distances_m[rows].sum() for rows in segments) >= _MIN_REPLAY_M * recording.vehicle.relative_size


def _sum_by_segment(row_costs: np.ndarray, durations_s: np.ndarray) -> list[float]:
    """Sum `row_costs` over segments of equal duration, each about `_SEGMENT_S` long."""
    end_times_s = np.cumsum(durations_s)
    segment_count = max(1, round(end_times_s[-1] / _SEGMENT_S))
    boundaries = np.searchsorted(end_times_s, np.linspace(0, end_times_s[-1], segment_count + 1)[1:-1])
    return [float(segment.sum()) for segment in np.split(row_costs, boundaries)]
