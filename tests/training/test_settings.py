import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.steering.recipe import RECIPES, Recipe
from cloning.training.settings import check_overridden_fields, load_recipe, resolve_recipe

ANY_VALUE = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.lists(st.integers())


def load_recipe_text(directory, text, encoding="utf-8"):
    path = directory / "recipe.json"
    path.write_text(text, encoding)
    return load_recipe(str(path), RECIPES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_recipe_applies_file_to_default_recipe(tmp_path, encoding):
    assert load_recipe_text(tmp_path, '{"balance": 1, "flip": false}', encoding) == Recipe(balance=1.0, flip=False)


def test_load_recipe_returns_saved_recipe(tmp_path):
    RECIPES["classic"].save(tmp_path / "recipe.json")
    assert load_recipe(str(tmp_path / "recipe.json"), RECIPES) == RECIPES["classic"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        pytest.param('{"sampels": 1}', "'sampels'", id="unknown field"),
        pytest.param('{"samples": "many"}', "samples must be a whole number", id="wrong type"),
        pytest.param('{"balance": NaN}', "balance must be from 0 to 1", id="NaN"),
        pytest.param("[1]", "expected an object", id="list"),
        pytest.param("[" * 9000, "not a JSON recipe", id="deep nesting"),
        pytest.param(" " * 20000, "10,000 bytes", id="too large"),
    ],
)
def test_load_recipe_rejects_invalid_file(tmp_path, text, expected_message):
    with pytest.raises(CloningError, match=expected_message):
        load_recipe_text(tmp_path, text)


def test_load_recipe_converts_whole_floats_to_int(tmp_path):
    recipe = load_recipe_text(tmp_path, '{"samples": 4e5, "epochs": 3.0}')
    assert (repr(recipe.samples), repr(recipe.epochs)) == ("400000", "3")
    with pytest.raises(CloningError, match="whole number"):
        recipe.changed({"samples": 4.5})


@given(st.sampled_from(sorted(Recipe().to_dict())), ANY_VALUE, st.just(False))
@example("balance", 0.25, True)
@example("network", "nvidia", True)
def test_changed_stores_value_or_names_rejected_field(name, value, is_known_valid):
    try:
        recipe = Recipe().changed({name: value})
    except CloningError as error:
        assert not is_known_valid
        assert name in str(error)
    else:
        assert json.loads(json.dumps(recipe.to_dict(), allow_nan=False))[name] == value


def test_resolve_recipe_rejects_inactive_override_and_warns_of_inactive_field(caplog):
    with pytest.raises(CloningError, match="shift_px would have no effect"):
        resolve_recipe("default", RECIPES, {"shift_px": 10})
    assert resolve_recipe(Recipe(shift_px=10), RECIPES, {"seed": 1}) == Recipe(shift_px=10, seed=1)
    assert "no effect: shift_px" in caplog.text


def test_check_overridden_fields_warns_unless_value_is_implicit(caplog):
    requested = Recipe(dropout=0.5)
    fixed_fields = {"dropout": "the network has none"}
    check_overridden_fields(requested, Recipe(), {}, fixed_fields, implicit_values={"dropout": 0.5})
    assert not caplog.records
    check_overridden_fields(requested, Recipe(), {}, fixed_fields)
    assert "dropout (the network has none)" in caplog.text
    with pytest.raises(CloningError, match="dropout"):
        check_overridden_fields(requested, Recipe(), {"dropout": 0.5}, fixed_fields)
