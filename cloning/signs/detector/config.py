"""Resolves a detector's recipe from the caller's arguments."""

from cloning.signs.detector.inference import SignDetector
from cloning.signs.recipe import DetectorRecipe

_FINE_TUNING_SAMPLES = 60_000


def create_detector_recipe(samples: int | None, seed: int, base_model: SignDetector | None) -> DetectorRecipe:
    """Return the recipe. With a `base_model`, it has that model's network and, by default, fewer `samples`."""
    if base_model:
        return DetectorRecipe(samples or _FINE_TUNING_SAMPLES, seed, base_model.network_name)
    return DetectorRecipe(samples or DetectorRecipe.samples, seed)
