"""Types and run-time validation for the arguments of public functions.

An annotation is the one definition of a parameter's valid values: `validate_arguments` enforces it, and the command
line builds its parsers from the same aliases. Recipe fields are defined by `training.settings` instead.
"""

import functools
import inspect
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

from cloning.errors import CloningError
from cloning.process.logs import capture_warnings, enable_default_logging

_UNION_ORIGINS = (typing.Union, types.UnionType)  # distinct before Python 3.14
_COLLECTION_ORIGINS = (Iterable, Sequence, list)
_TYPE_DESCRIPTIONS: dict[object, str] = {
    int: "an integer",
    float: "a number",
    bool: "True or False",
    str: "a string",
    types.NoneType: "None",
    Callable: "a function",
    Mapping: "a dict",
    tuple: "a pair of numbers",
}


@runtime_checkable
class KerasModel(Protocol):
    """A structural type for `keras.Model`, which cannot be imported without TensorFlow."""

    name: str

    def get_layer(self, name: str) -> Any: ...


@dataclass(frozen=True)
class Interval:
    """The finite numbers from `low` to `high`, inclusive."""

    low: float
    high: float = math.inf

    def __contains__(self, value: float) -> bool:
        # Comparing with infinity, unlike `math.isfinite`, cannot overflow on a huge integer.
        return self.low <= value <= self.high and abs(value) != math.inf

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"of at least {self.low}"
        return f"from {self.low} to {self.high}"


FRAME_RATE_INTERVAL = Interval(1, 240)

PositiveInt = Annotated[int, Interval(1)]
PositiveFloat = Annotated[float, Interval(0.001)]
NonNegativeFloat = Annotated[float, Interval(0)]
Seed = Annotated[int, Interval(0, 2**31 - 1)]
Port = Annotated[int, Interval(0, 65535)]
LapCount = Annotated[int, Interval(1, 1000)]
DelayMs = Annotated[float, Interval(0, 2000)]
TimeoutSeconds = Annotated[float, Interval(0.001, 3600)]
FrameRate = Annotated[float, FRAME_RATE_INTERVAL]
LoggedSteering = Annotated[float, Interval(-1_000_000, 1_000_000)]  # in the units of a recording's steering column
Auto = Literal["auto"]  # as `speed_mph`: the pilot chooses the speed
Lane = Literal["left", "right"]
SpeedUnit = Literal["mph", "km/h", "m/s", "cm/s", "mm/s", "ft/s", "knots"]
TimeUnit = Literal["s", "ms", "us", "ns"]


class InvalidArgumentError(CloningError):
    """An argument's value does not match the parameter's annotation."""

    def __init__(self, function_name: str, name: str, value: object, annotation: object) -> None:
        super().__init__(f"{function_name}(): `{name}` must be {describe_type(annotation)}, got {reprlib.repr(value)}")
        self.name = name
        self.value = value


class UnusedArgumentError(CloningError):
    """An argument was passed that the other arguments make irrelevant."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"`{name}` would have no effect: {reason}")
        self.name = name
        self.reason = reason


def reject_unused_arguments(reason: str, **arguments: object) -> None:
    """Raise `UnusedArgumentError` for the first of `arguments` that is neither None nor False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise UnusedArgumentError(name, reason)


def drop_none_values(**arguments: object) -> dict[str, Any]:
    """Return the `arguments` that are not None, so that a callee applies its defaults to the others."""
    return {name: value for name, value in arguments.items() if value is not None}


def ensure_list(value: object) -> list[Any]:
    """Convert None, a single item or an iterable to a list. A string is a single item."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def validate_arguments[**Parameters, Output](function: Callable[Parameters, Output]) -> Callable[Parameters, Output]:
    """Decorate a public function so that its arguments are checked against its annotations.

    The wrapper also expands `~` in paths, enables default logging, captures warnings for reports, and converts an
    `OSError` that has a filename to `CloningError`.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_validated(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Output:
        bound = _bind_arguments(function.__name__, signature, args, kwargs)
        try:
            with enable_default_logging(), capture_warnings():
                return function(*bound.args, **bound.kwargs)
        except OSError as error:
            if not error.filename:
                raise
            raise CloningError(f"{error.filename}: {error.strerror}") from error

    return call_validated


def is_valid_value(value: object, annotation: object) -> bool:
    """Return whether `value` matches `annotation`, including any `Interval` or `Literal` in it."""
    origin, type_arguments = _split_annotation(annotation)
    if origin in (Any, inspect.Parameter.empty):
        return True
    if origin in _UNION_ORIGINS:
        return any(is_valid_value(value, member) for member in type_arguments)
    if origin is Annotated:
        base_type, interval = type_arguments
        return is_valid_value(value, base_type) and value in interval
    if origin is Literal:
        return any(isinstance(value, type(choice)) and value == choice for choice in type_arguments)
    if origin in (int, float):
        number_type = numbers.Integral if origin is int else numbers.Real  # these include NumPy's scalars
        return isinstance(value, number_type) and not isinstance(value, bool)
    if type_arguments and origin in (tuple, Mapping, *_COLLECTION_ORIGINS):
        return _is_valid_container(value, origin, type_arguments)
    return isinstance(value, origin)


def describe_type(annotation: object) -> str:
    """Return the values of `annotation` as a phrase, such as "an integer from 1 to 1000"."""
    origin, type_arguments = _split_annotation(annotation)
    if origin in _UNION_ORIGINS:
        descriptions = (describe_type(member) for member in _flatten_union(annotation) if member is not types.NoneType)
        return " or ".join(dict.fromkeys(descriptions))
    if origin is Annotated:
        base_type, interval = type_arguments
        return f"{describe_type(base_type)} {interval}"
    if origin is Literal:
        return " or ".join(map(repr, type_arguments))
    if origin in _COLLECTION_ORIGINS:
        return "a list of those"
    return _TYPE_DESCRIPTIONS.get(origin) or f"a {origin.__name__}"


def _bind_arguments(
    function_name: str, signature: inspect.Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> inspect.BoundArguments:
    """Return the normalized arguments of a call, or raise `CloningError` if they do not match `signature`."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        parameter_names = ", ".join(signature.parameters)
        raise CloningError(f"{function_name}(): {error}; its parameters are {parameter_names}") from None
    for name, raw_value in bound.arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:  # recipe fields, which the recipe validates
            continue
        value = _normalize_value(raw_value, accepts_paths=is_valid_value(Path(), parameter.annotation))
        if not is_valid_value(value, parameter.annotation):
            raise InvalidArgumentError(function_name, name, value, parameter.annotation)
        bound.arguments[name] = value
    return bound


def _normalize_value(value: object, accepts_paths: bool) -> object:
    """Convert an iterator to a list, which validation cannot exhaust, and expand `~` in paths as a shell would."""
    if isinstance(value, Iterator):
        value = list(value)
    if not accepts_paths:
        return value
    if isinstance(value, list):
        return [_normalize_value(item, accepts_paths) for item in value]
    if isinstance(value, str):
        return os.path.expanduser(value)
    if isinstance(value, os.PathLike):
        return Path(os.path.expanduser(value))
    return value


def _split_annotation(annotation: object) -> tuple[Any, tuple[Any, ...]]:
    """Return the origin and type arguments of `annotation`, after resolving `type` aliases."""
    origin = typing.get_origin(annotation) or annotation
    if isinstance(origin, typing.TypeAliasType):
        return _split_annotation(origin.__value__)
    return origin, typing.get_args(annotation)


def _flatten_union(annotation: object) -> Iterator[object]:
    """Yield the members of a union, and of the unions that its `type` aliases stand for."""
    origin, members = _split_annotation(annotation)
    if origin not in _UNION_ORIGINS:
        yield annotation
        return
    for member in members:
        yield from _flatten_union(member)


def _is_valid_container(value: object, origin: type, item_types: tuple[object, ...]) -> bool:
    if origin is tuple:
        if not isinstance(value, tuple | list) or len(value) != len(item_types):
            return False
        return all(map(is_valid_value, value, item_types))
    if origin is Mapping:
        return isinstance(value, Mapping) and all(
            _is_valid_container(item, tuple, item_types) for item in value.items()
        )
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        return False
    return all(is_valid_value(item, item_types[0]) for item in value)
