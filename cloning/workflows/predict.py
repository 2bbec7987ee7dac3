"""The `signs predict` command. Plotting and video libraries are imported on demand, so that it starts quickly."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from cloning.arguments import KerasModel, ensure_list, validate_arguments
from cloning.errors import CloningError
from cloning.files.atomic import check_output_conflicts, check_report_path, check_writable
from cloning.results import ReportResult
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.classifier.metrics import relabel_for_classifier
from cloning.signs.data.class_identity import match_model_classes
from cloning.signs.data.dataset import SignDataset
from cloning.signs.data.images import select_example_images
from cloning.signs.layouts import read_signs
from cloning.signs.media_files import is_video_name, list_media_files
from cloning.signs.prediction import Box, Prediction, SignReader
from cloning.signs.tracking import TrackedSign, VideoPrediction

if TYPE_CHECKING:
    import pandas

    from cloning.report.page import Page

logger = logging.getLogger(__name__)

# A path, and its prediction or the error that reading it raised.
type FileResult = tuple[str, Prediction | CloningError]


@dataclass(repr=False)
class PredictionResult(ReportResult):
    """The predictions of `model` for each input file."""

    answers: list[FileResult]
    model: str
    examples: Mapping[int, np.ndarray]  # a training image by class ID; empty without the `data` argument
    video: Path | None = None  # the annotated video, if one was written

    @property
    def predictions(self) -> list[tuple[str, Prediction]]:
        """The path and prediction of each file that could be read."""
        return [(path, result) for path, result in self.answers if isinstance(result, Prediction)]

    @property
    @override
    def ok(self) -> bool:
        return len(self.predictions) == len(self.answers)

    @property
    def table(self) -> "pandas.DataFrame":
        """A row for each readable file, with its most prominent sign and the names of all its signs."""
        import pandas

        rows = [
            (
                path,
                prediction.format_label(),
                prediction.class_id,
                prediction.top[0].probability,
                prediction.box,
                [sign.name for sign in prediction.signs],
            )
            for path, prediction in self.predictions
        ]
        table = pandas.DataFrame(rows, columns=["file", "answer", "class_id", "probability", "box", "signs"])
        return table.astype({"class_id": "Int64"})

    @override
    def build_page(self) -> "Page":
        from cloning.report.predictions import build_prediction_page

        return build_prediction_page(self.answers, self.examples, self.model)

    @override
    def format_lines(self) -> Iterator[str]:
        for path, prediction in self.predictions:
            if isinstance(prediction, VideoPrediction) or prediction.has_additional_signs:
                yield from _format_sign_list(path, prediction)
            else:
                yield from _format_class_ranking(path, prediction)
        if self.video:
            yield f"Saved {self.video}."

    @override
    def as_dict(self) -> list[dict[str, object]]:
        return [_serialize_file_result(path, result) for path, result in self.answers]


@validate_arguments
def predict_signs(
    images: str | Path | Iterable[str | Path],
    model: str | Path | KerasModel | None = None,
    *,
    finder: str | Path | None = None,
    data: str | Path | SignDataset | None = None,
    out: str | Path | None = None,
    picture: str | Path | None = None,
    report: str | Path | None = None,
) -> PredictionResult:
    """Detect and classify the signs in `images`: image files, video files, and directories of images.

    `out` is an MP4 path for an annotated copy of the one video, and `picture` a PNG path for a plot of the predictions.
    `data` is a dataset from which to show a training example of each predicted class.
    """
    check_report_path(report)
    paths = list_media_files([str(source) for source in ensure_list(images)])
    video_path = Path(out) if out else None
    plot_path = Path(picture) if picture else None
    if video_path:
        _check_video_output(video_path, video_count=sum(map(is_video_name, paths)))
    if plot_path:
        _check_plot_output(plot_path)
    reader = SignReader(model, finder)
    dataset = read_signs(data) if isinstance(data, str | Path) else data
    dataset_paths = [str(image) for split in dataset.splits.values() for image in split.images] if dataset else []
    model_paths = [*reader.classifier.network.source_files, finder]
    check_output_conflicts([out, picture, report], [*paths, *dataset_paths, *model_paths])

    file_results = _predict_files(reader, paths, video_path)
    _report_errors(file_results)
    examples = _select_examples(dataset, reader.classifier) if dataset else {}
    has_video = any(isinstance(prediction, VideoPrediction) for _, prediction in file_results)
    result = PredictionResult(file_results, reader.classifier.name, examples, video_path if has_video else None)
    if plot_path:
        from cloning.report.predictions import write_prediction_image

        write_prediction_image(plot_path, result.predictions, examples)
    return result.save_report_if_requested(report)


def _check_video_output(path: Path, video_count: int) -> None:
    if video_count != 1:
        raise CloningError(f"`out` needs exactly one video to annotate, not {video_count}; for images, use `picture`")
    from cloning.files.video import check_video_suffix

    check_video_suffix(path)
    check_writable(path)


def _check_plot_output(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise CloningError(f"{path}: `picture` is written as PNG, so the name must end in .png")
    check_writable(path)


def _predict_files(reader: SignReader, paths: Sequence[str], video_output_path: Path | None) -> list[FileResult]:
    image_paths = list(filterfalse(is_video_name, paths))
    results = dict(zip(image_paths, reader.read_files(image_paths), strict=True))
    for path in filter(is_video_name, paths):
        from cloning.workflows.sign_video import predict_video

        results[path] = predict_video(reader, path, video_output_path)
    return [(path, results[path]) for path in paths]


def _report_errors(file_results: Sequence[FileResult]) -> None:
    """Log the error of each unreadable file. If no file is readable, raise the last error in place of logging it."""
    errors = [result for _, result in file_results if isinstance(result, CloningError)]
    fatal_error = errors.pop() if len(errors) == len(file_results) else None
    for error in errors:
        logger.error("error: %s", error)
    if fatal_error:
        raise fatal_error


def _select_examples(dataset: SignDataset, classifier: SignClassifier) -> dict[int, np.ndarray]:
    """Return a training image of each class of `dataset`, by the class ID of `classifier`."""
    dataset = match_model_classes(dataset, classifier)
    return select_example_images(relabel_for_classifier(classifier, dataset.train, dataset.names))


def _format_sign_list(path: str, prediction: Prediction) -> Iterator[str]:
    sign_count = len(prediction.signs)
    yield f"{path}: {sign_count} sign{'' if sign_count == 1 else 's'}"
    for sign in prediction.signs:
        location = sign.format_time_range() if isinstance(sign, TrackedSign) else _format_box(sign.box)
        yield f"{_format_class_row(sign.class_id, sign.name, sign.probability)}  {location}"


def _format_class_ranking(path: str, prediction: Prediction) -> Iterator[str]:
    heading = f"{path}: {prediction.format_label()}"
    yield f"{heading}  {_format_box(prediction.box)}" if prediction.has_candidate else heading
    for row in prediction.rank_classes():
        yield _format_class_row(row.class_id, row.name, row.probability)


def _format_class_row(class_id: int | None, name: str, probability: float) -> str:
    return f"  {probability:7.2%} {'' if class_id is None else class_id:>3}  {name}"


def _format_box(box: Box) -> str:
    return f"box {' '.join(map(str, box))}"


def _serialize_file_result(path: str, result: Prediction | CloningError) -> dict[str, object]:
    if isinstance(result, CloningError):
        return {"file": path, "class_id": None, "top": [], "signs": [], "error": str(result)}
    return {"file": path, **result.to_dict()}
