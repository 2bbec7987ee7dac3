import numpy as np
import pytest

from cloning.models.backend import keras
from cloning.training.model_factory import ModelFactory
from tests.steering.support import build_small_network

INPUT_SHAPE = (24, 24, 3)


def test_model_factory_file_imports_sibling_module_and_skips_main_block(tmp_path):
    (tmp_path / "sibling_layers.py").write_text("from tests.steering.support import build_small_network")
    (tmp_path / "network.py").write_text(
        "import sibling_layers\n"
        "def build(shape): return sibling_layers.build_small_network(shape)\n"
        "if __name__ == '__main__': 1/0"
    )
    factory = ModelFactory(f"{tmp_path / 'network.py'}:build")
    assert factory.name == "network.py:build"
    assert factory.build_verified_graph(INPUT_SHAPE).output.shape == (1,)


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["model", "function returning one model"])
def test_model_factory_copies_shared_model_object(is_wrapped):
    model = build_small_network(INPUT_SHAPE)
    factory = ModelFactory((lambda shape: model) if is_wrapped else model)
    factory.build_verified_graph(INPUT_SHAPE)
    copy = factory(INPUT_SHAPE)
    assert all(map(np.array_equal, copy.get_weights(), model.get_weights()))
    copy.set_weights([weights + 1 for weights in copy.get_weights()])
    assert not any(map(np.array_equal, copy.get_weights(), model.get_weights()))


@pytest.mark.parametrize(
    ("build", "expected_units"),
    [
        (lambda shape, count: keras.Sequential([keras.layers.Dense(count)]), 5),
        (lambda shape, num_classes=2: keras.Sequential([keras.layers.Dense(num_classes)]), 5),
        (lambda shape, units=2: keras.Sequential([keras.layers.Dense(units)]), 2),
    ],
    ids=["required", "named for classes", "unrelated default"],
)
def test_model_factory_passes_class_count_only_to_matching_parameter(build, expected_units):
    assert ModelFactory(build)(INPUT_SHAPE, 5).layers[-1].units == expected_units
