"""Symbolic images and predictions, which accumulate the steps of a SPEC. Unsupported operations raise ValueError."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self, override

import numpy as np

from cloning.errors import CloningError
from cloning.models.graph import STEERING_NAME_PATTERN, ModelGraph
from cloning.models.importers.drive_scripts.values import Mutable, Unknown, Value
from cloning.models.preprocessing import MAX_SPEC_CHARACTERS, apply_spec, format_affine_expression
from cloning.models.shapes import Shape

type Coefficient = float | np.ndarray  # a scalar, or one value for each channel

_MAX_ROUNDING_ERROR = 0.0051  # allows rounding to two decimal places
_MAX_UNIT_COUNT = 10
_GEOMETRIC_STEPS = ("crop", "blur", "resize")


@dataclass(frozen=True, eq=False, kw_only=True)
class Signal:
    """An array. Its views share `buffer`, and it is stale once `buffer.last_write` is not `seen_write`."""

    axes: str
    steps: tuple[str, ...] = ()
    scale: Coefficient = 1.0  # `scale` and `offset` are applied after `steps`
    offset: Coefficient = 0.0
    buffer: Mutable = field(default_factory=Mutable)
    seen_write: Unknown | None = None

    def get_steps(self) -> tuple[str, ...]:
        """Return `steps`, followed by the pending scale and offset."""
        if np.all(np.equal(self.scale, 1)) and not np.any(self.offset):
            return self.steps
        name = "scale" if isinstance(self, Image) else "steering"
        return (*self.steps, f"{name}={format_affine_expression(self.scale, self.offset)}")

    def copy(self) -> Self:
        """Return an equal array with a new buffer."""
        return replace(self, buffer=Mutable(), seen_write=None)

    def apply_affine(self, scale: Coefficient, offset: Coefficient) -> Self:
        return replace(self.copy(), scale=self.scale * scale, offset=self.offset * scale + offset)


@dataclass(frozen=True, eq=False, kw_only=True)
class Image(Signal):
    """The camera frame after some preprocessing.

    `axes` orders "h", "w" and "c", with "1" for each added axis. `shape` is always height, width, channels.
    """

    shape: Shape
    keras_version: tuple[int, ...]
    is_uint8: bool = True  # otherwise floating point
    mode: str | None = None  # Pillow's mode; None for an array

    def get_array_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis == "1" else self.shape["hwc".index(axis)] for axis in self.axes)

    def get_attribute(self, name: str) -> Value:
        height, width, _ = self.shape
        if self.mode:
            return {"size": (width, height), "width": width, "height": height, "mode": self.mode}[name]
        return {"shape": self.get_array_shape(), "ndim": len(self.axes)}[name]

    def append_step(self, step: str) -> "Image":
        """Return the image after the SPEC step `step`, simplifying the steps where possible."""
        shape = _compute_shape(self.shape, step)
        if step.startswith("resize") and shape == self.shape:
            return self
        steps = list(self.get_steps())
        # Channel swaps commute with geometric steps: two cancel, and one followed by YUV equals old OpenCV's YUV.
        color_indexes = [index for index, old_step in enumerate(steps) if not old_step.startswith(_GEOMETRIC_STEPS)]
        if color_indexes and steps[color_indexes[-1]] == "colour=bgr" and step in ("colour=bgr", "colour=yuv"):
            del steps[color_indexes[-1]]
            if step == "colour=yuv":
                steps.append("colour=old-yuv")
        else:
            steps.append(step)
        if len(",".join(steps)) > MAX_SPEC_CHARACTERS:
            raise ValueError(f"its steps exceed the limit of {MAX_SPEC_CHARACTERS} characters")
        return replace(self, shape=shape, steps=tuple(steps), scale=1.0, offset=0.0)

    @override
    def apply_affine(self, scale: Coefficient, offset: Coefficient) -> "Image":
        is_per_channel = np.ndim(scale) or np.ndim(offset)
        if self.mode or (is_per_channel and not (self.axes.endswith("c") and self.shape[2] == 3)):
            raise ValueError("the operand does not match the image's shape")
        return replace(super().apply_affine(scale, offset), is_uint8=False)

    def get_item(self, index: Value) -> "Image":
        """Index as NumPy does, with slices for rows and columns."""
        subscripts: list[Any] = list(index) if isinstance(index, tuple) else [index]
        missing_count = len(self.axes) - sum(subscript is not None and subscript is not ... for subscript in subscripts)
        has_integer = any(type(subscript) is int for subscript in subscripts)
        has_sequence = any(isinstance(subscript, list | tuple) for subscript in subscripts)
        if self.mode or missing_count < 0 or (has_integer and has_sequence):
            raise ValueError("the index is not a crop or a choice of channels")
        ellipsis_index = subscripts.index(...) if ... in subscripts else len(subscripts)
        subscripts[ellipsis_index : ellipsis_index + 1] = [slice(None)] * missing_count
        old_axes = iter(self.axes)
        axis_subscripts = [
            ("1", slice(None)) if subscript is None else (next(old_axes), subscript) for subscript in subscripts
        ]
        if any(axis == "1" and subscript not in (slice(None), 0) for axis, subscript in axis_subscripts):
            raise ValueError("the index of the batch axis is not 0 or `:`")
        subscript_by_axis = dict(axis_subscripts)
        image = self.crop(subscript_by_axis["h"], subscript_by_axis["w"])
        channels = np.atleast_1d(np.arange(self.shape[2])[subscript_by_axis.get("c", slice(None)),]).tolist()
        if channels != list(range(self.shape[2])):
            step = "colour=bgr" if channels == [2, 1, 0] else f"channel={''.join(map(str, channels))}"
            image = image.append_step(step)
        return replace(image, axes="".join(axis for axis, subscript in axis_subscripts if type(subscript) is not int))

    def crop(self, rows: slice, columns: slice) -> "Image":
        bounds = f"{_format_slice(rows, self.shape[0])},{_format_slice(columns, self.shape[1])}"
        return self if bounds == ":,:" else self.append_step(f"crop={bounds.removesuffix(',:')}")

    def reshape(self, shape: Any) -> "Image":
        """Add or remove axes of length 1. Any other reshape would move pixels."""
        old_shape = self.get_array_shape()
        new_shape = np.broadcast_to(False, old_shape).reshape(shape).shape
        if [size for size in new_shape if size > 1] != [size for size in old_shape if size > 1]:
            raise ValueError(f"reshaping {old_shape} to {new_shape} moves pixels")
        axes = [axis for axis, size in zip(self.axes, old_shape, strict=True) if size > 1]
        return replace(self, axes="".join(axes.pop(0) if size > 1 else "1" for size in new_shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Signal):
    """The model's output for `image`, after some postprocessing.

    `axes` holds "o" (the list of outputs), "b" (the batch) and "u" (the units) until each is indexed.
    """

    image: Image
    model_name: str | None
    steering_output: int  # the only valid index of the "o" axis
    unit: int = 0
    is_text: bool = False
    rounding_error: float = 0.0

    def get_spec_steps(self) -> tuple[str, ...]:
        """Return the steps before and after the model."""
        output_steps = [f"output={self.unit}"] if self.unit else []
        return (*self.image.get_steps(), *output_steps, *self.get_steps())

    @override
    def apply_affine(self, scale: Coefficient, offset: Coefficient) -> "Prediction":
        if self.is_text or "o" in self.axes or np.ndim(scale) or np.ndim(offset):
            raise ValueError("an operand is not a number")
        rounding_error = self.rounding_error * abs(float(scale))
        if rounding_error > _MAX_ROUNDING_ERROR:
            raise ValueError("the steering is rounded to fewer than two decimal places")
        return replace(super().apply_affine(scale, offset), rounding_error=rounding_error)

    def clip(self, min_value: float | None, max_value: float | None) -> "Prediction":
        bounds = ["" if bound is None or math.isinf(bound) else f"{bound:g}" for bound in (min_value, max_value)]
        steps = (*self.get_steps(), f"limit={':'.join(bounds)}")
        return replace(self.apply_affine(1, 0), steps=steps, scale=1.0, offset=0.0)

    def get_item(self, index: Value) -> "Prediction":
        """Index the outputs, the batch and the units, or raise if `index` does not select the steering."""
        if isinstance(index, str) and STEERING_NAME_PATTERN.search(index):  # the outputs are a dictionary
            return replace(self, axes=self.axes.removeprefix("o"))
        subscripts = index if isinstance(index, tuple) else (index,)
        if self.is_text or len(subscripts) > len(self.axes):
            raise ValueError("the prediction does not have that many axes")
        valid_indexes = {"o": [self.steering_output], "b": [0, -1], "u": range(_MAX_UNIT_COUNT)}
        result = self
        for axis, subscript in zip(self.axes, subscripts, strict=False):
            if subscript == slice(None):
                continue
            if type(subscript) is not int or subscript not in valid_indexes[axis]:
                raise ValueError("the index does not select the steering output")
            result = replace(result, axes=result.axes.replace(axis, ""), unit=subscript if axis == "u" else result.unit)
        return result if result.axes else result.copy()


@lru_cache(maxsize=256)
def _compute_shape(shape: Shape, step: str) -> Shape:
    graph = ModelGraph(shape)
    try:
        return apply_spec(graph, graph.input, step).shape
    except CloningError as error:
        raise ValueError(str(error).partition("; write it as")[0]) from None


def _format_slice(subscript: slice, size: int) -> str:
    """Return `subscript` in SPEC syntax, or `:` if it selects all `size` elements in order."""
    if not isinstance(subscript, slice):
        raise ValueError("rows and columns must be indexed with slices")
    # Old NumPy versions truncated float bounds.
    bounds = [None if bound is None else int(bound) for bound in (subscript.start, subscript.stop, subscript.step)]
    if range(size)[slice(*bounds)] == range(size):
        return ":"
    if bounds[2] in (None, 1):
        bounds.pop()
    return ":".join("" if bound is None else str(bound) for bound in bounds)
