"""The steering task: what `training.trainer.run_training` needs to train a steering model.

A run goes through `data.load_training_data`, `config.resolve_config`, `create_task` here, the trainer, and
`result.evaluate_run`.
"""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np

from cloning.augment.pipeline import CustomTransform
from cloning.models.backend import keras
from cloning.models.metadata import ModelMetadata
from cloning.models.options import MODEL_LOGGER_NAME
from cloning.models.saving import save_model
from cloning.models.steering_model import SteeringModel
from cloning.process.logs import suppress_logger
from cloning.recordings.analysis.lanes import LANE_SIGNS, classify_lane
from cloning.steering.config import SteeringConfig
from cloning.steering.data import TrainingData
from cloning.steering.fingerprint import merge_base_fingerprint
from cloning.steering.heads import Head, choose_head
from cloning.steering.losses import create_loss
from cloning.steering.migrations import create_legacy_identity, list_legacy_runs
from cloning.steering.networks import SteeringNetwork, create_network
from cloning.steering.pilot import open_model
from cloning.steering.recipe import PAPER_INPUT, Recipe
from cloning.steering.sampler import Sampler
from cloning.steering.split import select_all_rows
from cloning.steering.validation import COST_TOLERANCE, ValidationEvaluator
from cloning.training.checkpoint import create_run_config, read_legacy_hash
from cloning.training.migrations import hash_legacy_identity
from cloning.training.model_factory import ModelFactory
from cloning.training.provenance import hash_values, read_network_code
from cloning.training.settings import CUSTOM_NETWORK, check_overridden_fields
from cloning.training.state import EpochMetrics
from cloning.training.task import Batch, LossFunction, NetworkLike, Task, TrainerConfig, ValidationScores
from cloning.training.trainer import has_learning_rate_callback

logger = logging.getLogger(__name__)

_FINE_TUNING_RATE_SCALE = 0.25  # at the full learning rate, the first steps would undo the base model's training
_LANE_OFFSET_WIDTHS = 0.875  # from the center of a typical road to that of a lane, in car widths
_MAX_CORNERING_M_S2 = 100.0  # stored in place of infinity, which JSON cannot represent


@dataclass(frozen=True)
class CustomCode:
    """The code that the caller supplied. By default there is none."""

    network: NetworkLike | None = None
    transforms: Sequence[CustomTransform] = ()
    callbacks: Sequence[keras.callbacks.Callback] = ()

    @cached_property
    def model_factory(self) -> ModelFactory | None:
        return None if self.network is None else ModelFactory(self.network)

    @cached_property
    def content_hash(self) -> str:
        """The hash of all the code. It is cached, so that the trials of a search do not reread the network's file."""
        functions = [transform.transform for transform in self.transforms]
        return hash_values([*functions, read_network_code(self.network), *self.callbacks])


def create_task(
    config: SteeringConfig,
    data: TrainingData,
    custom_code: CustomCode,
    base_model: SteeringModel | None = None,
    resumed_model_path: Path | None = None,
) -> "SteeringTask":
    """Return the task for a run. If it resumes one from an earlier release, it gets that run's settings and data."""
    if has_learning_rate_callback(custom_code.callbacks):
        config = config.without_cosine_decay()
    network = create_checked_network(config, data, custom_code, base_model)
    legacy_hash = resumed_model_path and read_legacy_hash(resumed_model_path)
    if legacy_hash and legacy_hash != hash_legacy_identity(create_legacy_identity(config, data, network, base_model)):
        for legacy_config, legacy_data in list_legacy_runs(config, data, base_model):
            recording = legacy_data.recordings[0]
            legacy_network = create_network(legacy_config.recipe, recording, custom_code.model_factory, base_model)
            identity = create_legacy_identity(legacy_config, legacy_data, legacy_network, base_model)
            if legacy_hash == hash_legacy_identity(identity):
                return SteeringTask(legacy_config, legacy_data, legacy_network, custom_code, base_model)
    return SteeringTask(config, data, network, custom_code, base_model)


def create_checked_network(
    config: SteeringConfig, data: TrainingData, custom_code: CustomCode, base_model: SteeringModel | None = None
) -> SteeringNetwork:
    """Return the network for `config`. Raise if it fixes a field that the caller has overridden."""
    network = create_network(config.recipe, data.recordings[0], custom_code.model_factory, base_model)
    implicit_values = PAPER_INPUT if custom_code.model_factory else {}
    check_overridden_fields(config.requested, network.recipe, config.overrides, network.fixed_fields, implicit_values)
    return network


class SteeringTask(Task[Recipe]):
    """Trains `network` on `data`, and scores each epoch by replaying the validation set."""

    def __init__(
        self,
        config: SteeringConfig,
        data: TrainingData,
        network: SteeringNetwork,
        custom_code: CustomCode,
        base_model: SteeringModel | None = None,
    ) -> None:
        self.data = data
        self.network = network
        self.base_model = base_model
        self._steering_config = config
        self.recipe = network.recipe
        self.network_name = network.name
        self.sources = [recording.source for recording in data.recordings]
        self.trainer_config = _create_trainer_config(self.recipe, is_fine_tuning=base_model is not None)
        self._evaluator = data.evaluator
        self._correction_evaluator = None
        if data.corrections and data.train:
            self._correction_evaluator = ValidationEvaluator(select_all_rows(data.corrections))

        # Corrections alone do not show the driver's lane or speeds, so those stay as the base model has them.
        self._inherited_metadata = base_model.model_metadata if base_model and not data.train else None
        self._head: Head | None = None
        if self.recipe.learn_speed:
            keep_limits = self._inherited_metadata is not None
            self._head = choose_head(data.reference_recordings, base_model, keep_limits)
        self._sampler = Sampler(
            data.split.train,
            self.recipe,
            network.input_transform,
            custom_code.transforms,
            corrections=data.corrections,
            lane_offset_m=self._get_inherited_lane_offset(),
            label_throttle=self._head is not None and self._head.kind == "throttle",
        )
        self._validation_samples = self._sampler.sample_validation_batch(data.split.validation)
        self.lane = classify_lane(np.array([self._sampler.lane_offset_m]))
        self._custom_code_hash = custom_code.content_hash

        self.config = create_run_config(
            self.recipe,
            custom_code=" ".join([network.graph_hash, *(transform.name for transform in custom_code.transforms)]),
            fine_tuning=base_model is not None,
            input_transform=network.input_transform.to_dict(),
        )
        self.data_fingerprint = {
            "training_frames": hash_values([data.frame_fingerprint["marks"]]),
            "validation_data": self._evaluator.baseline,
        }

    @override
    def build_model(self) -> tuple[keras.Model, LossFunction]:
        # The model that is trained shares these layers, and adds the head.
        self._steering_model = self.network.build_model()
        model = self._head and self._head.attach_to_model(self._steering_model)
        if self._head and not model:
            logger.warning("%s does not end in a Dense layer, so it learns no speed.", self.network_name)
            self._head = None
        self._head_target_model = None
        if self._head and self._head.needs_base_targets(self.data.recordings):
            self._head_target_model = self._head.attach_to_model(self.network.build_model())
        self.validation_batch = self._validation_samples and self._format_batch(*self._validation_samples)
        loss = create_loss(
            is_robust=self.recipe.robust_loss,
            has_regularizers=bool(self._steering_model.losses),
            has_head=self._head is not None,
        )
        return model or self._steering_model, loss

    @override
    def sample_batch(self, rng: np.random.Generator) -> Batch:
        return self._format_batch(*self._sampler.sample_batch(rng))

    @override
    def evaluate_model(self, model: keras.Model) -> ValidationScores:
        """Score the model through a saved file and the inference runtime, exactly as it will drive."""
        # The final save logs any warnings about the model.
        with tempfile.TemporaryDirectory() as directory, suppress_logger(MODEL_LOGGER_NAME):
            path = Path(directory, "model.h5")
            save_model(self.network.build_inference_model(self._steering_model), path, ModelMetadata(task="steering"))
            make_pilot = open_model(path).pilot
            validation = self._evaluator.evaluate(make_pilot, self.lane)
            if not self._correction_evaluator:
                return validation
            corrections = self._correction_evaluator.evaluate(make_pilot)
        scores = validation.scores | {"cost": validation.scores["cost"] + corrections.scores["cost"]}
        return ValidationScores(scores, [*validation.segment_costs, *corrections.segment_costs])

    @override
    def save_model(self, model: keras.Model, path: Path, best: EpochMetrics) -> None:
        metadata = self._create_metadata(best)
        if self._head:
            metadata = self._head.add_to_metadata(metadata, model)
        if metadata.speed_head:
            metadata = replace(metadata, cornering_m_s2=self._get_cornering_limit())
        if self._inherited_metadata:
            metadata = metadata.inherit_from(self._inherited_metadata)
        save_model(self.network.build_inference_model(self._steering_model), path, metadata)

    @override
    def get_legacy_identity(self) -> list[object]:
        return create_legacy_identity(self._steering_config, self.data, self.network, self.base_model)

    def _format_batch(self, images: np.ndarray, labels: np.ndarray) -> Batch:
        """Convert the sampler's images and labels to the model's inputs and targets."""
        inputs = self.network.format_inputs(images)
        steering, head_labels = np.split(labels, 2, axis=1)
        if not self._head:
            return inputs, steering
        head_targets = self._head.compute_targets(head_labels)
        if self._head_target_model:
            head_targets = self._head.fill_missing_targets(head_targets, inputs, self._head_target_model)
        return inputs, np.hstack([steering, head_targets])

    def _get_inherited_lane_offset(self) -> float | None:
        if self._inherited_metadata is None:
            return None
        lane_sign = LANE_SIGNS.get(str(self._inherited_metadata.lane), 0)
        return lane_sign * _LANE_OFFSET_WIDTHS * self.data.vehicle.axle_width_m

    def _get_cornering_limit(self) -> float:
        """Return the driver's limit or, if no speed was logged, the base model's."""
        limit_m_s2 = self._sampler.cornering_m_s2
        if np.isnan(limit_m_s2) and self.base_model and self.base_model.model_metadata.cornering_m_s2 is not None:
            return self.base_model.model_metadata.cornering_m_s2
        return float(np.fmin(limit_m_s2, _MAX_CORNERING_M_S2))

    def _create_metadata(self, best: EpochMetrics) -> ModelMetadata:
        data = self.data
        fingerprint = data.frame_fingerprint
        if self.base_model:
            fingerprint = merge_base_fingerprint(fingerprint, self.base_model.model_metadata)
        is_built_in = self.recipe.network != CUSTOM_NETWORK
        return ModelMetadata(
            task="steering",
            recipe=self.recipe.to_dict(),
            network_name=self.network_name,
            lane=self.lane,
            vehicle=data.vehicle.to_dict(),
            frame_fingerprint=fingerprint,
            provenance={
                "base_model": self.network.graph_hash if self.base_model else None,
                "custom_code": self._custom_code_hash,
                "labels": hash_values(recording.steering for recording in data.recordings + data.validation),
            },
            # Fine-tuning recognizes a built-in network by this field.
            input_transform=self.network.input_transform.to_dict() if is_built_in else None,
            epoch=best.number,
            validation_scores=best.scores,
        )


def _create_trainer_config(recipe: Recipe, is_fine_tuning: bool) -> TrainerConfig:
    return replace(
        TrainerConfig.from_recipe(recipe),
        learning_rate=recipe.learning_rate * _FINE_TUNING_RATE_SCALE if is_fine_tuning else recipe.learning_rate,
        cosine_decay=recipe.cosine_decay,
        tolerance=COST_TOLERANCE,
    )
