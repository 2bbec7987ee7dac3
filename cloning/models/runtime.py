"""Runs a network without TensorFlow."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from cloning.errors import CloningError
from cloning.models.engines import Engine, LiteRtEngine, OnnxEngine
from cloning.models.errors import summarize_error
from cloning.models.graph import ModelGraph
from cloning.models.importers.keras.reader import read_model_header
from cloning.models.metadata import ModelMetadata
from cloning.models.onnx.converter import convert_to_onnx
from cloning.models.preprocessing import PreprocessingSpec
from cloning.models.shapes import NOMINAL_SIDE_PX, PartialShape, format_shape, validate_shape

type RecurrentState = Sequence[np.ndarray]

_MAX_CHUNK_VALUES = 2**20  # input values per call; with more, the activations no longer fit in the CPU cache


class StepOutput(NamedTuple):
    """The outputs of a network for one time step."""

    prediction: np.ndarray
    state: RecurrentState  # to pass with the next frames
    speed_mph: np.ndarray | None


class Network:
    """A thread-safe model for inference. Images are RGB, (height, width, channels), of any numeric dtype."""

    def __init__(self, engine: Engine, metadata: ModelMetadata | None = None, graph: ModelGraph | None = None) -> None:
        self._engine = engine
        self._graph = graph
        self.model_metadata = metadata or ModelMetadata()
        self.input_shape: PartialShape = engine.input_shapes[0]
        self.output_shape: PartialShape = engine.output_shape
        self.is_recurrent = len(engine.input_shapes) > 1
        self.chooses_speed = self.model_metadata.has_head("speed") and engine.output_count > len(engine.input_shapes)
        self.source_files: list[Path] = []
        self.preprocessing: PreprocessingSpec | None = None  # the steps that were added to a third-party network

    @classmethod
    def from_graph(cls, graph: ModelGraph, use_all_cores: bool = False, has_dynamic_size: bool = False) -> Self:
        """Compile `graph`. `use_all_cores` makes batches faster, and single frames slower."""
        with _translate_runtime_errors("cannot run the model"):
            return cls(OnnxEngine(convert_to_onnx(graph, has_dynamic_size), use_all_cores), graph.metadata, graph)

    @property
    def is_export(self) -> bool:
        """Whether the model came from an ONNX or LiteRT file, and so has no `graph`."""
        return self._graph is None

    @property
    def graph(self) -> ModelGraph:
        if self._graph is None:
            raise CloningError("an exported model can only be run; use the .h5 file that it was made from")
        return self._graph

    @cached_property
    def rows_read(self) -> range | None:
        """The image rows that can affect the output, or None for an export."""
        return self._graph.find_used_rows() if self._graph else None

    def predict(self, images: np.ndarray) -> np.ndarray:
        """Return one output for each image. A recurrent network starts from the zero state for every image."""
        values_per_image = max(1, math.prod(np.shape(images)[1:]))
        chunk_size = max(1, _MAX_CHUNK_VALUES // values_per_image)
        chunks = [images[start : start + chunk_size] for start in range(0, max(1, len(images)), chunk_size)]
        return np.concatenate([self.predict_step(chunk, None).prediction for chunk in chunks])

    def predict_step(self, images: np.ndarray, state: RecurrentState | None) -> StepOutput:
        """Run one time step. `state` is None for the first step, and afterwards the state of the previous result."""
        batch = self.validate_batch(images)
        if state is None:
            state_shapes: list[Any] = self._engine.input_shapes[1:]  # a dynamic size here is a malformed file
            state = [np.zeros((len(batch), *shape), np.float32) for shape in state_shapes]
        with _translate_runtime_errors("cannot run the model"):
            prediction, *extra_outputs = self._engine([batch, *state])
        speed_mph = extra_outputs[-1] if self.chooses_speed else None
        return StepOutput(prediction, extra_outputs[: len(state)], speed_mph)

    def validate_batch(self, images: np.ndarray) -> np.ndarray:
        """Return `images` as contiguous float32. Raise CloningError if their shape does not match `input_shape`."""
        actual_shape = np.shape(images)[1:]
        if actual_shape != self.input_shape and not _is_compatible(actual_shape, self.input_shape):
            raise CloningError(
                f"the model takes images of {format_shape(self.input_shape)}, and received {format_shape(actual_shape)}"
            )
        return np.ascontiguousarray(images, np.float32)


def load_export_engine(path: Path) -> Engine:
    """Load an ONNX or LiteRT file, and run it once on noise. No resource limit applies: see `sandbox`."""
    message = f"cannot read {path} as a model; it is truncated, or not in the format of its suffix"
    with _translate_runtime_errors(message):
        engine = LiteRtEngine(path) if is_litert_file(path) else OnnxEngine(path.read_bytes())
        shape = validate_shape([size or NOMINAL_SIDE_PX for size in engine.input_shapes[0]])
        Network(engine).predict(np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8))
    return engine


def is_litert_file(path: Path) -> bool:
    """Return whether the file has LiteRT's identifier. Raise CloningError if it cannot be a model file."""
    return read_model_header(path)[4:8] == b"TFL3"


def _is_compatible(actual_shape: Sequence[int], expected_shape: PartialShape) -> bool:
    if len(actual_shape) != len(expected_shape):
        return False
    return all(
        not expected or actual == expected for actual, expected in zip(actual_shape, expected_shape, strict=True)
    )


@contextmanager
def _translate_runtime_errors(message: str) -> Iterator[None]:
    """Re-raise any exception as a CloningError that starts with `message`."""
    try:
        yield
    except CloningError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
        raise CloningError(f"{message}: {summarize_error(error)}") from error
