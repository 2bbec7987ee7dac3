"""ONNX Runtime and LiteRT behind one interface."""

import json
import os
import threading
import zipfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from cloning.errors import CloningError
from cloning.models.graph import STEERING_NAME_PATTERN, ModelGraph, find_steering_output
from cloning.models.importers import donkeycar
from cloning.models.metadata import METADATA_KEY
from cloning.models.onnx.converter import convert_to_onnx
from cloning.models.shapes import PartialShape, validate_shape
from cloning.process.environ import override_environment
from cloning.process.logs import suppress_native_stderr

# LiteRT's convention for associated files is a zip archive appended to the model.
LITERT_METADATA_FILE = f"{METADATA_KEY}.json"
MAX_METADATA_BYTES = 2**23

type _TensorDetails = dict[str, Any]  # as LiteRT's interpreter describes an input or output


class Engine(Protocol):
    """An inference session. It maps [images, *states] to [output, *next states, speed], where these exist."""

    is_donkeycar_pilot: bool
    input_shapes: list[PartialShape]  # without the batch axis
    output_shape: PartialShape
    output_count: int
    stored_metadata: object  # parsed JSON, not yet validated

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]: ...


class OnnxEngine:
    """An ONNX Runtime session. `use_all_cores` makes batches faster, and single frames slower."""

    def __init__(self, model: bytes, use_all_cores: bool = False) -> None:
        onnxruntime = _import_onnxruntime()
        options = onnxruntime.SessionOptions()
        # One frame is too little work to parallelize, and spinning threads occupy the core that the simulator needs.
        options.intra_op_num_threads = 0 if use_all_cores else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # An ONNX file may reference other files as its weights. Resolving them under the null device always fails.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)

        inputs = self._session.get_inputs()
        self._input_names = [value.name for value in inputs]
        self.is_donkeycar_pilot = donkeycar.is_pilot_input(self._input_names[0])
        self.input_shapes = [_strip_batch_axis(value.shape) for value in inputs]
        properties = self._session.get_modelmeta().custom_metadata_map
        self.stored_metadata: object = json.loads(properties.get(METADATA_KEY, "{}"))

        outputs = self._session.get_outputs()
        if not self.stored_metadata and len(inputs) == 1:
            outputs.insert(0, outputs.pop(find_steering_output([value.name for value in outputs])))
        self._output_names = [value.name for value in outputs]
        self.output_shape = _strip_batch_axis(outputs[0].shape)
        self.output_count = len(outputs)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(self._output_names, dict(zip(self._input_names, inputs, strict=True)))


class LiteRtEngine:
    """A LiteRT interpreter, which runs a batch one image at a time under a lock."""

    def __init__(self, path: Path) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError as error:
            raise CloningError("LiteRT files need the LiteRT runtime: pip install ai-edge-litert") from error
        with suppress_native_stderr():
            self._interpreter = Interpreter(model_content=path.read_bytes(), num_threads=1)
            self._inputs = _sort_by_numbered_name(self._interpreter.get_input_details())
            self.is_donkeycar_pilot = any(donkeycar.is_pilot_input(details["name"]) for details in self._inputs)
            self._outputs = self._get_pilot_outputs() if self.is_donkeycar_pilot else self._get_outputs()
            self.input_shapes: list[PartialShape] = [
                validate_shape(details["shape"].tolist()[1:]) for details in self._inputs
            ]
            self.output_shape = _strip_batch_axis(self._outputs[0]["shape"].tolist())
            self.output_count = len(self._outputs)
            # Most of Donkeycar's other pilot types need ops that LiteRT lacks.
            if self.is_donkeycar_pilot and [len(shape) for shape in self.input_shapes] != [3]:
                raise CloningError(f"{path} takes more than one frame; use a linear or categorical Donkeycar pilot")
            self._interpreter.allocate_tensors()
        self._lock = threading.Lock()
        self.stored_metadata = _read_litert_metadata(path)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs_by_sample = [self._run_sample(sample) for sample in zip(*inputs, strict=True)]
        return [np.concatenate(arrays) for arrays in zip(*outputs_by_sample, strict=True)]

    def _get_outputs(self) -> list[_TensorDetails]:
        """Return the outputs in order, with the steering first if the signature names it."""
        outputs = _sort_by_numbered_name(self._interpreter.get_output_details())
        if len(self._inputs) != 1 or len(self._interpreter.get_signature_list()) != 1:
            return outputs
        outputs_by_name = self._interpreter.get_signature_runner().get_output_details()
        names = list(outputs_by_name)
        steering_name = names[find_steering_output(names)]
        if STEERING_NAME_PATTERN.search(steering_name):
            outputs.sort(key=lambda details: details["index"] != outputs_by_name[steering_name]["index"])
        return outputs

    def _get_pilot_outputs(self) -> list[_TensorDetails]:
        """Return the outputs in the order in which Donkeycar reads them."""
        if not self._interpreter.get_signature_list():
            return sorted(self._interpreter.get_output_details(), key=lambda details: details["index"])
        outputs_by_name = self._interpreter.get_signature_runner().get_output_details()
        return [outputs_by_name[name] for name in sorted(outputs_by_name)]

    def _run_sample(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._lock:
            for details, value in zip(self._inputs, inputs, strict=True):
                self._interpreter.set_tensor(details["index"], value[None])
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(details["index"]) for details in self._outputs]


class WrappedEngine:
    """An exported model's `engine`, with `preprocessing` before its image input and `postprocessing` on its output."""

    def __init__(self, preprocessing: ModelGraph, engine: Engine, postprocessing: ModelGraph) -> None:
        self._preprocessor = OnnxEngine(convert_to_onnx(preprocessing))
        self._engine = engine
        self._postprocessor = OnnxEngine(convert_to_onnx(postprocessing)) if postprocessing.layers else None
        self.input_shapes: list[PartialShape] = [preprocessing.input.shape, *engine.input_shapes[1:]]
        self.output_shape = (self._postprocessor or engine).output_shape
        self.output_count = engine.output_count
        self.is_donkeycar_pilot = engine.is_donkeycar_pilot
        self.stored_metadata = engine.stored_metadata

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        output, *extra_outputs = self._engine([*self._preprocessor(inputs[:1]), *inputs[1:]])
        if self._postprocessor:
            output = self._postprocessor([output])[0]
        return [output, *extra_outputs]


@cache
def _import_onnxruntime() -> ModuleType:
    # Official builds send telemetry unless this variable is set at import. On Windows they warn that there is no GPU.
    with override_environment(ORT_DISABLE_TELEMETRY="1"), suppress_native_stderr():
        import onnxruntime
    return onnxruntime


def _sort_by_numbered_name(tensors: list[_TensorDetails]) -> list[_TensorDetails]:
    """Restore the order of inputs or outputs, which the converter permutes but numbers in their names."""
    return sorted(tensors, key=lambda details: (len(details["name"]), details["name"]))


def _read_litert_metadata(path: Path) -> object:
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if LITERT_METADATA_FILE not in archive.namelist():
            return {}
        with archive.open(LITERT_METADATA_FILE) as file:
            return json.loads(file.read(MAX_METADATA_BYTES))


def _strip_batch_axis(shape: Sequence[int | str | None]) -> PartialShape:
    """Return `shape` without its first axis, and with None for each symbolic size."""
    return tuple(size if isinstance(size, int) else None for size in shape[1:])
