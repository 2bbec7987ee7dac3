import json
from pathlib import Path

import numpy as np
import pytest

from cloning.models.backend import keras
from cloning.signs.recipe import DetectorRecipe, SignRecipe
from cloning.steering.recipe import RECIPES, Recipe
from cloning.training.checkpoint import FORMAT_VERSION
from cloning.training.migrations import (
    HASH_ONLY_FORMAT_VERSION,
    apply_release_defaults,
    select_stored_variables,
    serialize_legacy_recipe,
)
from cloning.training.settings import load_recipe

RECIPE_0_1_PATH = Path(__file__).parents[1] / "stored" / "files" / "recipe.json"


def list_variables(*layers):
    """Return the variables of a model and its optimizer, in a checkpoint's order."""
    model = keras.Sequential([keras.Input((3,)), *layers])
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    return [*model.trainable_variables, *model.non_trainable_variables, *optimizer.variables]


def test_apply_release_defaults_changes_only_default_fields_without_override():
    recipe = apply_release_defaults(Recipe(offset_m=0.5), "0.1.0", overrides=["heading_rad"])
    assert (recipe.lookahead_m, recipe.keep_lane) == (10.0, False)
    assert (recipe.offset_m, recipe.heading_rad) == (0.5, Recipe.heading_rad)


def test_apply_release_defaults_selects_table_by_recipe_fields():
    assert apply_release_defaults(DetectorRecipe(), "0.1.0").network == "wide"
    assert apply_release_defaults(DetectorRecipe(), "0.2.0").network == "default"
    assert apply_release_defaults(SignRecipe(), "0.1.0").network == "default"


def test_serialize_legacy_recipe_reproduces_recipe_file_of_first_release():
    recipe = apply_release_defaults(load_recipe(str(RECIPE_0_1_PATH), RECIPES), "0.1.0")
    assert list(serialize_legacy_recipe(recipe).items()) == list(json.loads(RECIPE_0_1_PATH.read_text()).items())


def test_serialize_legacy_recipe_includes_later_field_only_if_it_changes_behavior():
    assert "weight_decay" not in serialize_legacy_recipe(Recipe())
    assert serialize_legacy_recipe(Recipe(weight_decay=0.1))["weight_decay"] == 0.1


@pytest.mark.parametrize(
    "create_extra_layer",
    [lambda: keras.layers.Dense(1, name="speed_output"), lambda: keras.layers.GaussianNoise(0.1)],
    ids=["head", "noise"],
)
def test_select_stored_variables_omits_layers_that_legacy_checkpoint_lacks(create_extra_layer):
    values = [variable.numpy() for variable in list_variables(keras.layers.Dense(2))]
    variables = list_variables(keras.layers.Dense(2), create_extra_layer())

    selected, selected_values = select_stored_variables(HASH_ONLY_FORMAT_VERSION, variables, values)
    assert [tuple(variable.shape) for variable in selected] == [np.shape(value) for value in values]
    assert len(selected_values) == len(values)
    assert len(select_stored_variables(FORMAT_VERSION, variables, values)[0]) == len(variables) > len(values)
