"""Renders sign predictions as an HTML page or as one PNG image."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cloning.errors import CloningError
from cloning.files.atomic import replace_atomically
from cloning.files.images import decode_rgb, read_rgb
from cloning.report import style
from cloning.report.page import Page
from cloning.signs.classifier.inference import MIN_CONFIDENCE
from cloning.signs.data.images import resize_square
from cloning.signs.detector.inference import scale_image
from cloning.signs.prediction import TOP_CLASS_COUNT, Prediction
from cloning.signs.tracking import TrackedSign, VideoPrediction

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

logger = logging.getLogger(__name__)

MAX_RENDERED_FILES = 40
_ROW_HEIGHT_IN = 2.2
_MIN_IMAGE_PX = 240
_MAX_IMAGE_PX = 720

type _FilePredictions = Sequence[tuple[str, Prediction]]


def build_prediction_page(
    file_results: Sequence[tuple[str, Prediction | CloningError]], examples: Mapping[int, np.ndarray], model_name: str
) -> Page:
    """Return a page with a section for each of the first `MAX_RENDERED_FILES` files. `examples` are by class ID."""
    predictions = [(path, result) for path, result in file_results if isinstance(result, Prediction)]
    errors = [str(result) for _, result in file_results if isinstance(result, CloningError)]
    sign_counts = [len(prediction.signs) for _, prediction in predictions]
    page = Page("Sign predictions", model_name)
    page.add_metric_tiles(
        {
            "files": f"{len(file_results):,}",
            "signs classified": f"{sum(sign_counts):,}",
            "files with none": f"{sign_counts.count(0):,}",
        }
    )
    if errors:
        page.add_note("\n".join([f"{len(errors):,} could not be read:", *errors[:MAX_RENDERED_FILES]]), "warning")
    page.add_legend(
        f"Each bar is a probability. A sign is reported from {MIN_CONFIDENCE:.0%}. "
        "If an image has several, their boxes are numbered."
    )
    if len(predictions) > MAX_RENDERED_FILES:
        page.add_paragraph(f"Only the first {MAX_RENDERED_FILES} are shown.")
        with page.add_collapsible("All predictions"):
            rows = ([path, _format_title(prediction)] for path, prediction in predictions)
            page.add_table(["File", "Prediction"], rows)
    for path, prediction in _limit_file_count(predictions):
        _add_file_section(page, path, prediction, examples)
    return page


def write_prediction_image(path: Path, predictions: _FilePredictions, examples: Mapping[int, np.ndarray]) -> None:
    """Write a PNG file to `path` with a row for each of the first `MAX_RENDERED_FILES` `predictions`."""
    predictions = _limit_file_count(predictions)
    with (
        style.create_styled_figure(11, _ROW_HEIGHT_IN * len(predictions)) as figure,
        replace_atomically(path) as temporary_path,
    ):
        rows = figure.subfigures(len(predictions), squeeze=False)[:, 0]
        for row, (input_path, prediction) in zip(rows, predictions, strict=True):
            _plot_prediction(row, input_path, prediction, examples)
        figure.savefig(temporary_path, dpi=100)


def _add_file_section(page: Page, path: str, prediction: Prediction, examples: Mapping[int, np.ndarray]) -> None:
    page.add_subheading(f"{path}: {_format_title(prediction)}")
    if isinstance(prediction, VideoPrediction):
        captions = [f"{label}, {probability:.0%}" for label, probability in _list_probability_bars(prediction)]
        page.add_gallery(zip(prediction.thumbnails, captions, strict=True), column_count=6)
        return
    with page.add_row():
        page.add_gallery([(_render_preview(path, prediction), "")], column_count=1)
        page.add_bar_list(_list_probability_bars(prediction))
    examples_by_name = {sign.name: examples[sign.class_id] for sign in prediction.signs if sign.class_id in examples}
    if examples_by_name:
        page.add_gallery(
            [(resize_square(image, 96), f"A training example of {name}") for name, image in examples_by_name.items()],
            column_count=8,
        )


def _limit_file_count(predictions: _FilePredictions) -> _FilePredictions:
    if len(predictions) > MAX_RENDERED_FILES:
        logger.info("Only the first %d of %d files are shown.", MAX_RENDERED_FILES, len(predictions))
    return predictions[:MAX_RENDERED_FILES]


def _format_title(prediction: Prediction) -> str:
    """Return the distinct class names of the signs, or the reason why there are none."""
    return ", ".join(dict.fromkeys(sign.name for sign in prediction.signs)) or prediction.format_label()


def _list_probability_bars(prediction: Prediction) -> list[tuple[str, float]]:
    """Return a label and a probability for each sign, or for each of the top classes of a single sign."""
    if isinstance(prediction, VideoPrediction):
        tracked_signs = [sign for sign in prediction.signs if isinstance(sign, TrackedSign)]
        return [(f"{sign.name}, {sign.format_time_range()}", sign.probability) for sign in tracked_signs]
    if prediction.has_additional_signs:
        return [(f"{number}. {sign.name}", sign.probability) for number, sign in enumerate(prediction.signs, 1)]
    return [(row.name, row.probability) for row in prediction.rank_classes()]


def _render_preview(path: str, prediction: Prediction) -> np.ndarray:
    """Return the image at `path` with its boxes drawn, or the first four thumbnails of a video side by side."""
    if isinstance(prediction, VideoPrediction):
        thumbnails = [decode_rgb(jpeg) for jpeg in prediction.thumbnails[:4]]
        return np.hstack(thumbnails) if thumbnails else np.full((1, 1, 3), 255, np.uint8)
    image = read_rgb(path)
    long_side = max(image.shape)
    scale = min(max(1, _MIN_IMAGE_PX / long_side), _MAX_IMAGE_PX / long_side)
    preview = scale_image(image, scale)
    for number, sign in enumerate(prediction.signs, 1):
        style.draw_box(preview, np.multiply(sign.box, scale), str(number) if prediction.has_additional_signs else "")
    if prediction.class_id is None and prediction.has_candidate:
        style.draw_box(preview, np.multiply(prediction.box, scale), color=style.MUTED_COLOR)
    return preview


def _plot_prediction(
    figure: "SubFigure", path: str, prediction: Prediction, examples: Mapping[int, np.ndarray]
) -> None:
    """Draw the preview, the probability bars and a training example side by side on `figure`."""
    preview_axes, bar_axes, example_axes = figure.subplots(1, 3, width_ratios=[3.7, 5.8, 1.5])
    preview_axes.imshow(_render_preview(path, prediction))

    bars = _list_probability_bars(prediction)[: 2 * TOP_CLASS_COUNT]
    color = style.MODEL_COLOR if prediction.signs else style.MUTED_COLOR
    bar_axes.barh(range(len(bars)), [probability for _, probability in bars], 0.8, color=color, alpha=0.45)
    for index, (label, probability) in enumerate(bars):
        bar_axes.text(0.11, index, f"{probability:.1%}", ha="right", va="center")
        bar_axes.text(0.13, index, label[:70], va="center")
    bar_axes.set(title=_format_title(prediction)[:60], xlim=(0, 1), ylim=(max(len(bars), TOP_CLASS_COUNT) - 0.5, -0.5))

    if prediction.class_id is not None and prediction.class_id in examples:
        example_axes.imshow(examples[prediction.class_id])
        example_axes.set_title("training example", fontsize=9, fontweight="normal", color=style.MUTED_COLOR)
    for axes in (preview_axes, bar_axes, example_axes):
        axes.set_axis_off()
