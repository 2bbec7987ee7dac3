"""Resolves a classifier's recipe from the caller's arguments, the dataset and the network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cloning.arguments import reject_unused_arguments
from cloning.errors import CloningError
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.dataset import SignDataset
from cloning.signs.data.scenes import SignScene
from cloning.signs.recipe import FINE_TUNING_DEFAULTS, NETWORKS, RECIPES, SMALL_DATASET_SIZE, SignRecipe
from cloning.training.settings import CUSTOM_NETWORK, check_overridden_fields, reject_inactive_overrides, resolve_recipe
from cloning.training.task import NetworkLike, extract_custom_network

if TYPE_CHECKING:
    from cloning.signs.classifier.custom_network import CustomClassifier

_NETWORK_FIELDS = {"network", "colour", "side", "dropout"}
_FINE_TUNING_BASE_SAMPLES = 4_000
_FINE_TUNING_SAMPLES_PER_CLASS = 400
_FINE_TUNING_SAMPLES_PER_IMAGE = 4


def resolve_sign_recipe(
    recipe: str | Path | SignRecipe, network: NetworkLike | None, overrides: dict[str, object]
) -> tuple[SignRecipe, NetworkLike | None]:
    """Return `recipe` with `overrides` applied, and `network` if it is a custom one.

    A built-in `network` is added to `overrides`, and its named recipe replaces the default.
    """
    custom_network = extract_custom_network(network, NETWORKS, overrides)
    default_name = network if isinstance(network, str) and custom_network is None else "default"
    return resolve_recipe(recipe, RECIPES | {"default": RECIPES[default_name]}, overrides), custom_network


def needs_pretrained_model(dataset: SignDataset, recipe: SignRecipe, overrides: Mapping[str, object]) -> bool:
    """Return whether to fine-tune the shipped model: `dataset` is small, and the caller chose no recipe or network."""
    is_default = recipe == RECIPES["default"].changed(overrides) and not overrides.keys() & _NETWORK_FIELDS
    return is_default and recipe.has_other_class and len(dataset.train) < SMALL_DATASET_SIZE


def create_fine_tuning_recipe(
    recipe: SignRecipe, base_model: SignClassifier, dataset: SignDataset, overrides: Mapping[str, object]
) -> SignRecipe:
    """Return `recipe` adapted to `base_model`. For a small `dataset`, unchanged fields get fine-tuning defaults."""
    reject_inactive_overrides(overrides, dict.fromkeys(_NETWORK_FIELDS, f"{base_model.name} determines it"))
    if not recipe.has_other_class:
        raise CloningError('fine-tuning needs `composed_share` above 0, to keep the model\'s "none of these" output')
    changes: dict[str, object] = {"network": CUSTOM_NETWORK, "side": base_model.input_size}
    if len(dataset.train) < SMALL_DATASET_SIZE:
        sample_count = (
            _FINE_TUNING_BASE_SAMPLES
            + _FINE_TUNING_SAMPLES_PER_CLASS * len(dataset.names)
            + _FINE_TUNING_SAMPLES_PER_IMAGE * len(dataset.train)
        )
        for name, value in (FINE_TUNING_DEFAULTS | {"samples": sample_count}).items():
            if name not in overrides and getattr(recipe, name) == getattr(SignRecipe, name):
                changes[name] = value
    return recipe.changed(changes)


def create_custom_classifier(
    network: NetworkLike | None,
    recipe: SignRecipe,
    dataset: SignDataset,
    overrides: Mapping[str, object],
    backgrounds: Sequence[SignScene],
) -> "CustomClassifier | None":
    """Adapt `network`, unless it is None. Raise if that leaves any of `overrides` or `backgrounds` without effect."""
    if network is None:
        return None
    # These modules import TensorFlow.
    from cloning.signs.classifier.custom_network import CustomClassifier
    from cloning.training.model_factory import ModelFactory

    custom = CustomClassifier(ModelFactory(network), recipe, len(dataset.names))
    check_overridden_fields(recipe, custom.recipe, overrides, custom.fixed_fields)
    if backgrounds and not custom.recipe.has_other_class:
        reject_unused_arguments(f'{custom.name} has no output for "none of the classes"', backgrounds=backgrounds)
    return custom
