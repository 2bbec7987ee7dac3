"""The subcommands of `cloning signs`."""

import argparse
from pathlib import Path

import cloning
from cloning.arguments import PositiveInt
from cloning.cli.command import Command, TextResult
from cloning.cli.options.common import (
    add_feature_map_options,
    add_json_option,
    add_report_option,
    add_run_options,
    add_search_options,
    add_seed_option,
    get_run_arguments,
    get_search_arguments,
    select_arguments,
)
from cloning.cli.options.recipes import add_recipe_options, get_recipe_arguments
from cloning.cli.values import expand_wildcards, make_value_parser
from cloning.errors import CloningError
from cloning.results import Result
from cloning.signs.recipe import AUGMENTATION_FIELDS, COLOR_MODES, NETWORKS, RECIPES
from cloning.training.settings import reject_inactive_overrides

SUMMARY = "detect and classify traffic signs"
EXAMPLES = """examples:
  cloning signs predict photo.jpg                        uses the shipped models
  cloning signs predict clip.mp4 --out boxes.mp4         lists each sign once, with its times
  cloning signs explore --data gtsrb --report data.html  downloads GTSRB if it is absent
  cloning signs train --data gtsrb --out signs.h5
  cloning signs evaluate --data gtsrb --model signs.h5"""

_CROPS_HELP = "a directory for each class, GTSRB in any common layout (`gtsrb` downloads it), pickles, .npz"
_SCENES_HELP = "scenes with bounding boxes (gt.txt, YOLO labels or data.yaml)"


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="FILE", help="images, directories of images, or videos")
    _add_model_options(parser)
    add_json_option(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write the video with its boxes drawn, as an MP4")
    parser.add_argument(
        "--picture", type=Path, metavar="FILE", help="also plot the predictions, with probability bars, as a PNG"
    )
    add_report_option(parser)
    parser.add_argument("--data", metavar="D", help="show an example of each predicted class from this data set")


def _run_predict(args: argparse.Namespace) -> Result:
    if args.data and not (args.picture or args.report):
        raise CloningError("--data adds examples to a plot or a report; add --picture FILE.png or --report FILE.html")
    paths = [path for pattern in args.images for path in expand_wildcards(pattern)]
    return cloning.signs.predict(paths, **select_arguments(args, "model", "finder", "data", "out", "picture", "report"))


def _add_explore_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_option(parser)
    add_json_option(parser)
    add_report_option(parser)
    _add_sign_recipe_options(parser)


def _run_explore(args: argparse.Namespace) -> Result:
    recipe_arguments = get_recipe_arguments(args, colour=args.colour)
    if args.report:
        return cloning.signs.explore(args.data, report=args.report, **recipe_arguments)
    reason = "it changes the images in a report, and --report is not set"
    reject_inactive_overrides(recipe_arguments, dict.fromkeys(AUGMENTATION_FIELDS, reason))
    result = cloning.signs.explore(args.data, **recipe_arguments)
    hint = "To see the signs and their augmentation, add: --report signs-data.html"
    return TextResult(result.as_dict(), f"{result}\n\n{hint}")


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_option(parser)
    add_run_options(parser, "signs.h5")
    _add_base_model_option(parser, "the shipped classifier, for a small data set")
    _add_sign_recipe_options(parser)
    _add_backgrounds_option(parser)


def _run_train(args: argparse.Namespace) -> Result:
    return cloning.signs.train(
        args.data,
        **select_arguments(args, "start_from", "backgrounds"),
        **get_run_arguments(args),
        **get_recipe_arguments(args, colour=args.colour),
    )


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_option(parser, f"{_CROPS_HELP}, or {_SCENES_HELP}")
    _add_model_options(parser)
    add_json_option(parser)
    add_report_option(parser)


def _run_evaluate(args: argparse.Namespace) -> Result:
    return cloning.signs.evaluate(args.data, args.model, finder=args.finder, report=args.report)


def _add_features_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE", help="an image that contains a sign")
    add_feature_map_options(parser)
    _add_model_options(parser)


def _run_features(args: argparse.Namespace) -> Result:
    return cloning.signs.features(args.image, args.model, args.out, finder=args.finder, layer=args.layer)


def _add_search_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_option(parser)
    add_search_options(parser)
    _add_sign_recipe_options(parser)
    _add_backgrounds_option(parser)


def _run_search(args: argparse.Namespace) -> Result:
    return cloning.signs.search(
        args.data,
        **select_arguments(args, "backgrounds"),
        **get_search_arguments(args),
        **get_recipe_arguments(args, colour=args.colour),
    )


def _add_train_detector_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        action="append",
        metavar="D",
        help=f"{_SCENES_HELP}, or GTSRB to synthesize scenes from; may be repeated",
    )
    add_run_options(parser, "sign-finder.h5")
    _add_base_model_option(parser, "the shipped detector, unless the data includes GTSRB")
    _add_backgrounds_option(parser)
    parser.add_argument(
        "--samples", type=make_value_parser(PositiveInt), metavar="N", help="number of scene patches, over all epochs"
    )
    add_seed_option(parser)


def _run_train_detector(args: argparse.Namespace) -> Result:
    arguments = select_arguments(args, "start_from", "samples", "seed", "backgrounds")
    return cloning.signs.train_finder(args.data, **get_run_arguments(args), **arguments)


def _add_data_option(parser: argparse.ArgumentParser, help_text: str = _CROPS_HELP) -> None:
    parser.add_argument("--data", required=True, metavar="D", help=help_text)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="FILE", help="a sign classifier (default: the shipped one)")
    parser.add_argument("--finder", type=Path, metavar="FILE", help="a sign detector (default: the shipped one)")


def _add_base_model_option(parser: argparse.ArgumentParser, default_text: str) -> None:
    parser.add_argument(
        "--from", dest="start_from", metavar="MODEL", help=f"fine-tune this model (default: {default_text})"
    )


def _add_backgrounds_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backgrounds",
        action="append",
        type=Path,
        metavar="DIR",
        help="photographs without signs, or scenes with boxes, as a source of negative examples; may be repeated",
    )


def _add_sign_recipe_options(parser: argparse.ArgumentParser) -> None:
    add_recipe_options(parser, RECIPES, NETWORKS)
    parser.add_argument("--colour", choices=COLOR_MODES, help="the colour preprocessing (default: the recipe's)")


COMMANDS = (
    Command("predict", "detect and classify the signs in images or videos", _add_predict_arguments, _run_predict),
    Command(
        "explore",
        "describe a data set, and show its signs and their augmentation",
        _add_explore_arguments,
        _run_explore,
    ),
    Command("train", "train a classifier", _add_train_arguments, _run_train),
    Command(
        "evaluate",
        "evaluate a classifier on cropped signs, or on scenes with boxes",
        _add_evaluate_arguments,
        _run_evaluate,
    ),
    Command("features", "plot a convolution layer's feature maps", _add_features_arguments, _run_features),
    Command("search", "tune recipe settings on the validation set", _add_search_arguments, _run_search),
    Command("train-finder", "train the sign detector", _add_train_detector_arguments, _run_train_detector),
)
