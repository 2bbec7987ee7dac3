"""Writes ONNX and LiteRT files. Each is compared with Keras before it is moved to its final path."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cloning.errors import CloningError
from cloning.files.atomic import replace_atomically
from cloning.models.adapters import append_network, build_preprocessing_graph, wrap_export_engine
from cloning.models.backend import keras, tf
from cloning.models.engines import LITERT_METADATA_FILE, LiteRtEngine, OnnxEngine
from cloning.models.graph import ModelGraph
from cloning.models.importers import donkeycar
from cloning.models.keras_conversion import build_keras_model
from cloning.models.onnx.converter import convert_to_onnx
from cloning.models.options import ModelLoadOptions
from cloning.models.runtime import Network
from cloning.process.logs import suppress_native_stderr

TOLERANCE = 1e-4  # absolute for an output up to 1, and relative above that
TEST_IMAGE_COUNT = 8


def write_export(graph: ModelGraph, path: Path, litert: bool = False, keep_previous: bool = False) -> float:
    """Write `graph` as ONNX or, with `litert`, as LiteRT. Return the maximum difference from Keras."""
    with replace_atomically(path, keep_previous) as temporary_path:
        if litert:
            _write_litert(graph, temporary_path)
            network = Network(LiteRtEngine(temporary_path))
        else:
            temporary_path.write_bytes(convert_to_onnx(graph))
            network = Network(OnnxEngine(temporary_path.read_bytes()))
        return check_against_keras(network, build_keras_model(graph))


def write_donkeycar_pilot(pilot: ModelGraph, path: Path, keep_previous: bool = False) -> float:
    """Write a graph from `build_pilot_graph` as LiteRT. Return the maximum difference from Keras on raw frames."""
    with replace_atomically(path, keep_previous) as temporary_path:
        keras_model = build_keras_model(pilot, for_export=True)
        temporary_path.write_bytes(convert_to_named_litert(keras_model, donkeycar.INPUT_NAME, donkeycar.OUTPUT_NAMES))
        network = Network(wrap_export_engine(path, LiteRtEngine(temporary_path), ModelLoadOptions()))
        reference = build_preprocessing_graph(pilot.input.shape, donkeycar.SCALE_STEP)
        append_network(reference, pilot)
        return check_against_keras(network, build_keras_model(reference))


def check_against_keras(network: Network, model: keras.Model, tolerance: float = TOLERANCE) -> float:
    """Return the maximum difference on a sequence of synthetic images, which also tests any recurrent state.

    Raise CloningError if the difference is not finite, or exceeds `tolerance`.
    """
    shape = model.input_shape[1:]
    rng = np.random.default_rng(0)
    state = None
    differences = []
    for _ in range(TEST_IMAGE_COUNT):
        # Without a gradient under the noise, all images would be equal after pooling.
        left_color, right_color = rng.uniform(0, 192, (2, shape[-1]))
        gradient = np.linspace(left_color, right_color, shape[-2])
        image = (gradient + rng.uniform(0, 64, (1, *shape))).astype(np.uint8)
        actual, state, _ = network.predict_step(image, state)
        with tf.device("CPU:0"):  # recent GPUs multiply in TF32, whose error exceeds TOLERANCE
            expected = np.asarray(model(image.astype(np.float32), training=False))
        differences.append(np.max(np.abs(actual - expected) / np.maximum(np.abs(expected), 1)))
    max_difference = float(np.max(differences))
    if not np.isfinite(max_difference):
        raise CloningError("the model's output is not a number, so its weights are damaged; nothing was written")
    if max_difference > tolerance:
        raise CloningError(
            f"the result differs from Keras by {max_difference:.2g}, over {tolerance}; nothing was written"
        )
    return max_difference


def convert_to_named_litert(model: keras.Model, input_name: str, output_names: Sequence[str]) -> bytes:
    """Convert `model` to LiteRT with a signature that names its input and outputs."""
    # The converter writes a signature only for a function that belongs to a module and captures no variables.
    trainable_weights = [variable.numpy() for variable in model.trainable_variables]
    frozen_weights = [variable.numpy() for variable in model.non_trainable_variables]

    def predict_outputs(image: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs, _ = model.stateless_call(trainable_weights, frozen_weights, image, training=False)
        return dict(zip(output_names, outputs, strict=True))

    module = tf.Module()
    signature = [tf.TensorSpec((1, *model.input_shape[1:]), name=input_name)]
    module.serve = tf.function(predict_outputs, signature, autograph=False)
    return _convert_function(module.serve, module)


def _write_litert(graph: ModelGraph, path: Path) -> None:
    model = build_keras_model(graph, for_export=True)
    input_names = ["image", *(f"state_{number}" for number in range(1, len(model.inputs)))]
    signature = [tf.TensorSpec(value.shape, name=name) for value, name in zip(model.inputs, input_names, strict=True)]
    function = tf.function(lambda *inputs: model(list(inputs), training=False), signature, autograph=False)
    path.write_bytes(_convert_function(function))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LITERT_METADATA_FILE), json.dumps(graph.metadata.to_dict()))


def _convert_function(function: tf.types.experimental.PolymorphicFunction, module: tf.Module | None = None) -> bytes:
    with suppress_native_stderr():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], module)
        return bytes(converter.convert())
