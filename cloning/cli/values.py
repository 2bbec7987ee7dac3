"""Functions that convert argument strings to values, for argparse's `type`."""

import argparse
import glob
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress

from cloning.arguments import describe_type, is_valid_value
from cloning.errors import CloningError
from cloning.training.settings import Settings


def make_value_parser(annotation: object) -> Callable[[str], object]:
    """Return a parser that accepts the values that `validate_arguments` accepts for `annotation`."""

    def parse_value(text: str) -> object:
        for candidate in _list_interpretations(text):
            if is_valid_value(candidate, annotation):
                return candidate
        raise argparse.ArgumentTypeError(f"expected {describe_type(annotation)}, got {text}")

    return parse_value


def make_field_parser(recipe: Settings, field_name: str) -> Callable[[str], object]:
    """Return a parser that accepts the numbers that `recipe` accepts for the field `field_name`."""

    def parse_field(text: str) -> object:
        value = _list_interpretations(text)[0]
        try:
            return getattr(recipe.changed({field_name: value}), field_name)
        except CloningError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_field


def parse_override(text: str) -> tuple[str, object]:
    """Parse NAME=VALUE. The value is JSON if it parses as JSON, and otherwise a string."""
    name, separator, value_text = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text}")
    field_name = name.replace("-", "_")
    try:
        return field_name, json.loads(value_text.lower())
    except ValueError:
        return field_name, value_text


def parse_layer_spec(text: str) -> tuple[str, str]:
    """Parse NAME=SPEC. A bare expression, such as x/255, is short for scale=x/255."""
    layer_name, _, spec = text.partition("=")
    if not layer_name or not spec:
        raise argparse.ArgumentTypeError(f"expected NAME=SPEC, such as lambda_1=scale=x/255-0.5, got {text}")
    if "=" in spec or spec == "none":
        return layer_name, spec
    return layer_name, f"scale={spec}"


def parse_frame_shape(text: str) -> tuple[int, int]:
    """Parse WIDTHxHEIGHT as (height, width)."""
    match = re.fullmatch(r"(?P<width>\d+)x(?P<height>\d+)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 160x120, got {text}")
    return int(match["height"]), int(match["width"])


def expand_wildcards(pattern: str) -> list[str]:
    """Return the paths that match `*` and `?`, or `pattern` itself if none does. Windows shells do not expand them."""
    if os.path.exists(pattern) or not {"*", "?"} & set(pattern):
        return [pattern]
    return sorted(glob.glob(pattern.replace("[", "[[]"))) or [pattern]


def _list_interpretations(text: str) -> list[object]:
    """Return the values that `text` can stand for, in order of preference: float, integer, string."""
    with suppress(ValueError):
        number = float(text)
        if number.is_integer():  # including forms such as 4e5
            return [number, int(number), text]
        return [number, text]
    return [text]
