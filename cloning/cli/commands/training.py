"""The commands that train steering models: `demo`, `train` and `search`."""

import argparse
from pathlib import Path

import cloning
from cloning.cli.command import Command
from cloning.cli.options.common import (
    add_json_option,
    add_run_options,
    add_search_options,
    add_seed_option,
    get_run_arguments,
    get_search_arguments,
    select_arguments,
)
from cloning.cli.options.models import add_model_options, open_optional_model
from cloning.cli.options.recipes import add_recipe_options, get_recipe_arguments
from cloning.cli.options.recordings import (
    RECORDING_HELP,
    add_recording_list_option,
    add_recording_options,
    read_recordings,
)
from cloning.cli.options.simulator import TRACK_HELP
from cloning.cli.values import make_field_parser
from cloning.results import Result
from cloning.steering.recipe import NETWORKS, RECIPES

# Boolean recipe fields that have a --NAME and a --no-NAME flag.
_BOOLEAN_FIELD_HELP = {
    "brightness": "random brightness augmentation",
    "shadows": "random shadow augmentation",
    "colour_layer": "a learned 1x1 colour layer",
}


def _add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--track", default="lake", metavar="T", help=f"{TRACK_HELP} (default lake)")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("cloning-demo"),
        metavar="DIR",
        help="each run writes to a new subdirectory of this one (default cloning-demo)",
    )
    add_seed_option(parser)
    add_json_option(parser)


def _run_demo(args: argparse.Namespace) -> Result:
    return cloning.demo(args.track, args.out, seed=args.seed)


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_options(parser)
    add_run_options(parser, "model.h5")
    parser.add_argument("--from", dest="start_from", metavar="MODEL", help="fine-tune this model")
    parser.add_argument(
        "--keep-suspect",
        dest="drop_suspect",
        action="store_const",
        const=False,
        help="also train on the crashes and other anomalies that inspect reports",
    )
    add_recipe_options(parser, RECIPES, NETWORKS)
    parser.add_argument(
        "--crop",
        nargs=2,
        type=make_field_parser(RECIPES["default"], "crop_top"),  # `crop_bottom` has the same range
        metavar=("TOP", "BOTTOM"),
        help="number of image rows to crop (default: the sky and the hood)",
    )
    for field_name, help_text in _BOOLEAN_FIELD_HELP.items():
        flag_name = field_name.replace("_", "-")
        group = parser.add_mutually_exclusive_group()
        group.add_argument(f"--{flag_name}", dest=field_name, action="store_const", const=True, help=help_text)
        group.add_argument(f"--no-{flag_name}", dest=field_name, action="store_const", const=False, help="disable it")
    add_recording_options(parser)
    add_model_options(parser)


def _run_train(args: argparse.Namespace) -> Result:
    crop_top, crop_bottom = args.crop or (None, None)
    boolean_overrides = select_arguments(args, *_BOOLEAN_FIELD_HELP, "drop_suspect")
    recipe_arguments = get_recipe_arguments(args, crop_top=crop_top, crop_bottom=crop_bottom, **boolean_overrides)
    base_model = open_optional_model(args, args.start_from, "--from")
    return cloning.train(
        read_recordings(args, args.data),
        validation=read_recordings(args, args.validation),
        start_from=base_model,
        **get_run_arguments(args),
        **recipe_arguments,
    )


def _add_search_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_options(parser)
    add_search_options(parser)
    add_recipe_options(parser, RECIPES, NETWORKS)
    add_recording_options(parser)


def _run_search(args: argparse.Namespace) -> Result:
    recipe_arguments = get_recipe_arguments(args)
    return cloning.search(
        read_recordings(args, args.data),
        validation=read_recordings(args, args.validation),
        **get_search_arguments(args),
        **recipe_arguments,
    )


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    add_recording_list_option(parser, "--data", RECORDING_HELP, required=True)
    add_recording_list_option(parser, "--validation", "a separate recording to use as the validation set")


DEMO = Command("demo", "record, train and drive a lap in the built-in simulator", _add_demo_arguments, _run_demo)
TRAIN = Command("train", "train a steering model on recordings", _add_train_arguments, _run_train)
SEARCH = Command("search", "tune recipe settings by closed-loop evaluation", _add_search_arguments, _run_search)
