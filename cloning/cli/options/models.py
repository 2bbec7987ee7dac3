"""Options that describe the preprocessing and unreadable layers of third-party models."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import cloning
from cloning.arguments import drop_none_values, reject_unused_arguments
from cloning.cli.values import parse_frame_shape, parse_layer_spec
from cloning.errors import CloningError

if TYPE_CHECKING:
    from cloning.models.steering_model import SteeringModel


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that correspond to the keywords of `open_model`."""
    group = parser.add_argument_group("third-party models")
    group.add_argument(
        "--preprocess",
        metavar="SPEC",
        help="the preprocessing steps outside the network, in order: crop=TOP:BOTTOM[,LEFT:RIGHT], blur=3, "
        "resize=WIDTHxHEIGHT[:area], colour=rgb|bgr|yuv|old-yuv|grey|saturation|hsv, scale=x/127.5-1, or none; "
        "steering=x*1.5|degrees for the output; for example crop=60:135,resize=200x66,colour=old-yuv, or a preset: "
        "course, naoki, naoki-new (default: the steps in the drive script near the model)",
    )
    group.add_argument(
        "--lambda",
        dest="layers",
        type=parse_layer_spec,
        action="append",
        default=[],
        metavar="NAME=SPEC",
        help="the steps of a Lambda or other layer that cannot be read, such as lambda_1=scale=x/255-0.5; "
        "may be repeated",
    )
    group.add_argument(
        "--frame-size",
        dest="frame_shape",
        type=parse_frame_shape,
        metavar="WxH",
        help="the size of the camera's frames (default 320x160)",
    )


def get_model_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `open_model`."""
    layer_specs = _collect_specs(args.layers, "--lambda")
    return drop_none_values(preprocess=args.preprocess, layers=layer_specs or None, frame_shape=args.frame_shape)


def open_optional_model(args: argparse.Namespace, path: str | None, flag: str) -> "SteeringModel | None":
    """Open the model at `path`, the value of `flag`. If that is None, reject any model options and return None."""
    if path is None:
        reject_unused_arguments(f"it describes a model, and {flag} is not set", **get_model_arguments(args))
        return None
    return cloning.open_model(path, **get_model_arguments(args))


def add_submission_options(parser: argparse.ArgumentParser) -> None:
    """Add the variants of --preprocess and --lambda that apply to models by name."""
    group = parser.add_argument_group(
        "per-model options", "NAME is a model's name in the table, or a pattern such as '*'. Each may be repeated."
    )
    for flag, dest, metavar in (("--preprocess", "preprocess_for", "SPEC"), ("--lambda", "layers_for", "LAYER=SPEC")):
        group.add_argument(
            f"{flag}-for",
            dest=dest,
            nargs=2,
            action="append",
            default=[],
            metavar=("NAME", metavar),
            help=f"{flag} for NAME",
        )


def get_submission_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return `preprocess_for` and `layers_for` for `evaluate`."""
    preprocess_for = _collect_specs(args.preprocess_for, "--preprocess-for")
    layer_specs_by_model: dict[str, list[tuple[str, str]]] = {}
    for model_name, text in args.layers_for:
        try:
            layer_specs_by_model.setdefault(model_name, []).append(parse_layer_spec(text))
        except argparse.ArgumentTypeError as error:
            raise CloningError(f"--lambda-for {model_name}: {error}") from None
    layers_for = {
        model_name: _collect_specs(layer_specs, f"--lambda-for {model_name}")
        for model_name, layer_specs in layer_specs_by_model.items()
    }
    return {"preprocess_for": preprocess_for, "layers_for": layers_for}


def _collect_specs(named_specs: Iterable[tuple[str, str]], flag: str) -> dict[str, str]:
    """Return (name, spec) pairs as a dict, or raise `CloningError` if a name has two different specs."""
    specs: dict[str, str] = {}
    for name, spec in named_specs:
        if specs.setdefault(name, spec) != spec:
            raise CloningError(f"{flag} {name} is given twice; join its steps with commas")
    return specs
