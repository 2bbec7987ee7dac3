"""Donkeycar pilots: detecting one, reproducing the steps that Donkeycar applies around it, and building one."""

import math
from pathlib import Path

import numpy as np

from cloning.errors import CloningError
from cloning.models.errors import MALFORMED_DATA_ERRORS
from cloning.models.graph import ModelGraph
from cloning.models.image_ops import FIXED_LAYER_PREFIX, add_clipping, add_rescaling
from cloning.models.importers.keras.reader import KerasFile
from cloning.models.shapes import PartialShape

INPUT_NAME = "img_in"
OUTPUT_NAMES = ("n_outputs0", "n_outputs1")  # of a `linear` pilot: steering and throttle
SCALE_STEP = "scale=x/255"  # Donkeycar applies this outside the network, so the file does not record it
STEERING_BIN_COUNT = 15  # of a `categorical` pilot, from full left to full right
BINS_LAYER_NAME = FIXED_LAYER_PREFIX + "bins"
_MIN_KERAS_VERSION = (2, 2, 4)  # the Donkeycar releases that used an older Keras did not scale the pixels


def is_pilot_file(keras_file: KerasFile) -> bool:
    """Return whether the input and the first output have Donkeycar's names. Other authors copy only the input's."""
    try:
        config = keras_file.architecture["config"]
        input_name = np.ravel(config["input_layers"])[0]
        output_name = np.ravel(config["output_layers"])[0]
    except MALFORMED_DATA_ERRORS:
        return False
    has_pilot_names = input_name == INPUT_NAME and output_name in (OUTPUT_NAMES[0], "angle_out")
    return has_pilot_names and not keras_file.is_in_memory and keras_file.keras_version >= _MIN_KERAS_VERSION


def is_pilot_input(input_name: str) -> bool:
    """Return whether the input of an ONNX or LiteRT file has Donkeycar's name."""
    return input_name.removeprefix("serving_default_").removesuffix(":0") == INPUT_NAME


def complete_pilot_spec(image_shape: PartialShape, spec: str | None) -> str:
    """Return the whole SPEC for a pilot. `SCALE_STEP` follows `spec`, unless that has a scale or is "none"."""
    if spec is None:
        return f"colour=grey,{SCALE_STEP}" if image_shape[-1] == 1 else SCALE_STEP
    if "scale" in spec.lower() or spec.strip().lower() == "none":
        return spec
    return f"{spec.strip(',; ')},{SCALE_STEP}"


def add_bin_decoding(graph: ModelGraph) -> None:
    """If `graph` outputs a `categorical` pilot's probabilities, append the steering of the most probable bin."""
    if graph.output.shape != (STEERING_BIN_COUNT,):
        return
    # No built-in layer computes an argmax, but a softmax of scaled values is one-hot.
    one_hot = graph.add_layer("Softmax", add_rescaling(graph, graph.output, 1e6), axis=1)
    bin_steering = np.linspace(-1, 1, STEERING_BIN_COUNT)[:, None]
    graph.add_layer(
        "Dense", one_hot, name=BINS_LAYER_NAME, weights=[bin_steering], units=1, use_bias=False, activation="linear"
    )


def build_pilot_graph(model: ModelGraph, model_name: Path | str, include_throttle: bool) -> ModelGraph:
    """Wrap `model` as a `linear` pilot, which takes pixels from 0 to 1 and outputs steering and throttle.

    The throttle is the model's stored head if `include_throttle` is set, and otherwise 0.
    """
    if model.metadata.task not in (None, "steering"):
        raise CloningError(f"{model_name} is not a steering model, so it cannot be a Donkeycar pilot")
    if any(layer.config.get("stateful") for layer in model.layers):
        raise CloningError(f"{model_name} is stateful, and Donkeycar's linear pilot has no state; train another")
    pilot = ModelGraph(model.input.shape)
    output = pilot.add_graph(model, add_rescaling(pilot, pilot.input, 255))
    try:
        head = model.metadata.get_head("throttle") if include_throttle else None
        if head:
            pilot.add_head(head.weights, head.bias, *head.limits)
    except MALFORMED_DATA_ERRORS:
        raise CloningError(f"{model_name}: the throttle weights in its metadata are damaged") from None
    first_value_selector = np.eye(math.prod(output.shape), 1)
    flattened = pilot.add_layer("Flatten", output)
    steering = pilot.add_layer(
        "Dense", flattened, weights=[first_value_selector], units=1, use_bias=False, activation="linear"
    )
    pilot.head_output = pilot.head_output or add_rescaling(pilot, steering, 0)
    shifted_steering = add_clipping(pilot, add_rescaling(pilot, steering, 1, 1), 2.0)
    pilot.output = add_rescaling(pilot, shifted_steering, 1, -1)  # clipped to -1..1
    return pilot
