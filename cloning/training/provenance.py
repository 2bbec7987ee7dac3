"""Hashes of a run's custom code and labels, by which runs that differ only in their seed are recognized."""

import functools
import hashlib
import itertools
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from cloning.arguments import KerasModel

_MAX_DEPTH = 8
_MAX_TOKENS = 100_000


def hash_values(values: Iterable[object]) -> str:
    """Hash arrays by content, and functions and objects by their code and the values that they refer to."""
    digest = hashlib.sha256()
    for value in values:
        for token in itertools.islice(_tokenize_value(value, _MAX_DEPTH), _MAX_TOKENS):
            digest.update(token.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:16]


def read_network_code(network: object) -> object:
    """Return the source file's content for `FILE.py:FUNCTION`, and any other network as it is."""
    return Path(network.rpartition(":")[0]).read_bytes() if isinstance(network, str) else network


def _tokenize_value(value: object, depth: int) -> Iterator[str]:
    """Yield strings that identify `value` and what it refers to, down to `depth` levels."""
    if isinstance(value, np.ndarray):
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, str | bytes | int | float | np.generic | Path | None):
        yield repr(value)
    elif isinstance(value, types.ModuleType | types.BuiltinFunctionType | type):
        yield value.__name__
    else:
        yield type(value).__name__
        for part in _list_parts(value) if depth else ():
            yield from _tokenize_value(part, depth - 1)


def _list_parts(value: object) -> Iterable[object]:
    """Return the items of a collection, or the parts of any other object."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return itertools.chain.from_iterable(value.items())
    return _list_object_parts(value)


def _list_object_parts(value: object) -> Iterable[object]:
    """Return the code, and the values, on which the behavior of a function or another object depends."""
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if isinstance(value, types.FunctionType):
        code = value.__code__
        global_values = [value.__globals__[name] for name in code.co_names if name in value.__globals__]
        return [code, value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ()), *global_values]
    if isinstance(value, types.CellType):
        try:
            return [value.cell_contents]
        except ValueError:  # the variable is not assigned yet
            return []
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, KerasModel):
        return []  # its architecture is compared through the saved graph
    attributes = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    methods = [item.__code__ for item in vars(type(value)).values() if isinstance(item, types.FunctionType)]
    return [attributes, *methods]
