"""Decodes the few instructions that a Lambda layer's arithmetic compiles to, under one set of names for all Pythons."""

from collections.abc import Iterator
from typing import NamedTuple

from cloning.models.importers.keras.unmarshal import CodeObject

# By the argument of BINARY_OP, which Python has had since 3.11.
BINARY_OPERATORS = {0: "add", 5: "multiply", 8: "pow", 10: "subtract", 11: "divide", 2: "floordiv", 26: "subscript"}
_IN_PLACE_OFFSET = 13  # from the argument of an operator to that of its in-place form
_CACHE_OPCODE = 0  # since 3.11, a slot that is reserved for the interpreter's inline cache
_ATTRIBUTE_CACHE_COUNT = 9  # since 3.12
_HAVE_ARGUMENT = 90  # before 3.6, the lowest opcode that has an argument
_SUPERINSTRUCTIONS = ("load_load", "store_load", "store_store")


class Instruction(NamedTuple):
    """A version-independent instruction."""

    name: str
    argument: int


def _parse_opcode_table(text: str) -> dict[int, str]:
    """Parse whitespace-separated OPCODE=NAME pairs."""
    return {int(opcode): name for opcode, name in (pair.split("=") for pair in text.split())}


_OPCODES_BEFORE_3_13 = _parse_opcode_table(
    "1=pop 9=nop 11=negate 25=subscript 83=return 92=unpack 100=constant 102=tuple 103=list 106=attribute "
    "108=import 109=import_from 116=global 124=load 125=store 133=slice"
)
_OPCODES_BEFORE_3_11 = _OPCODES_BEFORE_3_13 | _parse_opcode_table(
    "10=nop 19=pow 20=multiply 23=add 24=subtract 26=floordiv 27=divide 29=divide 55=add 56=subtract 57=multiply "
    "136=load_free"
)
# Also for Python 3.0 to 3.5.
_OPCODES_2_7 = _OPCODES_BEFORE_3_11 | _parse_opcode_table("21=classic_divide 58=classic_divide 131=call_with_pairs")
_OPCODES_3_6 = _OPCODES_BEFORE_3_11 | _parse_opcode_table(
    "131=call 141=call_keywords 160=attribute 161=call 162=extend"
)
_OPCODES_3_11 = _OPCODES_BEFORE_3_13 | _parse_opcode_table(
    "2=nop 26=subscript_range 122=binary 137=load 149=nop 151=nop 160=method 162=extend 166=nop 171=call "
    "172=keyword_names"
)
_OPCODES_3_13 = _parse_opcode_table(
    "4=subscript_range 5=subscript 30=nop 32=pop 34=nop 36=return 42=negate 45=binary 47=list 50=slice "
    "52=tuple 53=call 57=call_keywords 62=nop 74=import_from 75=import 81=extend 82=attribute 83=constant 84=load "
    "85=load 88=load_load 91=global 110=store 111=store_load 112=store_store 117=unpack 149=nop"
)
_OPCODES_3_14 = _parse_opcode_table(
    "1=subscript_range 27=nop 31=pop 33=nop 35=return 41=negate 44=binary 46=list 49=slice 51=tuple 52=call "
    "55=call_keywords 60=nop 72=import_from 73=import 79=extend 80=attribute 82=constant 83=load 84=load 86=load "
    "87=load_load 89=load_load 92=global 94=small_integer 112=store 113=store_load 114=store_store 119=unpack "
    "128=nop"
)
_OPCODES_3_15 = _parse_opcode_table(
    "1=subscript_range 25=nop 29=pop 31=nop 33=return 39=negate 42=binary 44=list 47=slice 49=tuple 50=call "
    "53=call_keywords 58=nop 71=import_from 72=flagged_import 78=extend 79=attribute 80=common_constant 81=constant "
    "82=load 83=load 85=load 86=load_load 88=load_load 91=global 93=small_integer 111=store 112=store_load "
    "113=store_store 118=unpack 128=nop"
)
# Since 3.13, every release renumbers all opcodes, so the final RETURN_VALUE identifies the release.
_TABLES_BY_RETURN_OPCODE = {36: _OPCODES_3_13, 35: _OPCODES_3_14, 33: _OPCODES_3_15}


def decode_instructions(code: CodeObject) -> Iterator[Instruction]:
    """Yield the instructions of `code`. Raise ValueError at an unsupported one, such as a jump or a call with *args."""
    table, pairs = _split_bytecode(code)
    has_inline_caches = code.layout_version >= (3, 11)
    for index, (opcode, argument) in enumerate(pairs):
        if has_inline_caches and opcode == _CACHE_OPCODE:
            continue
        if opcode not in table:
            raise ValueError("it does more than arithmetic and simple calls, or comes from a Python newer than 3.15")
        name = table[opcode]
        if has_inline_caches and _has_flag_bit(name, pairs[index + 1 : index + 1 + _ATTRIBUTE_CACHE_COUNT]):
            argument >>= 1
        yield from _normalize_instruction(name, argument)


def _split_bytecode(code: CodeObject) -> tuple[dict[int, str], list[tuple[int, int]]]:
    """Return the opcode table for the Python that compiled `code`, and its (opcode, argument) pairs."""
    data = code.bytecode
    if code.layout_version < (3, 11) and data.endswith(b"S"):  # before 3.6, the final RETURN_VALUE has no argument
        return _OPCODES_2_7, list(_split_variable_length_bytecode(data))
    pairs = list(zip(data[::2], data[1::2], strict=True))
    if code.layout_version < (3, 11):
        return _OPCODES_3_6, pairs
    last_opcode = pairs[-1][0] if pairs else 0
    return _TABLES_BY_RETURN_OPCODE.get(last_opcode, _OPCODES_3_11), pairs


def _split_variable_length_bytecode(data: bytes) -> Iterator[tuple[int, int]]:
    position = 0
    while position < len(data):
        length = 3 if data[position] >= _HAVE_ARGUMENT else 1
        yield data[position], int.from_bytes(data[position + 1 : position + length], "little")
        position += length


def _has_flag_bit(name: str, following_pairs: list[tuple[int, int]]) -> bool:
    """Return whether the argument's lowest bit is a flag: for a global since 3.11, and for an attribute since 3.12."""
    if name == "attribute":
        return following_pairs == [(_CACHE_OPCODE, 0)] * _ATTRIBUTE_CACHE_COUNT
    return name == "global"


def _normalize_instruction(name: str, argument: int) -> list[Instruction]:
    """Return the version-independent equivalent of one instruction."""
    if name in _SUPERINSTRUCTIONS:
        return list(map(Instruction, name.split("_"), divmod(argument, 16)))
    match name:
        case "nop":
            return []
        case "method":
            return [Instruction("attribute", argument)]
        case "flagged_import":
            return [Instruction("import", argument >> 2)]
        case "binary":
            is_in_place = _IN_PLACE_OFFSET <= argument < 2 * _IN_PLACE_OFFSET
            operator_code = argument - _IN_PLACE_OFFSET if is_in_place else argument
            return [Instruction(BINARY_OPERATORS.get(operator_code, "an unsupported operator"), argument)]
    return [Instruction(name, argument)]
