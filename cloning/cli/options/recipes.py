"""Options that select a recipe and override its fields."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from cloning.arguments import drop_none_values
from cloning.cli.options.common import select_arguments
from cloning.cli.values import make_field_parser, parse_override
from cloning.errors import CloningError
from cloning.training.settings import Settings


def add_recipe_options(
    parser: argparse.ArgumentParser, recipes: Mapping[str, Settings], network_names: Iterable[str]
) -> None:
    """Add --recipe and its overrides. `recipes["default"]` defines the field names and their valid values."""
    default_recipe = recipes["default"]
    parser.add_argument(
        "--recipe", default="default", metavar="NAME", help=f"{', '.join(recipes)}, or a JSON file of settings"
    )
    parser.add_argument(
        "--network",
        metavar="NAME",
        help=f"{', '.join(network_names)}, or a custom network as FILE.py:FUNCTION, such as model.py:build",
    )
    parser.add_argument(
        "--samples",
        type=make_field_parser(default_recipe, "samples"),
        metavar="N",
        help="number of training samples, over all epochs",
    )
    parser.add_argument(
        "--seed", type=make_field_parser(default_recipe, "seed"), metavar="N", help="random seed (default 0)"
    )
    parser.add_argument(
        "--set",
        dest="recipe_overrides",
        action="append",
        default=[],
        type=parse_override,
        metavar="NAME=VALUE",
        help="override one of the recipe's settings; may be repeated",
    )
    parser.set_defaults(default_recipe=default_recipe)


def get_recipe_arguments(args: argparse.Namespace, **flag_overrides: object) -> dict[str, Any]:
    """Return `recipe`, `network` and the overridden fields as keyword arguments.

    `flag_overrides` are the fields for which the command has separate flags, with None for those that are not set.
    """
    overrides = select_arguments(args, "samples", "seed", "network") | drop_none_values(**flag_overrides)
    # Unchecked, a name such as `resume` would be passed on as another parameter.
    args.default_recipe.check_field_names(name for name, _ in args.recipe_overrides)
    for name, value in args.recipe_overrides:
        if overrides.setdefault(name, value) != value:
            raise CloningError(f"the setting {name} is given twice, as {overrides[name]} and as {value}")
    # The name "default" selects a network's own recipe, if it has one. Only --network may do that, not --set network=.
    if args.recipe == "default" and not args.network:
        return overrides | {"recipe": args.default_recipe}
    return overrides | {"recipe": args.recipe}
