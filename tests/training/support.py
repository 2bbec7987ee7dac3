"""A minimal task, and checkpoints in the format of earlier releases."""

import json

import numpy as np

from cloning.models.backend import keras
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.steering.recipe import Recipe
from cloning.training.checkpoint import create_run_config
from cloning.training.migrations import hash_legacy_identity, serialize_legacy_recipe
from cloning.training.outputs import get_checkpoint_path
from cloning.training.task import Task, TrainerConfig

INPUT_SHAPE = (2, 2, 3)


class RegressionTask(Task):
    """Fits the mean of a random image. The first Dense layer is large enough for Muon's update."""

    network_name = "regression"

    def __init__(self, custom_code="", data_id=0, **recipe_fields):
        self.recipe = Recipe(**{"samples": 48, "epochs": 3, "batch_size": 8, **recipe_fields})
        self.trainer_config = TrainerConfig.from_recipe(self.recipe)
        self.sources = ["random images"]
        self.config = create_run_config(self.recipe, custom_code)
        self.data_fingerprint = {"training_images": data_id}
        self.validation_batch = self.sample_batch(np.random.default_rng(0))
        self.model = None

    def build_model(self):
        layers = keras.layers
        hidden_layers = [layers.Flatten(), layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2)]
        self.model = keras.Sequential([keras.Input(INPUT_SHAPE), *hidden_layers, layers.Dense(1)])
        return self.model, keras.losses.MeanSquaredError()

    def sample_batch(self, rng):
        images = rng.normal(0, 0.01, (8, *INPUT_SHAPE)).astype(np.float32)
        return images, images.mean(axis=(1, 2, 3))[:, None]

    def evaluate_model(self, model):
        return {"cost": 1.0}  # equal costs select the last epoch

    def save_model(self, model, path, best):
        save_model(model, path, ModelMetadata(task="steering"))

    def get_legacy_identity(self):
        return [serialize_legacy_recipe(self.recipe), self.data_fingerprint["training_images"]]


def write_legacy_checkpoint(model_path, identity, **header_fields):
    """Write a format 1 checkpoint with one epoch and no variables."""
    history = [{"number": 1, "loss": 0.5, "seconds": 1.0, "scores": {"cost": 1.0}}]
    header = {"identity": hash_legacy_identity(identity), "history": history, "variables": 0, **header_fields}
    with get_checkpoint_path(model_path).open("wb") as file:
        np.savez(file, header=json.dumps(header))
