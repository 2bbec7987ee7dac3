"""Samples training batches from recordings: a row, a camera, a geometric augmentation and a photometric one."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from cloning.augment import light
from cloning.augment.pipeline import Augmenter, CustomTransform
from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.recordings.recording import Recording
from cloning.skipped import SkippedInput, report_skipped
from cloning.steering.augmentation import FrameBatch, create_augmenter
from cloning.steering.input_transform import InputTransform
from cloning.steering.labels import Labels, compute_labels, estimate_lane_offset
from cloning.steering.recipe import LightSettings, Recipe
from cloning.steering.split import RecordingSubset, count_rows
from cloning.training.frame_cache import FrameCache
from cloning.training.task import Batch

VALIDATION_SAMPLE_COUNT = 512
CORRECTION_FRACTION = 0.25  # of the samples
_FULL_WEIGHT_CORRECTION_ROWS = 60  # fewer rows get a proportionally smaller fraction, to avoid overfitting
_MAX_HOOD_IMAGES = 32
_STEERING_BIN_WIDTH = 0.05


class EmptyDatasetError(CloningError):
    """No row can be sampled."""


class Sampler:
    """Samples augmented network inputs and their labels from `subsets`.

    `labels` holds each subset's labels, if they are already computed. The recordings in `corrections` are oversampled.
    `lane_offset_m` is the target lane, right of the road's center; by default it is the driver's.
    With `label_throttle`, a sample's second label is its throttle instead of its speed.
    """

    def __init__(
        self,
        subsets: Sequence[RecordingSubset],
        recipe: Recipe,
        input_transform: InputTransform,
        custom_transforms: Sequence[CustomTransform] = (),
        labels: Sequence[Labels] = (),
        corrections: Collection[Recording] = (),
        lane_offset_m: float | None = None,
        label_throttle: bool = False,
    ) -> None:
        self._recipe = recipe
        self._input_transform = input_transform
        self._custom_transforms = custom_transforms
        self._label_throttle = label_throttle
        self._photometric = Augmenter(light=create_photometric_transforms(recipe, custom_transforms))

        recordings = [recording for recording, _ in subsets]
        labels = labels or [compute_labels(recording, recipe) for recording in recordings]
        self._labels_by_recording = dict(zip(recordings, labels, strict=True))
        self._sources = [
            _FrameSource(recording, segments, recording_labels, recipe, input_transform)
            for (recording, segments), recording_labels in zip(subsets, labels, strict=True)
        ]
        # A candidate is a row at which a sample may start. These arrays have an entry for each.
        self._candidate_rows = np.concatenate([source.start_rows for source in self._sources])
        if not len(self._candidate_rows):
            raise EmptyDatasetError(
                f"0 of {count_rows(subsets):,} rows are usable: the car never moves, or the recording is too short "
                f"for a sample of {recipe.sequence_length} consecutive row(s)"
            )
        self._candidate_sources = np.repeat(np.arange(len(subsets)), [len(item.start_rows) for item in self._sources])
        candidate_labels = [source.labels[source.start_rows] for source in self._sources]
        is_correction = np.array([recording in corrections for recording in recordings])[self._candidate_sources]
        steering = np.concatenate([source_labels.steering for source_labels in candidate_labels])
        self._cumulative_probabilities = _compute_cumulative_probabilities(steering, is_correction, recipe.balance)

        if lane_offset_m is None:
            offsets_m = np.concatenate([source_labels.offset_m for source_labels in candidate_labels])
            lane_offset_m = estimate_lane_offset(offsets_m[~is_correction])
        self.lane_offset_m = lane_offset_m
        for source, recording in zip(self._sources, recordings, strict=True):
            if recording in corrections:  # it is returning to the lane, so its estimated lane is unreliable
                source.labels = replace(source.labels, offset_m=np.full(len(recording), lane_offset_m))
        self._augmenters = [
            create_augmenter(recipe, input_transform, recording.vehicle, lane_offset_m) for recording in recordings
        ]
        self._max_label = recordings[0].vehicle.profile.max_label
        # The lowest limit of any driver.
        self.cornering_m_s2 = float(np.fmin.reduce([source_labels.cornering_m_s2[0] for source_labels in labels]))

    def sample_batch(self, rng: np.random.Generator, size: int | None = None) -> Batch:
        """Return uint8 images, and for each its steering and its speed in mph or throttle (NaN if not logged).

        For a recurrent network, the batch is a concatenation of sequences of consecutive frames.
        """
        sequence_count = (size or self._recipe.batch_size) // self._recipe.sequence_length
        candidates = np.searchsorted(self._cumulative_probabilities, rng.random(sequence_count))
        start_rows = self._candidate_rows[candidates]
        source_indexes = self._candidate_sources[candidates]
        source_batches = [
            self._render_sequences(rng, index, start_rows[source_indexes == index])
            for index in np.unique(source_indexes)
        ]
        images, labels = map(np.concatenate, zip(*source_batches, strict=True))
        labels[:, 0] = labels[:, 0].clip(-self._max_label, self._max_label)
        return images, labels.astype(np.float32)

    def sample_validation_batch(self, subsets: Sequence[RecordingSubset]) -> Batch | None:
        """Return a fixed batch from `subsets`, augmented as in training so that the losses are comparable.

        Return None if they have no usable row.
        """
        if not subsets:
            return None
        recipe = self._recipe
        labels = [
            self._labels_by_recording.get(recording) or compute_labels(recording, recipe) for recording, _ in subsets
        ]
        try:
            sampler = Sampler(
                subsets,
                recipe,
                self._input_transform,
                self._custom_transforms,
                labels,
                lane_offset_m=self.lane_offset_m,
                label_throttle=self._label_throttle,
            )
        except EmptyDatasetError:
            return None
        sample_count = min(VALIDATION_SAMPLE_COUNT, max(recipe.samples, recipe.batch_size))
        return sampler.sample_batch(np.random.default_rng(0), sample_count)

    def _render_sequences(self, rng: np.random.Generator, source_index: int, start_rows: np.ndarray) -> Batch:
        source = self._sources[source_index]
        sequence_length = self._recipe.sequence_length
        rows = start_rows[:, None] + np.arange(sequence_length)
        cameras = source.sample_cameras(rng, rows)
        images = np.empty((*rows.shape, *self._input_transform.size, 3), np.uint8)
        labels = np.empty((*rows.shape, 2))
        # Copies of one generator give every frame of a sequence the same augmentation.
        generators = [*(copy.deepcopy(rng) for _ in range(sequence_length - 1)), rng]
        for step, step_rng in enumerate(generators):
            step_rows = rows[:, step]
            frames = [source.frames[camera][row] for camera, row in zip(cameras, step_rows.tolist(), strict=True)]
            traveled_m = source.row_distances_m[rows[:, :step]].sum(axis=1)
            batch = FrameBatch(frames, cameras, source.labels[step_rows], traveled_m)
            views, labels[:, step] = self._augmenters[source_index].render(step_rng, batch)
            if self._label_throttle:
                labels[:, step, 1] = batch.labels.throttle
            source.paste_hoods(step_rng, views)
            for index, view in enumerate(views):
                images[index, step] = self._photometric.apply_photometric(step_rng, view)
        return images.reshape(-1, *images.shape[2:]), labels.reshape(-1, 2)


class _FrameSource:
    """One recording's cached frames and labels, and the rows at which a sample may start."""

    def __init__(
        self,
        recording: Recording,
        segments: Sequence[range],
        labels: Labels,
        recipe: Recipe,
        input_transform: InputTransform,
    ) -> None:
        self.labels = labels
        self.row_distances_m = recording.compute_row_distances()
        self._cameras = [camera for camera in recording.images if recipe.side_cameras or camera == "center"]
        self.frames = {camera: _cache_frames(recording.images[camera], input_transform) for camera in self._cameras}
        self._is_decoded = np.stack([frames.usable for frames in self.frames.values()])
        self._report_undecodable_images(recording, segments)

        is_usable = self.frames["center"].usable
        if recipe.drop_parked:
            is_usable = is_usable & recording.get_moving_mask()
        self.start_rows = _find_start_rows(is_usable, segments, recipe.sequence_length)
        self._hoods = _read_hood_images(recording, self.start_rows, input_transform)

    def sample_cameras(self, rng: np.random.Generator, rows: np.ndarray) -> list[str]:
        """Return a camera for each sequence in `rows`. "center" replaces a side camera that lacks any of its frames."""
        indexes = rng.integers(len(self._cameras), size=len(rows))
        is_complete = self._is_decoded[indexes[:, None], rows].all(axis=1)
        return [
            self._cameras[index] if has_all_frames else "center"
            for index, has_all_frames in zip(indexes, is_complete, strict=True)
        ]

    def paste_hoods(self, rng: np.random.Generator, views: np.ndarray) -> None:
        """Overwrite each view's hood with an unwarped one. A hood that is warped with the road would leak the label."""
        if not self._hoods:
            return
        for view in views:
            hood = self._hoods[rng.integers(len(self._hoods))]
            view[-len(hood) :] = hood

    def _report_undecodable_images(self, recording: Recording, segments: Sequence[range]) -> None:
        rows = [row for segment in segments for row in segment]
        has_center = self.frames["center"].usable
        skipped = [
            SkippedInput(recording.images["center"][row], "the center image cannot be decoded", "row")
            for row in rows
            if not has_center[row]
        ]
        skipped += [
            SkippedInput(recording.images[camera][row], "cannot be decoded, so the center image is used", "side image")
            for camera in self._cameras
            for row in rows
            if has_center[row] and recording.images[camera][row] and not self.frames[camera].usable[row]
        ]
        report_skipped(recording.source, skipped)


def create_photometric_transforms(
    recipe: LightSettings, custom_transforms: Sequence[CustomTransform] = ()
) -> list[light.PhotometricTransform]:
    """Return the transforms that `recipe` enables, followed by `custom_transforms`."""
    transforms: list[light.PhotometricTransform] = []
    if recipe.colours:
        transforms += [light.Sometimes(0.75, light.Recolour()), light.Sometimes(0.3, light.Retone())]
    if recipe.shadows:
        transforms += [light.Sometimes(0.4, light.Shadow()), light.Sometimes(0.2, light.Shadow())]
    if recipe.brightness:
        transforms += [light.Brightness(0.4, 1.3)]
    if recipe.detail:
        transforms += [light.Sometimes(0.25, light.Blur(1.0)), light.Sometimes(0.25, light.Sharpen(1.5))]
    return [*transforms, *custom_transforms]


def compute_sampling_weights(steering: np.ndarray, balance: float) -> np.ndarray:
    """Return a weight up to 1 for each row, lower where its bin of absolute steering is fuller than the mean bin."""
    bins = (np.abs(steering) / _STEERING_BIN_WIDTH).astype(int)
    counts = np.bincount(bins)
    return np.minimum(1.0, counts[counts > 0].mean() / counts[bins]) ** balance


def _compute_cumulative_probabilities(steering: np.ndarray, is_correction: np.ndarray, balance: float) -> np.ndarray:
    weights = compute_sampling_weights(steering, balance)
    if is_correction.any() and not is_correction.all():
        fraction = CORRECTION_FRACTION * min(1, is_correction.sum() / _FULL_WEIGHT_CORRECTION_ROWS)
        gain = fraction / (1 - fraction) * weights[~is_correction].sum() / weights[is_correction].sum()
        weights[is_correction] *= max(1, gain)
    cumulative_weights = np.cumsum(weights)
    return np.asarray(cumulative_weights / cumulative_weights[-1])


def _cache_frames(paths: Sequence[str], input_transform: InputTransform) -> FrameCache:
    return FrameCache(
        paths,
        lambda path: input_transform.crop_for_cache(read_rgb(path)),
        (*input_transform.cache_size, 3),
        f"steering {input_transform.frame_shape} {input_transform.cache_box}",
    )


def _read_hood_images(recording: Recording, rows: np.ndarray, input_transform: InputTransform) -> list[np.ndarray]:
    """Return the part of the hood that is inside the crop, if any, from evenly spaced `rows`."""
    if input_transform.spare_rows >= 0:
        return []
    hood_top = input_transform.bottom + input_transform.spare_rows
    box = np.s_[hood_top : input_transform.bottom, input_transform.left : input_transform.right]
    return [read_rgb(recording.images["center"][row])[box] for row in rows[:: len(rows) // _MAX_HOOD_IMAGES + 1]]


def _find_start_rows(is_usable: np.ndarray, segments: Sequence[range], length: int) -> np.ndarray:
    """Return the rows at which `length` consecutive usable rows of one segment begin."""
    unusable_counts = np.concatenate([[0], np.cumsum(~is_usable)])
    rows = np.array([row for segment in segments for row in range(segment.start, segment.stop - length + 1)], int)
    return rows[unusable_counts[rows + length] == unusable_counts[rows]]
