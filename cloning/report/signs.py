"""Report sections and tables for sign classification and detection metrics."""

from pathlib import Path

import numpy as np

from cloning.files.images import read_rgb
from cloning.report import style
from cloning.report.page import Page
from cloning.signs.boxes import crop_box
from cloning.signs.classifier.inference import MIN_CONFIDENCE
from cloning.signs.classifier.metrics import MAX_LISTED_ERRORS, MIN_RELIABLE_IMAGE_COUNT, ClassificationMetrics
from cloning.signs.data.images import resize_square
from cloning.signs.detector.metrics import DetectionFailure, DetectionMetrics, format_percent

_MAX_LABELED_CLASSES = 60
_WORST_CLASS_COUNT = 8


def add_classification_metrics(page: Page, metrics: ClassificationMetrics) -> None:
    """Add the accuracy, the worst classes and errors, the confusion matrix and the per-class table."""
    is_small_sample = len(metrics.labels) < MIN_RELIABLE_IMAGE_COUNT
    decimals = 0 if is_small_sample else 2
    page.add_metric_tiles(
        {
            "accuracy": format_percent(metrics.accuracy, decimals),
            "classifier alone": format_percent(metrics.one_look_accuracy, decimals),
            "wrong": f"{len(metrics.error_indexes):,} of {len(metrics.labels):,}",
            "unsure": f"{metrics.low_confidence_count:,}",
            "calibration error": f"{metrics.calibration_error:.2%}",
        }
    )
    page.add_legend(
        "Accuracy is the fraction of images for which predict ranks the true class first. The classifier alone has "
        f"neither the detector nor test-time augmentation. Unsure counts predictions under {MIN_CONFIDENCE:.0%}. "
        "Calibration error is the mean gap between the predicted probability and the fraction that is correct."
    )
    if is_small_sample:
        page.add_note(f"Test {metrics.format_summary()}", "warning")
    if metrics.images.unreadable_count:
        page.add_note(f"{metrics.images.unreadable_count:,} images could not be read, and are left out.", "warning")
    if len(metrics.error_indexes):
        _add_worst_classes(page, metrics)
        _add_misclassified_images(page, metrics)
    _add_confusion_matrix(page, metrics)
    page.add_heading("Each class")
    page.add_legend(
        "Precision is the fraction of a class's predictions that is correct. "
        "Recall is the fraction of its images that is classified correctly."
    )
    _add_class_table(page, build_classification_table(metrics))


def add_detection_metrics(page: Page, metrics: DetectionMetrics) -> None:
    """Add precision, recall and mAP, a gallery of the failures, and the per-class table."""
    page.add_note(metrics.format_summary())
    if metrics.unreadable_count:
        page.add_note(f"{metrics.unreadable_count:,} scenes could not be read, and are left out.", "warning")
    page.add_metric_tiles(metrics.format_percentages())
    page.add_legend(
        "A detection is correct if its intersection over union with a sign of its class is above 0.5. Precision is the "
        "fraction of detections that is correct, and recall the fraction of signs that is detected. AP (average "
        "precision) summarizes both over every confidence threshold, and mAP is its mean over the classes."
    )
    if metrics.failures:
        failures = metrics.failures[:MAX_LISTED_ERRORS]
        page.add_heading("Errors")
        page.add_legend(
            f"{len(failures)} of {len(metrics.failures):,}. A false positive may be a real sign that is not annotated."
        )
        page.add_gallery([_render_detection_failure(metrics, failure) for failure in failures], column_count=8)
    page.add_heading("Each class")
    _add_class_table(page, build_detection_table(metrics))


def build_classification_table(metrics: ClassificationMetrics) -> list[list[str]]:
    """Return a header, followed by a formatted row for each class."""
    table = [["class", "name", "images", "precision", "recall"]]
    for row in metrics.compute_class_metrics():
        percentages = [format_percent(fraction, decimals=2) for fraction in (row.precision, row.recall)]
        table.append([str(row.class_id), row.name, str(row.image_count), *percentages])
    return table


def build_detection_table(metrics: DetectionMetrics) -> list[list[str]]:
    """Return a header, followed by a formatted row for each class."""
    table = [["class", "name", "signs", "right", "false", "precision", "recall", "AP"]]
    for row in metrics.compute_class_metrics():
        counts = (row.counts.sign_count, row.counts.true_positive_count, row.counts.false_positive_count)
        fractions = (row.counts.precision, row.counts.recall, row.average_precision)
        table.append([str(row.class_id), row.name, *map(str, counts), *map(format_percent, fractions)])
    return table


def _add_class_table(page: Page, table: list[list[str]]) -> None:
    header, *rows = table
    page.add_table([title[0].upper() + title[1:] for title in header], rows)  # `capitalize` would lowercase "AP"


def _add_worst_classes(page: Page, metrics: ClassificationMetrics) -> None:
    error_rates = [
        (f"{row.name} ({row.image_count:,} images)", 1 - row.recall)
        for row in metrics.compute_class_metrics()
        if row.recall is not None and row.recall < 1
    ]
    page.add_heading("Worst classes")
    page.add_legend("The fraction of each class's images that was misclassified.")
    page.add_bar_list(sorted(error_rates, key=lambda bar: -bar[1])[:_WORST_CLASS_COUNT])


def _add_misclassified_images(page: Page, metrics: ClassificationMetrics) -> None:
    thumbnails = []
    for index in metrics.error_indexes[:MAX_LISTED_ERRORS]:
        true_name = metrics.class_names[metrics.labels[index]]
        caption = f"{true_name} → {metrics.get_predicted_name(index)}, {metrics.confidences[index]:.0%}"
        thumbnails.append((resize_square(metrics.images.read_original(index), 64), caption))
    page.add_heading("Worst errors")
    page.add_legend(f"True class → prediction. The most confident come first; at most {MAX_LISTED_ERRORS} are shown.")
    page.add_gallery(thumbnails, column_count=8)


def _add_confusion_matrix(page: Page, metrics: ClassificationMetrics) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    class_count = len(metrics.class_names)
    fractions = metrics.confusion / np.maximum(1, metrics.confusion.sum(axis=1, keepdims=True))
    # The cube root makes a single error visible beside hundreds of correct predictions.
    intensities = np.cbrt(fractions) * np.where(np.eye(class_count), 1, -1)
    colormap = LinearSegmentedColormap.from_list("confusion", [style.BAD_COLOR, style.SURFACE_COLOR, style.GOOD_COLOR])
    caption = (
        "Rows are true classes and columns are predictions, numbered as below. Green is correct; red counts errors."
    )
    page.add_heading("Confusion")
    with page.add_chart(caption, min(8.5, 2 + class_count / 5)) as figure:
        axes = figure.subplots()
        axes.imshow(intensities, cmap=colormap, vmin=-1, vmax=1, interpolation="nearest", aspect="auto")
        axes.grid(False)
        if class_count <= _MAX_LABELED_CLASSES:
            axes.set_xticks(range(class_count), map(str, range(class_count)), fontsize=7)
            axes.set_yticks(range(class_count), map(str, range(class_count)), fontsize=8)
            for row, column in np.argwhere(intensities < 0):
                axes.text(column, row, str(metrics.confusion[row, column]), ha="center", va="center", fontsize=7)


def _render_detection_failure(metrics: DetectionMetrics, failure: DetectionFailure) -> tuple[np.ndarray, str]:
    """Return a crop around the box of `failure`, and its caption."""
    crop = crop_box(read_rgb(failure.file), np.array(failure.box), 96, zoom=0.7)
    return crop, f"{failure.kind}: {metrics.get_class_name(failure.class_id)}\n{Path(failure.file).name}"
