"""The commands that work on one model file: `convert`, `export` and `features`."""

import argparse
from pathlib import Path

import cloning
from cloning.cli.command import Command
from cloning.cli.options.common import add_feature_map_options, add_json_option
from cloning.cli.options.models import add_model_options, get_model_arguments
from cloning.cli.options.recordings import add_recording_options, get_recording_arguments, reject_recording_options
from cloning.results import Result


def _add_convert_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="OLD", help="a Keras 1, 2 or 3 file: .h5, .keras or .json")
    parser.add_argument("--out", type=Path, required=True, metavar="NEW", help="the .h5 file to write")
    parser.add_argument("--data", metavar="D", help="infer the preprocessing by testing common forms on this recording")
    add_model_options(parser)
    add_recording_options(parser, include_camera=False)
    add_json_option(parser)


def _run_convert(args: argparse.Namespace) -> Result:
    recording = None
    if args.data:
        recording = cloning.read_recording(args.data, **get_recording_arguments(args))
    else:
        reject_recording_options(args)
    return cloning.convert(args.model, args.out, data=recording, **get_model_arguments(args))


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a Keras file: .h5, .keras or .json")
    parser.add_argument(
        "--format",
        choices=["onnx", "litert", "donkey"],
        help="the target runtime (default: from the suffix of --out, else onnx)",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="the file to write (default: MODEL with the suffix .onnx or .tflite)"
    )
    add_model_options(parser)
    add_json_option(parser)


def _run_export(args: argparse.Namespace) -> Result:
    return cloning.export(args.model, args.out, format=args.format, **get_model_arguments(args))


def _add_features_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a steering model or a sign classifier")
    parser.add_argument("image", type=Path, metavar="IMAGE", help="a camera frame, or an image of a sign")
    add_feature_map_options(parser)
    add_model_options(parser)


def _run_features(args: argparse.Namespace) -> Result:
    return cloning.features(args.model, args.image, args.out, layer=args.layer, **get_model_arguments(args))


CONVERT = Command(
    "convert", "convert an old model to a self-contained Keras 3 file", _add_convert_arguments, _run_convert
)
EXPORT = Command("export", "export a model for ONNX Runtime, LiteRT or Donkeycar", _add_export_arguments, _run_export)
FEATURES = Command("features", "plot a convolution layer's feature maps", _add_features_arguments, _run_features)
