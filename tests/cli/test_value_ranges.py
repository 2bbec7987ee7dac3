"""A numeric flag accepts the same values as the Python parameter that it sets."""

import argparse
import inspect

import pytest

import cloning
from cloning.arguments import is_valid_value
from cloning.cli.parser import build_parser

PROBE_VALUES = (-(10**7), -1, 0, 0.5, 1, 240, 241, 1000, 1001, 2000, 2001, 3600, 3601, 65535, 65536, 2**31 - 1, 2**31)
# --speed is limited to the top speed of Unity's car, whereas Python also accepts a custom vehicle.
STRICTER_PARAMETERS = {"speed_mph"}
PARSERS = {
    parser.prog: parser
    for parser in build_parser().walk_parsers()
    if parser.get_default("command") and parser.prog != "cloning cache"
}


def get_parameters(command_line):
    """Return the parameters of the command's function, and of `read_recording`, which the command may call first."""
    function = cloning
    for name in command_line.replace("-", "_").split()[1:]:
        function = getattr(function, name)
    return {**inspect.signature(cloning.read_recording).parameters, **inspect.signature(function).parameters}


def is_accepted(action, value):
    try:
        action.type(str(value))
    except argparse.ArgumentTypeError:
        return False
    return True


@pytest.mark.parametrize("command_line", PARSERS)
def test_numeric_flags_match_parameter_annotations(command_line):
    parameters = get_parameters(command_line)
    for action in PARSERS[command_line]._actions:
        is_numeric = getattr(action.type, "__name__", "") == "parse_value"
        if is_numeric and action.dest in parameters.keys() - STRICTER_PARAMETERS:
            annotation = parameters[action.dest].annotation
            expected = [value for value in PROBE_VALUES if is_valid_value(value, annotation)]
            assert [value for value in PROBE_VALUES if is_accepted(action, value)] == expected, action.dest
