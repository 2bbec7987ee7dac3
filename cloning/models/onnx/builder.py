"""Collects ONNX nodes, and tracks whether each image tensor is channels-last (Keras) or channels-first (ONNX).

The field numbers and type codes in this module are those of onnx.proto.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cloning.models.onnx.protobuf import FieldValue, encode_message
from cloning.models.shapes import Shape

# Old enough for the ONNX Runtime builds on single-board computers.
OPSET_VERSION = 14
IR_VERSION = 7
_TENSOR_TYPE_FLOAT = 1
_TENSOR_TYPE_INT64 = 7
_ATTRIBUTE_FIELD_AND_TYPE = {float: (2, 1), int: (3, 2), str: (4, 3)}
_LIST_ATTRIBUTE_OFFSET = 5  # added to both the field number and the type code for a list


@dataclass(frozen=True)
class Tensor:
    """A value in the ONNX graph."""

    name: str
    shape: Shape  # in Keras's layout, without the batch axis
    is_channels_first: bool = False

    def get_onnx_axis(self, keras_axis: int) -> int:
        """Return the position of `keras_axis` in this tensor's layout."""
        return (0, 2, 3, 1)[keras_axis] if self.is_channels_first else keras_axis

    def align_constant(self, constant: ArrayLike, keras_axes: Sequence[int] | None = None) -> np.ndarray:
        """Reshape `constant` to broadcast against this tensor, along `keras_axes` or else the trailing axes."""
        array = np.asarray(constant, np.float32)
        if keras_axes is not None:
            array = array.reshape([size if axis in keras_axes else 1 for axis, size in enumerate(self.shape, 1)])
        if self.is_channels_first and array.ndim:
            return array.reshape((1,) * (3 - array.ndim) + array.shape).transpose(2, 0, 1)
        return array


type NodeInput = Tensor | str | ArrayLike  # a str is the name of a value, and "" omits an optional input


class OnnxBuilder:
    """An ONNX graph under construction. With `has_dynamic_size`, images have symbolic heights and widths."""

    def __init__(self, has_dynamic_size: bool = False) -> None:
        self.has_dynamic_size = has_dynamic_size
        self._nodes: list[bytes] = []
        self._initializers: list[bytes] = []
        self._inputs: list[bytes] = []
        self._state_outputs: list[Tensor] = []

    def add_input(self, name: str, shape: Shape) -> Tensor:
        self._inputs.append(self._encode_value_info(name, shape))
        return Tensor(name, shape)

    def add_state_input(self, unit_count: int) -> Tensor:
        """Add the input `state_N`. Pass its value for the next frame to `add_state_output`."""
        return self.add_input(f"state_{len(self._inputs)}", (unit_count,))

    def add_state_output(self, value_name: str, unit_count: int) -> None:
        """Expose `value_name` as the output `next_state_N`."""
        self._state_outputs.append(Tensor(value_name, (unit_count,)))

    def add_node(self, op_type: str, *inputs: NodeInput, **attributes: FieldValue) -> str:
        """Add a node, and return the name of its output. A numeric input becomes an initializer."""
        return self.add_multi_output_node(op_type, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, op_type: str, output_count: int, /, *inputs: NodeInput, **attributes: FieldValue
    ) -> list[str]:
        """Add a node, and return the names of its `output_count` outputs."""
        output_names = [f"{op_type}_{len(self._nodes)}_{index}" for index in range(output_count)]
        input_names = [self._resolve_input(value) for value in inputs]
        self._nodes.append(_encode_node(op_type, input_names, output_names, attributes))
        return output_names

    def to_channels_first(self, tensor: Tensor) -> Tensor:
        """Return `tensor` in ONNX's layout, adding a Transpose node if necessary."""
        if tensor.is_channels_first:
            return tensor
        return Tensor(self.add_node("Transpose", tensor, perm=(0, 3, 1, 2)), tensor.shape, is_channels_first=True)

    def to_channels_last(self, tensor: Tensor) -> Tensor:
        """Return `tensor` in Keras's layout, adding a Transpose node if necessary."""
        if not tensor.is_channels_first:
            return tensor
        return Tensor(self.add_node("Transpose", tensor, perm=(0, 2, 3, 1)), tensor.shape)

    def serialize_model(
        self, output: Tensor, head_output: Tensor | None = None, *, properties: Mapping[str, str] | None = None
    ) -> bytes:
        """Encode a ModelProto whose outputs are `output`, the next states and `head_output`, in that order."""
        outputs = {"output": self.to_channels_last(output)}
        outputs |= {f"next_state_{number}": state for number, state in enumerate(self._state_outputs, 1)}
        if head_output:
            outputs["speed_mph"] = head_output
        nodes = self._nodes + [_encode_node("Identity", [tensor.name], [name], {}) for name, tensor in outputs.items()]
        output_infos = [self._encode_value_info(name, tensor.shape) for name, tensor in outputs.items()]
        graph = encode_message({1: nodes, 2: "cloning", 5: self._initializers, 11: self._inputs, 12: output_infos})
        opset = encode_message({1: "", 2: OPSET_VERSION})
        entries = [encode_message({1: key, 2: value}) for key, value in (properties or {}).items()]
        return encode_message({1: IR_VERSION, 2: "cloning", 7: graph, 8: opset, 14: entries})

    def _encode_value_info(self, name: str, shape: Shape) -> bytes:
        sizes: list[int | str] = ["batch", *shape]
        if self.has_dynamic_size and len(shape) == 3:
            sizes[1:3] = [f"{name}_rows", f"{name}_columns"]
        dimensions = [encode_message({2 if isinstance(size, str) else 1: size}) for size in sizes]
        tensor_type = encode_message({1: _TENSOR_TYPE_FLOAT, 2: encode_message({1: dimensions})})
        return encode_message({1: name, 2: encode_message({1: tensor_type})})

    def _resolve_input(self, value: NodeInput) -> str:
        """Return the name of `value`, adding an initializer if it is a constant."""
        if isinstance(value, Tensor):
            return value.name
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._initializers)}"
        array = np.asarray(value)
        type_code, dtype = (_TENSOR_TYPE_FLOAT, "<f4") if array.dtype.kind == "f" else (_TENSOR_TYPE_INT64, "<i8")
        data = array.astype(dtype, copy=False).tobytes()
        self._initializers.append(encode_message({1: array.shape, 2: type_code, 8: name, 9: data}))
        return name


def _encode_node(
    op_type: str, input_names: list[str], output_names: list[str], attributes: Mapping[str, FieldValue]
) -> bytes:
    encoded_attributes = [_encode_attribute(name, value) for name, value in attributes.items()]
    return encode_message({1: input_names, 2: output_names, 4: op_type, 5: encoded_attributes})


def _encode_attribute(name: str, value: FieldValue) -> bytes:
    if isinstance(value, list | tuple):
        field_number, type_code = (code + _LIST_ATTRIBUTE_OFFSET for code in _ATTRIBUTE_FIELD_AND_TYPE[type(value[0])])
    else:
        field_number, type_code = _ATTRIBUTE_FIELD_AND_TYPE[type(value)]
    return encode_message({1: name, field_number: value, 20: type_code})
