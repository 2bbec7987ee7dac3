"""Adapts a network to raw camera frames, by adding the steps of a SPEC around it. Preprocessing is never guessed."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloning.driving.camera import UNITY_RIG
from cloning.errors import CloningError
from cloning.models.engines import Engine, WrappedEngine
from cloning.models.errors import InputShapeError, ModelLoadError, OptionAdvice
from cloning.models.graph import ModelGraph
from cloning.models.importers import donkeycar
from cloning.models.importers.donkeycar_config import read_transformations
from cloning.models.importers.drive_scripts.sources import find_repository_root
from cloning.models.importers.keras.architecture import get_input_shape, import_graph
from cloning.models.importers.keras.reader import KerasFile
from cloning.models.options import MODEL_LOGGER_NAME, ModelLoadOptions
from cloning.models.preprocessing import PRESET_INPUT_SHAPE, apply_spec, split_spec
from cloning.models.shapes import PartialShape, Shape, format_shape, is_channels_first

logger = logging.getLogger(MODEL_LOGGER_NAME)

# A network with a dynamic input size is accepted only if one of these shows which size it was built for.
_SIZE_DEPENDENT_LAYERS = ("Flatten", "Cropping2D", "Resizing", "EinsumDense")


class _InputPipeline(NamedTuple):
    """The frames that a model receives, and the SPEC that is applied to them."""

    frame_shape: Shape  # with the channel axis
    spec: str


def get_rgb_frame_shape(options: ModelLoadOptions) -> Shape:
    """Return the (height, width, 3) of the camera: that in `options`, or else the Udacity simulator's."""
    return (*(options.frame_shape or UNITY_RIG.frame_shape), 3)


def build_raw_frame_graph(keras_file: KerasFile, options: ModelLoadOptions) -> ModelGraph:
    """Import the network, with the steps of `options.preprocess` around it, so that it takes raw frames."""
    if not keras_file.metadata.is_empty and options.preprocess is None:
        input_shape = get_input_shape(keras_file)
        check_frame_shape(keras_file.path, input_shape, options.frame_shape)
        return import_graph(keras_file, [size or 0 for size in input_shape], options.layers)
    is_pilot = donkeycar.is_pilot_file(keras_file)
    if is_pilot:
        pipeline = _get_pilot_pipeline(keras_file.path, get_image_shape(keras_file), options)
    elif options.preprocess is not None:
        pipeline = _InputPipeline(get_rgb_frame_shape(options), options.preprocess)
    else:
        return _import_without_preprocessing(keras_file, options)
    graph = build_preprocessing_graph(pipeline.frame_shape, pipeline.spec)
    append_network(graph, import_graph_for_image(keras_file, graph.output.shape, options.layers))
    _add_postprocessing(graph, pipeline.spec, is_pilot)
    return graph


def wrap_export_engine(path: Path, engine: Engine, options: ModelLoadOptions) -> Engine:
    """Add the steps of `options.preprocess` around an export. A SPEC is required, since its layers are opaque."""
    input_shape = engine.input_shapes[0]
    postprocessing = ModelGraph([size or 1 for size in engine.output_shape] or [1])
    image_shape = to_image_shape(path, input_shape)
    if not engine.stored_metadata and len(engine.input_shapes) > 1:
        raise CloningError(f"{path} takes {len(engine.input_shapes)} inputs, and only an image can be given")
    if engine.is_donkeycar_pilot:
        pipeline = _get_pilot_pipeline(path, image_shape, options)
    elif options.preprocess is not None:
        pipeline = _InputPipeline(get_rgb_frame_shape(options), options.preprocess)
    else:
        raise ModelLoadError(
            f"{path} takes {format_shape(image_shape)}, and does not say how its pixels are scaled",
            "; state its author's steps with ",
            OptionAdvice(),
            ", such as scale=x/255, or none for the raw frame",
        )
    preprocessing = build_preprocessing_graph(pipeline.frame_shape, pipeline.spec)
    _add_layout_conversion(preprocessing, resolve_input_shape(path, input_shape, preprocessing.output.shape))
    _add_postprocessing(postprocessing, pipeline.spec, engine.is_donkeycar_pilot)
    return WrappedEngine(preprocessing, engine, postprocessing)


def build_preprocessing_graph(frame_shape: Shape, spec: str) -> ModelGraph:
    """Return a graph that applies the input steps of `spec` to frames of (height, width, channels)."""
    try:
        graph = ModelGraph(frame_shape)
    except ValueError as error:
        raise CloningError(f"cannot take frames of {format_shape(frame_shape)}: {error}") from error
    apply_spec(graph, graph.input, split_spec(spec).input_spec)
    return graph


def append_network(preprocessing: ModelGraph, network: ModelGraph) -> None:
    """Append `network` and its metadata to `preprocessing`, converting the image to the layout of its input."""
    _add_layout_conversion(preprocessing, network.input.shape)
    preprocessing.add_graph(network, preprocessing.output)
    preprocessing.metadata = network.metadata


def import_graph_for_image(keras_file: KerasFile, image_shape: Shape, layers: Mapping[str, str] | None) -> ModelGraph:
    """Import the network alone, for images of (height, width, channels)."""
    input_shape = resolve_input_shape(keras_file.path, get_input_shape(keras_file), image_shape)
    return import_graph(keras_file, input_shape, layers)


def get_image_shape(keras_file: KerasFile) -> PartialShape:
    """Return the (height, width, channels) that the network declares, with None for each undeclared size."""
    return to_image_shape(keras_file.path, get_input_shape(keras_file))


def to_image_shape(path: Path, input_shape: PartialShape) -> PartialShape:
    """Convert a two-dimensional or channels-first `input_shape` to (height, width, channels)."""
    if len(input_shape) not in (2, 3):
        raise CloningError(f"{path} takes an input of shape {input_shape}, which is not one image")
    if len(input_shape) == 2:
        return (*input_shape, 1)
    return (*input_shape[1:], input_shape[0]) if is_channels_first(input_shape) else input_shape


def resolve_input_shape(path: Path, declared_shape: PartialShape, image_shape: Shape) -> Shape:
    """Return `image_shape` in the layout of `declared_shape`. Raise InputShapeError if their sizes differ."""
    expected_shape = to_image_shape(path, declared_shape)
    if any(expected not in (None, actual) for expected, actual in zip(expected_shape, image_shape, strict=True)):
        raise InputShapeError(
            f"{path} takes {format_shape(expected_shape)}, and the preprocessing gives {format_shape(image_shape)}"
        )
    if is_channels_first(declared_shape):
        return (image_shape[2], *image_shape[:2])
    return image_shape[: len(declared_shape)]


def check_frame_shape(path: Path, input_shape: Sequence[int | None], frame_shape: tuple[int, int] | None) -> None:
    """Raise ModelLoadError if `frame_shape` is set, and differs from the height and width of `input_shape`."""
    if frame_shape and tuple(input_shape[:2]) != tuple(frame_shape):
        raise create_frame_shape_error(path, input_shape, frame_shape, OptionAdvice())


def create_frame_shape_error(
    path: Path, input_shape: Sequence[int | None], frame_shape: tuple[int, int], advice: OptionAdvice
) -> ModelLoadError:
    """Return the error for a model that needs a resize step to take frames of `frame_shape`."""
    expected = format_shape(input_shape)
    actual = format_shape((*frame_shape, 3))
    # The text is one part, so that `ModelLoadError.problem` retains the actual size and the advised SPEC.
    return ModelLoadError(f"{path} takes frames of {expected}; for {actual}, add a resize with ", advice)


def _add_layout_conversion(graph: ModelGraph, input_shape: Shape) -> None:
    """Convert the channels-last output of `graph` to `input_shape`, which may be 2D or channels-first."""
    if len(input_shape) == 2:
        graph.add_layer("Reshape", graph.output, target_shape=input_shape)
    elif input_shape != graph.output.shape:
        graph.add_layer("Permute", graph.output, dims=(3, 1, 2))


def _add_postprocessing(graph: ModelGraph, spec: str, is_donkeycar_pilot: bool) -> None:
    """Append the decoding of a categorical pilot, and then the output steps of `spec`."""
    if is_donkeycar_pilot:
        donkeycar.add_bin_decoding(graph)
    apply_spec(graph, graph.output, split_spec(spec).output_spec or "none")


def _import_without_preprocessing(keras_file: KerasFile, options: ModelLoadOptions) -> ModelGraph:
    """Import a third-party network that has no SPEC. Raise ModelLoadError unless it was built for the raw frame."""
    frame_shape = get_rgb_frame_shape(options)
    image_shape = get_image_shape(keras_file)
    try:
        graph = import_graph_for_image(keras_file, frame_shape, options.layers)
    except InputShapeError as error:
        if image_shape == frame_shape:
            raise  # the weights belong to another network
        expected = format_shape(image_shape) if all(image_shape) else "another size"
        reason = f"takes {expected}, not the raw {format_shape(frame_shape)} frame"
        raise _create_missing_spec_error(keras_file, reason) from error
    if graph.input.shape != frame_shape:
        raise _create_missing_spec_error(keras_file, "takes its channels first")
    if None in image_shape[:2] and not any(layer.class_name in _SIZE_DEPENDENT_LAYERS for layer in graph.layers):
        raise _create_missing_spec_error(keras_file, "does not say what size of image it takes")
    if not graph.has_input_scaling() and not keras_file.is_in_memory:
        logger.warning(
            "%s does not scale its input, so it gets pixels from 0 to 255; if its author scaled them, use %s",
            keras_file.path,
            options.format_preprocess_advice(),
        )
    return graph


def _get_pilot_pipeline(path: Path, image_shape: PartialShape, options: ModelLoadOptions) -> _InputPipeline:
    """Return the pipeline of a Donkeycar pilot. Its frames have its input size, unless the SPEC resizes or crops."""
    spec = options.preprocess
    if spec is None:
        check_frame_shape(path, image_shape, options.frame_shape)
    changes_size = any(step_name in (spec or "").lower() for step_name in ("resize", "crop"))
    if changes_size:
        recorded = read_transformations(path, image_shape, find_repository_root(path))
        # The car's recorded transformations restore the size of its camera's frames.
        changes_size = not (recorded and spec in recorded.specs)
    default_size = UNITY_RIG.frame_shape if changes_size else (image_shape[0] or 0, image_shape[1] or 0)
    return _InputPipeline((*(options.frame_shape or default_size), 3), donkeycar.complete_pilot_spec(image_shape, spec))


def _create_missing_spec_error(keras_file: KerasFile, reason: str) -> ModelLoadError:
    parts: list[str | OptionAdvice] = [
        f"{keras_file.path} {reason}, and no drive script is near it",
        "; state what its author did outside the network with ",
        OptionAdvice(spec="SPEC"),
        ", or find out with `cloning convert MODEL --out NEW --data RECORDING`.",
    ]
    if get_image_shape(keras_file) == PRESET_INPUT_SHAPE:
        parts += [
            " The common SPECs for this size have names: ",
            OptionAdvice(spec="course"),
            " if the network has no scaling layer, and ",
            OptionAdvice(spec="naoki"),
            " (or naoki-new, since 2018) if it has.",
        ]
    return ModelLoadError(*parts)
