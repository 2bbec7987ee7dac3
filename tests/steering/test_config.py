from dataclasses import replace
from types import SimpleNamespace

import pytest

from cloning.driving.vehicle import MODEL_CAR
from cloning.errors import CloningError
from cloning.models.metadata import ModelMetadata
from cloning.steering.config import load_base_recipe, resolve_config
from cloning.steering.data import load_training_data
from cloning.steering.fingerprint import compute_fingerprint
from cloning.steering.recipe import RECIPES, Recipe


@pytest.fixture(scope="module")
def base_model(short_recording):
    fingerprint = compute_fingerprint(short_recording.images["center"])
    return SimpleNamespace(model_metadata=ModelMetadata(recipe={"lookahead_m": 12.3}, frame_fingerprint=fingerprint))


def resolve_default_config(recordings, base_model=None, **overrides):
    return resolve_config("default", overrides, load_training_data(recordings, base_model=base_model), base_model)


def test_resolve_config_records_each_stage(short_recording):
    config = resolve_default_config(short_recording, seed=3)
    assert config.base == config.requested == Recipe(seed=3)
    assert config.recipe.seed == 3
    assert config.recipe.lookahead_m > 0


def test_resolve_config_uses_default_recipe_of_vehicle(short_recording):
    data = load_training_data(short_recording)
    data = replace(data, train=[replace(short_recording, vehicle=MODEL_CAR)])
    assert resolve_config("default", {"seed": 3}, data).requested == replace(RECIPES["model-car"], seed=3)
    assert resolve_config("classic", {}, data).requested == RECIPES["classic"]


def test_resolve_config_rejects_enabling_feature_that_data_lacks(short_recording):
    assert not resolve_default_config(short_recording, side_cameras=False).recipe.side_cameras
    with pytest.raises(CloningError, match="side_cameras would have no effect"):
        resolve_default_config(short_recording, side_cameras=True)


def test_resolve_config_shortens_run_for_corrections(short_recording, correction_recording, base_model):
    recordings = [short_recording, correction_recording]
    recipe = resolve_default_config(recordings, base_model).recipe
    assert recipe.samples == 60_000
    assert recipe.lookahead_m != 12.3
    assert resolve_default_config(recordings, base_model, samples=Recipe.samples).recipe.samples == Recipe.samples


def test_resolve_config_inherits_auto_fields_for_corrections_alone(correction_recording, base_model):
    recipe = resolve_default_config(correction_recording, base_model).recipe
    assert (recipe.samples, recipe.lookahead_m) == (120 * len(correction_recording), 12.3)


def test_load_base_recipe_gives_custom_network_the_paper_input_by_default():
    recipe = load_base_recipe("default", {}, is_custom_network=True)
    assert (recipe.network, recipe.input_height, recipe.input_width) == ("custom", 66, 200)
    assert load_base_recipe("classic", {}, is_custom_network=True).input_width == 64
