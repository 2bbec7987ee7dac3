"""A network as plain data: Keras 3 layer configs, with NumPy weights and inferred shapes.

Any Keras file is imported as a `ModelGraph`, which can be converted to ONNX or to a Keras model.
"""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cloning.models.layer_types import CONVOLUTION_LAYERS, NORMALIZATION_LAYERS, LayerConfig
from cloning.models.metadata import ModelMetadata
from cloning.models.shapes import Shape, infer_shapes, validate_shape

MAX_LAYERS = 2000
MAX_WEIGHT_BYTES = 2**30
MAX_VALUES = 2**27  # in the outputs of all layers for one image; VGG16 on a raw frame has 2**24
MAX_MULTIPLICATIONS = 10**11  # for one image, which takes seconds
STEERING_NAME_PATTERN = re.compile("steer|angle", re.IGNORECASE)


class WeightShapeError(ValueError):
    """The weights belong to another network, or to another input size."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A node of a `ModelGraph`. It also represents its output tensor."""

    name: str
    class_name: str  # in Keras 3
    config: LayerConfig  # images are always channels-last
    inputs: tuple["Layer", ...] = field(repr=False)
    weights: tuple[np.ndarray, ...] = field(repr=False)
    shape: Shape  # of the output, without the batch axis
    training_config: LayerConfig = field(default_factory=dict)  # training-only arguments, such as regularizers


class ModelGraph:
    """Layers in topological order. Adding an invalid layer, or exceeding a resource limit, raises ValueError."""

    def __init__(self, input_shape: Sequence[int], metadata: ModelMetadata | None = None) -> None:
        self.input = Layer("image", "InputLayer", {}, (), (), validate_shape(input_shape))
        self.output = self.input
        self.head_output: Layer | None = None  # a second output: a speed in mph, or a throttle
        self.metadata = metadata or ModelMetadata()
        self._layers_by_name = {self.input.name: self.input}
        self._weight_bytes = 0
        self._value_count = 0
        self._multiplication_count = 0

    @property
    def outputs(self) -> list[Layer]:
        return [self.output, self.head_output] if self.head_output else [self.output]

    @property
    def layers(self) -> list[Layer]:
        """The layers that compute `output`, without the input."""
        return self.get_required_layers(self.output)

    def add_layer(
        self, class_name: str, /, *inputs: Layer, name: str = "", weights: Sequence[ArrayLike] = (), **config: Any
    ) -> Layer:
        """Append a layer, make it the output and return it."""
        shapes = infer_shapes(class_name, config, [layer.shape for layer in inputs])
        arrays = tuple(np.asarray(array, np.float32) for array in weights)
        actual_shapes = [array.shape for array in arrays]
        if actual_shapes != shapes.weights:
            raise WeightShapeError(
                f"an input of {inputs[0].shape} needs weights of {shapes.weights}, not {actual_shapes}"
            )
        unique_name = self._make_unique_name(name or class_name.lower())
        self.output = Layer(unique_name, class_name, config, inputs, arrays, shapes.output)
        self._layers_by_name[unique_name] = self.output
        self._record_resource_use(self.output)
        return self.output

    def add_graph(self, subgraph: "ModelGraph", source: Layer) -> Layer:
        """Append copies of the layers of `subgraph`, with `source` as their input, and return the new output."""
        copies = {subgraph.input: source}
        for layer in subgraph.layers:
            inputs = [copies[input_layer] for input_layer in layer.inputs]
            copy = self.add_layer(layer.class_name, *inputs, name=layer.name, weights=layer.weights, **layer.config)
            copy.training_config.update(layer.training_config)
            copies[layer] = copy
        self.output = copies[subgraph.output]
        return self.output

    def add_head(self, weights: Sequence[float], bias: float, min_value: float, max_value: float) -> None:
        """Add `head_output`: a linear function of the last Dense layer's input, clipped to the two limits.

        A saved Keras model excludes the head, because Udacity's drive script expects a single output.
        """
        if not 0 <= min_value <= max_value < math.inf:
            raise ValueError(f"expected finite limits with 0 <= min <= max, got {min_value} and {max_value}")
        steering = self.output
        last_dense = [layer for layer in self.layers if layer.class_name == "Dense"][-1]
        arrays = (np.reshape(weights, (-1, 1)), [bias - min_value])
        linear = self.add_layer(
            "Dense", *last_dense.inputs, name="speed", weights=arrays, units=1, use_bias=True, activation="linear"
        )
        clipped = self.add_layer("ReLU", linear, max_value=max_value - min_value, negative_slope=0.0, threshold=0.0)
        self.head_output = self.add_layer("Rescaling", clipped, scale=1.0, offset=min_value)
        self.output = steering

    def has_input_scaling(self) -> bool:
        """Return whether pixels are scaled or normalized before the first convolution."""
        leading_layers = itertools.takewhile(lambda layer: layer.class_name not in CONVOLUTION_LAYERS, self.layers)
        return any(layer.class_name in ("Rescaling", *NORMALIZATION_LAYERS) for layer in leading_layers)

    def find_used_rows(self) -> range:
        """Return the input rows that affect the outputs: all, unless only rescaling precedes a shared crop."""
        layers = self.get_required_layers(*self.outputs)
        height = self.input.shape[0]
        current = self.input
        while True:
            consumers = [layer for layer in layers if current in layer.inputs]
            if len(consumers) != 1 or consumers[0].class_name not in ("Rescaling", "Cropping2D"):
                return range(height)
            current = consumers[0]
            if current.class_name == "Cropping2D":
                top, bottom = current.config["cropping"][0]
                return range(top, height - bottom)

    def get_required_layers(self, *outputs: Layer) -> list[Layer]:
        """Return `outputs` and the layers that they depend on, in topological order, without the input."""
        required = set(outputs)
        for layer in reversed(self._layers_by_name.values()):
            if layer in required:
                required.update(layer.inputs)
        return [layer for layer in self._layers_by_name.values() if layer in required and layer is not self.input]

    def _make_unique_name(self, name: str) -> str:
        name = name.replace("/", "_")  # Keras 3 rejects the slashes that older Keras applications used
        candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return next(candidate for candidate in candidates if candidate not in self._layers_by_name)

    def _record_resource_use(self, layer: Layer) -> None:
        """Add the cost of `layer` to the totals, and raise ValueError if a total exceeds its limit."""
        self._value_count += math.prod(layer.shape)
        self._weight_bytes += sum(array.nbytes for array in layer.weights)
        self._multiplication_count += _count_multiplications(layer)
        for total, limit, unit in (
            (len(self._layers_by_name), MAX_LAYERS, "layers"),
            (self._weight_bytes, MAX_WEIGHT_BYTES, "bytes of weights"),
            (self._value_count, MAX_VALUES, "values for one image"),
            (self._multiplication_count, MAX_MULTIPLICATIONS, "multiplications for one image"),
        ):
            if total > limit:
                raise ValueError(f"the network exceeds the limit of {limit:,} {unit}")


def _count_multiplications(layer: Layer) -> int:
    """Estimate the arithmetic operations that `layer` needs for one image."""
    value_count = math.prod(layer.shape)
    count = value_count * math.prod(layer.config.get("pool_size", ()))
    if layer.weights and layer.class_name not in ("PReLU", *NORMALIZATION_LAYERS):
        width = layer.weights[0].shape[-1] if layer.class_name == "EinsumDense" else layer.shape[-1]
        count += value_count // width * sum(array.size for array in layer.weights)
    return count


def find_steering_output(output_names: Sequence[str]) -> int:
    """Return the index of the first name with "steer", else of the first with "angle", else 0."""
    matches = [index for index, name in enumerate(output_names) if STEERING_NAME_PATTERN.search(name)]
    return min(matches, key=lambda index: "steer" not in output_names[index].lower(), default=0)
