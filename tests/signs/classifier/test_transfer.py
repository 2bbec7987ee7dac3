import pytest

from cloning.signs.classifier.config import create_fine_tuning_recipe, needs_pretrained_model
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.classifier.task import ClassifierTask
from cloning.signs.layouts import read_signs
from cloning.signs.prediction import SignReader
from cloning.signs.recipe import SignRecipe
from cloning.training.state import EpochMetrics
from tests.signs.support import draw_sign, write_class_directories


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    return read_signs(write_class_directories(tmp_path_factory.mktemp("data"), {"a": 13, "b": 17}, count=4))


@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, True), ({"seed": 1}, True), ({"side": 48}, False), ({"composed_share": 0}, False)]
)
def test_needs_pretrained_model_unless_network_is_overridden(small_dataset, overrides, expected):
    assert needs_pretrained_model(small_dataset, SignRecipe(**overrides), overrides) == expected


def test_transfer_network_recognizes_known_signs_before_training(tmp_path, small_dataset, monkeypatch):
    monkeypatch.setattr("cloning.signs.classifier.task.SYNTHETIC_NEGATIVE_COUNT", 8)
    base_model = SignClassifier()
    overrides = {"samples": 32}
    recipe = create_fine_tuning_recipe(SignRecipe(**overrides), base_model, small_dataset, overrides)
    assert (recipe.samples, recipe.epochs) == (32, 2)

    task = ClassifierTask(small_dataset, recipe, base_model=base_model)
    model, _ = task.build_model()
    task.save_model(model, tmp_path / "model.h5", EpochMetrics(1, 0.0, 0.0, task.evaluate_model(model)))
    reader = SignReader(tmp_path / "model.h5")
    assert [reader.read(draw_sign(class_id)).class_id for class_id in (13, 17, 35)] == [0, 1, None]
