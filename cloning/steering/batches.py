"""A recipe's augmented batches as a Keras dataset, for a custom training loop."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cloning.arguments import KerasModel, validate_arguments
from cloning.augment.pipeline import CustomTransform
from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.loading import check_steering_output, get_model_name
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.steering.data import TrainingData
from cloning.steering.input_transform import InputTransform
from cloning.steering.networks import build_standalone_model
from cloning.steering.recipe import Recipe
from cloning.steering.sampler import Sampler
from cloning.training.task import Batch


class Batches(keras.utils.PyDataset):
    """One epoch of (images, steering) batches, resampled for each epoch. Images are RGB, 0..255, of `input_shape`."""

    def __init__(self, recipe: Recipe, data: TrainingData, custom_transforms: Sequence[CustomTransform]) -> None:
        super().__init__()
        self._recipe = recipe
        self._epoch_index = 0
        self.input_shape = (recipe.input_height, recipe.input_width, 3)
        recording = data.recordings[0]
        if self.input_shape[:2] == recording.frame_shape:
            self._input_transform = InputTransform.from_margins(recording)
        else:
            self._input_transform = InputTransform.from_recipe(recipe, recording)
        self._sampler = Sampler(
            data.split.train, recipe, self._input_transform, custom_transforms, corrections=data.corrections
        )
        validation_batch = self._sampler.sample_validation_batch(data.split.validation)
        self.validation = validation_batch and _drop_speed_labels(validation_batch)  # for `validation_data`
        self._metadata = ModelMetadata(
            task="steering", vehicle=data.vehicle.to_dict(), frame_fingerprint=data.frame_fingerprint
        )

    def __len__(self) -> int:
        return math.ceil(self._recipe.samples / self._recipe.epochs / self._recipe.batch_size)

    def __getitem__(self, index: int) -> Batch:
        if not 0 <= index < len(self):
            raise IndexError(f"batch {index} is out of range: an epoch has {len(self)} batches")
        step = self._epoch_index * len(self) + index
        return _drop_speed_labels(self._sampler.sample_batch(np.random.default_rng([self._recipe.seed, step])))

    def on_epoch_end(self) -> None:
        self._epoch_index += 1

    @validate_arguments
    def save(self, model: KerasModel, out: str | Path = "model.h5") -> Path:
        """Save a model that was trained on these batches, preceded by their crop and resize. Return the path."""
        name = get_model_name(model)
        model_input_shape = getattr(model, "input_shape", ())[1:]
        if model_input_shape != self.input_shape:
            raise CloningError(f"{name} takes {model_input_shape}, and these batches are of {self.input_shape}")
        standalone_model = build_standalone_model(model, name, self._input_transform)
        check_steering_output(Path(name), standalone_model.output_shape[1:])
        save_model(standalone_model, Path(out), self._metadata)
        return Path(out)


def _drop_speed_labels(batch: Batch) -> Batch:
    images, labels = batch
    return images, labels[:, :1]
