"""Loads any model, from a Keras file, an export or a Keras model in memory, as a `Network`."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cloning.arguments import KerasModel, reject_unused_arguments
from cloning.errors import CloningError
from cloning.models.adapters import (
    build_preprocessing_graph,
    build_raw_frame_graph,
    check_frame_shape,
    create_frame_shape_error,
    get_rgb_frame_shape,
    resolve_input_shape,
    to_image_shape,
    wrap_export_engine,
)
from cloning.models.errors import MALFORMED_DATA_ERRORS, ModelLoadError, OptionAdvice
from cloning.models.graph import ModelGraph
from cloning.models.importers import donkeycar
from cloning.models.importers.donkeycar_config import read_transformations
from cloning.models.importers.drive_scripts.sources import find_repository_root
from cloning.models.importers.drive_scripts.spec_discovery import ModelSignature, find_preprocessing_spec
from cloning.models.importers.keras.architecture import get_input_shape, get_output_names, import_graph
from cloning.models.importers.keras.reader import KerasFile, read_keras_file
from cloning.models.metadata import check_task, parse_metadata
from cloning.models.options import MODEL_LOGGER_NAME, ModelLoadOptions
from cloning.models.preprocessing import PreprocessingSpec
from cloning.models.runtime import Network, is_litert_file, load_export_engine
from cloning.models.shapes import NOMINAL_SIDE_PX, PartialShape

logger = logging.getLogger(MODEL_LOGGER_NAME)

MAX_CONTROL_OUTPUTS = 4  # steering, throttle, brake and speed, as in a driving log
# Udacity's course environment pinned OpenCV 3.1, with its old YUV, until about this version of Keras.
_FIRST_KERAS_WITH_NEW_YUV = (2, 3)


def load_network(source: str | Path | KerasModel, task: str | None, options: ModelLoadOptions | None = None) -> Network:
    """Load a model, which must be for `task` unless that is None. `options` apply only to steering models."""
    options = options or ModelLoadOptions()
    try:
        if not isinstance(source, KerasModel) and _is_export_file(Path(source)):
            return _load_export(Path(source), task, options)
        return _load_keras_model(read_keras_source(source, task), task, options)
    except ModelLoadError as error:
        error.submission_name = options.submission_name
        raise


def read_keras_source(source: str | Path | KerasModel, task: str | None) -> KerasFile:
    """Read a Keras file, which must be for `task` unless that is None, or serialize a Keras model in memory."""
    if isinstance(source, KerasModel):
        from cloning.models.keras_conversion import serialize_keras_model

        return serialize_keras_model(source, get_model_name(source))
    keras_file = read_keras_file(Path(source))
    check_task(keras_file.metadata, task, keras_file.path)
    return keras_file


def get_model_name(source: str | Path | KerasModel) -> str:
    """Return the name of a model file or Keras model for a message."""
    return f"the Keras model {source.name!r}" if isinstance(source, KerasModel) else str(source)


def import_declared_graph(keras_file: KerasFile) -> ModelGraph:
    """Import the network with its declared input shape, and `NOMINAL_SIDE_PX` for each dynamic size."""
    return import_graph(keras_file, [size or NOMINAL_SIDE_PX for size in get_input_shape(keras_file)])


def resolve_preprocessing(keras_file: KerasFile, options: ModelLoadOptions) -> PreprocessingSpec | None:
    """Return `options.preprocess` or, for a third-party file, the SPEC that the files near it imply."""
    if options.preprocess is not None:
        return PreprocessingSpec(options.preprocess, source="")
    if not keras_file.metadata.is_empty or keras_file.is_in_memory:
        return None
    signature = ModelSignature(
        get_input_shape(keras_file),
        keras_file.keras_version,
        get_output_names(keras_file),
        uses_drive_script=not donkeycar.is_pilot_file(keras_file),
    )
    spec = _discover_preprocessing(keras_file.path, signature, options)
    if spec and spec.is_from_script and "yuv" in spec.text and keras_file.keras_version < _FIRST_KERAS_WITH_NEW_YUV:
        warning = (
            f"{keras_file.path} is old enough to have had OpenCV's old YUV, which steers quite differently. "
            "To test both on a recording, run `cloning evaluate MODEL --data D` "
            "or `cloning convert MODEL --out NEW --data D`."
        )
        logger.warning("%s", warning)
        return replace(spec, warning=warning)
    return spec


def check_steering_output(path: Path, output_shape: Sequence[int | None]) -> None:
    """Raise CloningError if there are too many outputs for a steering model. Warn if there is more than one."""
    output_count = math.prod(size or 1 for size in output_shape)
    if output_count > MAX_CONTROL_OUTPUTS:
        raise CloningError(f"{path} gives {output_count} numbers, so it is a classifier and not a steering model")
    if output_count > 1:
        logger.warning("%s gives %d numbers; the first is taken as the steering", path, output_count)


def _is_export_file(path: Path) -> bool:
    return is_litert_file(path) or path.suffix.lower() == ".onnx"


def _load_keras_model(keras_file: KerasFile, task: str | None, options: ModelLoadOptions) -> Network:
    if (keras_file.metadata.task or task or "steering") == "steering":
        spec = resolve_preprocessing(keras_file, options)
        graph = build_raw_frame_graph(keras_file, replace(options, preprocess=spec.text if spec else None))
        _add_speed_head(graph, keras_file.path)
        network = Network.from_graph(graph)
        network.preprocessing = spec
        check_steering_output(keras_file.path, network.output_shape)
    else:
        reject_unused_arguments(
            f"it is for steering models, and {keras_file.path} is not one",
            preprocess=options.preprocess,
            layers=options.layers or None,
            frame_shape=options.frame_shape,
        )
        has_dynamic_size = None in get_input_shape(keras_file)
        network = Network.from_graph(import_declared_graph(keras_file), has_dynamic_size=has_dynamic_size)
    if not keras_file.is_in_memory:
        network.source_files = [path for path in (keras_file.path, keras_file.companion_path) if path]
    return network


def _add_speed_head(graph: ModelGraph, path: Path) -> None:
    """Add the speed head that the metadata of `graph` stores, if there is one."""
    try:
        head = graph.metadata.get_head("speed")
        if head:
            graph.add_head(head.weights, head.bias, *head.limits)
    except MALFORMED_DATA_ERRORS:
        raise CloningError(f"{path}: the weights by which it chooses its speed are damaged") from None


def _load_export(path: Path, task: str | None, options: ModelLoadOptions) -> Network:
    from cloning.models.sandbox import check_export_in_sandbox  # deferred: it imports psutil

    reject_unused_arguments(f"{path} is an export, whose layers cannot be changed", layers=options.layers or None)
    check_export_in_sandbox(path)
    engine = load_export_engine(path)
    metadata = parse_metadata(engine.stored_metadata, path)
    check_task(metadata, task, path)
    is_steering = metadata.task in (None, "steering")
    if not is_steering:
        reject_unused_arguments(f"it is for steering models, and {path} is not one", preprocess=options.preprocess)

    spec = None
    if options.preprocess is not None:
        spec = PreprocessingSpec(options.preprocess, source="")
    elif metadata.is_empty:
        uses_drive_script = not engine.is_donkeycar_pilot
        signature = ModelSignature(engine.input_shapes[0], keras_version=(3,), uses_drive_script=uses_drive_script)
        spec = _discover_preprocessing(path, signature, options)
    if spec or metadata.is_empty:
        engine = wrap_export_engine(path, engine, replace(options, preprocess=spec.text if spec else None))
    else:
        check_frame_shape(path, engine.input_shapes[0], options.frame_shape)

    network = Network(engine, metadata)
    network.source_files = [path]
    network.preprocessing = spec
    if is_steering:
        check_steering_output(path, network.output_shape)
    return network


def _discover_preprocessing(
    path: Path, signature: ModelSignature, options: ModelLoadOptions
) -> PreprocessingSpec | None:
    """Return the SPEC from a SPEC file, a drive script or a Donkeycar config near `path`."""
    frame_shape = get_rgb_frame_shape(options)

    def check_spec(spec_text: str) -> None:
        if signature.uses_drive_script:
            image_shape = build_preprocessing_graph(frame_shape, spec_text).output.shape
            resolve_input_shape(path, signature.input_shape, image_shape)

    spec = find_preprocessing_spec(path, signature, frame_shape, check_spec, options.repository)
    if not spec and not signature.uses_drive_script:
        spec = _find_pilot_preprocessing(path, to_image_shape(path, signature.input_shape), options)
    if spec:
        logger.info("%s: using the steps in %s: %s", path, spec.source, spec.text)
    return spec


def _find_pilot_preprocessing(
    path: Path, image_shape: PartialShape, options: ModelLoadOptions
) -> PreprocessingSpec | None:
    recorded = read_transformations(path, image_shape, options.repository or find_repository_root(path))
    if not recorded:
        return None
    spec_text = recorded.get_spec(path)
    if options.frame_shape and tuple(options.frame_shape) != tuple(image_shape[:2]):
        advice = OptionAdvice(spec=f"resize={image_shape[1]}x{image_shape[0]},{spec_text}")
        raise create_frame_shape_error(path, image_shape, options.frame_shape, advice)
    return PreprocessingSpec(spec_text, str(recorded.file))
