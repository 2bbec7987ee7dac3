"""Parses a marshalled code object from any Python since 2.7 into inert data.

`marshal.loads` is unsuitable: it reads only the running version's format, and is unsafe on corrupt input.
"""

import base64
import struct
from dataclasses import dataclass
from typing import Any

MAX_CODE_LENGTH = 2**15
MAX_DEPTH = 8
_FLAG_REF = 0x80  # set in the type code of a value that a later reference points to
_CO_FAST_FREE = 0x80  # set in the kind of a closure variable
_SINGLETONS = {"N": None, "T": True, "F": False, ".": ...}
_NUMBER_FORMATS = {"i": "<i", "I": "<q", "g": "<d"}
_LENGTH_FORMATS = {**dict.fromkeys("stuaA(", "<I"), **dict.fromkeys("zZ)", "<B")}
_BYTECODE_TYPE_CODES = (b"s", b"\xf3", b"t")  # bytes, bytes with `_FLAG_REF`, and Python 2's interned string
_LAYOUT_VERSIONS = {4: (2, 7), 5: (3, 0), 6: (3, 8)}  # by the number of integers before the bytecode


@dataclass(frozen=True, eq=False, repr=False)
class CodeObject:
    """The fields of a code object that tracing needs."""

    layout_version: tuple[int, int]  # the first Python with this layout: 2.7, 3.0, 3.8 or 3.11
    argument_count: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]  # arguments first
    free_variables: tuple[str, ...]


def parse_code(stored: str) -> CodeObject:
    """Parse code as Keras stores it: raw bytes as characters until 2.0, base64 since. Raise ValueError if invalid."""
    if len(stored) > MAX_CODE_LENGTH:
        raise ValueError("its code is too long")
    data = stored.encode("raw_unicode_escape") if "\0" in stored else base64.b64decode(stored)
    code = _MarshalReader(data).read_value(0)
    if not isinstance(code, CodeObject):
        raise ValueError("it holds no code")
    return code


class _MarshalReader:
    """A cursor over marshalled data. `depth` is the nesting level of the value that is being read."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0
        self._references: list[object] = []
        self._interned_strings: list[bytes] = []  # Python 2's equivalent of `_references`

    def read_value(self, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise ValueError("its code is nested too deeply")
        tag = self._read_bytes(1)[0]
        reference_index = len(self._references)
        if tag & _FLAG_REF:
            self._references.append(None)  # a container is numbered before its items
        value = self._read_payload(chr(tag & ~_FLAG_REF), depth + 1)
        if tag & _FLAG_REF:
            self._references[reference_index] = value
        return value

    def _read_payload(self, type_code: str, depth: int) -> object:
        if type_code in _SINGLETONS:
            return _SINGLETONS[type_code]
        if type_code in _NUMBER_FORMATS:
            return self._read_number(_NUMBER_FORMATS[type_code])
        if type_code in _LENGTH_FORMATS:
            return self._read_sequence(type_code, self._read_number(_LENGTH_FORMATS[type_code]), depth)
        match type_code:
            case ":":
                return slice(self.read_value(depth), self.read_value(depth), self.read_value(depth))
            case "r" | "R":
                table = self._references if type_code == "r" else self._interned_strings
                index = self._read_number("<I")
                if index < len(table):
                    return table[index]
            case "c":
                return self._read_code(depth)
        raise ValueError("its code is damaged, or holds an unsupported constant")

    def _read_sequence(self, type_code: str, length: int, depth: int) -> tuple[object, ...] | bytes | str:
        if type_code in "()":
            return tuple(self.read_value(depth) for _ in range(length))
        data = self._read_bytes(length)
        if type_code == "t":
            self._interned_strings.append(data)
        return data if type_code in "st" else data.decode(errors="replace")

    def _read_code(self, depth: int) -> CodeObject:
        # The version is not recorded, but it shows in the number of integers, 4 to 6, that precede the bytecode.
        header = [self._read_number("<i") for _ in range(4)]
        while len(header) < 6 and self._data[self._position : self._position + 1] not in _BYTECODE_TYPE_CODES:
            header.append(self._read_number("<i"))
        bytecode, constants, names, stored_variables, free_variables, *_ = (self.read_value(depth) for _ in range(8))
        self._read_number("<i")  # the first line number
        self.read_value(depth)  # the line table
        layout_version = _LAYOUT_VERSIONS[len(header)]
        variables = _decode_names(stored_variables)
        if isinstance(free_variables, bytes):  # since 3.11, this field holds the kind of each variable
            self.read_value(depth)  # the exception table
            layout_version = (3, 11)
            variable_kinds = zip(variables, free_variables, strict=True)
            free_variables = tuple(name for name, kind in variable_kinds if kind & _CO_FAST_FREE)
        if not isinstance(bytecode, bytes) or not isinstance(constants, tuple):
            raise ValueError("its code is damaged")
        return CodeObject(
            layout_version=layout_version,
            argument_count=header[0],
            bytecode=bytecode,
            constants=constants,
            names=_decode_names(names),
            variables=variables,
            free_variables=_decode_names(free_variables),
        )

    def _read_number(self, struct_format: str) -> Any:
        return struct.unpack(struct_format, self._read_bytes(struct.calcsize(struct_format)))[0]

    def _read_bytes(self, count: int) -> bytes:
        start = self._position
        self._position += count
        if self._position > len(self._data):
            raise ValueError("its code is truncated")
        return self._data[start : self._position]


def _decode_names(values: object) -> tuple[str, ...]:
    if not isinstance(values, tuple) or not all(isinstance(value, str | bytes) for value in values):
        raise ValueError("its code is damaged")
    return tuple(value.decode() if isinstance(value, bytes) else value for value in values)
