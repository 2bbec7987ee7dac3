"""Reads a pickled dict of NumPy arrays without unpickling it.

The opcodes are interpreted here and each call is only recorded, so nothing that the file names is imported or run.
"""

import io
import os
import pickletools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np

from cloning.errors import CloningError

MAX_PICKLE_BYTES = 2 * 2**30  # ten copies of GTSRB at 32x32 are 1.2 GB
MAX_INSTRUCTIONS = 5_000  # Udacity's four arrays need about 150

_NUMPY_CONSTRUCTORS = {"_reconstruct", "_frombuffer", "ndarray", "dtype"}
_CONSTANT_BY_OPCODE = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZE_BY_OPCODE = {"TUPLE": None, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERAL_OPCODE_SUFFIXES = (
    *("INT", "INT1", "INT2", "LONG", "LONG1", "FLOAT"),
    *("STRING", "UNICODE", "BYTES", "BYTES8", "BYTEARRAY8"),
)


@dataclass
class _RecordedCall:
    """A call that unpickling would make, and the state that it would then set on the result."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None


class _BoundedReader(io.BufferedReader):
    """Limits each read to the file's size, since `read` allocates the requested size and a pickle may declare any."""

    @override
    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, os.fstat(self.fileno()).st_size))


class _PickleInterpreter:
    """The subset of pickle's stack machine that a dict of arrays needs."""

    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[object, Any] = {}

    def read_object(self, file: io.BufferedReader) -> Any:
        """Return the pickled object, with a `_RecordedCall` in place of each call's result."""
        for index, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            if index > MAX_INSTRUCTIONS:
                raise CloningError(f"it has more than {MAX_INSTRUCTIONS:,} instructions")
            self._run_opcode(opcode.name, argument)
        return self._stack.pop()

    def _run_opcode(self, opcode: str, argument: object) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._marks.append(len(self._stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = self._stack[-1]
            case "SETITEM" | "SETITEMS":
                entries = _build_dict(self._pop_items(2 if opcode == "SETITEM" else None))
                self._stack[-1].update(entries)
            case "BUILD":
                state = self._stack.pop()
                self._stack[-1].state = state
            case _:
                value = self._create_value(opcode, argument)
                self._stack.append(value)

    def _create_value(self, opcode: str, argument: object) -> object:
        """Return the value that `opcode` pushes, after popping its operands."""
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_DICT":
                return {}
            case "DICT":
                return _build_dict(self._pop_items())
            case "GLOBAL" | "STACK_GLOBAL":
                return _validate_global(*(str(argument).split(" ") if argument else self._pop_items(2)))
            case "REDUCE":
                return _RecordedCall(*self._pop_items(2))
        if opcode in _TUPLE_SIZE_BY_OPCODE:
            return tuple(self._pop_items(_TUPLE_SIZE_BY_OPCODE[opcode]))
        if opcode in _CONSTANT_BY_OPCODE:
            return _CONSTANT_BY_OPCODE[opcode]
        if opcode.endswith(_LITERAL_OPCODE_SUFFIXES):
            return argument
        raise CloningError(f"it uses the instruction {opcode}")

    def _pop_items(self, count: int | None = None) -> list[Any]:
        """Pop `count` items, or all items above the last mark."""
        start = self._marks.pop() if count is None else len(self._stack) - count
        items = self._stack[start:]
        del self._stack[start:]
        return items


def read_pickled_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the numeric arrays in the pickled dict at `path`."""
    if path.stat().st_size > MAX_PICKLE_BYTES:
        raise CloningError(f"{path} is over the limit of {MAX_PICKLE_BYTES >> 30} GB for a pickle")
    try:
        with _BoundedReader(path.open("rb", buffering=0)) as file:
            content = _PickleInterpreter().read_object(file)
        return {key: _build_array(value) for key, value in content.items() if isinstance(value, _RecordedCall)}
    except CloningError as error:
        raise CloningError(f"{path} is rejected: {error}; expected a dict of numeric NumPy arrays") from None
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise CloningError(f"{path} is truncated, or is not a pickled dict of NumPy arrays") from None


def _build_dict(items: list[Any]) -> dict[str, Any]:
    """Return a dict of alternating keys and values."""
    keys = items[::2]
    if not all(isinstance(key, str) for key in keys):
        raise CloningError("it has a key that is not a string")
    return dict(zip(keys, items[1::2], strict=True))


def _validate_global(module: str, name: str) -> str:
    """Return `name` if it is one of the functions that a pickled array calls, and raise otherwise."""
    qualified_name = ".".join([module, name])
    if qualified_name == "_codecs.encode" or (qualified_name.startswith("numpy.") and name in _NUMPY_CONSTRUCTORS):
        return name
    raise CloningError(f"it would run {qualified_name[:80]!r}")


def _build_array(call: _RecordedCall) -> np.ndarray:
    if call.name == "_frombuffer":
        buffer, dtype_call, shape, order = call.arguments[:4]
    else:
        _, shape, dtype_call, is_fortran, buffer = call.state
        order = "F" if is_fortran else "C"
    if isinstance(buffer, _RecordedCall):  # up to protocol 2, Python 3 writes bytes as a call that encodes a string
        buffer = buffer.arguments[0]
    byte_order = dtype_call.state[1]
    dtype = np.dtype("".join([byte_order, dtype_call.arguments[0]]))
    if dtype.kind not in "buif":
        raise CloningError("it has an array that is not numeric")
    if isinstance(buffer, str):
        buffer = buffer.encode("latin-1")
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)
