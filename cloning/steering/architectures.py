"""The layers of the built-in networks: NVIDIA's PilotNet, and a compact and a recurrent variant of it."""

from typing import NamedTuple

from cloning.models.backend import keras
from cloning.models.shapes import compute_windows
from cloning.steering.recipe import Recipe

layers = keras.layers

_GRU_UNITS = 32


class _Convolution(NamedTuple):
    filters: int
    kernel_size: int
    stride: int
    padding: str = "valid"


_NVIDIA_CONVOLUTIONS = (
    _Convolution(24, 5, 2),
    _Convolution(36, 5, 2),
    _Convolution(48, 5, 2),
    _Convolution(64, 3, 1),
    _Convolution(64, 3, 1),
)
# For an input a third of the size of the paper's.
_COMPACT_CONVOLUTIONS = (
    _Convolution(16, 5, 2),
    _Convolution(32, 3, 2),
    _Convolution(48, 3, 1),
    _Convolution(64, 3, 2, "same"),
    _Convolution(64, 3, 2, "same"),
)


def add_scaling_layers(image: keras.KerasTensor, recipe: Recipe) -> keras.KerasTensor:
    """Scale pixels from 0..255 to -1..1, and then standardize each image if `recipe` says so."""
    x = layers.Rescaling(1 / 127.5, -1, name="scale")(image)
    if recipe.standardise:
        # Keras misreads the axes of LayerNormalization from an .h5 file, so this uses one group instead.
        x = layers.GroupNormalization(1, center=False, scale=False, name="standardise")(x)
    return x


def add_steering_layers(image: keras.KerasTensor, recipe: Recipe, is_inference: bool) -> keras.KerasTensor:
    """Apply five ELU convolutions and dense layers of 100, 50, 10 and 1 units to `image`.

    The weights have the same order and shapes for either value of `is_inference`.
    """
    x = add_scaling_layers(image, recipe)
    if recipe.colour_layer:
        x = layers.Conv2D(3, 1, name="colour")(x)
    convolutions = _NVIDIA_CONVOLUTIONS if recipe.network == "nvidia" else _COMPACT_CONVOLUTIONS
    for number, convolution in enumerate(convolutions, 1):
        x = _add_convolution(x, convolution, f"conv{number}", is_inference)
    x = layers.Flatten(name="flatten")(x)
    if recipe.dropout:
        x = layers.Dropout(recipe.dropout, name="dropout")(x)
    x = layers.Dense(100, "elu", name="dense1")(x)
    if recipe.network == "recurrent":
        x = layers.Concatenate(name="now_and_before")([x, _add_gru(x, recipe.sequence_length, is_inference)])
    x = layers.Dense(50, "elu", name="dense2")(x)
    x = layers.Dense(10, "elu", name="dense3")(x)
    return layers.Dense(1, name="steering")(x)


def _add_convolution(
    x: keras.KerasTensor, convolution: _Convolution, name: str, is_inference: bool
) -> keras.KerasTensor:
    filters, kernel_size, stride, padding = convolution
    if padding == "same" and x.shape[1] < kernel_size and not is_inference:
        # oneDNN is many times slower when it pads a map with fewer rows than the kernel. Padding first is equivalent.
        config = {"kernel_size": (kernel_size, kernel_size), "strides": (stride, stride), "padding": padding}
        x = layers.ZeroPadding2D([window[2:] for window in compute_windows(config, x.shape[1:])])(x)
        padding = "valid"
    return layers.Conv2D(filters, kernel_size, stride, padding, activation="elu", name=name)(x)


def _add_gru(features: keras.KerasTensor, sequence_length: int, is_inference: bool) -> keras.KerasTensor:
    """Apply a GRU to the image features. It gets no previous steering, which it could simply copy."""
    feature_count = features.shape[-1]
    if is_inference:
        return layers.GRU(_GRU_UNITS, stateful=True, name="memory")(layers.Reshape((1, feature_count))(features))
    sequences = keras.ops.reshape(features, (-1, sequence_length, feature_count))
    states = layers.GRU(_GRU_UNITS, return_sequences=True, unroll=True, name="memory")(sequences)
    return keras.ops.reshape(states, (-1, _GRU_UNITS))
