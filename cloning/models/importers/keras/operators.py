"""Python's operators on the symbolic values of a traced function. An operation on a tensor adds layers."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cloning.models.graph import Layer, ModelGraph
from cloning.models.image_ops import add_channel_mix, add_crop, add_rescaling
from cloning.models.shapes import Shape

# A `Layer` for a tensor, an `UnresolvedName`, or any constant from the file. Each use validates the type.
type SymbolicValue = Any

ARITHMETIC_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floordiv": operator.floordiv,
    "pow": operator.pow,
}
_MAX_ARRAY_LENGTH = 4
_MAX_ARRAY_RANK = 4


@dataclass(frozen=True)
class UnresolvedName:
    """A global of the author's program, known only by its dotted path, such as `tf.image.resize` or `HEIGHT`."""

    path: str

    def create_unknown_value_error(self) -> ValueError:
        return ValueError(f"it uses {self.path}, whose value the file does not hold")


@dataclass(frozen=True)
class TraceContext:
    """The function layer that is being imported, and the graph that receives its replacement."""

    graph: ModelGraph
    layer_name: str
    keras_version: tuple[int, ...]
    declared_output_shape: Shape | None


def apply_operator(context: TraceContext, name: str, left: SymbolicValue, right: SymbolicValue) -> SymbolicValue:
    """Apply "subscript", Python 2's "classic_divide" or one of `ARITHMETIC_OPERATORS`."""
    if name == "subscript":
        return left[right] if isinstance(left, tuple | list) else _add_subscript(context.graph, left, right)
    are_integers = type(left) is type(right) is int
    if name == "classic_divide":
        name = "floordiv" if are_integers else "divide"
    if isinstance(left, Layer) or isinstance(right, Layer):
        return _add_arithmetic(context, name, left, right)
    result = ARITHMETIC_OPERATORS[name](parse_numbers(left), parse_numbers(right))
    return int(result) if are_integers and name != "divide" and result % 1 == 0 else result.tolist()


def add_affine(context: TraceContext, image: Layer, scale: ArrayLike, offset: ArrayLike) -> Layer:
    """Compute `image * scale + offset`, folded into a preceding Rescaling layer: x / 255 - 0.5 is one layer."""
    if image.class_name == "Rescaling":
        offset = np.multiply(image.config["offset"], scale) + offset
        scale = np.multiply(image.config["scale"], scale)
        image = image.inputs[0]
    return add_rescaling(context.graph, image, _drop_batch_axis(scale), _drop_batch_axis(offset), context.layer_name)


def parse_numbers(value: SymbolicValue, depth: int = 0) -> np.ndarray | np.float64:
    """Convert a number, or a short list such as a mean color, to floats, which unlike ints cannot grow unboundedly."""
    if isinstance(value, UnresolvedName):
        raise value.create_unknown_value_error()
    if isinstance(value, tuple | list) and len(value) <= _MAX_ARRAY_LENGTH and depth < _MAX_ARRAY_RANK:
        return np.array([parse_numbers(item, depth + 1) for item in value])
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError("it computes with something that is not a number")
    return np.float64(value)


def _drop_batch_axis(constant: ArrayLike) -> np.ndarray:
    array = np.asarray(constant)
    return array[0] if array.ndim == 4 else array


def _add_arithmetic(context: TraceContext, name: str, left: SymbolicValue, right: SymbolicValue) -> Layer:
    """Add the layer for an operator of which at least one operand is a tensor."""
    match name, left, right:
        case "add" | "subtract" | "multiply", Layer(), Layer():
            return context.graph.add_layer(name.title(), left, right, name=context.layer_name)
        case ("add", Layer() as image, constant) | ("add", constant, Layer() as image):
            return add_affine(context, image, 1, parse_numbers(constant))
        case ("multiply", Layer() as image, constant) | ("multiply", constant, Layer() as image):
            return add_affine(context, image, parse_numbers(constant), 0)
        case "subtract", Layer(), _:
            return add_affine(context, left, 1, -parse_numbers(right))
        case "subtract", _, Layer():
            return add_affine(context, right, -1, parse_numbers(left))
        case "divide", Layer(), _ if not isinstance(right, Layer):
            return add_affine(context, left, 1 / parse_numbers(right), 0)
    raise ValueError("its arithmetic is more than a scale and an offset")


def _add_subscript(graph: ModelGraph, image: SymbolicValue, subscript: SymbolicValue) -> Layer:
    """Add the layers for `image[subscript]`, which may crop the image and select channels."""
    if isinstance(image, UnresolvedName):
        raise image.create_unknown_value_error()
    if not isinstance(image, Layer) or len(image.shape) != 3:
        raise ValueError("it indexes something that is not an image")
    batch, rows, columns, channels = _expand_subscript(subscript)
    if batch != slice(None) or not isinstance(rows, slice) or not isinstance(columns, slice):
        raise ValueError("it indexes the image in a way that is not supported")
    output = add_crop(graph, image, rows, columns)
    if channels != slice(None):
        output = add_channel_mix(graph, output, np.eye(min(output.shape[2], 4))[channels])
    if type(channels) is int:
        return graph.add_layer("Reshape", output, target_shape=output.shape[:2])
    return output


def _expand_subscript(subscript: SymbolicValue) -> list[SymbolicValue]:
    """Return one index for each of the four axes. Raise ValueError if an index is not numeric."""
    indexes = list(subscript) if isinstance(subscript, tuple | list) else [subscript]
    for index in indexes:
        if isinstance(index, slice):
            parse_numbers([index.start or 0, index.stop or 0, index.step or 0])
        elif index is not ...:
            parse_numbers(index)
    ellipsis_position = indexes.index(...) if ... in indexes else len(indexes)
    leading = indexes[:ellipsis_position]
    trailing = indexes[ellipsis_position + 1 :]
    return leading + [slice(None)] * (4 - len(leading) - len(trailing)) + trailing
