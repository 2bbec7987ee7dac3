"""Samples the classifier's training batches from real, synthetic and hard-negative images."""

from collections.abc import Sequence

import numpy as np

from cloning.augment import corruptions, geometry, light
from cloning.augment.light import Sometimes
from cloning.augment.pipeline import Augmenter, CustomTransform
from cloning.signs.boxes import compute_intersection, crop_box
from cloning.signs.data.classes import ClassCatalog
from cloning.signs.data.dataset import compute_sampling_probabilities
from cloning.signs.data.images import CachedImages
from cloning.signs.data.scenes import SignScene, map_scenes
from cloning.signs.data.synthesis.backgrounds import BackgroundSampler
from cloning.signs.data.synthesis.scenes import UNKNOWN_LABEL, generate_crop
from cloning.signs.data.synthesis.signs import SignGenerator
from cloning.signs.detector.inference import SignDetector
from cloning.signs.recipe import SignRecipe

_SAMPLES_PER_SYNTHETIC_IMAGE = 12  # synthesizing an image costs as much as training on two, so each is reused
_MAX_SYNTHETIC_IMAGES = 40_000
_MILD_AUGMENTATION_FRACTION = 0.3
_MILD_AUGMENTATION_STRENGTH = 0.4
_MIN_ANNOTATED_HEIGHT_PX = 18  # annotators omit smaller signs, so a smaller detection may be a real one
_MAX_NEGATIVES_PER_SCENE = 8
_MAX_MINED_SCENES = 1000


def create_sign_augmenter(
    strength: float, side: int, rare_cases: bool = False, custom_transforms: Sequence[CustomTransform] = ()
) -> Augmenter:
    """Return an augmenter for `side`-pixel images. `strength` scales the warp ranges and photometric probabilities."""
    geometric_transforms: list[geometry.GeometricTransform] = [
        geometry.Rotate(14 * strength),
        geometry.Shear(0.13 * strength),
        geometry.Scale(1 - 0.2 * strength, 1 + 0.2 * strength, max_aspect_change=0.12 * strength),
        geometry.Shift(0.08 * side * strength, 0.08 * side * strength),
    ]
    photometric_transforms = [
        Sometimes(0.2, corruptions.Sticker(0.06)),
        Sometimes(0.12, corruptions.EdgeOcclusion()),
        Sometimes(0.1, light.Shadow()),
        Sometimes(0.18, corruptions.DappledLight()),
        Sometimes(0.15, corruptions.MotionBlur(side / 8)),
        Sometimes(0.15, corruptions.Downscale(0.4)),
        Sometimes(0.08, light.Blur(side / 40)),
        Sometimes(0.2, light.Sharpen(2.0)),
        Sometimes(0.15, corruptions.Glare(2.2)),
        Sometimes(0.4, light.Gamma(1.8)),
        Sometimes(0.1, light.Contrast(0.3, 1.4)),
        Sometimes(0.4, corruptions.Saturation(0.35, 1.7)),
        Sometimes(0.4, light.Tint(0.18)),
        Sometimes(0.2, corruptions.Noise(0.25)),
    ]
    if rare_cases:
        photometric_transforms = [
            Sometimes(0.08, corruptions.RedFade()),
            Sometimes(0.1, corruptions.StickerCluster(7)),
            *photometric_transforms,
            Sometimes(0.07, corruptions.Saturation(0, 0)),
        ]
    scaled_transforms = [Sometimes(step.probability * strength, step.transform) for step in photometric_transforms]
    return Augmenter(geometric_transforms, [*scaled_transforms, *custom_transforms])


def synthesize_crops(
    rng: np.random.Generator,
    generator: SignGenerator | None,
    backgrounds: BackgroundSampler,
    side: int,
    count: int,
    other_label: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` synthetic images and their labels. An image of none of the classes gets `other_label`."""
    images = np.empty((count, side, side, 3), np.uint8)
    labels = np.empty(count, int)
    for index in range(count):
        images[index], labels[index] = generate_crop(rng, generator, backgrounds, side)
    return images, np.where(labels == UNKNOWN_LABEL, other_label, labels)


def mine_hard_negatives(scenes: Sequence[SignScene], side: int) -> list[np.ndarray]:
    """Return crops of the shipped detector's false positives in `scenes`, whose signs must all be annotated."""
    if not scenes:
        return []
    detector = SignDetector()

    def crop_false_positives(image: np.ndarray, annotated_boxes: np.ndarray) -> list[np.ndarray]:
        boxes = [
            box
            for box, _ in detector.detect_boxes(image)
            if not compute_intersection(box, annotated_boxes).any() and box[3] - box[1] >= _MIN_ANNOTATED_HEIGHT_PX
        ]
        return [crop_box(image, box, side) for box in boxes[:_MAX_NEGATIVES_PER_SCENE]]

    stride = len(scenes) // _MAX_MINED_SCENES + 1
    return [crop for _, crops in map_scenes(crop_false_positives, scenes[::stride]) for crop in crops]


class SignSampler:
    """Samples class-balanced, augmented batches. If `recipe.has_other_class`, the last label is "none of the classes".

    `negatives` are additional images of none of the classes, which are mixed with the synthetic ones.
    """

    def __init__(
        self,
        images: CachedImages,
        catalog: ClassCatalog,
        recipe: SignRecipe,
        backgrounds: BackgroundSampler,
        custom_transforms: Sequence[CustomTransform] = (),
        negatives: Sequence[np.ndarray] = (),
    ) -> None:
        self._images = images
        self._catalog = catalog
        self._recipe = recipe
        probabilities = compute_sampling_probabilities(images.signs.labels, recipe.balance)
        self._cumulative_probabilities = np.cumsum(probabilities)[:-1]
        mild_strength = recipe.augmentation * _MILD_AUGMENTATION_STRENGTH
        self._mild_augmenter = create_sign_augmenter(mild_strength, images.side, recipe.rare_cases, custom_transforms)
        self._full_augmenter = create_sign_augmenter(
            recipe.augmentation, images.side, recipe.rare_cases, custom_transforms
        )
        self._one_hot_targets = np.eye(recipe.count_outputs(len(catalog.names)), dtype=np.float32)
        self._synthetic_pool = self._build_synthetic_pool(backgrounds, negatives) if recipe.has_other_class else []

    def sample_batch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return `recipe.batch_size` images and their one-hot targets."""
        images, labels = zip(*(self.draw_sample(rng) for _ in range(self._recipe.batch_size)), strict=True)
        return np.stack(images), self._one_hot_targets[list(labels)]

    def draw_sample(self, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Return one augmented image and its label."""
        if rng.random() < self._recipe.composed_share:
            image, label = self._synthetic_pool[int(rng.integers(len(self._synthetic_pool)))]
        else:
            index = int(np.searchsorted(self._cumulative_probabilities, rng.random()))
            image = self._images[index]
            label = int(self._images.signs.labels[index])
        if label in self._catalog.mirror_labels and rng.random() < 0.5:
            image = image[:, ::-1]
            label = self._catalog.mirror_labels[label]
        augmenter = self._full_augmenter if rng.random() > _MILD_AUGMENTATION_FRACTION else self._mild_augmenter
        augmented, _ = augmenter(rng, image, image.shape[:2])
        return augmented, label

    def _build_synthetic_pool(
        self, backgrounds: BackgroundSampler, negatives: Sequence[np.ndarray]
    ) -> list[tuple[np.ndarray, int]]:
        """Return the images and labels from which the `composed_share` of the samples is drawn."""
        recipe = self._recipe
        count = min(
            _MAX_SYNTHETIC_IMAGES, int(recipe.samples * recipe.composed_share / _SAMPLES_PER_SYNTHETIC_IMAGE) + 1
        )
        other_label = len(self._catalog.names)
        rng = np.random.default_rng(recipe.seed)
        generator = SignGenerator(self._images) if self._catalog.is_synthesizable else None
        images, labels = synthesize_crops(rng, generator, backgrounds, self._images.side, count, other_label)
        negative_count = min(count // 4, 4 * len(negatives)) if generator else len(negatives)
        negative_indexes = np.resize(rng.permutation(len(negatives)), negative_count).tolist()
        pool = list(zip(images, labels.tolist(), strict=True))
        return pool + [(negatives[index], other_label) for index in negative_indexes]
