"""Conversion of argument strings to values."""

import argparse
from typing import Annotated

import pytest

from cloning.arguments import Auto, DelayMs, Interval, LapCount
from cloning.cli.values import (
    make_field_parser,
    make_value_parser,
    parse_frame_shape,
    parse_layer_spec,
    parse_override,
)
from cloning.steering.recipe import Recipe

SPEED = Auto | Annotated[float, Interval(1, 30)]


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [(LapCount, "3", 3), (LapCount, "1e2", 100), (DelayMs, "100", 100.0), (SPEED, "auto", "auto"), (SPEED, "9.5", 9.5)],
)
def test_value_parser_returns_the_annotated_type(annotation, text, expected):
    assert repr(make_value_parser(annotation)(text)) == repr(expected)


@pytest.mark.parametrize("text", ["0", "1001", "1.5", "nan", "inf", "1e400", "auto", ""])
def test_value_parser_rejects_values_outside_the_annotation(text):
    with pytest.raises(argparse.ArgumentTypeError, match="from 1 to 1000"):
        make_value_parser(LapCount)(text)


def test_field_parser_accepts_an_exponent():
    assert repr(make_field_parser(Recipe(), "samples")("4e5")) == "400000"


@pytest.mark.parametrize("text", ["0", "1e10", "1.5", "nan", "many"])
def test_field_parser_rejects_values_that_the_recipe_rejects(text):
    with pytest.raises(argparse.ArgumentTypeError, match="samples"):
        make_field_parser(Recipe(), "samples")(text)


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_override, "learning-rate=1e-3", ("learning_rate", 0.001)),
        (parse_override, "flip=False", ("flip", False)),
        (parse_override, "optimiser=adam", ("optimiser", "adam")),
        (parse_layer_spec, "lambda_1=x/255", ("lambda_1", "scale=x/255")),
        (parse_layer_spec, "lambda_1=resize=64x32", ("lambda_1", "resize=64x32")),
        (parse_layer_spec, "lambda_1=none", ("lambda_1", "none")),
        (parse_frame_shape, "160x120", (120, 160)),
    ],
)
def test_compound_value_is_parsed(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize("parse", [parse_override, parse_layer_spec, parse_frame_shape])
def test_compound_value_without_separator_is_rejected(parse):
    with pytest.raises(argparse.ArgumentTypeError, match="got 160"):
        parse("160")
