"""Only `cloning.cli` names command-line flags. Library messages name Python parameters, which it translates."""

import ast
import re

import pytest

from cloning.cli.parser import build_parser
from tests.source_tree import parse_modules

FLAGS = {flag for parser in build_parser().walk_parsers() for flag in parser._option_string_actions}
FLAG_PATTERN = re.compile(r"(?<![\w-])(?<!var\()--[a-z][a-z-]*+(?!: ?#)")  # not a CSS color variable
# A user's preprocess.txt may start with the flag, which its parser strips.
ALLOWED_FLAGS = {"models/importers/drive_scripts/spec_discovery.py": {"--preprocess"}}
# A whole command, which the user can paste into a shell, extends to the end of its sentence or quotation.
SHELL_COMMAND_PATTERN = re.compile(r"\b(cloning (signs )?[a-z-]+|python \S+\.py) .*?(?=`|\.\s|$)", re.DOTALL)


def list_string_literals(node):
    """Yield the strings under `node`, other than docstrings. An f-string is one string, with {} for each field."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from list_string_literals(child)


def find_flags(tree):
    """Return the flags in the strings of `tree` that are not part of a whole shell command."""
    texts = (SHELL_COMMAND_PATTERN.sub("", text) for text in list_string_literals(tree))
    return {flag for text in texts for flag in FLAG_PATTERN.findall(text)} & FLAGS


def test_library_modules_name_no_flags():
    flags_by_module = {name: find_flags(tree) for name, tree in parse_modules().items() if not name.startswith("cli/")}
    assert {name: flags for name, flags in flags_by_module.items() if flags} == ALLOWED_FLAGS


@pytest.mark.parametrize(
    ("source", "expected_flags"),
    [
        ('raise Error(f"{path} has no unit; give --time-unit")', {"--time-unit"}),
        ('warn("run `cloning cache --clear`, or add --resume")', {"--resume"}),
        ('warn(f"Run: cloning trim {path} --drop 1-20")', set()),
        ('css = "--human: #5aa5f0; color: var(--human)"', set()),
    ],
)
def test_find_flags_ignores_shell_commands_and_css(source, expected_flags):
    assert find_flags(ast.parse(source)) == expected_flags
