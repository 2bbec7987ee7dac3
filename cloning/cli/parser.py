"""The argument parser for `cloning` and all its subcommands."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, override

from cloning import __version__
from cloning.cli.command import Command
from cloning.cli.commands import COMMANDS, signs

EXIT_INVALID_INPUT = 2


class _StoreOnceAction(argparse.Action):
    """A store action that rejects a second, different value. The default action silently keeps the last one."""

    has_value = False

    @override
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if self.has_value and values != getattr(namespace, self.dest):
            raise argparse.ArgumentError(self, "it is given twice, and takes one value")
        self.has_value = True
        setattr(namespace, self.dest, values)


class CommandParser(argparse.ArgumentParser):
    """A parser that reports errors in one line. Its actions hold state, so it parses one command line only."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnceAction)
        self.subparsers: list[CommandParser] = []
        self._has_command_arguments = False
        # A subparser's defaults replace its parent's, so these end up describing the innermost command.
        self.set_defaults(command=None, parser=self)

    @override
    def error(self, message: str) -> NoReturn:
        """Exit with `message` but not the usage text, which would obscure it."""
        print_error(f"{message}; see `{self.prog} --help`")
        sys.exit(EXIT_INVALID_INPUT)

    @override
    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        self._add_command_arguments()
        return super().parse_known_args(*args, **kwargs)

    def walk_parsers(self) -> Iterator["CommandParser"]:
        """Yield this parser and the parsers of all its subcommands, depth first."""
        self._add_command_arguments()
        yield self
        for subparser in self.subparsers:
            yield from subparser.walk_parsers()

    def _add_command_arguments(self) -> None:
        """Add the command's arguments on first use, so that `--help` does not build every command's."""
        command = self.get_default("command")
        if command and not self._has_command_arguments:
            self._has_command_arguments = True
            command.add_arguments(self)


def build_parser(program: str | None = None) -> CommandParser:
    """Build the parser. `program` replaces the command's name in usage lines, for scripts such as drive.py."""
    parser = CommandParser(prog="cloning", description="Behavioural cloning for Udacity's simulator.")
    parser.add_argument("--version", action="version", version=f"cloning {__version__}")
    command_group = _add_commands(parser, COMMANDS, program)
    signs_parser = command_group.add_parser(
        "signs",
        help=signs.SUMMARY,
        description=signs.SUMMARY,
        epilog=signs.EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.subparsers.append(signs_parser)
    _add_commands(signs_parser, signs.COMMANDS)
    return parser


def print_error(message: str) -> None:
    """Print `message` to stderr with the prefix that all errors share."""
    print(f"error: {message}", file=sys.stderr)


def _add_commands(
    parser: CommandParser, commands: Sequence[Command], program: str | None = None
) -> "argparse._SubParsersAction[CommandParser]":
    command_group = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in commands:
        subparser = command_group.add_parser(
            command.name, prog=program, help=command.summary, description=command.summary
        )
        subparser.set_defaults(command=command)
        parser.subparsers.append(subparser)
    return command_group
