"""The allowlist of operators and library calls. Each is free of side effects, and anything else raises ValueError.

A function is listed by its fully qualified name, and a method as ".name". Each entry has the library's parameter names
and only the parameters that it supports, so any other argument (`out`, `dst`, `borderType`) raises TypeError.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cloning.models.graph import find_steering_output
from cloning.models.image_ops import LUMA_WEIGHTS
from cloning.models.importers.drive_scripts.signals import Image, Prediction, Signal
from cloning.models.importers.drive_scripts.values import (
    EncodedFrame,
    LibraryName,
    Model,
    MutableList,
    Value,
    flatten_value,
)
from cloning.models.importers.keras.operations import is_tf1_resize
from cloning.models.preprocessing import get_imagenet_steps
from cloning.models.shapes import is_channels_first

type CallTable = dict[str, Callable[..., Value]]

_MAX_MAGNITUDE = 1e15
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: base**exponent if abs(exponent) < 64 else math.inf,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# Both are in the order of the libraries' numeric constants.
_OPENCV_FILTERS = {"inter_nearest": ":nearest", "inter_linear": "", "inter_cubic": ":bicubic", "inter_area": ":area"}
_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_PILLOW_SYNONYMS = {"antialias": "lanczos", "cubic": "bicubic", "linear": "bilinear", "none": "nearest"}
_BICUBIC_FROM_KERAS = (2, 3)  # Pillow's default became bicubic at about the same time
_ANTIALIASING_FROM_KERAS = (2, 2)  # likewise for scikit-image's default
_COLOR_SPACES = {"yuv": "yuv", "ycrcb": "ycrcb", "ycr_cb": "ycrcb", "hsv": "hsv", "hls": "hls", "gray": "grey"}
_FLOAT_DTYPES = ("float", "float32", "float64", "float_", "double")


def apply_operator(operator_type: type, left: Any, right: Any) -> Value:
    """Apply the binary operator whose AST class is `operator_type`."""
    if operator_type is ast.Mod and isinstance(left, str) and left.startswith("%") and isinstance(right, Prediction):
        return format_prediction(right, "" if left == "%s" else left[1:])
    if operator_type is ast.Add and type(left) is type(right) is tuple:
        return left + right
    signal, operand = (left, right) if isinstance(left, Signal) else (right, left)
    if not isinstance(signal, Signal):
        return _check_number(_OPERATORS[operator_type](_check_number(left), _check_number(right)))
    if isinstance(signal, Image) and signal.is_uint8 and type(operand) is int and operator_type is not ast.Div:
        raise ValueError("uint8 arithmetic overflows")
    is_vector = isinstance(operand, tuple | list) and len(operand) == 3
    number = np.array(list(map(_check_number, operand)), float) if is_vector else _check_number(operand)
    if operator_type is ast.Add:
        return signal.apply_affine(1, number)
    if operator_type is ast.Sub:
        return signal.apply_affine(1, -number) if signal is left else signal.apply_affine(-1, number)
    if operator_type is ast.Mult or (operator_type is ast.Div and signal is left):
        return signal.apply_affine(number if operator_type is ast.Mult else 1 / number, 0)
    raise ValueError("it is not a scale or an offset")


def call_library(path: str, arguments: list[Any], keywords: dict[str, Any]) -> Value:
    """Call the allowlist's entry for `path`. For a method, the first argument is the receiver."""
    operands = flatten_value((*arguments, keywords))
    subject = next((operand for operand in operands if isinstance(operand, Signal | EncodedFrame)), None)
    if isinstance(subject, Image):
        table = _PILLOW_CALLS if subject.mode else _ARRAY_CALLS
        if path.startswith("keras.applications.") and path.endswith(".preprocess_input"):
            return _preprocess_input(path, *arguments, **keywords)
    elif isinstance(subject, Prediction):
        table = {} if "o" in subject.axes else _PREDICTION_CALLS
    else:
        table = _DECODING_CALLS if subject else _CONSTANT_CALLS
    if path not in table:
        raise ValueError(f"{path} is not a supported call")
    return table[path](*arguments, **keywords)


def get_truth(value: Value) -> bool:
    """Return `bool(value)` if that is the same for every frame."""
    if not isinstance(value, int | float | str | tuple | dict | Model | EncodedFrame | None):
        raise ValueError("it is not a constant")
    return bool(value)


def apply_comparison(operator_type: type, left: Any, right: Any) -> bool:
    """Apply the comparison operator whose AST class is `operator_type`."""
    if operator_type in (ast.Is, ast.IsNot) and isinstance(right, bool | None) and not isinstance(left, LibraryName):
        return (left is right) == (operator_type is ast.Is)
    # Only a key that is present gives a known result, since the real telemetry has other keys too.
    if operator_type in (ast.In, ast.NotIn) and isinstance(right, dict) and left in right:
        return operator_type is ast.In
    if not all(isinstance(item, int | float | str | tuple | None) for item in flatten_value((left, right))):
        raise ValueError("it does not compare constants")
    return bool(_COMPARISONS[operator_type](left, right))


def create_prediction(
    input_shape: tuple[int | None, ...],
    output_names: Sequence[str],
    model: Value,
    x: Value,
    *options: Value,
    **keywords: Value,
) -> Prediction:
    """Return the result of `model.predict(x, ...)`. `x` has the name of Keras's parameter."""
    if not isinstance(model, Model) or not isinstance(x, Image) or x.mode:
        raise ValueError("it is not a call of the loaded model on the frame")
    if any(option is True for option in options) or keywords.get("training"):
        raise ValueError("training mode changes the prediction")
    axis_order = x.axes.replace("1", "")
    if x.shape[2] == 1:
        axis_order = axis_order.replace("c", "")
    if axis_order not in ("hw", "chw" if is_channels_first(input_shape) else "hwc"):
        raise ValueError("the image's axes are not in the order that the model takes")
    axes = "obu" if len(output_names) > 1 else "bu"
    steering_output = find_steering_output(output_names)
    return Prediction(axes=axes, image=x, model_name=model.file_name, steering_output=steering_output)


def format_prediction(prediction: Prediction, format_spec: str = "") -> Prediction:
    """Return `prediction` as text, if `format_spec` only rounds it."""
    match = re.fullmatch(r"|[fg]|\.(\d\d?)f", format_spec)
    if not match or not isinstance(prediction, Prediction) or "o" in prediction.axes:
        raise ValueError(f"the format {format_spec!r} may change the value")
    rounded = _round_prediction(prediction, int(match[1])) if match[1] else prediction.copy()
    return replace(rounded, axes="", is_text=True)


def _check_number(value: Any) -> Any:
    """Return `value` if it is a bounded int or float, and raise otherwise."""
    if type(value) not in (int, float) or not abs(value) < _MAX_MAGNITUDE:
        raise ValueError("an operand is not a constant number")
    return value


def _get_option(value: Value) -> str:
    """Return an option that was passed as text, a number or a library constant, in lower case."""
    return (value.path.rpartition(".")[2] if isinstance(value, LibraryName) else str(value)).lower()


def _decode_frame(frame: EncodedFrame, mode: str | None = None) -> Image:
    return Image(axes="hwc", shape=frame.shape, keras_version=frame.keras_version, mode=mode)


def _decode_opencv(buf: EncodedFrame, flags: Value) -> Image:
    """Emulate `cv2.imdecode`."""
    if _get_option(flags) in ("0", "imread_grayscale"):
        return replace(_decode_frame(buf).append_step("colour=grey"), axes="hw")
    if _get_option(flags) not in ("1", "-1", "imread_color", "imread_unchanged", "imread_anycolor"):
        raise ValueError("these flags are not supported")
    return _decode_frame(buf).append_step("colour=bgr")


def _convert_to_array(a: Any, dtype: Value = None) -> Any:
    """Emulate `numpy.asarray`. A list of one image adds a batch axis."""
    if isinstance(a, tuple | list):
        (item,) = a
        return _convert_to_array(item, dtype).get_item(None).copy()
    if isinstance(a, Prediction) and (dtype is None or _get_option(dtype) in _FLOAT_DTYPES):
        return a
    image = replace(a.copy(), mode=None) if a.mode else a
    if dtype is None or _get_option(dtype) in _FLOAT_DTYPES:
        return replace(image, is_uint8=image.is_uint8 and dtype is None)
    may_overflow = not image.is_uint8 and re.search("scale|cubic", ",".join(image.get_steps()))
    if _get_option(dtype) != "uint8" or may_overflow:
        raise ValueError(f"the cast to {_get_option(dtype)} may change the values")
    return replace(image, is_uint8=True)


def _convert_keras_image(img: Image) -> Image:
    """Emulate Keras's `img_to_array`."""
    image = _convert_to_array(img, "float32")
    return image.get_item((..., None)) if image.axes == "hw" else image


def _copy_single_image(image: Image) -> Image:
    """Return a copy of `image` with the axes that OpenCV and Pillow return. Raise if it has a batch axis."""
    if image.axes not in ("hwc", "hw", "hw1"):
        raise ValueError("the argument is not a single image")
    return replace(image.copy(), axes="hwc" if image.shape[2] > 1 else "hw")


def _append_resize(image: Image, width: int, height: int, suffix: str = "") -> Image:
    return image.copy().append_step(f"resize={int(width)}x{int(height)}{suffix}")


def _resize_opencv(
    src: Image, dsize: Any = None, dst: Value = None, fx: float = 0, fy: float = 0, interpolation: Any = 1
) -> Image:
    """Emulate `cv2.resize`."""
    # A flag passed as the third argument is bound to `dst`, where it has no effect.
    if not isinstance(dst, LibraryName | int | None):
        raise ValueError("it writes to `dst`")
    if dsize in (None, (0, 0)):
        dsize = (round(src.shape[1] * fx, 6), round(src.shape[0] * fy, 6))
    width, height = dsize
    if width % 1 or height % 1:  # OpenCV rounds the size but not the sampling grid
        raise ValueError(f"the size {width:g}x{height:g} is fractional")
    name = list(_OPENCV_FILTERS)[interpolation] if interpolation in range(4) else _get_option(interpolation)
    return _append_resize(_copy_single_image(src), width, height, _OPENCV_FILTERS[name])


def _apply_gaussian_blur(src: Image, ksize: tuple[int, int], sigmaX: Any) -> Image:  # noqa: N803 (OpenCV's name)
    """Emulate `cv2.GaussianBlur`."""
    sigma = 4 if _get_option(sigmaX) == "border_default" else sigmaX  # often passed here by mistake
    if ksize[0] != ksize[1]:
        raise ValueError("the kernel is not square")
    image = _copy_single_image(src)
    sigma_suffix = f":{sigma:g}" if sigma > 0 else ""
    return image.append_step(f"blur={ksize[0]:d}{sigma_suffix}")


def _convert_color(src: Image, code: Value) -> Image:
    """Emulate `cv2.cvtColor`."""
    source, _, target = _get_option(code).removeprefix("color_").partition("2")
    image = _copy_single_image(src)
    if {source, target} == {"rgb", "bgr"}:
        return image.append_step("colour=bgr")
    if source not in ("rgb", "bgr") or target not in _COLOR_SPACES or not (image.is_uint8 or target == "gray"):
        raise ValueError("only conversions from 8-bit RGB or BGR are supported")
    if source == "bgr":
        image = image.append_step("colour=bgr")
    return _copy_single_image(image.append_step(f"colour={_COLOR_SPACES[target]}"))


def _convert_to_pillow(obj: Image) -> Image:
    """Emulate `PIL.Image.fromarray`."""
    if not obj.is_uint8 or obj.shape[2] == 2:
        raise ValueError("the array is not 8-bit RGB or grayscale")
    return replace(obj, axes=_copy_single_image(obj).axes, mode="RGB" if obj.shape[2] == 3 else "L")


def _crop_pillow(image: Image, box: tuple[float, ...]) -> Image:
    left, top, right, bottom = map(round, box)
    if not (0 <= left < right <= image.shape[1] and 0 <= top < bottom <= image.shape[0]):
        raise ValueError("the box extends outside the image")
    return image.copy().crop(slice(top, bottom), slice(left, right))


def _resize_pillow(image: Image, size: tuple[int, int], resample: Value = None) -> Image:
    if resample is None:
        resample = "bicubic" if image.keras_version >= _BICUBIC_FROM_KERAS else "nearest"
    name = _PILLOW_FILTERS[resample] if type(resample) is int else _get_option(resample)
    return _append_resize(image, *size, f":pil-{_PILLOW_SYNONYMS.get(name, name)}")


def _convert_mode(image: Image, mode: str) -> Image:
    """Emulate Pillow's `Image.convert`."""
    if mode == image.mode:
        return image.copy()
    if image.mode != "RGB" or mode not in ("L", "YCbCr"):
        raise ValueError(f"the conversion from {image.mode} to {mode} is not supported")
    if mode == "L":
        converted = image.append_step("colour=grey")
    else:
        converted = image.append_step("colour=ycrcb").append_step("channel=021")
    return replace(_copy_single_image(converted), mode=mode)


def _resize_scipy(arr: Image, size: Any, interp: str = "bilinear") -> Image:
    """Emulate `scipy.misc.imresize`."""
    if not isinstance(size, tuple | list):
        scale = size / 100 if type(size) is int else size  # an int is a percentage
        size = [int(side * scale) for side in arr.shape]
    pillow_image = arr if arr.mode else _convert_to_pillow(arr)
    return _convert_to_array(_resize_pillow(pillow_image, (size[1], size[0]), interp))


def _resize_skimage(
    image: Image, output_shape: Any, *, preserve_range: bool = False, anti_aliasing: Value = None
) -> Image:
    if anti_aliasing or (anti_aliasing is None and image.keras_version >= _ANTIALIASING_FROM_KERAS):
        raise ValueError("anti-aliasing is not supported")
    if image.axes not in ("hwc", "hw") or tuple(output_shape[2:]) not in ((), image.shape[2:]):
        raise ValueError("it resizes more than the rows and columns")
    scale = 1 / 255 if image.is_uint8 and not preserve_range else 1
    return _append_resize(image, output_shape[1], output_shape[0]).apply_affine(scale, 0)


def _resize_tensorflow(path: str, images: Image, size: tuple[int, int]) -> Image:
    if images.axes not in ("hwc", "hw1", "1hwc", "1hw1"):
        raise ValueError("the channels are not the last axis")
    suffix = ":tf1" if is_tf1_resize(images.keras_version, path, path.rpartition(".")[2]) else ""
    return _append_resize(_convert_to_array(images, "float32"), size[1], size[0], suffix)


def _preprocess_input(path: str, x: Image) -> Image:
    """Emulate the `preprocess_input` of the Keras application at `path`."""
    if x.mode or not x.axes.endswith("c"):
        raise ValueError("the channels are not the last axis")
    for step in get_imagenet_steps(path):
        x = x.append_step(step)
    return replace(x, is_uint8=False)


def _expand_dims(a: Image, axis: int) -> Image:
    index = range(len(a.axes) + 1)[axis]
    return replace(_convert_to_array(a), axes=f"{a.axes[:index]}1{a.axes[index:]}")


def _move_axes(name: str, a: Image, *arguments: Any, **keywords: Any) -> Image:
    """Apply the NumPy function `name`, such as `transpose`, to the axes of `a`."""
    dummy_array = np.broadcast_to(False, range(1, len(a.axes) + 1))  # each length identifies an axis
    permuted_array = getattr(np, name)(dummy_array, *arguments, **keywords)
    return replace(a, axes="".join(a.axes[length - 1] for length in permuted_array.shape))


def _apply_dot_product(a: Image, b: list[float]) -> Image:
    """Emulate `numpy.dot` of an image and the luma weights."""
    if a.axes != "hwc" or len(b) != 3 or not np.allclose(b, LUMA_WEIGHTS, atol=1e-3):
        raise ValueError("the weights are not those of a grayscale conversion")
    return replace(a.copy().append_step("colour=grey"), axes="hw", is_uint8=False)


def _round_prediction(number: Prediction, ndigits: int) -> Prediction:
    return replace(number, rounding_error=number.rounding_error + 0.5 * 10.0**-ndigits).apply_affine(1, 0)


def _clip_prediction(is_upper: bool, first: Any, second: Any, /) -> Prediction:
    """Emulate `min` (with `is_upper`) or `max` of a prediction and a constant, in either order."""
    prediction, limit = (first, second) if isinstance(first, Prediction) else (second, first)
    return prediction.clip(None, _check_number(limit)) if is_upper else prediction.clip(_check_number(limit), None)


def _create_vector(values: Any, dtype: Value = "float") -> MutableList:
    """Emulate `numpy.array` of constants."""
    if _get_option(dtype) not in _FLOAT_DTYPES:
        raise ValueError("the dtype is not floating point")
    return values if isinstance(values, MutableList) else MutableList(map(_check_number, values))  # may be an alias


def _format_template(template: str, prediction: Prediction) -> Prediction:
    """Emulate `str.format` with a single replacement field."""
    match = re.fullmatch(r"\{0?(?::(.*))?\}", template)
    if not match:
        raise ValueError(f"the template {template!r} adds text to the value")
    return format_prediction(prediction, match[1] or "")


def _build_table(entries: CallTable) -> CallTable:
    """Expand keys that list several names, separated by spaces."""
    return {name: function for names, function in entries.items() for name in names.split()}


_DECODING_CALLS = _build_table({
    "base64.b64decode base64.decodebytes base64.decodestring io.BytesIO builtins.bytearray": lambda data: data,
    "numpy.frombuffer numpy.fromstring numpy.asarray numpy.array": lambda data, dtype: data,
    ".encode .read .getvalue": lambda data, encoding=None: data,
    "PIL.Image.open keras.utils.load_img keras.preprocessing.image.load_img": lambda fp: _decode_frame(fp, "RGB"),
    "imageio.imread imageio.v2.imread imageio.v3.imread": lambda fp: _decode_frame(fp),
    "scipy.misc.imread skimage.io.imread": lambda fp: _decode_frame(fp),
    "matplotlib.image.imread matplotlib.pyplot.imread": lambda fname, format=None: _decode_frame(fname),
    "cv2.imdecode": _decode_opencv,
})  # fmt: skip
_CONVERSION_CALLS = _build_table({
    "numpy.asarray numpy.asanyarray numpy.ascontiguousarray": _convert_to_array,
    "tensorflow.convert_to_tensor tensorflow.cast": _convert_to_array,
    "numpy.array tensorflow.constant .astype": lambda a, dtype=None: _convert_to_array(a, dtype).copy(),
    "numpy.float32 numpy.float64": lambda a: _convert_to_array(a, "float"),
    "numpy.uint8": lambda a: _convert_to_array(a, "uint8"),
    ".copy copy.copy copy.deepcopy": lambda a: a.copy(),
    "numpy.copy .numpy": lambda a: _convert_to_array(a).copy(),
    "numpy.add": partial(apply_operator, ast.Add),
    "numpy.subtract": partial(apply_operator, ast.Sub),
    "numpy.multiply": partial(apply_operator, ast.Mult),
    "numpy.divide numpy.true_divide": partial(apply_operator, ast.Div),
})  # fmt: skip
_IMAGE_CALLS = _CONVERSION_CALLS | _build_table({
    "keras.utils.img_to_array keras.preprocessing.image.img_to_array": _convert_keras_image,
    "numpy.expand_dims tensorflow.expand_dims": _expand_dims,
    "numpy.reshape tensorflow.reshape": lambda a, shape: _convert_to_array(a).reshape(shape),
    "numpy.shape": lambda a: a.get_array_shape(),
    "scipy.misc.imresize": _resize_scipy,
})  # fmt: skip
_PILLOW_CALLS = _IMAGE_CALLS | _build_table({
    ".crop": _crop_pillow,
    ".resize": _resize_pillow,
    ".convert": _convert_mode,
    "PIL.ImageOps.grayscale": lambda image: _convert_mode(image, "L"),
})  # fmt: skip
_ARRAY_CALLS = _IMAGE_CALLS | _build_table({
    "cv2.resize": _resize_opencv,
    "cv2.GaussianBlur": _apply_gaussian_blur,
    "cv2.cvtColor": _convert_color,
    "cv2.split": lambda m: tuple(_copy_single_image(m).get_item((..., index)) for index in range(m.shape[2])),
    "PIL.Image.fromarray": _convert_to_pillow,
    "skimage.transform.resize": _resize_skimage,
    "numpy.dot .dot": _apply_dot_product,
    ".reshape": lambda a, *shape: a.reshape(shape[0] if len(shape) == 1 else shape),
    "numpy.squeeze .squeeze": lambda a: a.reshape([size for size in a.get_array_shape() if size > 1]),
    ".transpose": lambda a, *axes: _move_axes("transpose", a, axes[0] if len(axes) == 1 else axes or None),
    **{f"numpy.{name}": partial(_move_axes, name) for name in ("transpose", "moveaxis", "rollaxis", "swapaxes")},
    **{
        path: partial(_resize_tensorflow, path)
        for module in ("tensorflow.image", "tensorflow.compat.v1.image")
        for path in (f"{module}.resize", f"{module}.resize_images")
    },
})  # fmt: skip
_PREDICTION_CALLS = _CONVERSION_CALLS | _build_table({
    "builtins.float numpy.asscalar .item": lambda x: replace(x.copy(), axes="", is_text=False),
    "builtins.str builtins.repr builtins.format .__str__": format_prediction,
    ".format": _format_template,
    "numpy.squeeze numpy.ravel .squeeze .ravel .flatten": lambda a: replace(a, axes="u" if "u" in a.axes else "b"),
    "builtins.round numpy.round": _round_prediction,
    "numpy.clip .clip": lambda a, a_min, a_max: a.clip(a_min, a_max),
    "builtins.min numpy.minimum": partial(_clip_prediction, True),
    "builtins.max numpy.maximum": partial(_clip_prediction, False),
    "math.degrees numpy.degrees numpy.rad2deg": lambda x: x.apply_affine(math.degrees(1), 0),
    "math.radians numpy.radians numpy.deg2rad": lambda x: x.apply_affine(math.radians(1), 0),
})  # fmt: skip
_CONSTANT_CALLS = _build_table({
    "builtins.int": lambda x: int(_check_number(x)),
    "builtins.float numpy.float32 numpy.float64": lambda x: float(_check_number(x)),
    "builtins.str .__str__": lambda x: str(x if isinstance(x, str) else _check_number(x)),
    "builtins.round numpy.round": lambda x: round(_check_number(x)),
    "builtins.abs": lambda x: abs(_check_number(x)),
    "builtins.min": lambda *values: min(map(_check_number, values)),
    "builtins.max": lambda *values: max(map(_check_number, values)),
    "math.floor numpy.floor": math.floor,
    "math.ceil numpy.ceil": math.ceil,
    "builtins.len": lambda items: len(items[:]),  # not of the telemetry, whose other keys are unknown
    "builtins.tuple": lambda items: tuple(items[:]),
    "builtins.slice": slice,
    "numpy.array numpy.asarray": _create_vector,
})  # fmt: skip
