"""The training report of each task: the losses and metrics of each epoch, the network, the recipe and the data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cloning.augment.pipeline import CustomTransform
from cloning.recordings.formatting import format_duration
from cloning.recordings.recording import Recording
from cloning.report import style
from cloning.report.network import add_network_section
from cloning.report.page import SMALL_CHART_WIDTH_IN, Page
from cloning.report.recording import add_recording_section
from cloning.report.sign_data import add_augmentations
from cloning.report.signs import add_classification_metrics, add_detection_metrics
from cloning.report.steering_samples import add_augmentation_section
from cloning.signs.classifier.metrics import MIN_RELIABLE_IMAGE_COUNT
from cloning.signs.classifier.result import ClassifierTrainingResult
from cloning.signs.data.dataset import SignDataset
from cloning.signs.data.images import select_example_images
from cloning.signs.detector.result import DetectorTrainingResult
from cloning.steering.input_transform import InputTransform
from cloning.steering.result import SteeringTrainingResult
from cloning.training.result import TrainingResult
from cloning.training.settings import CUSTOM_NETWORK, Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_SHOWN_RECORDINGS = 6
_EXAMPLE_POOL_SIZE = 600  # sign images, from which the augmentation examples are selected
_BUILT_IN_NETWORK_FIELDS = ("dropout", "colour_layer")  # inactive with a custom network, whatever its layers


class _Metric(NamedTuple):
    key: str  # in `EpochMetrics.scores`
    title: str
    format_spec: str
    description: str  # may contain the placeholder {validation_set}

    def format_value(self, scores: Mapping[str, float]) -> str:
        return format(scores[self.key], self.format_spec)


_METRICS = (
    _Metric(
        "interventions",
        "Interventions",
        ".0f",
        "Times that it deviated a car's width from the driver's path, in replay of {validation_set}.",
    ),
    _Metric("mean_offset_m", "Mean offset (m)", ".2f", "Its mean distance from the driver's path, in the same replay."),
    _Metric("lane_returns", "Back in lane", ".0f", "Trials in which it returned from the wrong lane."),
    _Metric(
        "balanced_mae",
        "Steering error",
        ".3f",
        "Its mean difference from the driver's steering (1 is full lock), with curves and straights weighted equally.",
    ),
    _Metric(
        "validation_accuracy",
        "Validation accuracy",
        ".2%",
        "The fraction of the validation images that it classifies correctly.",
    ),
    _Metric(
        "spoilt_accuracy",
        "Accuracy when augmented",
        ".2%",
        "The same for blurred, rotated and partly occluded copies of them.",
    ),
)


@dataclass(frozen=True, kw_only=True)
class _TaskDescription:
    """The task-specific content of the sections that every training report has."""

    title: str
    validation_set: str
    summary: str = ""
    summary_severity: str = "plain"
    selection_rule: str = "scores better in validation"
    baseline_scores: Mapping[str, float] = field(default_factory=dict)
    metric_tiles: Mapping[str, str] | None = None  # replaces the saved epoch's metrics


def build_steering_training_page(
    result: SteeringTrainingResult,
    recordings: Sequence[Recording],
    input_transform: InputTransform,
    custom_transforms: Sequence[CustomTransform] = (),
    has_validation_set: bool = True,
) -> Page:
    task = _TaskDescription(
        title="Training",
        validation_set="held-out driving" if has_validation_set else "the training rows",
        summary=result.verdict.text,
        summary_severity=result.verdict.grade,
        selection_rule="scores consistently better across the validation segments",
        baseline_scores=result.baseline,
    )
    page = _build_common_page(result, task)
    add_augmentation_section(page, recordings[0], result.recipe, input_transform, custom_transforms)
    page.add_heading("Data")
    for recording in recordings[:_MAX_SHOWN_RECORDINGS]:
        with page.add_collapsible(recording.source, is_open=recording is recordings[0]):
            add_recording_section(page, recording, result.recipe, input_transform, custom_transforms)
    omitted_count = len(recordings) - _MAX_SHOWN_RECORDINGS
    if omitted_count > 0:
        page.add_paragraph(f"For the other {omitted_count}, run cloning inspect RECORDING --report FILE.")
    return page


def build_classifier_training_page(
    result: ClassifierTrainingResult, data: SignDataset, custom_transforms: Sequence[CustomTransform] = ()
) -> Page:
    metric_tiles = None
    image_count = result.validation_images
    if image_count and image_count < MIN_RELIABLE_IMAGE_COUNT:  # a percentage would overstate the precision
        correct_count = round(result.best.scores["validation_accuracy"] * image_count)
        metric_tiles = {"validation images correct": f"{correct_count} of {image_count}"}
    task = _TaskDescription(
        title="Sign training",
        validation_set="held-out signs",
        summary="\n".join(result.findings),
        metric_tiles=metric_tiles,
    )
    page = _build_common_page(result, task)

    rng = np.random.default_rng(result.recipe.seed)
    example_pool = data.train.select_images(rng.permutation(len(data.train))[:_EXAMPLE_POOL_SIZE])
    examples = select_example_images(example_pool)
    if examples:
        add_augmentations(page, rng, list(examples.values()), result.recipe, custom_transforms)
    if result.test:
        page.add_heading("Test")
        add_classification_metrics(page, result.test)
    return page


def build_detector_training_page(result: DetectorTrainingResult) -> Page:
    task = _TaskDescription(
        title="Sign detector training",
        validation_set="held-out scenes",
        summary="\n".join(result.findings),
    )
    page = _build_common_page(result, task)
    if result.test:
        page.add_heading("Scenes held out of training")
        add_detection_metrics(page, result.test)
    return page


def _build_common_page(result: TrainingResult, task: _TaskDescription) -> Page:
    """Build the sections that do not depend on the task's data."""
    metrics = [metric for metric in _METRICS if metric.key in result.best.scores]
    page = Page(task.title, f"{result.model_path.name}, from {', '.join(result.sources)}")
    if task.summary:
        page.add_note(task.summary, task.summary_severity)
    best_metric_tiles = {metric.title.lower(): metric.format_value(result.best.scores) for metric in metrics}
    page.add_metric_tiles(
        {
            "saved epoch": f"{result.best.number} of {len(result.history)}",
            **(task.metric_tiles or best_metric_tiles),
            "parameters": f"{result.network.parameter_count:,}",
            "samples": f"{result.stopped_after_samples or result.recipe.samples:,}",
            "time": format_duration(result.seconds),
        }
    )

    page.add_heading("Epoch by epoch")
    page.add_legend(
        "An epoch is one part of the run. The saved epoch, in green, is the last unless a previous one "
        f"{task.selection_rule}."
    )
    with page.add_row():
        _add_loss_chart(page, result, task)
        for metric in metrics:
            _add_metric_chart(page, result, task, metric)
    with page.add_collapsible("The metrics of each epoch"):
        _add_epoch_table(page, result, metrics)
    add_network_section(page, result.network)
    _add_recipe_section(page, result.recipe)
    return page


def _add_loss_chart(page: Page, result: TrainingResult, task: _TaskDescription) -> None:
    history = result.history
    has_validation_loss = any(epoch.validation_loss is not None for epoch in history)
    caption = "The error that training minimizes."
    if has_validation_loss:
        caption += f" Validation is on {task.validation_set}."
    with _add_epoch_chart(page, result, "Loss", caption) as axes:
        _plot_epochs(axes, result, [epoch.loss for epoch in history], style.MUTED_COLOR, "training")
        if has_validation_loss:
            losses = [math.nan if epoch.validation_loss is None else epoch.validation_loss for epoch in history]
            _plot_epochs(axes, result, losses, style.MODEL_COLOR, "validation")
        axes.set_ylim(0, 1.1 * axes.dataLim.ymax or 1)
        axes.legend()


def _add_metric_chart(page: Page, result: TrainingResult, task: _TaskDescription, metric: _Metric) -> None:
    is_fraction = metric.format_spec.endswith("%")
    scale = 100 if is_fraction else 1
    values = [scale * epoch.scores[metric.key] for epoch in result.history]
    baseline_value = task.baseline_scores.get(metric.key, 0)
    title = f"{metric.title} (%)" if is_fraction else metric.title
    with _add_epoch_chart(page, result, title, metric.description.format(validation_set=task.validation_set)) as axes:
        _plot_epochs(axes, result, values, style.MODEL_COLOR)
        if baseline_value:
            label = "zero-steering baseline"
            axes.axhline(baseline_value, color=style.MUTED_COLOR, linestyle="--", linewidth=1, label=label)
            axes.legend()
        if is_fraction:
            axes.set_ylim(None, 100)
        else:
            axes.set_ylim(0, 1.1 * max(*values, baseline_value) or 1)


@contextmanager
def _add_epoch_chart(page: Page, result: TrainingResult, title: str, caption: str) -> Iterator["Axes"]:
    """Yield axes with the epochs on the x axis, and highlight the saved epoch afterwards."""
    with page.add_chart(caption, 2.6, SMALL_CHART_WIDTH_IN) as figure:
        axes = figure.subplots()
        yield axes
        axes.axvline(result.best.number, color=style.GOOD_COLOR, alpha=0.2, linewidth=8, zorder=0)
        axes.set(title=title, xlabel="epoch", xlim=(0.5, len(result.history) + 0.5))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def _plot_epochs(
    axes: "Axes", result: TrainingResult, values: Sequence[float], color: str, label: str | None = None
) -> None:
    epoch_numbers = [epoch.number for epoch in result.history]
    axes.plot(epoch_numbers, values, color=color, label=label, marker="o", markersize=4, clip_on=False)


def _add_epoch_table(page: Page, result: TrainingResult, metrics: Sequence[_Metric]) -> None:
    header = ["Epoch", "Training loss", "Validation loss", *(metric.title for metric in metrics), "Seconds"]
    rows = [
        [
            epoch.number,
            f"{epoch.loss:.4f}",
            "-" if epoch.validation_loss is None else f"{epoch.validation_loss:.4f}",
            *(metric.format_value(epoch.scores) for metric in metrics),
            f"{epoch.seconds:.0f}",
        ]
        for epoch in result.history
    ]
    page.add_table(header, rows)


def _add_recipe_section(page: Page, recipe: Settings) -> None:
    """List the fields of `recipe` that affected the run."""
    values = recipe.to_dict()
    inactive_fields = set(recipe.get_inactive_fields())
    if values.get("network") == CUSTOM_NETWORK:
        inactive_fields.update(_BUILT_IN_NETWORK_FIELDS)
    page.add_heading("Recipe")
    page.add_legend("The settings of this run. Any of them can be changed by name, as in `epochs=3`.")
    page.add_properties({name: value for name, value in values.items() if name not in inactive_fields})
