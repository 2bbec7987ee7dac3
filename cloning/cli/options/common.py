"""Options for output files, random seeds, training runs, searches and feature maps."""

import argparse
from pathlib import Path
from typing import Any

from cloning.arguments import PositiveInt, Seed, drop_none_values
from cloning.cli.values import make_value_parser


def select_arguments(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the options in `names` as keyword arguments, omitting those that are None or that the command lacks."""
    return drop_none_values(**{name: getattr(args, name, None) for name in names})


def add_seed_option(parser: argparse.ArgumentParser, default: int | None = 0) -> None:
    """Add --seed. With `default=None`, the callee can tell whether the user set it."""
    parser.add_argument(
        "--seed", type=make_value_parser(Seed), default=default, metavar="N", help="random seed (default 0)"
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_report_option(
    parser: argparse.ArgumentParser, help_text: str = "also write a self-contained HTML report"
) -> None:
    parser.add_argument("--report", type=Path, metavar="FILE", help=help_text)


def add_run_options(parser: argparse.ArgumentParser, default_model_name: str) -> None:
    """Add the options for the output files of a training run, and --resume."""
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(default_model_name),
        metavar="FILE",
        help=f"the model file to write (default {default_model_name})",
    )
    parser.add_argument("--resume", action="store_true", help="resume the same command from its last checkpoint")
    add_report_option(parser, "the HTML report (default: next to the model)")
    parser.add_argument("--figures", type=Path, metavar="DIR", help="also save the report's plots here, as PNG files")
    parser.add_argument("--tensorboard", type=Path, metavar="DIR", help="also write TensorBoard logs here")
    add_json_option(parser)


def get_run_arguments(args: argparse.Namespace) -> dict[str, Any]:
    return select_arguments(args, "out", "resume", "report", "figures", "tensorboard")


def add_search_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of a hyperparameter search."""
    parser.add_argument(
        "--trials",
        type=make_value_parser(PositiveInt),
        default=20,
        metavar="N",
        help="total number of trials, over all workers (default 20)",
    )
    parser.add_argument(
        "--storage",
        default="search.log",
        metavar="LOCATION",
        help="a journal file or database URL for the study; workers that share it divide the trials "
        "(default search.log)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("recipe.json"),
        metavar="FILE",
        help="the recipe file to write (default recipe.json)",
    )
    add_json_option(parser)


def get_search_arguments(args: argparse.Namespace) -> dict[str, Any]:
    return select_arguments(args, "out", "trials", "storage")


def add_feature_map_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--layer", metavar="NAME", help="a convolution layer's name, or its number from 1 (default 1)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the image to write (default features.png)")
    add_json_option(parser)
