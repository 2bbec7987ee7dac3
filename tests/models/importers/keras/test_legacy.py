"""Compares imported Keras 1 and 2 layers with NumPy implementations of what those versions computed."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from cloning.errors import CloningError
from tests.model_files import load_declared_network, make_layer, make_random_images, make_sequential, write_h5

IMAGES = make_random_images((4, 6, 2)) / 100 - 1
THEANO_FILE_OPTIONS = {"version": "1.1.0", "weight_suffix": ""}


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def run_layer(tmp_path):
    """Return a function that writes one layer to a file, loads it, and returns its output for `inputs`."""

    def predict(layer, inputs, weights=None, **file_options):
        architecture = make_sequential([layer], inputs.shape[1:])
        weights_by_layer = weights and {layer["config"]["name"]: weights}
        path = write_h5(tmp_path / "layer.h5", architecture, weights_by_layer, **file_options)
        return load_declared_network(path).predict(inputs)

    return predict


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def make_keras_1_convolution(**config):
    defaults = {"nb_filter": 1, "nb_row": 2, "nb_col": 3, "border_mode": "valid", "bias": False}
    return make_layer("Convolution2D", **defaults | config)


def make_functional(*calls):
    """Return a Functional model. Each call is a layer and its inputs as (name, call index). The last is the output."""
    input_layer = make_layer("InputLayer", "in", batch_input_shape=[None, *IMAGES.shape[1:]])
    layers = []
    for layer, inputs in [(input_layer, ()), *calls]:
        inbound_nodes = [[[*reference, 0] for reference in inputs]] if inputs else []
        layers.append(layer | {"name": layer["config"]["name"], "inbound_nodes": inbound_nodes})
    endpoints = {"input_layers": [["in", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Model", "config": {"name": "inner", "layers": layers, **endpoints}}


def correlate_images(images, kernel):
    patches = sliding_window_view(images, kernel.shape[:2], axis=(1, 2))
    return np.einsum("nhwcij,ijco->nhwo", patches, kernel)


def compute_hard_sigmoid(values):
    """Return the hard_sigmoid of Keras 1 and 2."""
    return np.clip(0.2 * values + 0.5, 0, 1)


def test_convolution_accepts_keras_1_argument_names(run_layer, rng):
    kernel = rng.normal(size=(2, 3, 2, 1))
    actual = run_layer(make_keras_1_convolution(subsample=[2, 1]), IMAGES, [kernel], version="1.2.1")
    assert_close(actual, correlate_images(IMAGES, kernel)[:, ::2])


def test_theano_convolution_is_channels_first_with_flipped_kernel(run_layer, rng):
    kernel = rng.normal(size=(2, 3, 2, 1))
    stored_kernel = kernel[::-1, ::-1].transpose(3, 2, 0, 1)
    layer = make_keras_1_convolution(dim_ordering="th")
    actual = run_layer(layer, IMAGES.transpose(0, 3, 1, 2), [stored_kernel], **THEANO_FILE_OPTIONS)
    assert_close(actual, correlate_images(IMAGES, kernel).transpose(0, 3, 1, 2))


def test_theano_convolution_with_hard_sigmoid_flips_kernel_once(run_layer, rng):
    kernel = rng.normal(size=(2, 3, 2, 1))
    layer = make_keras_1_convolution(activation="hard_sigmoid")
    actual = run_layer(layer, IMAGES, [kernel[::-1, ::-1]], **THEANO_FILE_OPTIONS)
    assert_close(actual, compute_hard_sigmoid(correlate_images(IMAGES, kernel)))


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (2, 2), (4, 3), (4, 1)])
def test_theano_same_convolution_pads_half_a_kernel_for_any_stride(run_layer, rng, size, stride):
    kernel = rng.normal(size=(size, size, 2, 1))
    layer = make_keras_1_convolution(nb_row=size, nb_col=size, border_mode="same", subsample=[stride, stride])
    actual = run_layer(layer, IMAGES, [kernel[::-1, ::-1]], **THEANO_FILE_OPTIONS)
    margins = (size // 2, size // 2)
    padded = np.pad(IMAGES, ((0, 0), margins, margins, (0, 0)))
    assert_close(actual, correlate_images(padded, kernel)[:, :4:stride, :6:stride])


@pytest.mark.parametrize(("class_name", "reduction"), [("MaxPooling2D", np.nanmax), ("AveragePooling2D", np.nanmean)])
def test_theano_same_pooling_pads_before_the_image(run_layer, class_name, reduction):
    layer = make_layer(class_name, pool_size=[2, 3], strides=[2, 2], border_mode="same")
    padded = np.pad(IMAGES, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    windows = sliding_window_view(padded, (2, 3), axis=(1, 2))[:, :4:2, :6:2]
    assert_close(run_layer(layer, IMAGES, **THEANO_FILE_OPTIONS), reduction(windows, axis=(4, 5)))


def test_batch_normalization_mode_2_uses_per_frame_statistics(run_layer, rng):
    gamma, beta = rng.normal(size=(2, 4))
    layer = make_layer("BatchNormalization", mode=2, axis=1, epsilon=1e-3)
    actual = run_layer(layer, IMAGES, [gamma, beta, np.zeros(4), np.ones(4)])
    standardized = (IMAGES - IMAGES.mean((2, 3), keepdims=True)) / np.sqrt(IMAGES.var((2, 3), keepdims=True) + 1e-3)
    assert_close(actual, standardized * gamma[:, None, None] + beta[:, None, None])


def test_hard_sigmoid_uses_keras_2_slope(run_layer):
    actual = run_layer(make_layer("Activation", activation="hard_sigmoid"), IMAGES * 3)
    assert_close(actual, compute_hard_sigmoid(IMAGES * 3))


def test_lstm_merges_keras_1_gate_weights(run_layer, rng):
    sequences = IMAGES[:, :, :, 0]
    gate_weights = {gate: [rng.normal(size=shape) for shape in ((6, 2), (2, 2), (2,))] for gate in "icfo"}
    layer = make_layer("LSTM", output_dim=2, inner_activation="hard_sigmoid")
    actual = run_layer(layer, sequences, [array for arrays in gate_weights.values() for array in arrays], version="1.2")

    hidden = np.zeros((2, 2))
    cell = np.zeros((2, 2))
    for inputs in sequences.transpose(1, 0, 2):
        logits = {
            gate: inputs @ kernel + hidden @ recurrent_kernel + bias
            for gate, (kernel, recurrent_kernel, bias) in gate_weights.items()
        }
        cell = compute_hard_sigmoid(logits["f"]) * cell + compute_hard_sigmoid(logits["i"]) * np.tanh(logits["c"])
        hidden = compute_hard_sigmoid(logits["o"]) * np.tanh(cell)
    assert_close(actual, hidden)


@pytest.mark.parametrize("padding", [[1, 0, 0, 2], {"top_pad": 1, "right_pad": 2}, [[1, 0], [0, 2]]])
def test_zero_padding_accepts_every_serialized_form(run_layer, padding):
    actual = run_layer(make_layer("ZeroPadding2D", padding=padding), IMAGES)
    assert_close(actual, np.pad(IMAGES, ((0, 0), (1, 0), (0, 2), (0, 0))))


def test_cropping_infers_keras_1_data_format_from_shape(run_layer):
    channels_first_images = make_random_images((3, 8, 6))
    actual = run_layer(make_layer("Cropping2D", cropping=[[4, 1], [0, 2]]), channels_first_images, version="1.2.1")
    assert_close(actual, channels_first_images[:, :, 4:-1, :-2])


def test_nested_keras_1_model_matches_weights_by_name(tmp_path):
    inner_model = make_functional(
        (make_layer("BatchNormalization", "norm", epsilon=0), [("in", 0)]),
        (make_layer("Dense", "dense_1", output_dim=2, bias=False), [("in", 0)]),
        (make_layer("Merge", mode="sum"), [("norm", 0), ("dense_1", 0)]),
    )
    outer_model = make_functional((inner_model, [("in", 0)]))
    outer_model["config"]["output_layers"] = [["inner", 1, 0]]
    arrays = {
        "norm_gamma:0": [2, 2],
        "norm_beta:0": [1, 1],
        "dense_1_W:0": np.eye(2),
        "norm_running_mean:0": [0, 0],
        "norm_running_std:0": [4, 4],
    }
    path = write_h5(tmp_path / "model.h5", outer_model, {"inner": arrays}, "1.2.2")
    assert_close(load_declared_network(path).predict(IMAGES), 2 * IMAGES + 1)


def test_functional_import_rejects_cycle(tmp_path):
    model = make_functional((make_layer("ReLU", "a"), [("b", 0)]), (make_layer("ReLU", "b"), [("a", 0)]))
    with pytest.raises(CloningError, match="loop"):
        load_declared_network(write_h5(tmp_path / "model.h5", model))


@pytest.mark.parametrize("opened_name", ["model.json", "weights.h5"])
def test_double_encoded_json_matches_renumbered_weights_by_order(opened_name, tmp_path):
    architecture = make_sequential([make_layer("Dense", "dense_1", output_dim=1, bias=False)], IMAGES.shape[1:])
    (tmp_path / "model.json").write_text(json.dumps(json.dumps(architecture)))
    write_h5(tmp_path / "weights.h5", None, {"flatten_7": [], "dense_7": [np.ones((2, 1))]})
    assert_close(load_declared_network(tmp_path / opened_name).predict(IMAGES), IMAGES.sum(3, keepdims=True))
