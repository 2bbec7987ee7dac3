"""Turns a steering model's validation scores into a grade and an explanation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cloning.evaluation.offline import compute_balanced_weights
from cloning.evaluation.replay import get_unreplayable_reason
from cloning.recordings.analysis.lanes import classify_lane, estimate_lane_offsets
from cloning.recordings.analysis.vehicle_estimation import has_unknown_scale
from cloning.recordings.formatting import format_duration
from cloning.steering.fingerprint import LEAKAGE_THRESHOLD
from cloning.steering.split import RecordingSubset

_MIN_VERDICT_DISTANCE_M = 200.0
_MIN_BASELINE_INTERVENTIONS = 3
_MIN_TRAINING_BASELINE_INTERVENTIONS = 30  # about one lap
_MIN_LANE_RETURN_FRACTION = 0.7  # under 1, because in a hairpin there may be no steering left for a lane change
_MAX_ERROR_RATIO = 0.8  # of a model's steering error to a constant's, for the model to count as better
# A model is acceptable or good if the baseline has at least this many times its interventions.
_ACCEPTABLE_RATIO = 3
_GOOD_RATIO = 20
_GOOD_TRAINING_RATIO = 60

_UNLIKELY_TO_DRIVE = "It is unlikely to drive; record more laps, smoothly and in both directions."
_SHOULD_DRIVE = "It should drive this track."


@dataclass(frozen=True)
class Verdict:
    """Whether a trained model should drive, and the evidence."""

    grade: Literal["good", "warning", "bad"]
    text: str
    lane: str | None = None  # the target lane: "left", "right" or "middle"; None for a collapsed model

    def to_dict(self) -> dict[str, object]:
        return {"grade": self.grade, "text": self.text, "lane": self.lane}


class InterventionCounts(NamedTuple):
    """The interventions of a model and of the zero-steering baseline, in a replay of the same rows."""

    model: int
    baseline: int


type TrainingReplay = Callable[[], InterventionCounts | None]


@dataclass(frozen=True)
class VerdictBuilder:
    """Compares a model's `scores` on the validation `subsets` with the zero-steering `baseline`."""

    subsets: Sequence[RecordingSubset]
    is_closed_loop: bool
    baseline: dict[str, float]
    scores: dict[str, float]
    trained_fraction: float | None  # of the validation frames that a base model trained on; None if unknown

    def build_verdict(self, lane: str, replay_training_data: TrainingReplay, collapse: str | None) -> Verdict:
        """Return the verdict on a model that was trained to keep to `lane`.

        `replay_training_data` is called only if it could change the grade. `collapse` is from `describe_collapse`.
        """
        if collapse:
            evidence = self._describe_replay() if self.is_closed_loop else self._describe_errors()
            verdict = Verdict("bad", f"{collapse} {evidence}")
        elif self.is_closed_loop:
            verdict = self._grade_replay(replay_training_data)
        else:
            verdict = self._grade_errors()

        grade = verdict.grade
        sentences = [verdict.text]
        if self.trained_fraction is None:
            sentences.append("The base model may have seen those frames.")
        elif self.trained_fraction >= LEAKAGE_THRESHOLD:
            sentences.append(
                f"This is not a fair test: the base model was trained on {self.trained_fraction:.0%} of it."
            )
            grade = "bad" if grade == "bad" else "warning"
        vehicle = self.subsets[0][0].vehicle
        if grade != "bad" and vehicle.rig and vehicle.profile.has_lanes:
            sentences.append(self._describe_lane(lane))
        if grade == "good" and lane == "middle" and self._find_driver_lane() != "middle":
            grade = "warning"
        return Verdict(grade, " ".join(sentences), None if collapse else lane)

    @property
    def _is_unseen(self) -> bool:
        return self.trained_fraction is not None and self.trained_fraction < LEAKAGE_THRESHOLD

    @property
    def _data_description(self) -> str:
        return "that it never saw" if self._is_unseen else "held out of this training"

    @property
    def _has_unknown_scale(self) -> bool:
        return any(has_unknown_scale(recording) for recording, _ in self.subsets)

    @property
    def _fails_lane_recovery(self) -> bool:
        return self.scores.get("lane_returns", 0) < _MIN_LANE_RETURN_FRACTION * self.scores.get("lane_places", 0)

    @property
    def _interventions(self) -> InterventionCounts:
        return InterventionCounts(int(self.scores["interventions"]), int(self.baseline["interventions"]))

    def _grade_replay(self, replay_training_data: TrainingReplay) -> Verdict:
        count, baseline_count = self._interventions
        min_distance_m = _MIN_VERDICT_DISTANCE_M * self.subsets[0][0].vehicle.relative_size
        if self.scores["distance_m"] < min_distance_m or baseline_count < _MIN_BASELINE_INTERVENTIONS:
            return self._grade_short_replay(replay_training_data())
        evidence = self._describe_replay()
        if count > baseline_count / _ACCEPTABLE_RATIO:
            return Verdict("bad", f"{_UNLIKELY_TO_DRIVE} {evidence}")
        if self._fails_lane_recovery:
            return Verdict("warning", f"It may stay on the road, but not in its lane; record more laps. {evidence}")
        if count > baseline_count / _GOOD_RATIO:
            return Verdict("warning", f"It may drive this track, but not reliably. {evidence}")
        training_counts = replay_training_data()
        if training_counts and _fails_training_laps(*training_counts):
            return _create_departure_warning(evidence, *training_counts)
        return Verdict("good", f"{_SHOULD_DRIVE} {evidence}")

    def _grade_short_replay(self, training_counts: InterventionCounts | None) -> Verdict:
        """Grade mainly by the training laps. The validation set of one or two laps may contain only straights."""
        evidence = self._describe_replay()
        inconclusive = Verdict("warning", f"Too little driving to tell; record another lap or two. {evidence}")
        if not training_counts:
            return inconclusive
        count, baseline_count = training_counts
        if baseline_count < _MIN_TRAINING_BASELINE_INTERVENTIONS:
            return inconclusive
        training_evidence = f"On the laps that it was trained on, it strayed {_format_counts(count, baseline_count)}."
        if count > baseline_count / _ACCEPTABLE_RATIO:
            return Verdict("bad", f"{_UNLIKELY_TO_DRIVE} {evidence} {training_evidence}")
        if self._interventions.model or self._fails_lane_recovery:
            return inconclusive
        if _fails_training_laps(count, baseline_count):
            return _create_departure_warning(evidence, count, baseline_count)
        return Verdict("good", f"{_SHOULD_DRIVE} {evidence} {training_evidence}")

    def _grade_errors(self) -> Verdict:
        error = self.scores["balanced_mae"]
        evidence = self._describe_errors()
        if error >= _MAX_ERROR_RATIO * self.baseline["balanced_mae"]:
            return Verdict("bad", f"It has learned little; record more driving, with more curves. {evidence}")
        if error >= _MAX_ERROR_RATIO * self._compute_best_constant_error():
            return Verdict("warning", f"It does little better than a constant steering, if at all. {evidence}")
        return Verdict("warning", f"It steers more like the driver than any constant steering does. {evidence}")

    def _describe_replay(self) -> str:
        length = f"{self.scores['distance_m']:,.0f} m"
        if self._has_unknown_scale:
            duration_s = sum(
                recording.compute_row_durations()[rows].sum()
                for recording, segments in self.subsets
                for rows in segments
            )
            length = format_duration(duration_s)
        return (
            f"In a replay of {length} of driving {self._data_description}, it strayed a car's width from the "
            f"driver's path {_format_counts(*self._interventions)}."
        )

    def _describe_errors(self) -> str:
        reason = get_unreplayable_reason(self.subsets[0][0]) or "too little of it was held out"
        return (
            f"On frames {self._data_description}, its steering is off by {self.scores['balanced_mae']:.3f} on average, "
            f"against {self.baseline['balanced_mae']:.3f} for the zero-steering baseline and "
            f"{self._compute_best_constant_error():.3f} for the best constant. "
            f"The recording cannot be replayed ({reason}), so whether it drives is untested."
        )

    def _describe_lane(self, lane: str) -> str:
        if lane == "middle":
            return self._describe_missing_lane()
        if "lane_places" not in self.scores:
            return f"It was trained to keep to the {lane} lane, but too little such driving was held out to test that."
        returns = format_occurrences(int(self.scores["lane_returns"]))
        evidence = f"put in the other lane at {self.scores['lane_places']:.0f} positions, it came back {returns}"
        if self._fails_lane_recovery:
            return f"It has not learned to keep to the {lane} lane: {evidence}."
        # A model that always veers to one side also returns to that lane.
        if self.scores["interventions"] > self.baseline["interventions"] / _ACCEPTABLE_RATIO:
            return f"It was trained to keep to the {lane} lane: {evidence}."
        return f"It learned to keep to the {lane} lane: {evidence}."

    def _describe_missing_lane(self) -> str:
        driver_lane = self._find_driver_lane()
        if driver_lane != "middle":
            return f"The driver kept to the {driver_lane} lane, but it was not trained to, and may take either."
        text = "No lane was found in the driving, so it was trained to follow the driver's path"
        if not self.is_closed_loop or self._has_unknown_scale:
            return f"{text}."
        return f"{text}, and in that replay it was {self.scores['mean_offset_m']:.2f} m from it on average."

    def _find_driver_lane(self) -> str:
        offsets_m = [
            estimate_lane_offsets(recording)[np.concatenate(segments)]
            for recording, segments in self.subsets
            if segments
        ]
        return classify_lane(np.concatenate(offsets_m))

    def _compute_best_constant_error(self) -> float:
        """Return the lowest error of any constant steering. On a one-way circuit, it is far below the baseline's."""
        subset_steering = [recording.steering[np.concatenate(segments)] for recording, segments in self.subsets]
        steering = np.concatenate(subset_steering)
        weights = np.concatenate([compute_balanced_weights(values) for values in subset_steering]) / len(self.subsets)
        order = np.argsort(steering)
        weighted_median = steering[order[np.searchsorted(np.cumsum(weights[order]), 0.5)]]
        return float(np.abs(steering - weighted_median) @ weights)


def format_occurrences(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _format_counts(count: int, baseline_count: int) -> str:
    return f"{format_occurrences(count)}; the zero-steering baseline, {format_occurrences(baseline_count)}"


def _fails_training_laps(count: int, baseline_count: int) -> bool:
    return count > max(1, baseline_count / _GOOD_TRAINING_RATIO)


def _create_departure_warning(evidence: str, count: int, baseline_count: int) -> Verdict:
    """Return the verdict on a model that passes validation, but needs `count` interventions on its training laps."""
    return Verdict(
        "warning",
        f"It may leave this track in places. {evidence} But on the laps that it was trained on, it strayed "
        f"{_format_counts(count, baseline_count)}. "
        "`cloning evaluate MODEL --data RECORDING --report FILE` shows where.",
    )
