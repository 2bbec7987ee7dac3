"""The commands that show how a model drives: `evaluate` and `video`."""

import argparse
from pathlib import Path

import cloning
from cloning.arguments import FrameRate, reject_unused_arguments
from cloning.cli.command import Command
from cloning.cli.options.common import add_json_option, add_report_option, select_arguments
from cloning.cli.options.models import (
    add_model_options,
    add_submission_options,
    get_model_arguments,
    get_submission_arguments,
    open_optional_model,
)
from cloning.cli.options.recordings import (
    RECORDING_HELP,
    add_recording_list_option,
    add_recording_options,
    get_recording_arguments,
    read_recordings,
    reject_recording_options,
)
from cloning.cli.options.simulator import add_simulator_options, get_simulator_arguments
from cloning.cli.values import expand_wildcards, make_value_parser
from cloning.results import Result


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a model, or a directory or archive of submissions")
    add_recording_list_option(parser, "--data", RECORDING_HELP)
    parser.add_argument(
        "--strict", action="store_true", help="in replay, also count interventions where the human driver swerves"
    )
    parser.add_argument("--all-columns", action="store_true", help="print every metric, not only the main ones")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write the table as CSV")
    add_json_option(parser)
    add_report_option(parser)
    add_simulator_options(parser, allow_multiple_tracks=True)
    parser.add_argument(
        "--weather",
        action="append",
        choices=["clear", "dusk", "fog", "dusk+fog"],
        help="drive each track in this weather; may be repeated",
    )
    add_recording_options(parser)
    add_model_options(parser)
    add_submission_options(parser)
    parser.epilog = "Exit status: 0 on success, 1 if a model left the track or could not be run, 2 for invalid input."


def _run_evaluate(args: argparse.Namespace) -> Result:
    if not args.data:
        reject_recording_options(args)
    if args.json:
        reject_unused_arguments("JSON output always has every metric", all_columns=args.all_columns)
    model_paths = [path for pattern in args.models for path in expand_wildcards(pattern)]
    arguments = (
        select_arguments(args, "strict", "csv", "report", "weather", "all_columns")
        | get_simulator_arguments(args)
        | get_model_arguments(args)
        | get_submission_arguments(args)
    )
    unique_sources = dict.fromkeys(args.data)
    return cloning.evaluate(model_paths, read_recordings(args, unique_sources), pictures=False, **arguments)


def _add_video_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help="a recording, a directory of frames, or a simulator track"
    )
    parser.add_argument("--model", metavar="M", help="also draw this model's steering; on a track, the model drives")
    parser.add_argument("--replay", action="store_true", help="let the model drive the recording, in closed loop")
    parser.add_argument("--saliency", action="store_true", help="overlay the model's saliency map (VisualBackProp)")
    parser.add_argument(
        "--fps", type=make_value_parser(FrameRate), metavar="N", help="frames per second (default: real time)"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="the video to write (default SOURCE.mp4)")
    add_json_option(parser)
    add_simulator_options(parser)
    add_recording_options(parser)
    add_model_options(parser)


def _run_video(args: argparse.Namespace) -> Result:
    return cloning.video(
        args.source,
        args.out,
        model=open_optional_model(args, args.model, "--model"),
        **select_arguments(args, "replay", "saliency", "fps"),
        **get_simulator_arguments(args),
        **get_recording_arguments(args),
    )


EVALUATE = Command(
    "evaluate", "evaluate models in closed loop, by replay or simulated laps", _add_evaluate_arguments, _run_evaluate
)
VIDEO = Command("video", "make an MP4 of a recording, a replay or a simulated lap", _add_video_arguments, _run_video)
