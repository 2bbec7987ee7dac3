"""Upgrades a serialized layer config to Keras 3's names, and validates it against an allowlist of arguments."""

import math
from typing import Any, NamedTuple

from cloning.models.importers.keras.reader import LayerEntry
from cloning.models.layer_types import (
    ACTIVATION_NAMES,
    CONVOLUTION_LAYERS,
    ELEMENTWISE_MERGE_LAYERS,
    POOLING_LAYERS,
    RECURRENT_LAYERS,
    RESAMPLING_EQUATIONS,
    LayerConfig,
)

_DENSE = {"use_bias": True, "activation": "linear"}
_CONVOLUTION = {"kernel_size": (0, 0), "strides": (1, 1), "padding": "valid", "dilation_rate": (1, 1), **_DENSE}
_POOLING = {"pool_size": (2, 2), "strides": (0, 0), "padding": "valid"}
_NORMALIZATION = {"epsilon": 1e-3, "center": True, "scale": True}
_RECURRENT = {"units": 0, "use_bias": True, "activation": "tanh", "return_sequences": False, "stateful": False}
# The allowed arguments of each class. A stored value is coerced to the type of its default.
# `hash_graph` depends on the order of the keys.
DEFAULT_CONFIGS: dict[str, LayerConfig] = {
    "Conv2D": {"filters": 0, "groups": 1, **_CONVOLUTION},
    "DepthwiseConv2D": {"depth_multiplier": 1, **_CONVOLUTION},
    "SeparableConv2D": {"filters": 0, "depth_multiplier": 1, **_CONVOLUTION},
    "Dense": {"units": 0, **_DENSE},
    "EinsumDense": {"equation": "", "output_shape": []},
    "MaxPooling2D": _POOLING,
    "AveragePooling2D": _POOLING,
    "GlobalAveragePooling2D": {"keepdims": False},
    "GlobalMaxPooling2D": {"keepdims": False},
    "BatchNormalization": {"axis": -1, "momentum": 0.99, **_NORMALIZATION},
    "LayerNormalization": {"axis": [-1], **_NORMALIZATION},
    "GroupNormalization": {"groups": 32, **_NORMALIZATION},
    "Activation": {"activation": "linear"},
    "ELU": {"alpha": 1.0},
    "LeakyReLU": {"negative_slope": 0.3},
    "ReLU": {"max_value": None, "negative_slope": 0.0, "threshold": 0.0},
    "PReLU": {"shared_axes": []},
    "Softmax": {"axis": -1},
    "Arctangent": {},
    "Dropout": {"rate": 0.0},
    "SpatialDropout2D": {"rate": 0.0},
    "AlphaDropout": {"rate": 0.0},
    "GaussianDropout": {"rate": 0.0},
    "GaussianNoise": {"stddev": 0.0},
    "ActivityRegularization": {"l1": 0.0, "l2": 0.0},
    "Cropping2D": {"cropping": ((0, 0), (0, 0))},
    "ZeroPadding2D": {"padding": ((1, 1), (1, 1))},
    "Flatten": {},
    "Reshape": {"target_shape": []},
    "Permute": {"dims": []},
    "Concatenate": {"axis": -1},
    **{class_name: {} for class_name in ELEMENTWISE_MERGE_LAYERS},
    "SimpleRNN": _RECURRENT,
    "GRU": {"recurrent_activation": "sigmoid", "reset_after": False, **_RECURRENT},
    "LSTM": {"recurrent_activation": "sigmoid", **_RECURRENT},
}
WEIGHTED_LAYERS = (
    *(*CONVOLUTION_LAYERS, *RECURRENT_LAYERS),
    *("Dense", "EinsumDense", "BatchNormalization", "PReLU", "Normalization"),
)
_RECURRENT_ACTIVATIONS = ("tanh", "sigmoid", "hard_sigmoid", "relu")
_ACTIVATION_SYNONYMS = {"swish": "silu", "hard_swish": "hard_silu", "softmax_v2": "softmax"}

_RENAMED_CLASSES = {
    "Convolution2D": "Conv2D",
    "AtrousConvolution2D": "Conv2D",
    "SeparableConvolution2D": "SeparableConv2D",
    "BatchNormalizationV1": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
    "ThresholdedReLU": "ReLU",
    "cloning>Arctangent": "Arctangent",
}
_MERGE_CLASSES_BY_MODE = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate"}
_RENAMED_ARGUMENTS = {
    "nb_filter": "filters",
    "subsample": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "bias": "use_bias",
    "output_dim": "units",
    "p": "rate",
    "concat_axis": "axis",
    "inner_activation": "recurrent_activation",
    "theta": "threshold",
    "sigma": "stddev",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
}


class StoredLayer(NamedTuple):
    """A serialized layer under Keras 3's names. `config` is not validated, and retains the legacy keys too."""

    class_name: str
    config: LayerConfig

    def with_config(self, **overrides: object) -> "StoredLayer":
        """Return a copy whose config has `overrides` applied."""
        return StoredLayer(self.class_name, self.config | overrides)


def upgrade_layer_config(entry: LayerEntry) -> StoredLayer:
    """Translate the class and argument names of Keras 1 and 2."""
    class_name: str = entry["class_name"]
    stored = entry["config"]
    config = stored | {new_key: stored[old_key] for old_key, new_key in _RENAMED_ARGUMENTS.items() if old_key in stored}
    if "nb_row" in stored:
        config["kernel_size"] = [stored["nb_row"], stored["nb_col"]]
    if stored.get("dim_ordering") == "th":
        config["data_format"] = "channels_first"
    if class_name == "LeakyReLU" and "alpha" in stored:
        config["negative_slope"] = stored["alpha"]
    if class_name == "ZeroPadding2D":
        padding = stored["padding"]
        if isinstance(padding, dict):
            padding = [padding.get(f"{side}_pad", 0) for side in ("top", "bottom", "left", "right")]
        if isinstance(padding, list) and len(padding) == 4:
            config["padding"] = [padding[:2], padding[2:]]
    if class_name == "Merge":
        class_name = _MERGE_CLASSES_BY_MODE.get(str(stored["mode"]), class_name)
    return StoredLayer(_RENAMED_CLASSES.get(class_name, class_name), config)


def validate_config(layer: StoredLayer, rank: int) -> LayerConfig:
    """Return the allowed arguments of `layer`, whose input has `rank` axes. Raise ValueError if one is unsupported."""
    class_name, stored = layer
    config = {
        key: default if stored.get(key) is None else coerce_value(stored[key], default)
        for key, default in DEFAULT_CONFIGS[class_name].items()
    }
    if class_name in POOLING_LAYERS and stored.get("strides") is None:
        config["strides"] = config["pool_size"]
    if class_name == "LayerNormalization":
        config["axis"] = sorted({normalize_axis(axis, rank) for axis in config["axis"]})
    elif "axis" in config:
        config["axis"] = normalize_axis(config["axis"], rank)
    for key in {"activation", "recurrent_activation"} & config.keys():
        config[key] = _validate_activation(class_name, config[key])
    if "strides" in config and config["padding"] not in ("valid", "same"):
        raise ValueError(f"its padding {config['padding']!r} is not supported")
    if class_name == "EinsumDense" and not (
        config["equation"] in RESAMPLING_EQUATIONS and stored["activation"] == "linear"
    ):
        raise ValueError("its equation is not supported")
    if class_name == "GroupNormalization" and normalize_axis(stored.get("axis", -1), rank) != rank:
        raise ValueError("only groups of channels are supported")
    return config


def coerce_value(value: Any, default: object) -> Any:
    """Convert the JSON `value` to the type of `default`. A tuple means a pair, and a list any number of ints."""
    if isinstance(default, tuple):
        first, second = value if isinstance(value, list) else (value, value)
        return coerce_value(first, default[0]), coerce_value(second, default[1])
    if isinstance(default, list):
        return [coerce_value(item, 0) for item in (value if isinstance(value, list) else [value])]
    if isinstance(default, str):
        return str(value["config"] if isinstance(value, dict) else value)
    if isinstance(default, int):
        (scalar,) = value if isinstance(value, list) else [value]  # TensorFlow 2 stores a single axis in a list
        return type(default)(scalar)
    if not math.isfinite(value):
        raise ValueError("one of its numbers is not finite")
    return float(value)


def normalize_axis(axis: int, rank: int) -> int:
    """Return `axis` as an index from 1 to `rank`. Axis 0, the batch, raises ValueError."""
    positive_axis = axis + rank + 1 if axis < 0 else axis
    if not 0 < positive_axis <= rank:
        raise ValueError(f"it has no axis {axis}")
    return positive_axis


def _validate_activation(class_name: str, activation: str) -> str:
    activation = _ACTIVATION_SYNONYMS.get(activation, activation)
    supported_names = _RECURRENT_ACTIVATIONS if class_name in RECURRENT_LAYERS else ACTIVATION_NAMES
    if activation not in supported_names:
        raise ValueError(f"its activation {activation!r} is not supported")
    return activation
