"""The result of a steering run, and the evaluation of the saved model that produces it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, override

import numpy as np

from cloning.evaluation.probe import add_shifted_frames, describe_collapse, describe_head, sample_probe_frames
from cloning.models.steering_model import SteeringModel
from cloning.recordings.advice import describe_misalignment
from cloning.recordings.analysis.steering_sign import find_inverted_rows
from cloning.recordings.formatting import join_truncated
from cloning.recordings.sessions import describe_rows
from cloning.steering.comparison import (
    CORRECTIONS,
    NEW_LAPS,
    PREVIOUS_LAPS,
    MetricsChange,
    add_changes_to_verdict,
    compare_pilots,
)
from cloning.steering.data import InputRecordings, TrainingData
from cloning.steering.fingerprint import estimate_trained_fraction
from cloning.steering.pilot import open_model
from cloning.steering.recipe import Recipe
from cloning.steering.split import list_center_images
from cloning.steering.validation import count_training_interventions
from cloning.steering.verdict import Verdict
from cloning.training.result import TrainingResult

if TYPE_CHECKING:
    from cloning.steering.task import SteeringTask


@dataclass(repr=False, kw_only=True)
class SteeringTrainingResult(TrainingResult[Recipe]):
    """A finished steering run, with a verdict on the saved model."""

    verdict: Verdict
    baseline: dict[str, float]  # the validation scores of the zero-steering baseline
    changes: dict[str, MetricsChange] = field(default_factory=dict)  # after fine-tuning, for each kind of recording

    @override
    def format_lines(self) -> Iterable[str]:
        yield from super().format_lines()
        yield self.verdict.text

    @override
    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {
            "baseline": self.baseline,
            "verdict": self.verdict.to_dict(),
            "changes": {kind.replace(" ", "_"): change.to_dict() for kind, change in self.changes.items()},
        }


def evaluate_run(run: TrainingResult[Recipe], task: "SteeringTask") -> SteeringTrainingResult:
    """Load the model that `run` saved, measure it, and return `run` with the verdict."""
    data = task.data
    base_model = task.base_model
    model = open_model(run.model_path)
    frames = sample_probe_frames(data.recordings)
    collapse = describe_collapse(model.predict(add_shifted_frames(frames)))
    verdict = _create_validation_verdict(task, model, run.best.scores, collapse)

    changes = {}
    if base_model:
        changes = _compare_with_base_model(model, base_model, data)
        verdict = add_changes_to_verdict(verdict, changes, is_collapsed=collapse is not None)
    head_description = None if collapse else _describe_saved_head(model, base_model, frames)
    if head_description:
        verdict = replace(verdict, text=f"{verdict.text}\n{head_description}")
    verdict = _add_recording_errors(verdict, data.inputs, collapse)
    return SteeringTrainingResult.from_run(run, verdict=verdict, baseline=data.evaluator.baseline, changes=changes)


def _create_validation_verdict(
    task: "SteeringTask", model: SteeringModel, scores: dict[str, float], collapse: str | None
) -> Verdict:
    data = task.data
    if not data.split.validation:
        return Verdict("bad", collapse) if collapse else Verdict("good", "", task.lane)
    trained_fraction: float | None = 0.0
    if task.base_model:
        validation_images = list_center_images(data.split.validation)
        trained_fraction = estimate_trained_fraction(task.base_model.model_metadata, validation_images)
    replay_training_data = partial(count_training_interventions, model.pilot, data.longest_recording)
    return data.evaluator.create_verdict(scores, trained_fraction, task.lane, replay_training_data, collapse)


def _compare_with_base_model(
    model: SteeringModel, base_model: SteeringModel, data: TrainingData
) -> dict[str, MetricsChange]:
    new_laps = data.find_new_recordings(base_model)
    previous_laps = [recording for recording in data.train if recording not in new_laps]
    recordings_by_kind = {CORRECTIONS: data.corrections, NEW_LAPS: new_laps, PREVIOUS_LAPS: previous_laps}
    return compare_pilots(base_model.pilot, model.pilot, recordings_by_kind)


def _describe_saved_head(model: SteeringModel, base_model: SteeringModel | None, frames: np.ndarray) -> str | None:
    from cloning.steering.heads import HEAD_KINDS, predict_head  # imports TensorFlow

    for kind in HEAD_KINDS:
        outputs = predict_head(model, kind, frames)
        base_outputs = predict_head(base_model, kind, frames) if base_model else None
        if outputs is not None:
            return describe_head(kind, outputs, base_outputs)
        if base_outputs is not None:
            return f"It was trained without the base model's {kind} output, and no longer has one."
    return None


def _add_recording_errors(verdict: Verdict, inputs: InputRecordings, collapse: str | None) -> Verdict:
    """Note any inverted steering. If steering and frames are misaligned, replace the verdict, which is unreliable."""
    inverted_logs = [
        describe_rows(recording, find_inverted_rows(recording))
        for recording, aligned in zip(inputs.train, inputs.aligned_train, strict=True)
        if aligned is not recording
    ]
    if inverted_logs:
        note = f"The steering of {join_truncated(inverted_logs)} is inverted, so it was learned with its sign reversed."
        verdict = replace(verdict, text=f"{note}\n{verdict.text}")
    errors = []
    for recording in inputs.aligned_train:
        misalignment = describe_misalignment(recording)
        if misalignment:
            errors.append(f"{recording.source}: {misalignment}")
    if not errors:
        return verdict
    headline = collapse or "Whether it drives cannot be measured, since it learned from a faulty recording."
    return replace(verdict, grade="bad", text=" ".join([headline, *errors]))
