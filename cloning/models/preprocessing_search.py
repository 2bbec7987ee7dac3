"""Infers a model's external preprocessing, by correlating its steering under common SPECs with a human's."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from tqdm import tqdm

from cloning.driving.camera import UNITY_RIG
from cloning.errors import CloningError
from cloning.models.adapters import append_network, build_preprocessing_graph, get_image_shape, import_graph_for_image
from cloning.models.errors import InputShapeError, ModelLoadError, OptionAdvice
from cloning.models.graph import ModelGraph
from cloning.models.importers.keras.reader import KerasFile
from cloning.models.loading import check_steering_output
from cloning.models.preprocessing import PRESET_INPUT_SHAPE, PRESET_SPECS
from cloning.models.runtime import Network
from cloning.models.shapes import Shape

MAX_LISTED_PIXEL_FORMATS = 12
LISTED_TOP_TRIAL_COUNT = 4
MIN_CORRELATION = 0.4
MIN_STANDARD_ERRORS = 2.5  # by which the winner must exceed each SPEC that steers differently
_MIN_PRESET_CORRELATION = 0.2
_MAX_PRESET_DEFICIT = 0.3  # in correlation, from the best trial
# Relative to the human's standard deviation. With the wrong scale, a network barely steers, yet may correlate well.
_MIN_PRESET_AMPLITUDE = 0.15
_MAX_EQUIVALENT_DIFFERENCE = 0.5  # RMS, relative to the standard deviation of the best trial
_BOOTSTRAP_SAMPLE_COUNT = 200

# Row ranges of a 160-row frame. Every pixel format is tried with the coarse crops, and the best two with the rest.
_REFERENCE_HEIGHT = 160
_COARSE_CROPS = ((60, 135), (40, 140), (0, 160))
_FINE_CROPS = (*itertools.product((50, 55, 60, 65, 70), (130, 135, 140)), (32, 135), (40, 135), (60, 160), (80, 160))
_REFINED_FORMAT_COUNT = 2
_COLOR_STEPS_BY_CHANNEL_COUNT = {
    3: ("", "colour=bgr", "colour=yuv", "colour=old-yuv", "colour=hsv", "colour=hls"),
    1: ("colour=grey", "colour=saturation", "colour=hls,channel=2", "channel=0"),
}
_SCALE_STEPS = ("", "scale=x/255", "scale=x/255-0.5", "scale=x/127.5-1")


@dataclass(frozen=True, eq=False)
class SpecTrial:
    """A model's steering under one SPEC, scored against the human's."""

    spec: str
    steering: np.ndarray
    correlation: float
    rms_error: float

    @classmethod
    def from_predictions(cls, spec: str, predictions: np.ndarray, human_steering: np.ndarray) -> Self:
        steering = np.nan_to_num(predictions).clip(-1, 1)
        correlation = float(_compute_correlation(steering, human_steering))
        return cls(spec, steering, correlation, _compute_rms(steering - human_steering))


@dataclass(frozen=True)
class SpecSearchResult:
    """The trials of a search, and its decision."""

    trials: list[SpecTrial]  # best first
    winner: SpecTrial | None
    reason: str

    def format_lines(self) -> Iterator[str]:
        """Yield a table of the top trials and the best crop of each pixel format, and then the decision."""
        yield "correlation  error  preprocessing"
        pixel_formats: set[str] = set()
        for rank, trial in enumerate(self.trials):
            pixel_format = ",".join(step for step in trial.spec.split(",") if not step.startswith(("crop", "resize")))
            is_new_format = pixel_format not in pixel_formats
            pixel_formats.add(pixel_format)
            if len(pixel_formats) <= MAX_LISTED_PIXEL_FORMATS and (is_new_format or rank < LISTED_TOP_TRIAL_COUNT):
                yield f"{trial.correlation:11.2f}  {trial.rms_error:5.3f}  {trial.spec}"
        if not self.winner:
            yield f"\nThere is no clear winner among {len(self.trials)} SPECs: {self.reason}."
            yield "Nothing was written; read the author's drive.py and state the steps with `preprocess`."
            return
        yield f"\nOf {len(self.trials)} SPECs, taking {self.winner.spec}: {self.reason}."
        if "crop" in self.winner.spec and self.winner.spec not in PRESET_SPECS.values():
            yield "The crop is an estimate; if you have the author's code, state theirs with `preprocess`."


class _GeometryCandidates(NamedTuple):
    """Crop and resize steps that turn a frame into the network's input size."""

    coarse: list[str]
    fine: list[str]


def search_preprocessing(
    keras_file: KerasFile, frames: np.ndarray, human_steering: np.ndarray, layers: Mapping[str, str] | None = None
) -> SpecSearchResult:
    """Try common SPECs on `frames`, and select the one whose steering best matches `human_steering`."""
    frame_shape = frames.shape[1:]
    declared_shape = get_image_shape(keras_file)
    image_shape = tuple(size or frame_size for size, frame_size in zip(declared_shape, frame_shape, strict=True))
    network = _import_network(keras_file, image_shape, layers)
    scale_steps = ("",) if network.has_input_scaling() else _SCALE_STEPS
    pixel_formats = list(itertools.product(_COLOR_STEPS_BY_CHANNEL_COUNT[image_shape[2]], scale_steps))
    geometries = _list_geometries(frame_shape[:2], image_shape[:2])
    presets = []
    if frame_shape == (*UNITY_RIG.frame_shape, 3) and image_shape == PRESET_INPUT_SHAPE:
        presets = [spec for spec in PRESET_SPECS.values() if ("scale" in spec) != network.has_input_scaling()]
    trials: dict[str, SpecTrial] = {}

    def run_trial(*steps: str) -> float:
        spec = ",".join(filter(None, steps)) or "none"
        trials[spec] = SpecTrial.from_predictions(spec, _predict_steering(network, spec, frames), human_steering)
        progress.update()
        return trials[spec].correlation

    trial_count = (
        len(presets) + len(pixel_formats) * len(geometries.coarse) + _REFINED_FORMAT_COUNT * len(geometries.fine)
    )
    with tqdm(total=trial_count, desc="searching", unit=" SPECs", leave=False, disable=None) as progress:
        for spec in presets:
            run_trial(spec)
        best_correlations = {
            pixel_format: max(run_trial(geometry, *pixel_format) for geometry in geometries.coarse)
            for pixel_format in pixel_formats
        }
        best_formats = sorted(pixel_formats, key=best_correlations.__getitem__)[-_REFINED_FORMAT_COUNT:]
        for pixel_format, geometry in itertools.product(best_formats, geometries.fine):
            run_trial(geometry, *pixel_format)
    return select_winner(list(trials.values()), human_steering, presets)


def select_winner(
    trials: list[SpecTrial], human_steering: np.ndarray, presets: Collection[str] = ()
) -> SpecSearchResult:
    """Select a trial that correlates with the human, and significantly better than any that steers differently.

    Most authors copy one of the `presets`, so a preset only has to be close to the best trial.
    """
    trials = sorted(trials, key=lambda trial: -trial.correlation)
    best = trials[0]
    best_preset = next((trial for trial in trials if trial.spec in presets), None)
    if best_preset and _is_acceptable_preset(best_preset, best, human_steering):
        return SpecSearchResult(trials, best_preset, "it is the common SPEC for this network, and none is much better")
    if best.correlation < MIN_CORRELATION:
        reason = f"none reaches a correlation of {MIN_CORRELATION} with the human's steering"
        return SpecSearchResult(trials, None, reason)
    tied_trials = [
        trial for trial in trials if trial is best or not is_significantly_better(best, trial, human_steering)
    ]
    for trial in tied_trials:
        if trial.spec == "none":
            return SpecSearchResult(trials, trial, "nothing is clearly better than the raw frame")
    for trial in tied_trials:
        if _compute_rms(trial.steering - best.steering) > _MAX_EQUIVALENT_DIFFERENCE * best.steering.std():
            reason = f"{best.spec} and {trial.spec} steer differently and correlate about equally well"
            return SpecSearchResult(trials, None, reason)
    return SpecSearchResult(trials, best, "it is significantly better than every SPEC that steers differently")


def is_significantly_better(trial: SpecTrial, baseline: SpecTrial, human_steering: np.ndarray) -> bool:
    """Return whether `trial` correlates better than `baseline` by `MIN_STANDARD_ERRORS`, in a paired bootstrap."""
    row_count = len(human_steering)
    rows = np.random.default_rng(0).integers(row_count, size=(_BOOTSTRAP_SAMPLE_COUNT, row_count))
    trial_correlations = _compute_correlation(trial.steering[rows], human_steering[rows])
    baseline_correlations = _compute_correlation(baseline.steering[rows], human_steering[rows])
    standard_error = (trial_correlations - baseline_correlations).std()
    return bool(trial.correlation - baseline.correlation > MIN_STANDARD_ERRORS * standard_error)


def _import_network(keras_file: KerasFile, image_shape: Shape, layers: Mapping[str, str] | None) -> ModelGraph:
    channel_count = image_shape[2]
    if channel_count not in _COLOR_STEPS_BY_CHANNEL_COUNT:
        raise CloningError(f"{keras_file.path} takes {channel_count} channels, which no common preprocessing gives")
    try:
        network = import_graph_for_image(keras_file, image_shape, layers)
    except InputShapeError as error:
        fix = "; the file does not say what size it takes, so use "
        raise ModelLoadError(*error.parts, fix, OptionAdvice()) from error
    check_steering_output(keras_file.path, network.output.shape)
    return network


def _predict_steering(network: ModelGraph, spec: str, frames: np.ndarray) -> np.ndarray:
    graph = build_preprocessing_graph(frames.shape[1:], spec)
    append_network(graph, network)
    return Network.from_graph(graph, use_all_cores=True).predict(frames).reshape(len(frames), -1)[:, 0]


def _is_acceptable_preset(preset: SpecTrial, best: SpecTrial, human_steering: np.ndarray) -> bool:
    if preset.correlation < _MIN_PRESET_CORRELATION:
        return False
    if preset.steering.std() <= _MIN_PRESET_AMPLITUDE * human_steering.std():
        return False
    is_close = best.correlation - preset.correlation < _MAX_PRESET_DEFICIT
    return is_close or not is_significantly_better(best, preset, human_steering)


def _list_geometries(frame_size: Shape, input_size: Shape) -> _GeometryCandidates:
    """Return the candidate steps from the frame's (height, width) to the network's."""
    if frame_size == input_size:
        return _GeometryCandidates([""], [])
    frame_height, frame_width = frame_size
    height, width = input_size
    resize_step = f"resize={width}x{height}"
    if width == frame_width and height < frame_height:
        # The author probably only cropped. Try first the crop whose bottom edge is nearest to the hood.
        hood_row = frame_height * 7 / 8
        top_rows = {*range(0, frame_height - height, 5), frame_height - height}
        crops = [f"crop={top}:{top + height}" for top in sorted(top_rows, key=lambda top: abs(top + height - hood_row))]
        return _GeometryCandidates([crops[0], resize_step], crops[1:])

    def format_geometry(reference_rows: tuple[int, int]) -> str:
        top, bottom = (row * frame_height // _REFERENCE_HEIGHT for row in reference_rows)
        return f"crop={top}:{bottom},{resize_step}" if bottom - top < frame_height else resize_step

    fine_crops = [rows for rows in _FINE_CROPS if rows not in _COARSE_CROPS]
    return _GeometryCandidates(list(map(format_geometry, _COARSE_CROPS)), list(map(format_geometry, fine_crops)))


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Pearson's correlation along the last axis, or 0 where either input is constant."""
    first = first - first.mean(axis=-1, keepdims=True)
    second = second - second.mean(axis=-1, keepdims=True)
    return (first * second).mean(axis=-1) / np.maximum(first.std(axis=-1) * second.std(axis=-1), 1e-6)


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
