"""A per-layer summary of a network for reports, and a hash of its architecture."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from cloning.models.graph import Layer, ModelGraph
from cloning.models.layer_types import LayerConfig
from cloning.models.shapes import Shape

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class LayerSummary:
    """One row of the layer table."""

    name: str
    class_name: str
    details: str
    shape: Shape  # of the output
    parameter_count: int
    input_names: tuple[str, ...]

    @classmethod
    def from_layer(cls, layer: Layer) -> Self:
        return cls(
            name=layer.name,
            class_name="Input" if layer.class_name == "InputLayer" else layer.class_name,
            details=", ".join([*_describe_config(layer), *_describe_training_config(layer.training_config)]),
            shape=layer.shape,
            parameter_count=sum(array.size for array in layer.weights),
            input_names=tuple(source.name for source in layer.inputs),
        )

    def to_dict(self) -> dict[str, object]:
        return {
            "name": self.name,
            "kind": self.class_name,
            "details": self.details,
            "shape": self.shape,
            "parameters": self.parameter_count,
            "inputs": self.input_names,
        }


@dataclass(frozen=True)
class NetworkSummary:
    """The layers of a network, in topological order from its input."""

    name: str
    layers: tuple[LayerSummary, ...]

    @classmethod
    def from_graph(cls, graph: ModelGraph, name: str) -> Self:
        return cls(name, tuple(map(LayerSummary.from_layer, [graph.input, *graph.layers])))

    @property
    def parameter_count(self) -> int:
        return sum(layer.parameter_count for layer in self.layers)

    @property
    def table(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame([layer.to_dict() for layer in self.layers]).set_index("name")

    def as_dict(self) -> dict[str, object]:
        return {"name": self.name, "layers": [layer.to_dict() for layer in self.layers]}

    def _repr_html_(self) -> str:
        return str(self.table.drop(columns="inputs").to_html())


def hash_graph(graph: ModelGraph, include_weights: bool = False) -> str:
    """Hash the architecture of `graph`, without layer names, which Keras numbers differently in each process.

    Checkpoints and model files store this hash, so it depends on the order and types of the values in each config.
    """
    indexes = {layer: index for index, layer in enumerate([graph.input, *graph.layers])}
    hasher = hashlib.sha256()
    for layer in indexes:
        input_indexes = [indexes[source] for source in layer.inputs]
        description = (layer.class_name, layer.config, layer.shape, layer.training_config, input_indexes)
        hasher.update(ascii(description).encode())
        if include_weights:
            for array in layer.weights:
                hasher.update(array.tobytes())
    return hasher.hexdigest()


def _describe_config(layer: Layer) -> list[str]:
    """Return short phrases for the settings of `layer` that differ from the defaults."""
    config = layer.config
    phrases = _describe_window(config)
    if config.get("activation", "linear") != "linear":
        phrases.append(config["activation"])
    if layer.class_name == "Cropping2D":
        (top, bottom), (left, right) = config["cropping"]
        margins = {"top": top, "bottom": bottom, "left": left, "right": right}
        phrases += [f"{side} {margin_px}" for side, margin_px in margins.items() if margin_px]
    if layer.class_name == "Rescaling" and isinstance(config["scale"], float) and isinstance(config["offset"], float):
        formula = f"x * {config['scale']:.3g} + {config['offset']:.3g}"
        phrases.append(formula.removesuffix(" + 0").replace("+ -", "- "))
    phrases += [f"{key} {config[key]:g}" for key in ("rate", "stddev", "l1", "l2") if config.get(key)]
    return phrases


def _describe_window(config: LayerConfig) -> list[str]:
    size = config.get("kernel_size") or config.get("pool_size")
    if not size:
        return []
    phrases = [f"{size[0]}x{size[1]}"]
    row_stride, column_stride = config["strides"]
    if row_stride != column_stride:
        phrases.append(f"stride {row_stride}x{column_stride}")
    elif row_stride != 1:
        phrases.append(f"stride {row_stride}")
    if config["padding"] == "same":
        phrases.append("padded")
    return phrases


def _describe_training_config(training_config: LayerConfig) -> list[str]:
    phrases = []
    for key, value in training_config.items():
        if key == "trainable":
            phrases.append("frozen")
        elif key.endswith("_regularizer") and isinstance(value, dict) and isinstance(value.get("config"), dict):
            factors = [
                f"{name.upper()} {factor:g}"
                for name, factor in value["config"].items()
                if factor and type(factor) is float
            ]
            phrases.append(" ".join([key.removesuffix("_regularizer"), *factors]))
        else:
            phrases.append(key.replace("_", " "))
    return phrases
