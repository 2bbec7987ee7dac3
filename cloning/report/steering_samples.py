"""Report sections that show how a recipe balances and augments the frames of a recording."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from cloning.augment.light import Sometimes
from cloning.augment.pipeline import CustomTransform, format_transform_name
from cloning.files.images import format_image_size, read_rgb
from cloning.recordings.analysis.steering_sign import correct_steering_sign
from cloning.recordings.analysis.vehicle_estimation import describe_upside_down
from cloning.recordings.recording import Recording
from cloning.recordings.selection import select_training_rows
from cloning.recordings.summary import HISTOGRAM_BIN_WIDTH, compute_histogram_edges
from cloning.report import style
from cloning.report.page import SMALL_CHART_WIDTH_IN, Page
from cloning.report.steering_overlay import draw_steering
from cloning.steering.augmentation import FrameBatch, create_augmenter
from cloning.steering.filtering import drop_unusable_rows
from cloning.steering.input_transform import InputTransform
from cloning.steering.labels import Labels, compute_labels, estimate_lane_offset
from cloning.steering.recipe import Recipe
from cloning.steering.sampler import Sampler, compute_sampling_weights, create_photometric_transforms
from cloning.steering.split import RecordingSubset
from cloning.training.settings import CUSTOM_NETWORK

_SUBSET_ROW_COUNT = 150
_HISTOGRAM_BATCH_COUNT = 10
_HISTOGRAM_BATCH_SIZE = 150
_GALLERY_SAMPLE_COUNT = 16
_CANDIDATE_COUNT = 8  # for each augmentation; the strongest is shown, because a typical one can be hard to see
_EXAMPLE_STEERING_QUANTILE = 0.7
_UNUSABLE_ROW_PENALTY = 9  # larger than any difference between steering labels
_GEOMETRIC_CAPTIONS_BY_FIELD = {
    "offset_m": "lateral offset",
    "heading_rad": "heading offset",
    "bend_per_m": "road curvature",
    "road_stretch": "road width scaling",
    "shift_px": "horizontal image shift",
    "flip": "horizontal flip",
    "shift_rows": "camera pitch",
    "roll_deg": "camera roll",
    "markings": "painted road marking",
    "borders": "painted kerbs or walls",
}
_PROBABILITY_FIELDS = ("markings", "borders")


class _Sample(NamedTuple):
    image: np.ndarray
    steering: float


class _Histogram(NamedTuple):
    title: str
    caption: str
    color: str
    steering: np.ndarray
    weights: np.ndarray | None = None

    def compute_percentages(self, edges: np.ndarray) -> np.ndarray:
        weights = np.ones(len(self.steering)) if self.weights is None else self.weights
        return np.histogram(self.steering, edges, weights=100 * weights / weights.sum())[0]


def add_sampling_section(
    page: Page,
    recording: Recording,
    recipe: Recipe,
    input_transform: InputTransform,
    custom_transforms: Sequence[CustomTransform] = (),
) -> None:
    """Add the steering histograms before and after balancing, and a gallery of training samples."""
    recording = drop_unusable_rows(correct_steering_sign(recording), recipe.drop_suspect)
    labels = compute_labels(recording, recipe)
    rows = np.flatnonzero(recording.get_moving_mask()) if recipe.drop_parked else np.arange(len(recording))
    weights = compute_sampling_weights(labels.steering[rows], recipe.balance)

    subset_rows = _select_stratified_rows(rows, labels.steering, weights)
    subset = _create_subset(recording, subset_rows, labels.steering)
    uniform_recipe = replace(recipe, balance=0.0, network=CUSTOM_NETWORK)  # the subset is already balanced
    sampler = Sampler([subset], uniform_recipe, input_transform, custom_transforms, [labels[subset_rows]])
    rng = np.random.default_rng(recipe.seed)
    images, targets = sampler.sample_batch(rng, _GALLERY_SAMPLE_COUNT)
    augmented_steering = np.concatenate(
        [sampler.sample_batch(rng, _HISTOGRAM_BATCH_SIZE)[1][:, 0] for _ in range(_HISTOGRAM_BATCH_COUNT)]
    )

    page.add_heading("Steering before and after balancing")
    _add_histograms(page, recording.steering, labels.steering[rows], weights, augmented_steering)

    page.add_heading("Training samples")
    image_size = format_image_size(input_transform.size)
    page.add_paragraph(f"Augmented samples of {image_size} pixels, with their labels in orange.")
    has_speed_labels = recipe.learn_speed and recording.speed_mph is not None
    gallery = []
    for index in np.argsort(targets[:, 0]):
        steering, speed_mph = targets[index].tolist()
        caption = f"steering {steering:+z.2f}"
        if has_speed_labels and math.isfinite(speed_mph):
            caption += f", {speed_mph:.0f} mph"
        gallery.append((_draw_label(_Sample(images[index], steering), recording, input_transform), caption))
    page.add_gallery(gallery)


def add_augmentation_section(
    page: Page,
    recording: Recording,
    recipe: Recipe,
    input_transform: InputTransform,
    custom_transforms: Sequence[CustomTransform] = (),
) -> None:
    """Add one frame before and after each augmentation of `recipe`, applied in isolation."""
    recording = correct_steering_sign(recording)
    is_usable = select_training_rows(recording, recipe.drop_suspect, recipe.drop_parked).usable
    if not is_usable.any() or describe_upside_down(recording):
        return
    preview = _AugmentationPreview(recording, recipe, input_transform, is_usable)
    original = preview.original
    gallery = []
    for name, candidates in preview.render_candidates(custom_transforms).items():
        augmented = max(candidates, key=lambda sample: cv2.norm(sample.image, original.image, cv2.NORM_L1))
        if np.array_equal(augmented.image, original.image):
            continue
        image = np.vstack([_draw_label(sample, recording, input_transform) for sample in (original, augmented)])
        gallery.append((image, f"{name}\nsteering {original.steering:+z.2f} → {augmented.steering:+z.2f}"))
    if gallery:
        page.add_heading("Each augmentation, before and after")
        page.add_paragraph(
            "Each transform in isolation: the input is above, and the output below. Orange is the path of the label."
        )
        page.add_gallery(gallery)


class _AugmentationPreview:
    """Applies the augmentations of a recipe, one at a time, to a usable row with a moderate steering label."""

    def __init__(
        self, recording: Recording, recipe: Recipe, input_transform: InputTransform, is_usable: np.ndarray
    ) -> None:
        self._recording = recording
        self._recipe = recipe
        self._input_transform = input_transform
        self._labels = compute_labels(recording, recipe)
        self._lane_offset_m = estimate_lane_offset(self._labels.offset_m)
        self._row = _select_example_row(self._labels, is_usable)
        self._rng = np.random.default_rng(recipe.seed)
        disabled_fields = (*_GEOMETRIC_CAPTIONS_BY_FIELD, "edge_cut")
        self._identity_recipe = recipe.changed({name: type(getattr(Recipe, name))(0) for name in disabled_fields})
        self.original = self._render_geometric_samples(self._identity_recipe)[0]

    def render_candidates(self, custom_transforms: Sequence[CustomTransform]) -> dict[str, list[_Sample]]:
        """Return `_CANDIDATE_COUNT` random outputs of each active augmentation, by caption."""
        recipe = self._recipe
        images = self._recording.images
        candidates = {}
        if recipe.side_cameras and "left" in images and images["left"][self._row]:
            candidates["left camera"] = self._render_geometric_samples(self._identity_recipe, "left")
        for name, caption in _GEOMETRIC_CAPTIONS_BY_FIELD.items():
            value = getattr(recipe, name)
            if value and name not in recipe.get_inactive_fields():
                single_recipe = self._identity_recipe.changed({name: 1.0 if name in _PROBABILITY_FIELDS else value})
                candidates[caption] = self._render_geometric_samples(single_recipe)
        for transform in create_photometric_transforms(recipe, custom_transforms):
            apply_transform = transform.transform if isinstance(transform, Sometimes) else transform
            candidates[format_transform_name(transform)] = [
                _Sample(apply_transform(self._rng, self.original.image), self.original.steering)
                for _ in range(_CANDIDATE_COUNT)
            ]
        return candidates

    def _render_geometric_samples(self, recipe: Recipe, camera: str = "center") -> list[_Sample]:
        frame = self._input_transform.crop_for_cache(read_rgb(self._recording.images[camera][self._row]))
        batch = FrameBatch(
            [frame] * _CANDIDATE_COUNT,
            [camera] * _CANDIDATE_COUNT,
            self._labels[[self._row] * _CANDIDATE_COUNT],
            np.zeros(_CANDIDATE_COUNT),
        )
        augmenter = create_augmenter(recipe, self._input_transform, self._recording.vehicle, self._lane_offset_m)
        images, targets = augmenter.render(self._rng, batch)
        return list(map(_Sample, images, targets[:, 0].clip(-1, 1).tolist()))


def _select_example_row(labels: Labels, is_usable: np.ndarray) -> int:
    magnitudes = np.abs(labels.steering)
    distances = np.abs(magnitudes - np.quantile(magnitudes, _EXAMPLE_STEERING_QUANTILE))
    return int(np.argmin(distances + np.where(is_usable, 0, _UNUSABLE_ROW_PENALTY)))


def _select_stratified_rows(rows: np.ndarray, steering: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a few of `rows` at evenly spaced quantiles of the weighted labels, so that few frames are decoded."""
    order = np.argsort(steering[rows], kind="stable")
    cumulative_fractions = np.cumsum(weights[order]) / weights.sum()
    quantiles = (np.arange(_SUBSET_ROW_COUNT) + 0.5) / _SUBSET_ROW_COUNT
    return rows[order[np.searchsorted(cumulative_fractions, quantiles)]]


def _create_subset(recording: Recording, rows: np.ndarray, steering: np.ndarray) -> RecordingSubset:
    """Return `rows` as a recording with the labels in `steering`, and without the columns that need a time order."""
    subset = replace(
        recording.select_rows(rows),
        steering=steering[rows],
        throttle=None,
        speed_mph=None,
        measured_mph=None,
        time_s=None,
    )
    return RecordingSubset(subset, subset.segments)


def _draw_label(sample: _Sample, recording: Recording, input_transform: InputTransform) -> np.ndarray:
    steering_by_color = {style.MODEL_COLOR: sample.steering}
    return draw_steering(sample.image, steering_by_color, recording.vehicle, input_transform.frame_to_input)


def _add_histograms(
    page: Page, logged_steering: np.ndarray, labels: np.ndarray, weights: np.ndarray, augmented_steering: np.ndarray
) -> None:
    """Add three histograms with common bins and a common scale."""
    histograms = (
        _Histogram("As recorded", "How often each steering value was logged.", style.HUMAN_COLOR, logged_steering),
        _Histogram("Balanced", "Balancing samples common steering less often.", style.MUTED_COLOR, labels, weights),
        _Histogram(
            "Balanced and augmented",
            "Side cameras, shifts and flips add steering.",
            style.MODEL_COLOR,
            augmented_steering,
        ),
    )
    edges = compute_histogram_edges(np.concatenate([histogram.steering for histogram in histograms]))
    bin_centers = edges[:-1] + HISTOGRAM_BIN_WIDTH / 2
    all_percentages = [histogram.compute_percentages(edges) for histogram in histograms]
    with page.add_row():
        for histogram, percentages in zip(histograms, all_percentages, strict=True):
            with page.add_chart(histogram.caption, 2.6, SMALL_CHART_WIDTH_IN) as figure:
                axes = figure.subplots()
                axes.bar(bin_centers, percentages, 0.85 * HISTOGRAM_BIN_WIDTH, color=histogram.color)
                axes.set(title=histogram.title, xlabel="steering (right is positive)")
                axes.set(ylabel="% of samples", ylim=(0, 1.05 * np.max(all_percentages)))
