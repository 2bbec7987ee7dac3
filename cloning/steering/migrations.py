"""The data selection and run identity of earlier releases, for resuming their checkpoints and searches.

The stored formats and each release's defaults are in `training.migrations`, which cannot depend on recordings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cloning.models.steering_model import SteeringModel
from cloning.recordings.analysis.anomalies import detect_anomalies
from cloning.recordings.analysis.vehicle_estimation import discard_measurement, unify_vehicles
from cloning.recordings.recording import ControlSource, Recording
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.config import SteeringConfig
from cloning.steering.data import InputRecordings, TrainingData, create_training_data
from cloning.steering.recipe import Recipe
from cloning.training.migrations import apply_release_defaults, serialize_legacy_recipe
from cloning.training.settings import CUSTOM_NETWORK

if TYPE_CHECKING:
    from cloning.steering.networks import SteeringNetwork


def list_legacy_runs(
    config: SteeringConfig, data: TrainingData, base_model: SteeringModel | None = None
) -> Iterator[tuple[SteeringConfig, TrainingData]]:
    """Yield the other configs and data that the same command could have meant, from the latest release back."""
    data_0_2 = _select_data_0_2(data.inputs, config.requested.drop_suspect, base_model)
    if _count_rows(data_0_2) != _count_rows(data):
        yield _replace_recipe(config, config.requested, data_0_2), data_0_2
    data_0_1 = _select_data_0_1(data.inputs)
    yield _replace_recipe(config, replace(config.base, drop_suspect=False), data_0_1), data_0_1
    yield _replace_recipe(config, apply_release_defaults(config.base, "0.1.0", config.overrides), data_0_1), data_0_1


def create_legacy_identity(
    config: SteeringConfig, data: TrainingData, network: "SteeringNetwork", base_model: SteeringModel | None
) -> list[object]:
    """Return the values whose hash identified a run. Each must be reproduced exactly, to the baseline's last digit."""
    recipe = network.recipe
    input_transform = network.input_transform
    if base_model and recipe.network == CUSTOM_NETWORK:
        # For a third-party model, the hash ignored the fields and the crop that the model fixes.
        recipe = config.recipe
        input_transform = input_transform.to_full_frame()
    frame_names = {key: data.frame_fingerprint[key] for key in ("below", "marks")}
    return [
        serialize_legacy_recipe(recipe),
        input_transform.to_dict(),
        frame_names,
        data.evaluator.baseline,
        base_model is None,
    ]


def _replace_recipe(config: SteeringConfig, requested: Recipe, data: TrainingData) -> SteeringConfig:
    return replace(config, requested=requested, recipe=resolve_auto_fields(requested, data.reference_recordings))


def _select_data_0_2(inputs: InputRecordings, drop_suspect: bool, base_model: SteeringModel | None) -> TrainingData:
    """Select the rows as 0.2.0 did, which retained blank and static frames."""

    def filter_rows(recordings: Sequence[Recording]) -> list[Recording]:
        filtered = []
        for recording in recordings:
            is_dropped = recording.get_control_mask(ControlSource.MODEL)
            if drop_suspect:
                is_dropped = is_dropped | detect_anomalies(recording).get_certain_mask(len(recording))
            filtered.append(recording.drop_rows(is_dropped))
        return list(filter(len, filtered))

    train = filter_rows(inputs.aligned_train)
    return create_training_data(inputs, train, filter_rows(inputs.aligned_validation), base_model)


def _select_data_0_1(inputs: InputRecordings) -> TrainingData:
    """Select the rows as 0.1.0 did: all of them, with the logged steering sign and no measurement of the vehicle."""
    recordings = unify_vehicles([discard_measurement(recording) for recording in inputs.train + inputs.validation])
    train = recordings[: len(inputs.train)]
    validation = recordings[len(inputs.train) :]
    return TrainingData(train, validation, [], InputRecordings(train, validation, train, validation))


def _count_rows(data: TrainingData) -> int:
    return sum(map(len, data.recordings + data.validation))
