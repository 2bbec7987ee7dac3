"""Options for the track, vehicle and driving conditions of the built-in simulator."""

import argparse
from typing import Annotated, Any, get_args

from cloning.arguments import Auto, DelayMs, Interval, Lane, LapCount
from cloning.cli.options.common import select_arguments
from cloning.cli.values import make_value_parser

TRACK_HELP = "lake, hills, switchbacks or random:SEED"
# The top speed of Unity's car. The Python API has no such limit, because it also accepts a custom `Vehicle`.
MAX_SPEED_MPH = 30


def add_simulator_options(
    parser: argparse.ArgumentParser,
    *,
    default_track: str | None = None,
    default_speed_text: str | None = "15",
    include_delay: bool = True,
    allow_multiple_tracks: bool = False,
) -> None:
    """Add the simulator's options. `default_speed_text` goes in the help of --speed; None omits that option."""
    group = parser.add_argument_group("built-in simulator")
    if allow_multiple_tracks:
        group.add_argument("--track", action="append", default=[], metavar="T", help=f"{TRACK_HELP}; may be repeated")
    else:
        help_text = f"{TRACK_HELP} (default {default_track})" if default_track else TRACK_HELP
        group.add_argument("--track", default=default_track, metavar="T", help=help_text)
    group.add_argument("--laps", type=make_value_parser(LapCount), metavar="N", help="number of laps (default 1)")
    group.add_argument("--lane", choices=get_args(Lane), help="the lane to keep to (default: the middle of the road)")
    group.add_argument(
        "--car",
        dest="vehicle",
        choices=["unity", "model"],
        help="Unity's car, or a model car with a fisheye lens (default: the vehicle saved in the model, else unity)",
    )
    if default_speed_text:
        group.add_argument(
            "--speed",
            dest="speed_mph",
            type=make_value_parser(Auto | Annotated[float, Interval(1, MAX_SPEED_MPH)]),
            metavar="MPH",
            help=f"target speed, or auto to let the driver choose (default {default_speed_text})",
        )
    if include_delay:
        group.add_argument(
            "--delay",
            dest="delay_ms",
            type=make_value_parser(DelayMs),
            metavar="MS",
            help="latency before a steering command takes effect (default 0)",
        )
    group.add_argument("--dusk", action="store_true", help="drive in dim, red light")
    group.add_argument("--fog", action="store_true", help="drive in fog")


def get_simulator_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the simulator's options as keyword arguments, with --car converted to a `Vehicle`."""
    from cloning.driving.vehicle import VEHICLES

    arguments = select_arguments(args, "track", "laps", "lane", "speed_mph", "delay_ms", "dusk", "fog")
    if args.vehicle:
        arguments["vehicle"] = VEHICLES[args.vehicle]
    return arguments
