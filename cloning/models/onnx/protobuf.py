"""The subset of the protocol buffer wire format that ONNX needs.

Importing the `onnx` package instead would double the time from launch to the first reply.
"""

import struct
from collections.abc import Mapping, Sequence

type Scalar = int | float | str | bytes  # bytes may be an encoded message
type FieldValue = Scalar | Sequence[Scalar]

_WIRE_TYPE_VARINT = 0
_WIRE_TYPE_LENGTH_DELIMITED = 2
_WIRE_TYPE_FIXED32 = 5


def encode_message(fields: Mapping[int, FieldValue]) -> bytes:
    """Encode values by field number. A list or tuple is a repeated field."""
    chunks = []
    for field_number, field_value in fields.items():
        tag = field_number << 3
        values = [field_value] if isinstance(field_value, int | float | str | bytes) else field_value
        for value in values:
            if isinstance(value, int):
                chunks += [_encode_varint(tag | _WIRE_TYPE_VARINT), _encode_varint(value)]
            elif isinstance(value, float):
                chunks += [_encode_varint(tag | _WIRE_TYPE_FIXED32), struct.pack("<f", value)]
            else:
                data = value.encode() if isinstance(value, str) else value
                chunks += [_encode_varint(tag | _WIRE_TYPE_LENGTH_DELIMITED), _encode_varint(len(data)), data]
    return b"".join(chunks)


def _encode_varint(value: int) -> bytes:
    value %= 2**64  # two's complement for a negative value
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
