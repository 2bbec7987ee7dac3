"""The `cache` command."""

import argparse

from cloning.cli.command import Command, TextResult
from cloning.cli.options.common import add_json_option
from cloning.results import Result

_BYTES_PER_GB = 1e9


def _add_cache_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry that is not in use")
    add_json_option(parser)


def _run_cache(args: argparse.Namespace) -> Result:
    from cloning.files.cache import usage

    cache_usage = usage(args.clear)
    used_gb = cache_usage["bytes"] / _BYTES_PER_GB
    limit_gb = cache_usage["limit_bytes"] / _BYTES_PER_GB
    return TextResult(dict(cache_usage), f"{cache_usage['folder']}: {used_gb:.2f} GB used of {limit_gb:g} GB")


CACHE = Command("cache", "show or clear the cache", _add_cache_arguments, _run_cache)
