"""The TensorFlow, Keras and NumPy calls that occur in Lambda layers, as built-in layers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cloning.models.graph import Layer
from cloning.models.image_ops import (
    LUMA_WEIGHTS,
    add_channel_mix,
    add_clipping,
    add_hue_space_conversion,
    add_resize,
    add_standardization,
)
from cloning.models.importers.keras.operators import (
    ARITHMETIC_OPERATORS,
    SymbolicValue,
    TraceContext,
    UnresolvedName,
    add_affine,
    apply_operator,
    parse_numbers,
)
from cloning.models.preprocessing import apply_spec, get_imagenet_steps
from cloning.models.resampling import TF_RESIZE_METHODS, GridAlignment

_FUNCTION_SYNONYMS = {
    **dict.fromkeys(("truediv", "true_divide", "truedivide", "div", "realdiv"), "divide"),
    **dict.fromkeys(("mul", "scalar_mul"), "multiply"),
    **dict.fromkeys(("to_float", "cast_to_floatx", "float32", "identity", "convert_to_tensor"), "cast"),
    **dict.fromkeys(("constant", "variable", "array", "asarray"), "cast"),
    "addv2": "add",
    "sub": "subtract",
    "arctan": "atan",
    "reduce_mean": "mean",
    "reduce_sum": "sum",
    "clip_by_value": "clip",
    "expanddims": "expand_dims",
}
_BUILTIN_CONVERSIONS = {"int": int, "float": float}
_ACTIVATIONS = ("tanh", "sigmoid", "relu", "elu", "selu", "softsign", "softplus")
_COLOR_MATRICES = {
    "rgb_to_grayscale": np.array([0.2989, 0.587, 0.114]),
    "rgb_to_yuv": np.array(
        [LUMA_WEIGHTS, (-0.14714119, -0.28886916, 0.43601035), (0.61497538, -0.51496512, -0.10001026)]
    ),
}


@dataclass(frozen=True)
class LibraryCall:
    """A call of the function at the dotted `path`."""

    path: str
    args: list[SymbolicValue]
    kwargs: dict[str, SymbolicValue]

    @property
    def module(self) -> str:
        return self.path.lower().rpartition(".")[0]

    @property
    def function_name(self) -> str:
        """The canonical name, without the module, which authors import under any alias."""
        name = self.path.lower().rpartition(".")[2]
        return _FUNCTION_SYNONYMS.get(name, name)

    def bind_arguments(self, *required: str, **defaults: SymbolicValue) -> list[SymbolicValue]:
        """Return the values of these parameters, in order. Reject any other argument, which may change the result."""
        parameters = [*required, *defaults]
        kwargs = {key: value for key, value in self.kwargs.items() if key != "name" and value is not None}
        values = defaults | dict(zip(parameters, self.args, strict=False)) | kwargs
        if len(self.args) > len(parameters) or values.keys() != set(parameters):
            raise ValueError(f"it calls {self.path} with unsupported arguments")
        return [values[name] for name in parameters]

    def create_unsupported_error(self) -> ValueError:
        return ValueError(f"it calls {self.path}")


class _ResizeArguments(NamedTuple):
    """The arguments of TensorFlow's resize functions, not yet validated."""

    image: SymbolicValue
    size: SymbolicValue
    method: SymbolicValue
    preserve_aspect_ratio: SymbolicValue = False
    antialias: SymbolicValue = False
    align_corners: SymbolicValue = False
    half_pixel_centers: SymbolicValue = False

    @property
    def alignment(self) -> GridAlignment:
        if self.half_pixel_centers:
            return "centers"
        return "corners" if self.align_corners else "origin"


def apply_call(context: TraceContext, call: LibraryCall) -> SymbolicValue:
    """Return the result of `call`. Raise ValueError for a function that is unsupported, or has no module."""
    name = call.function_name
    if call.path in _BUILTIN_CONVERSIONS:
        return _BUILTIN_CONVERSIONS[call.path](parse_numbers(*call.bind_arguments("x")))
    if not call.module:  # an unqualified name is a function in the author's program
        raise ValueError(f"it calls {call.path}, whose code the file does not hold")
    if name in ARITHMETIC_OPERATORS:
        return apply_operator(context, name, *call.bind_arguments("x", "y"))
    if name in _GENERAL_FUNCTIONS:
        return _GENERAL_FUNCTIONS[name](context, call)
    if name.startswith("resize") and call.module.endswith("image"):
        return _apply_resize(context, call)
    if call.args and isinstance(call.args[0], Layer):
        apply_function = _TENSOR_FUNCTIONS.get(name, _apply_unary_function)
        return apply_function(context, call, call.args[0])
    raise call.create_unsupported_error()


def is_tf1_resize(keras_version: tuple[int, ...], module: str, function_name: str) -> bool:
    """Return whether a resize function is TensorFlow 1's, which does not align pixel centers by default."""
    return function_name != "resize" or "v1" in module or keras_version < (2, 2, 4)


def _apply_bias_add(context: TraceContext, call: LibraryCall) -> SymbolicValue:
    value, bias, data_format = call.bind_arguments("value", "bias", data_format="NHWC")
    if data_format != "NHWC":
        raise call.create_unsupported_error()
    return apply_operator(context, "add", value, bias)


def _apply_cast(context: TraceContext, call: LibraryCall) -> SymbolicValue:
    """Accept a cast that changes no value: one to a float type, or of integer constants."""
    value, dtype = call.bind_arguments("x", dtype="float32")
    if "float" not in _get_option_name(dtype) and (isinstance(value, Layer) or np.any(parse_numbers(value) % 1)):
        raise call.create_unsupported_error()
    return value


def _apply_stack(context: TraceContext, call: LibraryCall) -> Layer:
    """Stack two-dimensional tensors as the channels of an image."""
    planes, axis = call.bind_arguments("values", axis=0)
    if axis not in (-1, 3) or not all(isinstance(plane, Layer) and len(plane.shape) == 2 for plane in planes):
        raise call.create_unsupported_error()
    channels = [context.graph.add_layer("Reshape", plane, target_shape=(*plane.shape, 1)) for plane in planes]
    return context.graph.add_layer("Concatenate", *channels, axis=3)


def _apply_preprocess_input(context: TraceContext, call: LibraryCall) -> Layer:
    (image,) = call.bind_arguments("x")
    if not isinstance(image, Layer):
        raise call.create_unsupported_error()
    return apply_spec(context.graph, image, ",".join(get_imagenet_steps(call.path)))


def _apply_clip(context: TraceContext, call: LibraryCall, image: Layer) -> Layer:
    _, *limits = call.bind_arguments("x", "clip_value_min", "clip_value_max")
    min_value, max_value = (float(parse_numbers(limit)) for limit in limits)
    shifted = add_affine(context, image, 1, -min_value)
    clipped = add_clipping(context.graph, shifted, max(max_value - min_value, 0.0))
    return add_affine(context, clipped, 1, min_value)


def _apply_reduction(context: TraceContext, call: LibraryCall, image: Layer) -> Layer:
    """Apply a mean over both spatial axes, or a mean or sum over the last axis."""
    _, axis, *keepdims_flags = call.bind_arguments("x", axis=None, keepdims=False, keep_dims=False)
    keepdims = any(keepdims_flags)
    is_mean = call.function_name == "mean"
    rank = len(image.shape)
    if is_mean and rank == 3 and axis in ([1, 2], (1, 2)):
        return context.graph.add_layer("GlobalAveragePooling2D", image, keepdims=keepdims)
    if axis not in (-1, rank):
        raise call.create_unsupported_error()
    channel_count = image.shape[-1]
    reduced = add_channel_mix(context.graph, image, np.ones(channel_count) / (channel_count if is_mean else 1))
    return reduced if keepdims else context.graph.add_layer("Reshape", reduced, target_shape=reduced.shape[:-1])


def _apply_expand_dims(context: TraceContext, call: LibraryCall, image: Layer) -> Layer:
    _, axis = call.bind_arguments("x", axis=-1)
    if axis not in (-1, len(image.shape) + 1):
        raise call.create_unsupported_error()
    return context.graph.add_layer("Reshape", image, target_shape=(*image.shape, 1))


def _apply_unary_function(context: TraceContext, call: LibraryCall, image: Layer) -> Layer:
    """Apply a function whose only argument is `image`."""
    if len(call.args) > 1 or call.kwargs.keys() - {"name"}:
        raise call.create_unsupported_error()
    name = call.function_name
    if name in _ACTIVATIONS:
        return context.graph.add_layer("Activation", image, activation=name)
    if name in _COLOR_MATRICES:
        return add_channel_mix(context.graph, image, _COLOR_MATRICES[name])
    match name:
        case "atan":
            return context.graph.add_layer("Arctangent", image)
        case "per_image_standardization":
            return add_standardization(context.graph, image)
        case "rgb_to_hsv":
            return _apply_rgb_to_hsv(context, image)
    raise call.create_unsupported_error()


def _apply_rgb_to_hsv(context: TraceContext, image: Layer) -> Layer:
    """Convert to HSV, first undoing any scaling: the conversion layers are exact only for pixels from 0 to 255."""
    total_scale = 1.0
    for layer in context.graph.get_required_layers(image):
        scale = layer.config.get("scale", 1.0)
        offset = layer.config.get("offset", 0.0)
        if layer.class_name not in ("Rescaling", "Cropping2D") or np.ndim(scale) or scale <= 0 or np.any(offset):
            raise ValueError("it converts something other than scaled or cropped pixels to HSV")
        total_scale *= scale
    hsv = add_hue_space_conversion(context.graph, add_affine(context, image, 1 / total_scale, 0), "hsv")
    return add_affine(context, hsv, np.array([1 / 180, 1 / 255, total_scale]), 0)


def _apply_resize(context: TraceContext, call: LibraryCall) -> Layer:
    arguments = _bind_resize_arguments(call, context.keras_version)
    if type(arguments.method) is int:
        method = TF_RESIZE_METHODS[arguments.method]
    else:
        method = _get_option_name(arguments.method).removesuffix("_neighbor")
    flags = (arguments.antialias, arguments.align_corners, arguments.half_pixel_centers)
    has_boolean_flags = all(flag in (True, False) for flag in flags)
    if arguments.preserve_aspect_ratio or method not in TF_RESIZE_METHODS or not has_boolean_flags:
        raise ValueError(f"it calls {call.path} in a way that is not supported")
    size = arguments.size
    is_size_unknown = isinstance(size, UnresolvedName) or any(isinstance(side, UnresolvedName) for side in size)
    if is_size_unknown and context.declared_output_shape:
        height, width = context.declared_output_shape[:2]
    else:
        height, width = map(int, np.asarray(parse_numbers(size)))
    antialias = bool(arguments.antialias)
    return add_resize(context.graph, arguments.image, height, width, method, arguments.alignment, antialias)


def _bind_resize_arguments(call: LibraryCall, keras_version: tuple[int, ...]) -> _ResizeArguments:
    if len(call.args) > 2 and type(call.args[1]) is int:  # the oldest signature has separate height and width
        call = replace(call, args=[call.args[0], call.args[1:3], *call.args[3:]])
    name = call.function_name
    if not is_tf1_resize(keras_version, call.module, name):
        image, size, method, preserve_aspect_ratio, antialias, keras_method = call.bind_arguments(
            "images", "size", method="bilinear", preserve_aspect_ratio=False, antialias=False, interpolation=None
        )
        method = keras_method or method
        return _ResizeArguments(image, size, method, preserve_aspect_ratio, antialias, half_pixel_centers=True)
    if name in ("resize", "resize_images"):
        image, size, method, align_corners, preserve_aspect_ratio = call.bind_arguments(
            "images", "size", method="bilinear", align_corners=False, preserve_aspect_ratio=False
        )
        return _ResizeArguments(image, size, method, preserve_aspect_ratio, align_corners=align_corners)
    image, size, align_corners, half_pixel_centers = call.bind_arguments(
        "images", "size", align_corners=False, half_pixel_centers=False
    )
    method = name.removeprefix("resize_")
    return _ResizeArguments(image, size, method, align_corners=align_corners, half_pixel_centers=half_pixel_centers)


def _get_option_name(value: SymbolicValue) -> str:
    """Return "area" for both the string "area" and the constant tf.image.ResizeMethod.AREA."""
    name = value.path.rpartition(".")[2] if isinstance(value, UnresolvedName) else str(value)
    return name.lower()


_GENERAL_FUNCTIONS: dict[str, Callable[[TraceContext, LibraryCall], SymbolicValue]] = {
    "bias_add": _apply_bias_add,
    "cast": _apply_cast,
    "stack": _apply_stack,
    "preprocess_input": _apply_preprocess_input,
    "floatx": lambda context, call: "float32",
}
# Functions that take a tensor as their first positional argument, and further arguments.
_TENSOR_FUNCTIONS: dict[str, Callable[[TraceContext, LibraryCall, Layer], Layer]] = {
    "clip": _apply_clip,
    "mean": _apply_reduction,
    "sum": _apply_reduction,
    "expand_dims": _apply_expand_dims,
}
