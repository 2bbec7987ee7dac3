"""The commands that work on one recording: `inspect` and `trim`."""

import argparse

import cloning
from cloning.arguments import reject_unused_arguments
from cloning.cli.command import Command
from cloning.cli.options.common import add_json_option, add_report_option, select_arguments
from cloning.cli.options.recordings import RECORDING_HELP, add_recording_options, get_recording_arguments
from cloning.results import Result
from cloning.steering.recipe import RECIPES


def _add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", metavar="D", help=RECORDING_HELP)
    add_json_option(parser)
    add_report_option(parser)
    parser.add_argument(
        "--recipe", metavar="NAME", help=f"the recipe whose samples the report shows: {', '.join(RECIPES)} or a file"
    )
    add_recording_options(parser)


def _run_inspect(args: argparse.Namespace) -> Result:
    if not args.report:
        reject_unused_arguments("it selects the samples in a report, and --report is not set", recipe=args.recipe)
    recording = cloning.read_recording(args.recording, **get_recording_arguments(args))
    return cloning.inspect(recording, **select_arguments(args, "recipe", "report"))


def _add_trim_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", metavar="D", help=RECORDING_HELP)
    parser.add_argument(
        "--drop",
        action="extend",
        nargs="+",
        metavar="SPAN",
        help="rows as 1401-1700, times as 2:20-2:50 or 140s-170s, or suspect for every anomaly that inspect reports",
    )
    parser.add_argument("--undo", action="store_true", help="restore the rows of the last trim")
    add_json_option(parser)
    add_recording_options(parser, include_camera=False)
    parser.epilog = "With neither --drop nor --undo, it lists the trimmed rows."


def _run_trim(args: argparse.Namespace) -> Result:
    return cloning.trim(args.recording, args.drop, undo=args.undo, **get_recording_arguments(args))


INSPECT = Command("inspect", "describe a recording and give advice on it", _add_inspect_arguments, _run_inspect)
TRIM = Command(
    "trim", "exclude rows of a recording, without modifying its log or images", _add_trim_arguments, _run_trim
)
