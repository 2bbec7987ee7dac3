"""Adds one serialized layer, from any Keras version, to a `ModelGraph`. Only allowlisted classes are accepted."""

from collections.abc import Sequence

import numpy as np

from cloning.models.graph import Layer, ModelGraph
from cloning.models.image_ops import add_crop, add_rescaling, add_resize
from cloning.models.importers.keras import legacy
from cloning.models.importers.keras.layer_configs import (
    DEFAULT_CONFIGS,
    StoredLayer,
    coerce_value,
    normalize_axis,
    upgrade_layer_config,
    validate_config,
)
from cloning.models.importers.keras.reader import KerasFile
from cloning.models.layer_types import CONVOLUTION_LAYERS, RECURRENT_LAYERS, LayerConfig
from cloning.models.shapes import is_channels_first

# These are the identity at inference, and are omitted. RandomCrop is not one of them: it also crops at inference.
TRAINING_ONLY_LAYERS = (
    *("Identity", "SpatialDropout1D"),
    *("RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom", "RandomShear", "RandomHeight", "RandomWidth"),
    *("RandomBrightness", "RandomContrast", "RandomHue", "RandomSaturation", "RandomSharpness", "RandomColorJitter"),
    *("RandomGrayscale", "RandomErasing", "RandomGaussianBlur", "RandomPerspective"),
)
# Options that change the output, and that the ONNX and Keras converters do not implement.
_UNSUPPORTED_OPTIONS = (
    *("go_backwards", "return_state", "time_major", "rms_scaling", "lora_rank", "quantization_config", "bias_axes"),
    *("crop_to_aspect_ratio", "pad_to_aspect_ratio"),
)
_TRAINING_ARGUMENT_SUFFIXES = ("_regularizer", "_constraint", "dropout")
_MAX_NOISE_STDDEV = 1  # Keras 3 rejects a GaussianNoise layer with more


class UnsupportedLayerError(ValueError):
    """A layer class that cannot be imported. The user can replace the layer with a SPEC."""


def import_layer(
    graph: ModelGraph, keras_file: KerasFile, layer: StoredLayer, inputs: list[Layer], weights: list[np.ndarray]
) -> Layer:
    """Add `layer` to `graph` and return its output. Raise ValueError if its class or an option is unsupported."""
    class_name, stored = layer
    for option in _UNSUPPORTED_OPTIONS:
        if stored.get(option):
            raise ValueError(f"its option {option} is not supported")
    if class_name in TRAINING_ONLY_LAYERS:
        return inputs[0]
    if class_name == "GaussianNoise" and stored.get("stddev", 0) > _MAX_NOISE_STDDEV:
        return inputs[0]
    activation = stored.get("activation")
    if isinstance(activation, dict) and isinstance(activation.get("config"), dict):
        # The activation is itself a layer, as in Dense(10, activation=LeakyReLU(0.1)).
        linear_output = import_layer(graph, keras_file, layer.with_config(activation="linear"), inputs, weights)
        try:
            return import_layer(graph, keras_file, upgrade_layer_config(activation), [linear_output], [])
        except UnsupportedLayerError:
            raise ValueError("its activation is not built into Keras") from None
    if _uses_channels_first(layer, inputs[0]):
        return _import_channels_first_layer(graph, keras_file, layer, inputs[0], weights)
    if class_name not in DEFAULT_CONFIGS:
        return _import_composite_layer(graph, layer, inputs[0], weights)
    config = validate_config(layer, len(inputs[0].shape))
    return _import_native_layer(graph, keras_file, layer, config, inputs, weights)


def _uses_channels_first(layer: StoredLayer, source: Layer) -> bool:
    """Return whether `layer` treats `source` as a channels-first image, and its result depends on that."""
    if layer.class_name == "Cropping2D" and not {"data_format", "dim_ordering"} & layer.config.keys():
        return is_channels_first(source.shape)  # Keras 1 did not serialize the data format of this layer
    is_declared = layer.config.get("data_format") == "channels_first"
    return is_declared and "Dropout" not in layer.class_name and len(source.shape) == 3


def _import_channels_first_layer(
    graph: ModelGraph, keras_file: KerasFile, layer: StoredLayer, source: Layer, weights: list[np.ndarray]
) -> Layer:
    """Add the channels-last version of `layer` between two Permute layers."""
    channels_last = graph.add_layer("Permute", source, dims=(2, 3, 1))
    if layer.class_name == "Conv2D" and "nb_filter" in layer.config:
        # Keras 1 stored the kernel as (filters, channels, rows, columns).
        weights = [weights[0].transpose(2, 3, 1, 0), *weights[1:]]
    output = import_layer(graph, keras_file, layer.with_config(data_format=None), [channels_last], weights)
    return graph.add_layer("Permute", output, dims=(3, 1, 2)) if len(output.shape) == 3 else output


def _import_composite_layer(
    graph: ModelGraph, layer: StoredLayer, image: Layer, weights: Sequence[np.ndarray]
) -> Layer:
    """Add a layer whose class is expressed through simpler layers."""
    stored = layer.config
    match layer.class_name:
        case "Rescaling":
            return add_rescaling(graph, image, stored["scale"], stored.get("offset", 0), stored["name"])
        case "Resizing":
            method = stored.get("interpolation", "bilinear")
            antialias = bool(stored.get("antialias"))
            return add_resize(graph, image, stored["height"], stored["width"], method, antialias=antialias)
        case "CenterCrop" if stored["height"] <= image.shape[0] and stored["width"] <= image.shape[1]:
            rows = _get_centered_slice(image.shape[0], stored["height"])
            return add_crop(graph, image, rows, _get_centered_slice(image.shape[1], stored["width"]))
        case "UpSampling2D":
            row_factor, column_factor = coerce_value(stored["size"], (2, 2))
            method = stored.get("interpolation", "nearest")
            return add_resize(graph, image, image.shape[0] * row_factor, image.shape[1] * column_factor, method)
        case "Normalization":
            return _import_normalization(graph, stored, image, weights)
    raise UnsupportedLayerError("this kind of layer is not supported")


def _get_centered_slice(length: int, crop_length: int) -> slice:
    return slice((length - crop_length) // 2, (length + crop_length) // 2)


def _import_normalization(graph: ModelGraph, stored: LayerConfig, image: Layer, weights: Sequence[np.ndarray]) -> Layer:
    """Add a Normalization layer as a Rescaling layer. Its statistics are in its config, or else in its weights."""
    axes = [normalize_axis(axis, len(image.shape)) for axis in coerce_value(stored.get("axis") or [], [])]
    shape = [size if axis in axes else 1 for axis, size in enumerate(image.shape, 1)]
    statistics = weights[:2] if stored.get("mean") is None else (stored["mean"], stored["variance"])
    mean, variance = (np.reshape(values, shape if np.size(values) > 1 else ()) for values in statistics)
    stddev = np.maximum(np.sqrt(np.abs(variance)), 1e-7)
    if stored.get("invert"):
        return add_rescaling(graph, image, stddev, mean, stored["name"])
    return add_rescaling(graph, image, 1 / stddev, -mean / stddev, stored["name"])


def _import_native_layer(
    graph: ModelGraph,
    keras_file: KerasFile,
    layer: StoredLayer,
    config: LayerConfig,
    inputs: list[Layer],
    weights: list[np.ndarray],
) -> Layer:
    """Add a layer with the validated `config`, adjusted so that Keras 3 computes what the saving version did."""
    class_name, stored = layer
    is_legacy = keras_file.keras_version < (3,)
    if class_name == "GroupNormalization" and config["groups"] == -1:
        config["groups"] = inputs[0].shape[-1]
    if keras_file.is_theano and class_name in CONVOLUTION_LAYERS:
        weights = [weights[0][::-1, ::-1], *weights[1:]]  # Theano computes true convolutions, not correlations
    if keras_file.is_theano and config.get("padding") == "same":
        if class_name == "AveragePooling2D":
            return legacy.add_theano_average_pooling(graph, config, inputs[0])
        inputs = [legacy.add_theano_padding(graph, class_name, config, inputs[0])]
        config = config | {"padding": "valid"}
    if class_name == "BatchNormalization" and stored.get("mode"):
        return legacy.add_per_sample_normalization(graph, stored["mode"], config, inputs[0], weights)
    if class_name in RECURRENT_LAYERS:
        weights = legacy.concatenate_gate_weights(class_name, weights)
        if is_legacy and config.get("recurrent_activation") == "hard_sigmoid":
            weights = legacy.rescale_gate_weights(class_name, config["units"], weights)
    elif is_legacy and config.get("activation") == "hard_sigmoid":
        linear_output = _add_layer(graph, keras_file, layer, config | {"activation": "linear"}, inputs, weights)
        return legacy.add_hard_sigmoid(graph, linear_output)
    return _add_layer(graph, keras_file, layer, config, inputs, weights)


def _add_layer(
    graph: ModelGraph,
    keras_file: KerasFile,
    layer: StoredLayer,
    config: LayerConfig,
    inputs: list[Layer],
    weights: list[np.ndarray],
) -> Layer:
    """Add a layer with `config`, and copy the training-only arguments of `layer` to it."""
    class_name, stored = layer
    output = graph.add_layer(class_name, *inputs, name=str(stored.get("name", "")), weights=weights, **config)
    for key, value in stored.items():
        if value and key.endswith(_TRAINING_ARGUMENT_SUFFIXES):
            output.training_config[key] = value
    # Every layer of a third-party file is fine-tuned: its author may have frozen some only for a first training stage.
    is_third_party = keras_file.metadata.is_empty and not keras_file.is_in_memory
    if stored.get("trainable") is False and not is_third_party:
        output.training_config["trainable"] = False
    return output
