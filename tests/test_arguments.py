"""Validation of the arguments of public functions."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import pytest

from cloning.arguments import (
    Auto,
    InvalidArgumentError,
    LapCount,
    PositiveFloat,
    PositiveInt,
    UnusedArgumentError,
    describe_type,
    ensure_list,
    is_valid_value,
    reject_unused_arguments,
    validate_arguments,
)
from cloning.errors import CloningError

type PathLike = str | Path


@validate_arguments
def echo_paths(paths: PathLike | Iterable[PathLike], laps: LapCount = 1):
    return paths


@pytest.mark.parametrize(
    ("annotation", "valid_value", "invalid_value"),
    [
        (LapCount, np.int64(3), True),
        (LapCount, 1000, 1001),
        (PositiveInt, 10**400, 1.0),
        (PositiveFloat, 1, float("inf")),
        (PositiveFloat | Auto, "auto", float("nan")),
        (PathLike, Path("laps"), b"laps"),
        (Iterable[str], ("a", "b"), "ab"),
        (tuple[int, int], [160, 320], (160, 320, 3)),
        (Mapping[str, Mapping[str, str]], {"a": {"b": "c"}}, {"a": {"b": 1}}),
        (Callable[[int], None] | None, print, "print"),
    ],
)
def test_is_valid_value_follows_the_annotation(annotation, valid_value, invalid_value):
    assert is_valid_value(valid_value, annotation)
    assert not is_valid_value(invalid_value, annotation)


def test_describe_type_flattens_aliases_and_omits_none():
    assert describe_type(PathLike | str | LapCount | None) == "a string or a Path or an integer from 1 to 1000"


def test_validate_arguments_names_the_invalid_argument():
    with pytest.raises(InvalidArgumentError) as error_info:
        echo_paths("laps", laps=0)
    assert (error_info.value.name, error_info.value.value) == ("laps", 0)


def test_validate_arguments_lists_parameters_for_an_unknown_keyword():
    with pytest.raises(CloningError, match="paths, laps"):
        echo_paths("laps", lap=1)


def test_validate_arguments_expands_home_in_an_iterator():
    assert echo_paths(iter(["~", Path("~/laps")])) == [str(Path.home()), Path.home() / "laps"]


def test_reject_unused_arguments_treats_zero_as_set():
    with pytest.raises(UnusedArgumentError) as error_info:
        reject_unused_arguments("there is no track", laps=None, fog=False, delay_ms=0)
    assert error_info.value.name == "delay_ms"


@pytest.mark.parametrize(("value", "expected"), [(None, []), ("ab", ["ab"]), (3, [3]), ((1, 2), [1, 2])])
def test_ensure_list_wraps_single_items(value, expected):
    assert ensure_list(value) == expected
