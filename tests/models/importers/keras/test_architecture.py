"""Fuzzes the layer configs that `import_graph` reads."""

import contextlib
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.models.importers.keras.architecture import import_graph
from cloning.models.importers.keras.reader import KerasFile
from cloning.models.runtime import Network
from tests.model_files import make_random_images, make_sequential, make_steering_layers

IMAGE_SHAPE = (6, 8, 3)
CONFIG_KEYS = (
    *("name", "strides", "padding", "kernel_size", "pool_size", "dilation_rate"),
    *("groups", "filters", "units", "activation", "dim_ordering", "function"),
)
JSON_VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(-3, 9), st.sampled_from([2**70, 0.5, np.nan, "same", "th", ""])),
    lambda items: st.lists(items, max_size=4) | st.dictionaries(st.sampled_from(["class_name", "config"]), items),
    max_leaves=4,
)


def assert_edited_model_runs(edits):
    """Apply each (layer index, key, value) edit to a valid model, and check the shape of its predictions."""
    layers, weights = make_steering_layers(IMAGE_SHAPE)
    for index, key, value in edits:
        layers[index]["config"][key] = value
    named_weights = {name: [("", array) for array in arrays] for name, arrays in weights.items()}
    keras_file = KerasFile(Path("model.h5"), architecture=make_sequential(layers, IMAGE_SHAPE), weights=named_weights)
    graph = import_graph(keras_file, IMAGE_SHAPE)
    assert Network.from_graph(graph).predict(make_random_images(IMAGE_SHAPE)).shape[1:] == graph.output.shape


def test_import_graph_accepts_valid_config_edits():
    assert_edited_model_runs([(1, "padding", "same"), (4, "activation", "tanh")])


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(CONFIG_KEYS), JSON_VALUES), min_size=1, max_size=2))
def test_import_graph_accepts_or_rejects_any_config_edit(edits):
    with contextlib.suppress(CloningError):
        assert_edited_model_runs(edits)
