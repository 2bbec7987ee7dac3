"""Color preprocessing, built from standard Keras layers so that a model file takes raw RGB."""

import numpy as np

from cloning.models.backend import keras

layers = keras.layers

_RGB_TO_YUV = np.array([[0.299, -0.147, 0.615], [0.587, -0.289, -0.515], [0.114, 0.436, -0.100]])
# Epsilon is in squared 8-bit levels, and prevents a uniform image from being amplified into noise.
_STANDARDIZATION_OPTIONS = {"epsilon": 4.0, "center": False, "scale": False, "dtype": "float32"}
_LOCAL_WINDOW_SIZE = 5


def add_color_preprocessing(image: keras.KerasTensor, color_mode: str) -> keras.KerasTensor:
    """Convert and standardize `image`, which is RGB from 0 to 255. `color_mode` is one of `COLOR_MODES`."""
    if color_mode == "channel":
        return layers.BatchNormalization(center=False, scale=False, momentum=0.9, dtype="float32")(image)
    if color_mode == "local":
        return _add_local_contrast_normalization(_add_fixed_convolution(image, _RGB_TO_YUV[None, None, :, :1], "grey"))
    if color_mode in ("yuv", "grey"):
        channel_count = 3 if color_mode == "yuv" else 1
        image = _add_fixed_convolution(image, _RGB_TO_YUV[None, None, :, :channel_count], color_mode)
    # One group covers the whole image. LayerNormalization is equivalent, but Keras misreads its axes from an .h5 file.
    image = layers.GroupNormalization(1, **_STANDARDIZATION_OPTIONS)(image)
    if color_mode == "learned":
        return layers.Conv2D(3, 1, name="colour")(layers.Conv2D(10, 1, activation="relu", name="colour_mix")(image))
    return image


def _add_local_contrast_normalization(gray: keras.KerasTensor) -> keras.KerasTensor:
    """Standardize each pixel within its window: unfold the window into channels, normalize, and select the center."""
    tap_count = _LOCAL_WINDOW_SIZE**2
    identity = np.eye(tap_count)
    unfold_kernel = identity.reshape(_LOCAL_WINDOW_SIZE, _LOCAL_WINDOW_SIZE, 1, -1)
    windows = _add_fixed_convolution(gray, unfold_kernel, "neighbours", dilation_rate=2)
    standardized = layers.LayerNormalization(**_STANDARDIZATION_OPTIONS)(windows)
    return _add_fixed_convolution(standardized, identity[None, None, :, [tap_count // 2]], "local_contrast")


def _add_fixed_convolution(
    x: keras.KerasTensor, kernel: np.ndarray, name: str, dilation_rate: int = 1
) -> keras.KerasTensor:
    """Apply a non-trainable convolution with the given `kernel`."""
    layer = layers.Conv2D(
        kernel.shape[3],
        kernel.shape[:2],
        padding="same",
        dilation_rate=dilation_rate,
        use_bias=False,
        trainable=False,
        dtype="float32",
        name=name,
    )
    output = layer(x)
    layer.set_weights([kernel])
    return output
