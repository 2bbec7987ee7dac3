"""The sign detector's implementation of `training.task.Task`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import override

import numpy as np

from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.models.summary import hash_graph
from cloning.signs.data.dataset import EMPTY_SPLIT, SignDataset
from cloning.signs.data.images import CachedImages, load_training_images
from cloning.signs.data.scenes import SceneDataset, SignScene, map_scenes, split_scenes
from cloning.signs.data.synthesis.backgrounds import BackgroundSampler
from cloning.signs.detector.inference import SignDetector
from cloning.signs.detector.network import build_detector, compute_detection_loss
from cloning.signs.detector.patches import extract_patches
from cloning.signs.detector.samples import create_sample_pool
from cloning.signs.migrations import get_legacy_detector_identity
from cloning.signs.network_layers import use_fastest_precision
from cloning.signs.recipe import DetectorRecipe, SignRecipe
from cloning.training.checkpoint import create_run_config
from cloning.training.state import EpochMetrics
from cloning.training.task import Batch, LossFunction, Task, TrainerConfig

BATCH_SIZE = 32
MAX_PLATE_COUNT = 4_000
_MAX_BACKGROUND_SCENES = 150


class DetectorTask(Task[DetectorRecipe]):
    """Trains on patches of `scene_datasets` and on synthetic scenes, from scratch or from `base_model`.

    `sign_dataset` is GTSRB, whose plates have known outlines. Without it, synthetic scenes have only rendered signs.
    """

    network_name = "finder"

    def __init__(
        self,
        sign_dataset: SignDataset | None,
        scene_datasets: Sequence[SceneDataset],
        recipe: DetectorRecipe,
        backgrounds: Sequence[SignScene] = (),
        base_model: SignDetector | None = None,
    ) -> None:
        self.recipe = recipe
        self._sign_dataset = sign_dataset
        self._scene_datasets = scene_datasets
        self._background_count = len(backgrounds)
        self._base_model = base_model
        self.sources = [dataset.source for dataset in (sign_dataset, *scene_datasets) if dataset]
        self.config = create_run_config(recipe, custom_code=hash_graph(base_model.network.graph) if base_model else "")
        self.data_fingerprint = {
            "images": sign_dataset.compute_fingerprint() if sign_dataset else None,
            "scenes": [dataset.compute_fingerprint() for dataset in scene_datasets],
            "backgrounds": len(backgrounds),
        }
        self.trainer_config = TrainerConfig(
            samples=recipe.samples,
            epochs=max(6, recipe.samples // 100_000),
            batch_size=BATCH_SIZE,
            seed=recipe.seed,
            optimizer="muon",
            learning_rate=1e-3 if base_model else 4e-3,
            weight_decay=0.02,
            tolerance=0.03,
        )

        self._training_scenes, self.validation_scenes = map(_select_readable_scenes, split_scenes(scene_datasets))
        if scene_datasets and not any(len(scene.boxes) for scene in self._training_scenes):
            raise CloningError("no sign is left to train on once the validation scenes are held out; add scenes")

        rng = np.random.default_rng(recipe.seed)
        background_scenes = self._training_scenes[:: len(self._training_scenes) // _MAX_BACKGROUND_SCENES + 1]
        background_sampler = BackgroundSampler(rng, [*backgrounds, *background_scenes])
        training_images, validation_images = _load_sign_images(sign_dataset)
        plate_count = min(MAX_PLATE_COUNT, recipe.samples)
        include_boards = not self._training_scenes  # annotated scenes define whether a rectangular board is a sign
        self._pool = create_sample_pool(rng, background_sampler, training_images, plate_count, include_boards)
        validation_pool = create_sample_pool(
            rng, background_sampler, validation_images, plate_count // 8 + 1, include_boards
        )
        validation_pool.patches = extract_patches(rng, self.validation_scenes, detector=None)
        self.validation_batch: Batch = validation_pool.sample_batch(rng, plate_count // 3 + 1)

    @override
    def get_legacy_identity(self) -> list[object]:
        return get_legacy_detector_identity(
            self._sign_dataset, self._scene_datasets, self.recipe, self._background_count
        )

    @override
    def build_model(self) -> tuple[keras.Model, LossFunction]:
        with use_fastest_precision():
            model = build_detector(self.recipe.network)
        if self._base_model:
            model.set_weights([array for layer in self._base_model.network.graph.layers for array in layer.weights])
        return model, compute_detection_loss

    @override
    def prepare_epoch(self, model: keras.Model, rng: np.random.Generator) -> None:
        """Extract new patches, including the current false positives of `model` as hard negatives."""
        if not self._training_scenes:
            return
        self._pool.patches = ()  # release the previous epoch's patches first, to halve the peak memory
        detector = SignDetector(self._build_inference_model(model))
        self._pool.patches = extract_patches(rng, self._training_scenes, detector)

    @override
    def sample_batch(self, rng: np.random.Generator) -> Batch:
        return self._pool.sample_batch(rng, self.trainer_config.batch_size)

    @override
    def evaluate_model(self, model: keras.Model) -> dict[str, float]:
        images, targets = self.validation_batch
        return {"cost": float(keras.ops.mean(compute_detection_loss(targets, model.predict(images, verbose=0))))}

    @override
    def save_model(self, model: keras.Model, path: Path, best: EpochMetrics) -> None:
        metadata = ModelMetadata(
            task="sign-finder",
            recipe=self.recipe.to_dict(),
            background_count=self._background_count,
            scene_count=len(self._training_scenes),
            validation_scores=best.scores,
        )
        save_model(self._build_inference_model(model), path, metadata)

    def _build_inference_model(self, model: keras.Model) -> keras.Model:
        """Return a float32 copy of `model`, which may use mixed precision."""
        inference_model = build_detector(self.recipe.network)
        inference_model.set_weights(model.get_weights())
        return inference_model


def _select_readable_scenes(scenes: Sequence[SignScene]) -> list[SignScene]:
    """Decode each scene once, so that an unreadable one is reported now and cannot abort a long run."""
    return [scene for scene, _ in map_scenes(lambda _image, _boxes: None, scenes)]


def _load_sign_images(dataset: SignDataset | None) -> tuple[CachedImages | None, CachedImages | None]:
    """Return the training and validation images of `dataset`, split as for the default classifier."""
    if dataset is None:
        return None, None
    return load_training_images(replace(dataset, test=EMPTY_SPLIT), SignRecipe.validation_share, SignRecipe.side)
