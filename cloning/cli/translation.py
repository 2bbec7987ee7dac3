"""Translation of the Python parameters in library messages to command-line flags.

Library code writes `steering_scale=25`, `resume=True` or `epochs=3` in backticks. A command shows these as
--steering-scale 25, --resume and --set epochs=3. The flags come from the parsers, where `dest` is the parameter's name.
"""

import argparse
import ast
import os
import re
import shlex
from collections.abc import Iterable

from cloning.results import MESSAGE_KEYS

# Parameters that share a flag with another parameter, or that several flags make up.
_DESTS_BY_PARAMETER = {"recordings": "data", "folder": "out", "camera": "field_of_view_deg"}

_BACKTICKED_TEXT = re.compile(r"`[^`\n]+`")
# A reference stands between words, unlike backticks inside a path. After "line N: " comes a quotation of user code.
_REFERENCE = re.compile(
    r"""(?P<line_prefix>\bline\ \d+:\ )?(?<![^\s(])
    `(?P<name>[a-z][a-z0-9_]*)(?:\[(?P<key>[^`\n]+?)\])?(?:=(?P<value>[^`\n]+))?`
    (?=[.,;:)]*(?:\s|$))""",
    re.VERBOSE,
)
_CONSTRUCTOR_CALL = re.compile(r"[A-Z]\w*\((?P<arguments>.*)\)")
_NO_VALUE = object()


class FlagTranslator:
    """Rewrites parameter references for the command that `parser` defines.

    Advice can refer to another command, as when `inspect` suggests `start_from`, so `other_parsers` are searched next.
    """

    def __init__(self, parser: argparse.ArgumentParser, other_parsers: Iterable[argparse.ArgumentParser] = ()) -> None:
        self._parser = parser
        self._other_parsers = list(other_parsers)
        self._protected_texts: set[str] = set()

    def protect_user_text(self, value: object) -> None:
        """Exclude from translation any backticked text in `value`: a command line, or a result's JSON data."""
        if isinstance(value, str | os.PathLike):
            self._protected_texts.update(_BACKTICKED_TEXT.findall(str(value)))
        elif isinstance(value, dict):
            self.protect_user_text([item for key, item in value.items() if key not in MESSAGE_KEYS])
        elif isinstance(value, list | tuple):
            for item in value:
                self.protect_user_text(item)

    def translate_message(self, message: str) -> str:
        """Replace each parameter reference in `message` with its flag. Other text is unchanged."""
        return _REFERENCE.sub(self._translate_match, message)

    def _translate_match(self, match: re.Match[str]) -> str:
        if match["line_prefix"] or match[0] in self._protected_texts:
            return match[0]
        flags = self._translate_reference(match["name"], match["key"], match["value"])
        return _escape_unprintable(flags) if flags else match[0]

    def _translate_reference(self, name: str, key_source: str | None, value_source: str | None) -> str | None:
        """Return the flags for `name[key]=value`, or None if no command has that parameter."""
        constructor_call = _CONSTRUCTOR_CALL.fullmatch(value_source or "")
        if constructor_call:
            return self._translate_keywords(constructor_call["arguments"]) or self._translate_reference(
                name, None, None
            )
        keys = [] if key_source is None else [_parse_literal(key_source)]
        value = _NO_VALUE if value_source is None else _parse_literal(value_source)
        parsers = [self._parser]
        if "_" in name or value_source is not None:  # a plain word, such as `model`, may not be a parameter at all
            parsers += self._other_parsers
        for parser in parsers:
            flags = _format_option(parser, name, keys, value) or _format_recipe_field(parser, name, value)
            if flags:
                return flags
        return None

    def _translate_keywords(self, arguments_source: str) -> str:
        """Return the flags for a constructor's keyword arguments, such as those of `CameraSetup`."""
        keywords = re.findall(r"(\w+)=([^,]+)", arguments_source)
        flags = (self._translate_reference(name, None, value_source) for name, value_source in keywords)
        return " ".join(filter(None, flags))


def _parse_literal(source: str) -> object:
    """Return the value of a Python literal, or `source` itself if it is a placeholder such as N."""
    try:
        return ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return source


def _escape_unprintable(text: str) -> str:
    """Restore the escapes that `_parse_literal` decoded, so that a submission's name cannot control the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _format_option(parser: argparse.ArgumentParser, name: str, keys: list[object], value: object) -> str | None:
    """Return the arguments with which `parser` sets the parameter `name` to `value`, or None if it has none."""
    dest = _DESTS_BY_PARAMETER.get(name, name)
    for action in parser._actions:  # argparse has no public accessor
        if action.dest != dest or (keys and action.nargs != 2):
            continue
        if not action.option_strings:
            if value is _NO_VALUE and isinstance(action.metavar, str):
                return action.metavar
        elif action.nargs != 0:
            return _format_flag(action, keys, value)
        elif action.const is (True if value is _NO_VALUE else value):
            return action.option_strings[0]
    return None


def _format_flag(action: argparse.Action, keys: list[object], value: object) -> str | None:
    """Return the flag and its quoted arguments, repeated for each item of a list or dict."""
    if value is None or isinstance(value, bool):  # such as `report=False`, which no flag expresses
        return None
    prefix = [action.option_strings[0], *map(str, keys)]
    if value is _NO_VALUE or value is Ellipsis:
        return shlex.join(prefix)
    if isinstance(value, dict):
        arguments = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, list | tuple) and action.dest == "frame_shape":
        arguments = ["x".join(map(str, reversed(value)))]
    elif isinstance(value, list | tuple):
        arguments = list(map(str, value))
    else:
        arguments = [str(value)]
    return " ".join(shlex.join([*prefix, argument]) for argument in arguments)


def _format_recipe_field(parser: argparse.ArgumentParser, name: str, value: object) -> str | None:
    """Return `--set name=value`, or just `name` if there is no value. Return None if `name` is not a recipe field."""
    recipe = parser.get_default("default_recipe")
    if recipe is None or name not in recipe.to_dict():
        return None
    if value is _NO_VALUE:
        return name
    value_text = str(value).lower() if isinstance(value, bool) else str(value)
    return shlex.join(["--set", f"{name}={value_text}"])
