"""The SPEC language, which states the steps around a network, such as `crop=60:135,resize=200x66,colour=old-yuv`."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cloning.errors import CloningError
from cloning.models.graph import Layer, ModelGraph
from cloning.models.image_ops import (
    LUMA_WEIGHTS,
    add_channel_mix,
    add_clipping,
    add_crop,
    add_hue_space_conversion,
    add_luma_chroma_conversion,
    add_resampling,
    add_rescaling,
    add_resize,
    add_standardization,
)
from cloning.models.resampling import check_side_lengths, compute_opencv_matrices, compute_pillow_matrices

MAX_SPEC_CHARACTERS = 500
COLOR_SPACES = ("rgb", "bgr", "yuv", "old-yuv", "ycrcb", "grey", "saturation", "hsv", "hls")
# The most common SPECs for this input shape. Those from naokishibuya's solution leave the scaling to the network.
PRESET_INPUT_SHAPE = (66, 200, 3)
PRESET_SPECS = {
    "course": "crop=60:135,colour=yuv,blur=3,resize=200x66,scale=x/255",
    "naoki": "crop=60:135,resize=200x66,colour=old-yuv",
    "naoki-new": "crop=60:135,resize=200x66,colour=yuv",
}
_SYNONYMS = {"color": "colour", "gray": "grey", "linear": "bilinear", "cubic": "bicubic"}
_SLICE_PATTERN = r"(-?\d+)?:(-?\d+)?(?::(-?\d+))?"
_NUMBER_PATTERN = r"(-?[\d.]+(?:e[-+]?\d+)?)"
_SERVO_DEGREES_EXPRESSION = "(x-90)/45"  # the same conversion as for logs that hold servo angles


@dataclass(frozen=True)
class PreprocessingSpec:
    """A SPEC, with its origin."""

    text: str
    source: str  # the file that contains it; empty if the user passed it
    is_from_script: bool = False
    warning: str = ""  # an ambiguity that a recording can resolve


class SpecParts(NamedTuple):
    """A SPEC divided at the network."""

    input_spec: str  # "none" if there are no input steps
    output_spec: str  # empty if there are no output steps


class _StepType(NamedTuple):
    add_layers: Callable[[ModelGraph, Layer, str], Layer]
    syntax: str


class _Affine(NamedTuple):
    """`x * scale + offset`. An array has one value for each channel."""

    scale: float | np.ndarray
    offset: float | np.ndarray


def parse_spec_steps(spec: str) -> list[str]:
    """Split `spec` into lowercase steps without whitespace, and expand the names in `PRESET_SPECS`."""
    if len(spec) > MAX_SPEC_CHARACTERS:
        raise CloningError(f"a SPEC is at most {MAX_SPEC_CHARACTERS} characters long")
    steps = []
    for part in re.split(r"[,;\s]+(?=[a-z]+\s*=)", spec.lower().strip(",; ")):
        if part in PRESET_SPECS:
            steps += parse_spec_steps(PRESET_SPECS[part])
        else:
            steps.append("".join(part.split()))
    return steps


def split_spec(spec: str) -> SpecParts:
    """Separate the steps that transform the frame from those that transform the network's output."""
    steps = parse_spec_steps(spec)
    output_steps = [step for step in steps if step.partition("=")[0] in _OUTPUT_STEP_TYPES]
    input_steps = [step for step in steps if step not in output_steps]
    return SpecParts(",".join(input_steps) or "none", ",".join(output_steps))


def apply_spec(graph: ModelGraph, source: Layer, spec: str) -> Layer:
    """Append the steps of `spec` after `source`, in order, and return the new output. "none" adds no layer."""
    layer = source
    for step in parse_spec_steps(spec):
        name, _, value = (_SYNONYMS.get(part, part) for part in step.partition("="))
        if name == "none" and not value:
            continue
        if name not in _STEP_TYPES:
            choices = ", ".join([*(step_type.syntax for step_type in _STEP_TYPES.values()), *PRESET_SPECS])
            raise CloningError(f"{step!r} is not a step; the steps are {choices}")
        step_type = _STEP_TYPES[name]
        try:
            layer = step_type.add_layers(graph, layer, value)
        except (ValueError, SyntaxError, ArithmeticError, IndexError, TypeError) as error:
            raise CloningError(f"cannot apply {step!r}: {error}; write it as {step_type.syntax}") from error
    graph.output = layer
    return layer


def format_affine_expression(scale: ArrayLike, offset: ArrayLike) -> str:
    """Format `x * scale + offset` for a `scale=` or `steering=` step, as a division where that is shorter."""
    scales = np.asarray(scale)
    offsets = np.asarray(offset)
    product = f"x*{_format_constant(scales)}"
    if np.all(scales == 1):
        product = "x"
    elif np.all(scales) and np.all(np.abs(scales) < 1):
        product = min(product, f"x/{_format_constant(1 / scales)}", key=len)
    if not np.any(offsets):
        return product
    if np.all(offsets <= 0):
        return f"{product}-{_format_constant(-offsets)}"
    return f"{product}+{_format_constant(offsets)}"


def get_imagenet_steps(function_path: str) -> list[str]:
    """Return the steps of a Keras application's `preprocess_input`. Raise ValueError for an unsupported module."""
    module = function_path.lower().rpartition(".")[0].rpartition(".")[2]
    if module in ("vgg16", "vgg19", "resnet", "resnet50", "imagenet_utils"):
        return ["colour=bgr", "scale=x-[103.939,116.779,123.68]"]
    if re.fullmatch(r"inception\w+|xception|mobilenet(_v2)?|resnet_v2|nasnet", module):
        return ["scale=x/127.5-1"]
    raise ValueError(f"it calls {function_path}")


def _format_constant(value: np.ndarray) -> str:
    return f"[{','.join(map(_format_constant, value))}]" if np.ndim(value) else f"{value:.7g}"


def _match_groups(pattern: str, value: str) -> tuple[str, ...]:
    """Return the groups of `pattern` in `value`, with "" for an unmatched group. Raise ValueError on a mismatch."""
    match = re.fullmatch(pattern, value)
    if not match:
        raise ValueError("it is not in the expected form")
    return match.groups("")


def _parse_region(value: str) -> tuple[slice, slice]:
    """Parse TOP:BOTTOM[,LEFT:RIGHT] as a row slice and a column slice."""
    groups = _match_groups(f"{_SLICE_PATTERN}(?:,{_SLICE_PATTERN})?", value)
    bounds = [int(group) if group else None for group in groups]
    return slice(*bounds[:3]), slice(*bounds[3:])


def _add_crop_step(graph: ModelGraph, image: Layer, value: str) -> Layer:
    return add_crop(graph, image, *_parse_region(value))


def _add_mask_step(graph: ModelGraph, image: Layer, value: str) -> Layer:
    """Keep the region in `value`, and set every other pixel to 0."""
    check_side_lengths(*image.shape[:2])
    matrices = []
    for size, region in zip(image.shape[:2], _parse_region(value), strict=True):
        weights = np.zeros(size)
        weights[region] = 1
        if not weights.any():
            raise ValueError(f"the mask leaves nothing of a {image.shape[1]}x{image.shape[0]} image")
        matrices.append(np.diag(weights))
    return add_resampling(graph, image, *matrices)


def _add_blur_step(graph: ModelGraph, image: Layer, value: str) -> Layer:
    import cv2  # deferred: loading a model that has no such step must not import OpenCV

    kernel_size, sigma = _match_groups(rf"(\d?[13579])(?::{_NUMBER_PATTERN})?", value)
    check_side_lengths(*image.shape[:2])
    # Blurring an identity matrix gives OpenCV's operator, including its border handling.
    matrices = [cv2.GaussianBlur(np.eye(side), (int(kernel_size), 1), float(sigma or 0)) for side in image.shape[:2]]
    return add_resampling(graph, image, *matrices)


def _add_resize_step(graph: ModelGraph, image: Layer, value: str) -> Layer:
    width, height, method = _match_groups(r"(\d+)x(\d+)(?::([\w-]+))?", value)
    size = (int(height), int(width))
    method = _SYNONYMS.get(method, method) or "bilinear"
    if method in ("bilinear", "tf1"):
        return add_resize(graph, image, *size, "bilinear", "origin" if method == "tf1" else "centers")
    check_side_lengths(*size, *image.shape[:2])
    compute_matrices = compute_pillow_matrices if method.startswith("pil-") else compute_opencv_matrices
    return add_resampling(graph, image, *compute_matrices(image.shape[:2], size, method))


def _add_color_step(graph: ModelGraph, image: Layer, value: str) -> Layer:
    match value:
        case "rgb":
            return image
        case "bgr":
            return add_channel_mix(graph, image, np.eye(3)[::-1])
        case "grey":
            return add_channel_mix(graph, image, LUMA_WEIGHTS)
        case "yuv" | "old-yuv" | "ycrcb":
            return add_luma_chroma_conversion(graph, image, value)
        case "saturation" | "hsv" | "hls":
            return add_hue_space_conversion(graph, image, value)
    raise ValueError("there is no such colour space")


def _add_channel_step(graph: ModelGraph, image: Layer, value: str) -> Layer:
    (digits,) = _match_groups("([012]{1,3})", value)
    return add_channel_mix(graph, image, np.eye(3)[[int(digit) for digit in digits]])


def _add_scale_step(graph: ModelGraph, image: Layer, value: str) -> Layer:
    if value == "standard":
        return add_standardization(graph, image)
    return _add_expression(graph, image, value)


def _add_steering_step(graph: ModelGraph, prediction: Layer, value: str) -> Layer:
    return _add_expression(graph, prediction, _SERVO_DEGREES_EXPRESSION if value == "degrees" else value)


def _add_limit_step(graph: ModelGraph, prediction: Layer, value: str) -> Layer:
    lower, upper = _match_groups(f"{_NUMBER_PATTERN}?:{_NUMBER_PATTERN}?", value)
    for bound_text, sign in ((lower, 1), (upper, -1)):
        if bound_text:
            bound = float(bound_text)
            margin = add_clipping(graph, add_rescaling(graph, prediction, sign, -sign * bound))
            prediction = add_rescaling(graph, margin, sign, bound)
    return prediction


def _add_output_step(graph: ModelGraph, prediction: Layer, value: str) -> Layer:
    index = int(_match_groups(r"(\d)", value)[0])
    output_count = prediction.shape[-1]
    if index >= output_count:
        raise ValueError(f"the network gives only {output_count} number(s)")
    return add_channel_mix(graph, prediction, np.eye(1, output_count, index))


def _add_expression(graph: ModelGraph, source: Layer, expression: str) -> Layer:
    """Append a Rescaling layer for `expression`, an affine function of x."""
    if "x" not in expression:
        raise ValueError("it does not mention x")
    affine = _parse_affine(ast.parse(expression, mode="eval").body)
    return add_rescaling(graph, source, affine.scale, affine.offset)


def _parse_affine(node: ast.expr) -> _Affine:
    """Reduce arithmetic on x to a scale and an offset. Raise ValueError if it is not affine."""
    match node:
        case ast.Name(id="x"):
            return _Affine(1.0, 0.0)
        case ast.Constant(value=int() | float() as number):
            return _Affine(0.0, float(number))
        case ast.List(elts=[_, _, _]):
            return _Affine(0.0, np.array(ast.literal_eval(node), float))
        case ast.UnaryOp(op=ast.USub()):
            operand = _parse_affine(node.operand)
            return _Affine(-operand.scale, -operand.offset)
        case ast.BinOp():
            return _combine_affine(node.op, _parse_affine(node.left), _parse_affine(node.right))
    raise ValueError("it is not a scale and an offset")


def _combine_affine(operator: ast.operator, left: _Affine, right: _Affine) -> _Affine:
    match operator:
        case ast.Add():
            return _Affine(left.scale + right.scale, left.offset + right.offset)
        case ast.Sub():
            return _Affine(left.scale - right.scale, left.offset - right.offset)
        case ast.Mult() if not (np.any(left.scale) and np.any(right.scale)):
            return _Affine(left.scale * right.offset + right.scale * left.offset, left.offset * right.offset)
        case ast.Div() if not np.any(right.scale) and np.all(right.offset):
            return _Affine(left.scale / right.offset, left.offset / right.offset)
    raise ValueError("it is not a scale and an offset")


_INPUT_STEP_TYPES = {
    "crop": _StepType(_add_crop_step, "crop=TOP:BOTTOM[,LEFT:RIGHT]"),
    "mask": _StepType(_add_mask_step, "mask=TOP:BOTTOM[,LEFT:RIGHT]"),
    "blur": _StepType(_add_blur_step, "blur=3|5|7"),
    "resize": _StepType(_add_resize_step, "resize=WIDTHxHEIGHT[:area|nearest|bicubic|tf1|pil-bilinear]"),
    "colour": _StepType(_add_color_step, "colour=" + "|".join(COLOR_SPACES)),
    "channel": _StepType(_add_channel_step, "channel=0|1|2"),
    "scale": _StepType(_add_scale_step, "scale=x/127.5-1|standard"),
}
_OUTPUT_STEP_TYPES = {
    "steering": _StepType(_add_steering_step, "steering=x*1.5|degrees"),
    "limit": _StepType(_add_limit_step, "limit=LOW:HIGH"),
    "output": _StepType(_add_output_step, "output=0|1|2|3"),
}
_STEP_TYPES = _INPUT_STEP_TYPES | _OUTPUT_STEP_TYPES
