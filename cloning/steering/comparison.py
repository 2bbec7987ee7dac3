"""Compares a fine-tuned model with its base model, on each kind of recording in the training data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cloning.evaluation.offline import score_offline
from cloning.evaluation.replay import get_unreplayable_reason
from cloning.recordings.recording import Recording
from cloning.steering.split import RecordingSubset, count_rows
from cloning.steering.validation import PilotFactory, count_interventions, select_longest_segments
from cloning.steering.verdict import Verdict, format_occurrences

# The kinds of recording. These values are the keys of a result's `changes`.
CORRECTIONS = "corrections"
NEW_LAPS = "new laps"
PREVIOUS_LAPS = "earlier driving"

_MAX_ROWS_PER_KIND = 3000
# Ratios of a metric after fine-tuning to that before.
_IMPROVEMENT_RATIO = 0.9
_REGRESSION_RATIO = 1.25


@dataclass(frozen=True)
class DrivingMetrics:
    """One model's metrics on one kind of recording."""

    steering_error: float  # the mean absolute difference from the driver's steering
    interventions: int | None  # None if nothing can be replayed

    def to_dict(self) -> dict[str, object]:
        return {"steering_error": self.steering_error, "interventions": self.interventions}


@dataclass(frozen=True)
class MetricsChange:
    """The metrics before and after fine-tuning, on the same `rows` rows."""

    rows: int
    before: DrivingMetrics
    after: DrivingMetrics

    @property
    def is_worse(self) -> bool:
        if self.before.interventions is None or self.after.interventions is None:
            return self.after.steering_error > _REGRESSION_RATIO * self.before.steering_error
        return self.after.interventions > _REGRESSION_RATIO * self.before.interventions

    @property
    def is_better(self) -> bool:
        return not self.is_worse and self.after.steering_error < self.before.steering_error

    @property
    def is_clearly_better(self) -> bool:
        has_fewer_interventions = (self.after.interventions or 0) < (self.before.interventions or 0)
        has_lower_error = self.after.steering_error < _IMPROVEMENT_RATIO * self.before.steering_error
        return self.is_better and (has_fewer_interventions or has_lower_error)

    def to_dict(self) -> dict[str, object]:
        return {"rows": self.rows, "before": self.before.to_dict(), "after": self.after.to_dict()}

    def format_summary(self, kind: str) -> str:
        text = (
            f"On the {kind} ({self.rows:,} rows), its steering was off by {self.before.steering_error:.3f} before and "
            f"{self.after.steering_error:.3f} after"
        )
        if self.before.interventions is None or self.after.interventions is None:
            return f"{text}."
        return (
            f"{text}; in replay it strayed from the driver's path {format_occurrences(self.before.interventions)} "
            f"before and {format_occurrences(self.after.interventions)} after."
        )


def compare_pilots(
    make_base_pilot: PilotFactory, make_tuned_pilot: PilotFactory, recordings_by_kind: Mapping[str, Sequence[Recording]]
) -> dict[str, MetricsChange]:
    """Measure both pilots on the longest segments of each kind that has recordings."""
    changes = {}
    for kind, recordings in recordings_by_kind.items():
        if not recordings:
            continue
        max_row_count = math.ceil(_MAX_ROWS_PER_KIND / len(recordings))
        subsets = [
            RecordingSubset(recording, select_longest_segments(recording.segments, max_row_count))
            for recording in recordings
        ]
        changes[kind] = MetricsChange(
            rows=count_rows(subsets),
            before=_measure_pilot(make_base_pilot, subsets),
            after=_measure_pilot(make_tuned_pilot, subsets),
        )
    return changes


def add_changes_to_verdict(
    verdict: Verdict, changes: Mapping[str, MetricsChange], is_collapsed: bool = False
) -> Verdict:
    """Add `changes` to the text, starting with any corrections, and lower the grade if they show no improvement."""
    summaries = [change.format_summary(kind) for kind, change in changes.items()]
    warnings = []
    if PREVIOUS_LAPS in changes and changes[PREVIOUS_LAPS].is_worse:
        warnings.append(f"It does worse than before on the {PREVIOUS_LAPS}.")
    grade = verdict.grade
    sentences = [verdict.text, *summaries, *warnings]

    if CORRECTIONS in changes and not is_collapsed:
        if len(changes) == 1:
            warnings.append(
                "What it has forgotten is untested: add the laps that it was first trained on to `recordings`."
            )
        if changes[CORRECTIONS].is_clearly_better:
            headline = "It has learned the corrections. It was trained on them, so drive it to be sure."
        elif changes[CORRECTIONS].is_better:
            headline = "It follows the corrections only slightly better than before."
            grade = "warning" if grade == "good" else grade
        else:
            headline = "It has not learned the corrections; take over earlier, and steer smoothly."
            grade = "bad"
        sentences = [headline, *warnings, *summaries, verdict.text]
    if warnings and grade == "good":
        grade = "warning"
    return replace(verdict, grade=grade, text="\n".join(filter(None, sentences)))


def _measure_pilot(make_pilot: PilotFactory, subsets: Sequence[RecordingSubset]) -> DrivingMetrics:
    total_error = sum(
        score_offline(make_pilot(), subset.recording, subset.segments).mae * count_rows([subset]) for subset in subsets
    )
    intervention_counts = [
        count_interventions(make_pilot, recording, segments)
        for recording, segments in subsets
        if not get_unreplayable_reason(recording) and any(map(recording.has_speed, segments))
    ]
    return DrivingMetrics(total_error / count_rows(subsets), sum(intervention_counts) if intervention_counts else None)
