"""The search space and the objective of a steering search."""

from collections.abc import Iterator
from dataclasses import replace

from cloning.steering.config import SteeringConfig
from cloning.steering.data import TrainingData
from cloning.steering.migrations import list_legacy_runs
from cloning.steering.networks import SteeringNetwork, create_network
from cloning.steering.recipe import Recipe
from cloning.steering.task import CustomCode, SteeringTask
from cloning.training.objective import create_objective
from cloning.training.search import SearchSpace, Study

# A stored study is identified by these ranges, so `run_search` widens them only after it has opened the study.
_COMMON_SPACE = {
    "learning_rate": (2e-4, 2e-2),
    "balance": (0.0, 1.0),
    "shift_rows": (0.0, 20.0),
    "dropout": (0.0, 0.5),
}
_VIEWPOINT_SPACE = {  # for a full-size car
    "lookahead_m": (7.0, 15.0),
    "offset_m": (0.4, 1.6),
    "heading_rad": (0.03, 0.15),
    "bend_per_m": (0.0, 0.03),
}
_PIXEL_SHIFT_SPACE = {"side_steering": (0.05, 0.35), "shift_px": (10.0, 80.0), "shift_steering": (0.001, 0.008)}


def create_study(
    config: SteeringConfig, data: TrainingData, network: SteeringNetwork, custom_code: CustomCode
) -> Study[Recipe]:
    """Return the search around the recipe of `network`, over the fields that it does not fix."""

    def create_trial_task(recipe: Recipe) -> SteeringTask:
        trial_network = create_network(recipe, data.recordings[0], custom_code.model_factory)
        return SteeringTask(replace(config, recipe=recipe), data, trial_network, custom_code)

    space = _create_space(network.recipe, data)
    free_space = {name: bounds for name, bounds in space.items() if name not in network.fixed_fields}
    return Study(network.recipe, free_space, create_objective(create_trial_task))


def list_legacy_studies(config: SteeringConfig, data: TrainingData, custom_code: CustomCode) -> Iterator[Study[Recipe]]:
    """Yield the searches that the same command could have meant in earlier releases."""
    for legacy_config, legacy_data in list_legacy_runs(config, data):
        network = create_network(legacy_config.recipe, legacy_data.recordings[0], custom_code.model_factory)
        yield create_study(legacy_config, legacy_data, network, custom_code)


def compute_search_fingerprint(data: TrainingData) -> list[object]:
    """Return the row count and steering sum of each recording, which are equal for workers on different machines."""
    return [
        [(len(recording), round(float(abs(recording.steering).sum()), 3)) for recording in recordings]
        for recordings in (data.inputs.train, data.inputs.validation)
    ]


def _create_space(recipe: Recipe, data: TrainingData) -> SearchSpace:
    if not recipe.viewpoint:
        return _COMMON_SPACE | _PIXEL_SHIFT_SPACE
    if not data.vehicle.profile.uses_relative_search_ranges:
        return _COMMON_SPACE | _VIEWPOINT_SPACE
    return _COMMON_SPACE | {name: (getattr(recipe, name) / 2, getattr(recipe, name) * 2) for name in _VIEWPOINT_SPACE}
