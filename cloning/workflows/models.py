"""The commands that take one model: `convert`, `export` and `features`."""

import copy
import logging
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from cloning.arguments import KerasModel, reject_unused_arguments, validate_arguments
from cloning.errors import CloningError
from cloning.files.atomic import check_output_conflicts, check_writable
from cloning.files.images import load_rgb
from cloning.models.adapters import build_raw_frame_graph
from cloning.models.errors import ModelLoadError
from cloning.models.graph import ModelGraph
from cloning.models.importers.donkeycar import build_pilot_graph
from cloning.models.importers.drive_scripts.spec_discovery import ScriptRejectedError
from cloning.models.importers.keras.reader import KerasFile
from cloning.models.loading import check_steering_output, load_network, read_keras_source, resolve_preprocessing
from cloning.models.metadata import FORMAT_VERSION, ModelMetadata
from cloning.models.options import ModelLoadOptions
from cloning.models.preprocessing import PreprocessingSpec
from cloning.models.preprocessing_search import SpecSearchResult, search_preprocessing
from cloning.models.runtime import Network
from cloning.models.saliency import ActivationInspector
from cloning.models.saving import check_model_path, save_model
from cloning.models.steering_model import ModelSource, SteeringModel, load_steering_model
from cloning.models.throttle import DONKEYCAR_FRAME_SHAPE, check_throttle
from cloning.process.environ import disable_onednn
from cloning.process.logs import suppress_logger
from cloning.recordings.reader import RecordingLike, ensure_recording
from cloning.recordings.recording import Recording
from cloning.report.features import check_plot_suffix, write_feature_maps
from cloning.results import Result
from cloning.signs.data.images import resize_square
from cloning.steering.channel_order import detect_channel_order, sample_labeled_frames

logger = logging.getLogger(__name__)

EXPORT_SUFFIXES = {"onnx": ".onnx", "litert": ".tflite", "donkey": ".tflite"}


@dataclass(frozen=True, repr=False)
class ConversionResult(Result):
    """The result of `convert`."""

    out: Path | None  # None if the search had no winner, in which case nothing was written
    preprocess: str | None
    search_result: SpecSearchResult | None

    @property
    @override
    def ok(self) -> bool:
        return self.out is not None

    @override
    def format_lines(self) -> Iterable[str]:
        if self.search_result:
            yield from self.search_result.format_lines()
        if self.out:
            yield f"Saved {self.out}, which takes the raw frame."

    @override
    def as_dict(self) -> dict[str, object]:
        trials = [
            {"preprocess": trial.spec, "correlation": trial.correlation, "error": trial.rms_error}
            for trial in (self.search_result.trials if self.search_result else ())
        ]
        return {"out": self.out, "preprocess": self.preprocess, "trials": trials}


@dataclass(frozen=True, repr=False)
class ExportResult(Result):
    """The result of `export`. Its attributes have the names of its JSON keys."""

    out: Path
    format: str
    bytes: int
    difference: float  # the maximum difference from Keras's output
    advice: str = ""  # how to use the file

    @override
    def format_lines(self) -> Iterable[str]:
        size = f"{self.bytes / 1e6:.2f} MB"
        yield f"Saved {self.out} ({size}). Its largest difference from Keras is {self.difference:.1e}."
        yield from self.advice.splitlines()

    @override
    def as_dict(self) -> dict[str, object]:
        return {
            "out": self.out,
            "format": self.format,
            "bytes": self.bytes,
            "difference": self.difference,
            "advice": self.advice,
        }


@dataclass(frozen=True, repr=False)
class FeatureMapResult(Result):
    """The result of `features`. Its attributes have the names of its JSON keys."""

    out: Path
    layer: str  # the convolution that was plotted
    layers: list[str]  # all convolutions

    @override
    def format_lines(self) -> Iterable[str]:
        yield f"Saved {self.out} for {self.layer}. The convolutions are {', '.join(self.layers)}."

    @override
    def as_dict(self) -> dict[str, object]:
        return {"out": self.out, "layer": self.layer, "layers": self.layers}

    def _repr_png_(self) -> bytes | None:
        return self.out.read_bytes() if self.out.suffix.lower() == ".png" else None


class _InferredSpec(NamedTuple):
    """The SPEC that was inferred from a recording, or verified on it."""

    spec: str | None  # None if the search had no winner
    search_result: SpecSearchResult | None  # None if the author's files gave the SPEC


@validate_arguments
def convert(
    model: str | Path | KerasModel,
    out: str | Path,
    *,
    data: RecordingLike | None = None,
    preprocess: str | None = None,
    layers: Mapping[str, str] | None = None,
    frame_shape: tuple[int, int] | None = None,
) -> ConversionResult:
    """Save a steering model as a standard Keras 3 file that takes the raw frame.

    With `data`, preprocessing that no drive script shows is inferred from that recording. `preprocess`, `layers` and
    `frame_shape` are as in `open_model`.
    """
    output_path = Path(out)
    options = ModelLoadOptions(preprocess=preprocess, layers=layers, frame_shape=frame_shape)
    if data is not None and preprocess is not None:
        raise CloningError("give `preprocess` to state the preprocessing, or `data` to infer it, but not both")
    keras_file = read_keras_source(model, "steering")
    check_output_conflicts([output_path], [keras_file.path, keras_file.companion_path])
    check_model_path(output_path)

    search_result = None
    if data is None:
        preprocessing = resolve_preprocessing(keras_file, options)
        spec = preprocessing.text if preprocessing else None
    else:
        recording = ensure_recording(data)
        if frame_shape != recording.frame_shape:
            reject_unused_arguments(f"the frames of {recording.source} decide the size", frame_shape=frame_shape)
        options = replace(options, frame_shape=recording.frame_shape)
        spec, search_result = _infer_spec(model, keras_file, recording, options)
        if spec is None:
            return ConversionResult(None, None, search_result)
    _save_converted_model(keras_file, replace(options, preprocess=spec), output_path)
    return ConversionResult(output_path, spec, search_result)


@validate_arguments
def export(
    model: ModelSource,
    out: str | Path | None = None,
    *,
    format: str | None = None,
    preprocess: str | None = None,
    layers: Mapping[str, str] | None = None,
    frame_shape: tuple[int, int] | None = None,
) -> ExportResult:
    """Write a steering model or a sign classifier for ONNX Runtime ("onnx") or LiteRT ("litert").

    "donkey" makes a steering model a pilot for Donkeycar. Its throttle is 0 unless it was learned on a model car.
    """
    default_format = "litert" if out and Path(out).suffix == EXPORT_SUFFIXES["litert"] else "onnx"
    export_format = format or default_format
    if export_format not in EXPORT_SUFFIXES:
        raise CloningError(f"there is no format {export_format!r}; choose onnx, litert or donkey")
    network = _load_any_network(model, ModelLoadOptions(preprocess=preprocess, layers=layers, frame_shape=frame_shape))
    graph = network.graph
    source_path = network.source_files[0] if network.source_files else None
    suffix = EXPORT_SUFFIXES[export_format]
    output_path = Path(out) if out else (source_path or Path("model")).with_suffix(suffix)
    if output_path.suffix != suffix:
        raise CloningError(f"{output_path}: the name of a file for {export_format} must end in {suffix}")
    check_output_conflicts([output_path], network.source_files)
    check_writable(output_path)
    if export_format == "donkey":
        return _export_pilot(graph, source_path or "the model", output_path, keep_previous=not out)
    return _export_graph(graph, export_format, output_path, keep_previous=not out)


@validate_arguments
def features(
    model: ModelSource,
    image: str | Path | np.ndarray,
    out: str | Path | None = None,
    *,
    layer: str | int | None = None,
    preprocess: str | None = None,
    layers: Mapping[str, str] | None = None,
    frame_shape: tuple[int, int] | None = None,
) -> FeatureMapResult:
    """Plot the feature maps of a convolution, named or numbered from 1, for a camera frame or an image of a sign."""
    network = _load_any_network(model, ModelLoadOptions(preprocess=preprocess, layers=layers, frame_shape=frame_shape))
    pixels = load_rgb(image)
    if network.model_metadata.task not in (None, "steering"):
        # A sign image may have any size, whereas a frame must already have the camera's.
        pixels = resize_square(pixels, network.graph.input.shape[0])
    return render_feature_maps(network, pixels, image, out, layer)


def render_feature_maps(
    network: Network,
    pixels: np.ndarray,
    source: str | Path | np.ndarray,
    out: str | Path | None,
    layer: str | int | None,
) -> FeatureMapResult:
    """Plot the feature maps of `layer` for `pixels`. `source`, from which they were read, is never overwritten."""
    output_path = Path(out or "features.png")
    check_output_conflicts([output_path], [*network.source_files, source])
    check_plot_suffix(output_path)
    inspector = ActivationInspector(network)
    names_by_number = {str(number): name for number, name in enumerate(inspector.convolution_names, 1)}
    requested_layer = "1" if layer in (None, "") else str(layer)
    layer_name = names_by_number.get(requested_layer, requested_layer)
    feature_maps = inspector.compute_feature_maps(pixels, layer_name)
    saliency = inspector.compute_saliency(pixels)
    write_feature_maps(output_path, pixels, saliency, feature_maps, layer_name, keep_previous=not out)
    return FeatureMapResult(output_path, layer_name, inspector.convolution_names)


def _load_any_network(source: ModelSource, options: ModelLoadOptions) -> Network:
    """Load a model of any task, or return the network of an open steering model."""
    if isinstance(source, SteeringModel):
        return load_steering_model(source, options).network
    return load_network(source, None, options)


def _infer_spec(
    source: str | Path | KerasModel, keras_file: KerasFile, recording: Recording, options: ModelLoadOptions
) -> _InferredSpec:
    """Return the author's SPEC, with its channel order verified on `recording`, or else the result of a search."""
    author_spec = _try_resolve_preprocessing(keras_file, recording, options)
    if author_spec and author_spec.text != "none":  # "none" may only mean that the template script was never edited
        with suppress_logger("cloning"):  # the messages about the script have just been logged
            model = load_steering_model(source, options)
        return _InferredSpec(detect_channel_order(model, recording).preprocess, None)
    frames, human_steering = sample_labeled_frames(recording)
    search_result = search_preprocessing(keras_file, frames, human_steering, options.layers)
    return _InferredSpec(search_result.winner.spec if search_result.winner else None, search_result)


def _try_resolve_preprocessing(
    keras_file: KerasFile, recording: Recording, options: ModelLoadOptions
) -> PreprocessingSpec | None:
    """Return the SPEC from the author's files. If they are unusable, log the reason and return None."""
    try:
        return resolve_preprocessing(keras_file, options)
    except ScriptRejectedError as error:
        logger.warning(
            "cannot follow the drive script: %s. The frame's steps are inferred from %s instead, without any change "
            "that the script makes to the steering.",
            error.cause,
            recording.source,
        )
    except CloningError as error:
        logger.warning("%s", error.problem if isinstance(error, ModelLoadError) else error)
    return None


def _save_converted_model(keras_file: KerasFile, options: ModelLoadOptions, output_path: Path) -> None:
    graph = build_raw_frame_graph(keras_file, options)
    check_steering_output(keras_file.path, graph.output.shape)

    # TensorFlow takes seconds to import, so all validation comes first.
    with disable_onednn():
        from cloning.models.export import check_against_keras
        from cloning.models.keras_conversion import build_keras_model

    keras_model = build_keras_model(graph)
    check_against_keras(Network.from_graph(graph), keras_model)
    origin = {"file": keras_file.path.name, "preprocess": options.preprocess, "layers": dict(options.layers or {})}
    metadata = keras_file.metadata
    save_model(
        keras_model, output_path, replace(metadata, task="steering", converted_from=metadata.converted_from or origin)
    )


def _export_graph(graph: ModelGraph, export_format: str, output_path: Path, keep_previous: bool) -> ExportResult:
    if graph.metadata.is_empty:  # the export includes the preprocessing, and its metadata marks it as needing none
        graph = copy.copy(graph)  # `graph` may belong to the caller's open model
        graph.metadata = ModelMetadata(format_version=FORMAT_VERSION, task="steering")

    with disable_onednn():
        from cloning.models.export import write_export

    difference = write_export(graph, output_path, litert=export_format == "litert", keep_previous=keep_previous)
    return ExportResult(output_path, export_format, output_path.stat().st_size, difference)


def _export_pilot(graph: ModelGraph, model_name: Path | str, output_path: Path, keep_previous: bool) -> ExportResult:
    pilot = build_pilot_graph(graph, model_name, include_throttle=check_throttle(graph.metadata).is_valid)

    with disable_onednn():
        from cloning.models.export import write_donkeycar_pilot

    difference = write_donkeycar_pilot(pilot, output_path, keep_previous)
    advice = _format_pilot_advice(graph, output_path)
    return ExportResult(output_path, "donkey", output_path.stat().st_size, difference, advice)


def _format_pilot_advice(graph: ModelGraph, path: Path) -> str:
    """Return the instructions for running the pilot at `path` on a Donkeycar."""
    lines = [f"On the car, run: python manage.py drive --model {shlex.quote(path.name)} --type tflite_linear"]
    check = check_throttle(graph.metadata)
    head = graph.metadata.throttle_head
    if check.is_valid and head:
        min_throttle, max_throttle = head.limits
        limits = f"between {min_throttle:.2f} and {max_throttle:.2f}"
        lines.append(f"Its throttle stays {limits}, as the driver's did; {check.reason}.")
    else:
        lines.append(f"Its throttle is always 0: {check.reason}. Choose Auto Steer mode and set the throttle yourself.")
    height, width = graph.input.shape[:2]
    if (height, width) != DONKEYCAR_FRAME_SHAPE:
        lines.append(f"Its frame size is not Donkeycar's default: set IMAGE_W = {width} and IMAGE_H = {height}.")
    return "\n".join(lines)
