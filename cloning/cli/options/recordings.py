"""Options that name recordings and describe their units and camera."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args

import cloning
from cloning.arguments import Interval, LoggedSteering, SpeedUnit, TimeUnit, reject_unused_arguments
from cloning.cli.options.common import select_arguments
from cloning.cli.values import expand_wildcards, make_value_parser

if TYPE_CHECKING:
    from cloning.recordings.recording import Recording

RECORDING_HELP = "a directory, a log, a zip or tar archive, or a name under data/ ('udacity' is downloaded)"


class _CameraOption(NamedTuple):
    flag: str
    annotation: object
    metavar: str
    help_text: str


_UNIT_PARAMETERS = ("steering_scale", "steering_centre", "speed_unit", "time_unit")
# Keyed by the field of `CameraSetup` that each option sets.
_CAMERA_OPTIONS = {
    "field_of_view_deg": _CameraOption(
        "--camera-fov", Annotated[float, Interval(5, 170)], "DEG", "horizontal field of view"
    ),
    "height_m": _CameraOption("--camera-height", Annotated[float, Interval(0.01, 10)], "M", "height above the road"),
    "pitch_deg": _CameraOption("--camera-pitch", Annotated[float, Interval(-45, 80)], "DEG", "downward pitch"),
    "ahead_of_axle_m": _CameraOption(
        "--camera-ahead", Annotated[float, Interval(0, 10)], "M", "distance ahead of the rear axle"
    ),
    "side_m": _CameraOption("--camera-side", Annotated[float, Interval(0.01, 5)], "M", "distance to each side camera"),
    "bonnet_row": _CameraOption(
        "--bonnet-row", Annotated[int, Interval(1)], "ROW", "first image row that shows the car's hood"
    ),
}


def add_recording_list_option(
    parser: argparse.ArgumentParser, flag: str, help_text: str, required: bool = False
) -> None:
    """Add a repeatable option whose values are recordings or wildcard patterns."""
    parser.add_argument(
        flag,
        action="extend",
        type=expand_wildcards,
        default=[],
        required=required,
        metavar="D",
        help=f"{help_text}; may be repeated",
    )


def add_recording_options(parser: argparse.ArgumentParser, include_camera: bool = True) -> None:
    """Add the options that correspond to the keywords of `read_recording`."""
    group = parser.add_argument_group(
        "recordings that are not from Udacity's simulator",
        "Camera parameters that you do not set are estimated from the frames." if include_camera else None,
    )
    parse_steering = make_value_parser(LoggedSteering)
    group.add_argument(
        "--steering-scale",
        type=parse_steering,
        metavar="X",
        help="logged value at full right lock, such as 25 for degrees; negative if left is positive",
    )
    group.add_argument("--steering-centre", type=parse_steering, metavar="X", help="logged value for straight ahead")
    group.add_argument(
        "--speed-unit",
        metavar="UNIT",
        choices=get_args(SpeedUnit),
        help="unit of a speed column whose header has none: %(choices)s",
    )
    group.add_argument(
        "--time-unit",
        metavar="UNIT",
        choices=get_args(TimeUnit),
        help="unit of a time column, if it cannot be inferred: %(choices)s",
    )
    if not include_camera:
        return
    for field_name, option in _CAMERA_OPTIONS.items():
        parse_value = make_value_parser(option.annotation)
        group.add_argument(
            option.flag, dest=field_name, type=parse_value, metavar=option.metavar, help=option.help_text
        )


def get_recording_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `read_recording`."""
    from cloning.recordings.camera import CameraSetup

    arguments = select_arguments(args, *_UNIT_PARAMETERS)
    camera_fields = select_arguments(args, *_CAMERA_OPTIONS)
    if camera_fields:
        arguments["camera"] = CameraSetup(**camera_fields)
    return arguments


def read_recordings(args: argparse.Namespace, sources: Iterable[str]) -> "list[Recording]":
    """Read each of `sources` with the unit and camera options in `args`."""
    return [cloning.read_recording(source, **get_recording_arguments(args)) for source in sources]


def reject_recording_options(args: argparse.Namespace) -> None:
    """Raise `UnusedArgumentError` if a unit or camera option is set. Call it when there is no recording."""
    reject_unused_arguments(
        "it applies to recordings, and --data is not set", **select_arguments(args, *_UNIT_PARAMETERS, *_CAMERA_OPTIONS)
    )
