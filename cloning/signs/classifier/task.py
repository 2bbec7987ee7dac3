"""The sign classifier's implementation of `training.task.Task`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import override

import numpy as np

from cloning.augment.pipeline import CustomTransform
from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.keras_conversion import build_keras_model
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.signs.classifier.calibration import append_calibrated_softmax, fit_temperature
from cloning.signs.classifier.custom_network import CustomClassifier
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.classifier.network import build_classifier
from cloning.signs.classifier.samples import SignSampler, create_sign_augmenter, mine_hard_negatives, synthesize_crops
from cloning.signs.classifier.transfer import TransferNetwork
from cloning.signs.data.dataset import SignDataset
from cloning.signs.data.images import CachedImages, load_training_images
from cloning.signs.data.scenes import SignScene
from cloning.signs.data.synthesis.backgrounds import BackgroundSampler
from cloning.signs.data.synthesis.signs import SignGenerator
from cloning.signs.detector.inference import create_sign_cropper
from cloning.signs.migrations import get_legacy_classifier_identity
from cloning.signs.network_layers import use_fastest_precision
from cloning.signs.recipe import SignRecipe
from cloning.training.checkpoint import create_run_config
from cloning.training.model_factory import extract_verified_graph
from cloning.training.settings import CUSTOM_NETWORK
from cloning.training.state import EpochMetrics
from cloning.training.task import Batch, LossFunction, Task, TrainerConfig

logger = logging.getLogger(__name__)

SYNTHETIC_NEGATIVE_COUNT = 3_000  # synthetic signs that represent "none of these" when fine-tuning on custom classes
_MAX_SAMPLES_PER_IMAGE = 400  # more samples do not improve a model of a small dataset
_MIN_AUGMENTED_VALIDATION_COUNT = 256
_MAX_AUGMENTED_VALIDATION_COUNT = 4_000
_VALIDATION_LOSS_SAMPLE_COUNT = 512
_INFERENCE_BATCH_SIZE = 256


class ClassifierTask(Task[SignRecipe]):
    """Trains a built-in network, the `custom` one, or a new head on `base_model`.

    The test images of `dataset` are used only to exclude their duplicates from training.
    """

    def __init__(
        self,
        dataset: SignDataset,
        recipe: SignRecipe,
        backgrounds: Sequence[SignScene] = (),
        custom: CustomClassifier | None = None,
        custom_transforms: Sequence[CustomTransform] = (),
        base_model: SignClassifier | None = None,
    ) -> None:
        if len(np.unique(dataset.train.labels)) < 2:
            raise CloningError("training needs images of at least two classes, and the training split has fewer")
        if recipe.network == CUSTOM_NETWORK and not (custom or base_model):
            raise CloningError("the recipe is for a custom network; pass it as `network='FILE.py:FUNCTION'`")
        self._dataset = dataset
        self._requested_recipe = recipe
        self._background_count = len(backgrounds)
        self._custom = custom
        self._outputs_logits = custom.outputs_logits if custom else True
        self._output_count = recipe.count_outputs(len(dataset.names))
        self._uses_detector_crops = base_model is not None and not dataset.catalog.has_standard_crops

        training_images, self.validation_images = load_training_images(
            dataset, recipe.validation_share, recipe.side, create_sign_cropper(self._uses_detector_crops)
        )
        self._transfer = TransferNetwork(base_model, training_images, dataset.names) if base_model else None
        network = self._transfer or custom
        self.network_name = network.name if network else recipe.network
        self.sources = [dataset.source]
        custom_code = " ".join([network.code if network else "", *(step.name for step in custom_transforms)])
        self.config = create_run_config(recipe, custom_code=custom_code)
        self.data_fingerprint = {"images": dataset.compute_fingerprint(), "backgrounds": len(backgrounds)}

        self.recipe = _limit_sample_count(recipe, len(training_images))
        self.trainer_config = TrainerConfig.from_recipe(self.recipe)
        logger.info(
            "Drawing %d samples from %d images; validating on %d.",
            self.recipe.samples,
            len(training_images),
            len(self.validation_images),
        )
        self._sampler = self._create_sampler(training_images, backgrounds, custom_transforms)

        self._augmented_images, self._augmented_labels = _augment_validation_images(self.validation_images)
        targets = np.eye(self._output_count, dtype=np.float32)[self._augmented_labels[:_VALIDATION_LOSS_SAMPLE_COUNT]]
        self.validation_batch = (self._augmented_images[:_VALIDATION_LOSS_SAMPLE_COUNT], targets)

    @override
    def get_legacy_identity(self) -> list[object]:
        return get_legacy_classifier_identity(self._dataset, self._requested_recipe, self._background_count)

    @override
    def build_model(self) -> tuple[keras.Model, LossFunction]:
        loss = keras.losses.CategoricalCrossentropy(self._outputs_logits, label_smoothing=self.recipe.label_smoothing)
        network = self._transfer or self._custom
        if network:
            return network.build_model(), loss
        with use_fastest_precision():
            return build_classifier(self.recipe, self._output_count), loss

    @override
    def sample_batch(self, rng: np.random.Generator) -> Batch:
        return self._sampler.sample_batch(rng)

    @override
    def evaluate_model(self, model: keras.Model) -> dict[str, float]:
        clean_logits, augmented_logits = self._predict_validation_logits(model)
        clean_accuracy = self._compute_accuracy(clean_logits, self.validation_images.signs.labels)
        augmented_accuracy = self._compute_accuracy(augmented_logits, self._augmented_labels)
        return {
            "validation_accuracy": clean_accuracy,
            "spoilt_accuracy": augmented_accuracy,
            "cost": 1 - (clean_accuracy + augmented_accuracy) / 2,
        }

    @override
    def save_model(self, model: keras.Model, path: Path, best: EpochMetrics) -> None:
        labels = np.concatenate([self.validation_images.signs.labels, self._augmented_labels])
        temperature = fit_temperature(np.concatenate(self._predict_validation_logits(model)), labels)
        if self._transfer:
            temperature = max(temperature, 1.0)  # a few easy images do not justify more confidence on unseen signs
        metadata = ModelMetadata(
            task="signs",
            class_names=list(self._dataset.names),
            recipe=self.recipe.to_dict(),
            network_name=self.network_name,
            background_count=self._background_count,
            temperature=temperature,
            epoch=best.number,
            validation_scores=best.scores,
            trained_on_detector_crops=self._uses_detector_crops or None,
            other_output_count=self._transfer.other_output_count if self._transfer else None,
        )
        save_model(self._build_inference_model(model, temperature), path, metadata)

    def _create_sampler(
        self, images: CachedImages, backgrounds: Sequence[SignScene], custom_transforms: Sequence[CustomTransform]
    ) -> SignSampler:
        catalog = self._dataset.catalog
        rng = np.random.default_rng(self.recipe.seed)
        background_sampler = BackgroundSampler(rng, backgrounds)
        negatives = mine_hard_negatives(backgrounds, self.recipe.side)
        if self._transfer and not catalog.is_synthesizable:
            synthetic_images, _ = synthesize_crops(
                rng, SignGenerator(), background_sampler, self.recipe.side, SYNTHETIC_NEGATIVE_COUNT, other_label=0
            )
            negatives += list(synthetic_images[~self._transfer.is_new_class(synthetic_images)])
        return SignSampler(images, catalog, self.recipe, background_sampler, custom_transforms, negatives)

    def _build_inference_model(self, model: keras.Model, temperature: float) -> keras.Model:
        """Return a float32 copy of `model` that outputs probabilities calibrated with `temperature`."""
        if self._transfer:
            return self._transfer.build_inference_model(model, temperature)
        if self._custom:
            graph = extract_verified_graph(model, self.network_name)
            return build_keras_model(append_calibrated_softmax(graph, temperature))
        *backbone_weights, kernel, bias = model.get_weights()
        inference_model = build_classifier(self.recipe, self._output_count, "softmax")
        inference_model.set_weights([*backbone_weights, kernel / temperature, bias / temperature])
        return inference_model

    def _predict_validation_logits(self, model: keras.Model) -> list[np.ndarray]:
        """Return the logits of the clean validation images, and those of the augmented ones."""
        augmented_batches = (
            self._augmented_images[start : start + _INFERENCE_BATCH_SIZE]
            for start in range(0, len(self._augmented_images), _INFERENCE_BATCH_SIZE)
        )
        outputs = [
            np.concatenate([model.predict_on_batch(batch) for batch in batches])
            for batches in (self.validation_images.iterate_batches(), augmented_batches)
        ]
        return outputs if self._outputs_logits else [np.log(probabilities + 1e-30) for probabilities in outputs]

    def _compute_accuracy(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """Return the top-1 accuracy, ignoring the "none of the classes" output."""
        return float(np.mean(logits[:, : len(self._dataset.names)].argmax(axis=1) == labels))


def _limit_sample_count(recipe: SignRecipe, image_count: int) -> SignRecipe:
    """Return `recipe` with at most `_MAX_SAMPLES_PER_IMAGE` samples for each of `image_count` images."""
    max_samples = _MAX_SAMPLES_PER_IMAGE * image_count
    if recipe.samples <= max_samples:
        return recipe
    logger.info("The run is reduced from %d samples to %d per image.", recipe.samples, _MAX_SAMPLES_PER_IMAGE)
    return replace(recipe, samples=max_samples)


def _augment_validation_images(images: CachedImages) -> tuple[np.ndarray, np.ndarray]:
    """Return a fixed, augmented sample of `images` and its labels.

    A good network makes too few errors on clean images to rank epochs or to fit a temperature.
    """
    rng = np.random.default_rng(0)
    augmenter = create_sign_augmenter(1.0, images.side)
    count = min(_MAX_AUGMENTED_VALIDATION_COUNT, max(len(images), _MIN_AUGMENTED_VALIDATION_COUNT))
    indexes = np.resize(rng.permutation(len(images)), count)
    augmented = np.stack([augmenter(rng, image, image.shape[:2])[0] for image in images.stack_images(indexes)])
    return augmented, images.signs.labels[indexes]
