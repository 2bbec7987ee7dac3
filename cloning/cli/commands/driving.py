"""The commands that run a drive server or a simulator: `drive`, `record` and `simulate`."""

import argparse
import gc
import itertools
from pathlib import Path
from typing import Annotated

import cloning
from cloning.arguments import Auto, Interval, Port, TimeoutSeconds
from cloning.cli.command import Command, TextResult
from cloning.cli.options.common import add_json_option, add_seed_option, select_arguments
from cloning.cli.options.models import add_model_options, get_model_arguments
from cloning.cli.options.simulator import MAX_SPEED_MPH, add_simulator_options, get_simulator_arguments
from cloning.cli.values import make_value_parser
from cloning.files.paths import SHIPPED_MODEL_NAMES
from cloning.results import Result


def _add_drive_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help=f"a steering model; {SHIPPED_MODEL_NAMES['steering']} is the shipped model if no such file exists",
    )
    parser.add_argument(
        "image_folder", nargs="?", type=Path, metavar="IMAGE_DIR", help="save the frames here, with a driving_log.csv"
    )
    parser.add_argument(
        "--speed",
        dest="speed_mph",
        type=make_value_parser(Auto | Annotated[float, Interval(0, MAX_SPEED_MPH)]),
        default=15.0,
        metavar="MPH",
        help=f"target speed, up to {MAX_SPEED_MPH}, or auto to let the model choose (default 15)",
    )
    parser.add_argument(
        "--sim", choices=["udacity", "donkey"], default="udacity", help="the simulator (default udacity)"
    )
    parser.add_argument("--scene", metavar="NAME", help="the Donkey simulator's track (default: the current scene)")
    parser.add_argument(
        "--sim-address", metavar="HOST[:PORT]", help="the Donkey simulator's address (default 127.0.0.1:9091)"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="address to listen on (default 127.0.0.1: this machine only)"
    )
    parser.add_argument(
        "--port", type=make_value_parser(Port), default=4567, help="port to listen on (default 4567, which Unity needs)"
    )
    parser.add_argument(
        "--server",
        choices=["threading", "eventlet"],
        default="threading",
        help="the HTTP server (default threading); eventlet, which the course uses, is deprecated",
    )
    add_model_options(parser)


def _run_drive(args: argparse.Namespace) -> None:
    arguments = select_arguments(
        args, "image_folder", "speed_mph", "sim", "scene", "sim_address", "host", "port", "server"
    )
    with cloning.drive(args.model, wait=False, **arguments, **get_model_arguments(args)) as bridge:
        gc.freeze()  # a full collection would traverse every imported module, and occasionally delay a reply
        bridge.wait()


def _add_record_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="a directory that has no recording yet (default with --human: a new one in data/)",
    )
    parser.add_argument("--human", action="store_true", help="steer manually, in a browser, until Ctrl-C")
    parser.add_argument("--host", help="with --human, the address to listen on (default 127.0.0.1)")
    parser.add_argument(
        "--port", type=make_value_parser(Port), metavar="P", help="with --human, the port to listen on (default 4567)"
    )
    parser.add_argument("--keyboard", action="store_true", help="steer in short pulses, as with arrow keys")
    parser.add_argument(
        "--recoveries", action="store_true", help="about every 70 m, record a recovery from the edge of the road"
    )
    parser.add_argument(
        "--swerves", action="store_true", help="like --recoveries, and record the drift to the edge too"
    )
    add_seed_option(parser, default=None)
    add_json_option(parser)
    add_simulator_options(
        parser,
        default_track="lake",
        default_speed_text="20, or 15 with --human; auto on switchbacks",
        include_delay=False,
    )


def _run_record(args: argparse.Namespace) -> Result:
    if not (args.out or args.human):
        args.parser.error("the following arguments are required: --out")
    output_directory = args.out or _find_unused_directory(args.track)
    arguments = select_arguments(args, "human", "keyboard", "recoveries", "swerves", "seed", "host", "port")
    row_count = cloning.record(folder=output_directory, **arguments, **get_simulator_arguments(args))
    if row_count:
        text = f"Saved {row_count:,} rows of {args.track} in {output_directory}."
    else:
        text = "Nothing was driven, so nothing is saved."
    return TextResult({"out": output_directory, "track": args.track, "rows": row_count}, text)


def _find_unused_directory(track_name: str) -> Path:
    """Return the first of data/TRACK-1, data/TRACK-2 and so on that does not exist."""
    prefix = track_name.replace(":", "-")
    candidates = (Path("data", f"{prefix}-{number}") for number in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _add_simulate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="the drive script's host (default: this machine)")
    parser.add_argument(
        "--port", type=make_value_parser(Port), metavar="P", help="the drive script's port (default 4567)"
    )
    parser.add_argument(
        "--lockstep", action="store_true", help="advance one step for each reply (default: run in real time)"
    )
    parser.add_argument(
        "--culture", default="en-US", help="the .NET culture in which Unity formats and parses numbers, such as de-DE"
    )
    parser.add_argument(
        "--wait",
        dest="patience_s",
        type=make_value_parser(TimeoutSeconds),
        default=20,
        metavar="S",
        help="timeout for connecting and for each reply, in seconds (default 20)",
    )
    add_json_option(parser)
    add_simulator_options(parser, default_track="lake", default_speed_text=None)


def _run_simulate(args: argparse.Namespace) -> Result:
    arguments = select_arguments(args, "host", "port", "lockstep", "culture", "patience_s")
    return cloning.simulate(**arguments, **get_simulator_arguments(args))


DRIVE = Command(
    "drive", "steer Udacity's simulator or the Donkey simulator with a model", _add_drive_arguments, _run_drive
)
RECORD = Command(
    "record", "record laps of the built-in simulator, driven by an expert or by you", _add_record_arguments, _run_record
)
SIMULATE = Command(
    "simulate",
    "test any drive script with the built-in simulator in place of Unity",
    _add_simulate_arguments,
    _run_simulate,
)
