"""Loads the recordings of a steering run, and divides them into training data, validation data and corrections."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cloning.arguments import ensure_list
from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.files.images import format_image_size
from cloning.models.steering_model import SteeringModel
from cloning.recordings.analysis.vehicle_estimation import unify_vehicles
from cloning.recordings.reader import RecordingLike, ensure_recording
from cloning.recordings.recording import ControlSource, Recording
from cloning.steering.filtering import (
    MAX_CORRECTION_ROWS,
    align_steering_signs,
    check_orientation,
    filter_recordings,
)
from cloning.steering.fingerprint import ContentHashCache, compute_fingerprint, match_training_frames
from cloning.steering.split import DataSplit, list_center_images, split_train_validation
from cloning.steering.validation import ValidationEvaluator

logger = logging.getLogger(__name__)

Recordings = RecordingLike | Iterable[RecordingLike]


@dataclass(frozen=True, eq=False)
class InputRecordings:
    """The caller's recordings, with a common vehicle and all their rows."""

    train: list[Recording]
    validation: list[Recording]
    # The same recordings, with the sign of inverted steering reversed.
    aligned_train: list[Recording]
    aligned_validation: list[Recording]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The usable rows of a run's recordings. Derived values are cached, so the trials of a search share them."""

    train: list[Recording]  # ordinary laps
    validation: list[Recording]  # if empty, `split` holds out segments of `train`
    corrections: list[Recording]  # takeovers, and short recordings that are new to the base model
    inputs: InputRecordings
    content_hashes: ContentHashCache = field(default_factory=ContentHashCache)

    @property
    def recordings(self) -> list[Recording]:
        """Every recording that is trained on."""
        return self.train + self.corrections

    @property
    def reference_recordings(self) -> list[Recording]:
        """The recordings from which to measure the track and the driver: the laps, if there are any."""
        return self.train or self.corrections

    @property
    def longest_recording(self) -> Recording:
        return max(self.reference_recordings, key=len)

    @property
    def vehicle(self) -> Vehicle:
        return self.recordings[0].vehicle

    @property
    def has_only_corrections(self) -> bool:
        return all(recording.get_control_mask(ControlSource.TAKEOVER).all() for recording in self.train)

    @cached_property
    def split(self) -> DataSplit:
        return split_train_validation(self.train, self.validation, self.corrections, self.content_hashes)

    @cached_property
    def frame_fingerprint(self) -> dict[str, Any]:
        """The fingerprint of the training frames."""
        return compute_fingerprint(list_center_images(self.split.train), self.content_hashes.get_crc32)

    @cached_property
    def evaluator(self) -> ValidationEvaluator:
        """The evaluator that selects the epoch. Without a validation set, it uses the training rows."""
        evaluator = ValidationEvaluator(self.split.validation or self.split.train)
        for recording in self.validation:
            if recording not in evaluator.recordings:
                logger.warning(
                    "%s cannot be replayed, so only the other validation laps select the epoch.", recording.source
                )
        return evaluator

    def find_new_recordings(self, base_model: SteeringModel) -> list[Recording]:
        """Return those of `train` that `base_model` is known not to have trained on."""
        return [
            recording for recording in self.train if _is_trained_on(recording, base_model, self.content_hashes) is False
        ]


def load_training_data(
    recordings: Recordings,
    validation: Recordings | None = None,
    drop_suspect: bool = True,
    base_model: SteeringModel | None = None,
) -> TrainingData:
    """Read the recordings, check that one model can learn from all of them, and drop the unusable rows."""
    inputs = _read_inputs(ensure_list(recordings), ensure_list(validation))
    return create_training_data(
        inputs,
        filter_recordings(inputs.aligned_train, drop_suspect),
        filter_recordings(inputs.aligned_validation, drop_suspect),
        base_model,
    )


def create_training_data(
    inputs: InputRecordings, recordings: list[Recording], validation: list[Recording], base_model: SteeringModel | None
) -> TrainingData:
    """Separate the corrections from the laps in `recordings`, which hold the usable rows of `inputs`."""
    content_hashes = ContentHashCache()
    laps = []
    corrections = []
    for recording in recordings:
        is_correction = recording.get_control_mask(ControlSource.TAKEOVER)
        if base_model and len(recording) <= MAX_CORRECTION_ROWS and not is_correction.any():
            is_correction = is_correction | (not _is_trained_on(recording, base_model, content_hashes))
        laps.append(recording.drop_rows(is_correction))
        corrections.append(recording.drop_rows(~is_correction))
    laps = list(filter(len, laps))
    corrections = list(filter(len, corrections))
    if not laps and not base_model:  # there is nothing to correct, so the takeovers are the training data
        return TrainingData(corrections, validation, [], inputs, content_hashes)
    return TrainingData(laps, validation, corrections, inputs, content_hashes)


def _read_inputs(
    train_sources: Sequence[RecordingLike], validation_sources: Sequence[RecordingLike]
) -> InputRecordings:
    if not train_sources:
        raise CloningError("there is no recording to train on")
    recordings = [ensure_recording(source) for source in [*train_sources, *validation_sources]]
    first = recordings[0]
    for recording in recordings:
        if recording.get_control_mask(ControlSource.ASSUMED_MODEL).any():
            logger.warning(
                "%s was steered by a model, not a person, so training imitates that model.", recording.source
            )
        if recording.frame_shape != first.frame_shape:
            raise CloningError(
                f"a model takes one size of frame, but {first.source} has {format_image_size(first.frame_shape)} "
                f"and {recording.source} has {format_image_size(recording.frame_shape)}"
            )
    check_orientation(recordings)
    recordings = unify_vehicles(recordings)
    aligned = align_steering_signs(recordings)
    train_count = len(train_sources)
    return InputRecordings(
        train=recordings[:train_count],
        validation=recordings[train_count:],
        aligned_train=aligned[:train_count],
        aligned_validation=aligned[train_count:],
    )


def _is_trained_on(recording: Recording, model: SteeringModel, content_hashes: ContentHashCache) -> bool | None:
    """Return whether `model` trained on most of the frames, or None if its metadata cannot tell."""
    fraction = match_training_frames(model.model_metadata, recording.images["center"], content_hashes.get_crc32)
    return None if fraction is None else fraction > 0.5
