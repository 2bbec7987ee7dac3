"""Writes model files in the formats of Keras 1 and 2, without importing Keras."""

import base64
import json
import marshal

import h5py
import numpy as np

from cloning.models.importers.keras.architecture import get_input_shape
from cloning.models.importers.keras.reader import read_keras_file
from cloning.models.loading import import_declared_graph
from cloning.models.runtime import Network

FRAME_SHAPE = (160, 320, 3)


def make_layer(class_name, name=None, **config):
    """Return a serialized layer. Its default name is `class_name` in lowercase."""
    return {"class_name": class_name, "config": {"name": name or class_name.lower(), **config}}


def make_lambda_layer(function, name="lambda_1", **config):
    """Return a serialized Lambda layer. `function` is a callable, or its code as Keras stores it."""
    code = function if isinstance(function, str) else base64.b64encode(marshal.dumps(function.__code__)).decode()
    return make_layer("Lambda", name, **{"function": [code, None, None], "function_type": "lambda"} | config)


def make_sequential(layers, input_shape):
    """Return a serialized Sequential model. If `input_shape` is None, the model declares no input shape."""
    batch_input_shape = input_shape and [None, *input_shape]
    first_layer = layers[0] | {"config": layers[0]["config"] | {"batch_input_shape": batch_input_shape}}
    return {"class_name": "Sequential", "config": [first_layer, *layers[1:]]}


def write_h5(path, architecture, weights=None, version="2.2.4", weight_suffix=":0", **attributes):
    """Write an .h5 file, which holds only weights if `architecture` is None, and return `path`.

    `weights` maps each layer name to a list of arrays, or to a dict of them by weight name. TensorFlow ends a weight
    name with ":0", so an empty `weight_suffix` makes a Keras 1 file look like Theano's.
    """
    weights = weights or {"none": []}
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        if architecture:
            file.attrs.update(model_config=json.dumps(architecture), keras_version=version)
        root = file.create_group("model_weights") if architecture else file
        root.attrs["layer_names"] = np.array(list(weights), "S")
        for layer_name, arrays in weights.items():
            if not isinstance(arrays, dict):
                arrays = {f"w{index}{weight_suffix}": array for index, array in enumerate(arrays)}
            group = root.create_group(layer_name)
            group.attrs["weight_names"] = np.array(list(arrays), "S")
            group.update({name: np.asarray(array, np.float32) for name, array in arrays.items()})
    return path


def make_steering_layers(shape=FRAME_SHAPE, first_layer=None, output_count=1):
    """Return the layers and weights of a network that outputs the mean of `first_layer`, by default x / 255 - 0.5."""
    layers = [
        first_layer or make_lambda_layer(lambda x: x / 255 - 0.5),
        make_layer("Conv2D", filters=2, kernel_size=[1, 1]),
        make_layer("AveragePooling2D", pool_size=list(shape[:2])),
        make_layer("Flatten"),
        make_layer("Dense", units=output_count),
    ]
    weights = {
        "conv2d": [np.full((1, 1, shape[2], 2), 1 / shape[2]), np.zeros(2)],
        "dense": [np.full((2, output_count), 0.5), np.zeros(output_count)],
    }
    return layers, weights


def write_steering_model(path, shape=FRAME_SHAPE, first_layer=None, output_count=1, **attributes):
    """Write the network of `make_steering_layers` as a Keras 2 file, and return `path`."""
    layers, weights = make_steering_layers(shape, first_layer, output_count)
    return write_h5(path, make_sequential(layers, shape), weights, **attributes)


def load_declared_network(path):
    """Load a file with the input and output that it declares, whatever its task."""
    keras_file = read_keras_file(path)
    has_dynamic_size = None in get_input_shape(keras_file)
    return Network.from_graph(import_declared_graph(keras_file), has_dynamic_size=has_dynamic_size)


def make_random_images(shape, count=2):
    return np.random.default_rng(0).integers(256, size=(count, *shape)).astype(np.float32)


def randomize_weights(model):
    """Assign random weights and return `model`. Initial biases of 0 and scales of 1 would hide swapped weights."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        min_value = 0.5 if "variance" in weight.name else -0.4
        weight.assign(rng.uniform(min_value, min_value + 0.8, weight.shape).astype(weight.dtype))
    return model
