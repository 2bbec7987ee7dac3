"""Models that Keras saved must give Keras's outputs after import, through both the ONNX and the Keras converter."""

import numpy as np
import onnx
import pytest

from cloning.models.backend import keras
from cloning.models.keras_conversion import build_keras_model
from cloning.models.layer_types import ACTIVATION_NAMES
from cloning.models.onnx.activations import ACTIVATION_CONVERTERS
from cloning.models.onnx.converter import convert_to_onnx
from tests.model_files import load_declared_network, make_random_images, randomize_weights

layers = keras.layers
IMAGE_SHAPE = (13, 18, 3)
IMAGES = make_random_images(IMAGE_SHAPE) / 64 - 2


def concatenate_branches(x, *branches):
    """Apply each of `branches` to `x`, and concatenate their flattened outputs."""
    return layers.Concatenate()([layers.Flatten()(branch(x)) for branch in branches])


def apply_convolutions(x):
    return concatenate_branches(
        x,
        layers.Conv2D(4, (3, 4), strides=(2, 3), padding="same", activation="elu"),
        layers.Conv2D(6, 3, dilation_rate=2, padding="same", groups=3, use_bias=False),
        layers.DepthwiseConv2D(3, depth_multiplier=2, strides=2),
        layers.SeparableConv2D(4, 3, depth_multiplier=2, dilation_rate=(2, 1)),
        layers.Dense(2, activation=layers.LeakyReLU(0.1)),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D((3, 2), padding="same"),
        layers.MaxPooling2D(data_format="channels_first"),
        layers.GlobalAveragePooling2D(),
        layers.GlobalMaxPooling2D(keepdims=True),
    )


def apply_activations(x):
    return concatenate_branches(
        layers.Conv2D(2, 9)(x),
        *(layers.Activation(name) for name in ACTIVATION_CONVERTERS),
        layers.ReLU(),
        layers.ReLU(1.0, 0.1, 0.5),
        layers.ReLU(threshold=1.0),
        layers.LeakyReLU(),
        layers.ELU(0.5),
        layers.Softmax(axis=1),
        layers.PReLU(),
        layers.PReLU(shared_axes=[1, 2]),
    )


def apply_normalizations(x):
    return concatenate_branches(
        layers.Conv2D(4, 5)(x),
        layers.BatchNormalization(),
        layers.BatchNormalization(axis=1, scale=False),
        layers.LayerNormalization(axis=[1, 2, 3], center=False, scale=False),
        layers.LayerNormalization(axis=[1, 3]),
        layers.GroupNormalization(2),
        layers.GroupNormalization(-1, center=False),
        lambda x: layers.GroupNormalization(2)(layers.BatchNormalization()(layers.Flatten()(x))),
        layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        layers.Rescaling([1, 2, 3, 4], -1),
    )


def apply_reshaping_and_regularization(x):
    return concatenate_branches(
        x,
        layers.Cropping2D(((3, 0), (1, 2))),
        layers.ZeroPadding2D(((1, 2), (0, 3))),
        layers.Permute((3, 1, 2)),
        layers.Reshape((-1, 6)),
        layers.UpSampling2D((2, 3)),
        layers.Resizing(7, 25),
        layers.Resizing(7, 25, "nearest"),
        layers.Resizing(5, 8, antialias=True),
        layers.Dropout(0.5),
        layers.SpatialDropout2D(0.5),
        layers.GaussianNoise(1),
        layers.RandomFlip(),
        layers.RandomContrast(0.5),
    )


def apply_merges(x):
    shared_convolution = layers.Conv2D(3, 1)
    operands = [shared_convolution(x), shared_convolution(layers.ReLU()(x))]
    merged = concatenate_branches(
        operands,
        layers.Add(),
        layers.Subtract(),
        layers.Multiply(),
        layers.Average(),
        layers.Maximum(),
        layers.Minimum(),
        layers.Concatenate(axis=1),
    )
    gated = layers.Multiply()([x, layers.GlobalAveragePooling2D(keepdims=True)(operands[0])])
    return layers.Add()([merged, layers.Dense(1)(layers.Flatten()(gated))])


def apply_ops(x):
    return keras.ops.tanh(2 * (x[:, 2:-1] / 255.0 - 0.5) + 1)


def apply_recurrent_layers(x):
    return concatenate_branches(
        layers.Reshape((13, -1))(x),
        layers.GRU(3),
        layers.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid", return_sequences=True),
        layers.LSTM(3),
        layers.SimpleRNN(3, use_bias=False),
    )


def apply_nested_models(x):
    inner_model = keras.Sequential(
        [layers.Conv2D(3, 3, name="same_name"), layers.BatchNormalization(), layers.Conv2D(3, 1), layers.PReLU()]
    )
    outer_input = keras.Input(IMAGE_SHAPE)
    frozen_features = layers.Conv2D(3, 1, trainable=False)(outer_input)
    outer_model = keras.Model(outer_input, layers.BatchNormalization()(inner_model(frozen_features)))
    return layers.Conv2D(2, 1, name="last")(outer_model(layers.Lambda(lambda x: x / 2 - 1)(x)))


def assert_matches_keras(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-5)


def assert_file_matches_keras(path, expected):
    assert_matches_keras(load_declared_network(path).predict(IMAGES), expected)


def test_onnx_converter_covers_every_supported_activation():
    assert ACTIVATION_CONVERTERS.keys() == set(ACTIVATION_NAMES)


@pytest.mark.parametrize(
    "apply_layers",
    [
        apply_convolutions,
        apply_activations,
        apply_normalizations,
        apply_reshaping_and_regularization,
        apply_merges,
        apply_ops,
        apply_recurrent_layers,
        apply_nested_models,
    ],
)
def test_imported_layers_match_keras_in_both_formats_and_converters(apply_layers, tmp_path):
    image = keras.Input(IMAGE_SHAPE)
    model = randomize_weights(keras.Model(image, apply_layers(image)))
    expected = np.asarray(model(IMAGES, training=False))

    model.save(tmp_path / "model.keras")
    network = load_declared_network(tmp_path / "model.keras")
    assert_matches_keras(network.predict(IMAGES), expected)
    onnx.checker.check_model(convert_to_onnx(network.graph), full_check=True)

    build_keras_model(network.graph).save(tmp_path / "rebuilt.h5")
    assert_file_matches_keras(tmp_path / "rebuilt.h5", expected)
    assert_matches_keras(keras.models.load_model(tmp_path / "rebuilt.h5")(IMAGES), expected)

    if apply_layers is not apply_ops:  # Keras cannot write a slice to HDF5
        model.save(tmp_path / "model.h5")
        assert_file_matches_keras(tmp_path / "model.h5", expected)


def test_read_keras_file_pairs_json_with_keras_3_weights(tmp_path):
    model = keras.Sequential(
        [keras.Input(IMAGE_SHAPE), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(3), layers.Dense(1)]
    )
    randomize_weights(model)
    (tmp_path / "model.json").write_text(model.to_json())
    model.save_weights(tmp_path / "model.weights.h5")
    expected = model(IMAGES, training=False)
    assert_file_matches_keras(tmp_path / "model.json", expected)
    assert_file_matches_keras(tmp_path / "model.weights.h5", expected)


def test_fully_convolutional_network_accepts_any_image_size(tmp_path):
    model = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            layers.Conv2D(4, 3, strides=2, padding="same"),
            layers.GroupNormalization(2),
            layers.Cropping2D(1),
            layers.MaxPooling2D(),
        ]
    )
    randomize_weights(model).save(tmp_path / "model.h5")
    network = load_declared_network(tmp_path / "model.h5")
    assert network.input_shape == (None, None, 3)
    assert_matches_keras(network.predict(IMAGES), model(IMAGES, training=False))
