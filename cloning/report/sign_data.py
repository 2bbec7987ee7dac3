"""The report of a sign dataset: class counts, image sizes, augmentation and synthetic samples."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from cloning.augment.light import Sometimes
from cloning.augment.pipeline import Augmenter, CustomTransform, format_transform_name
from cloning.report import style
from cloning.report.page import SMALL_CHART_WIDTH_IN, Page
from cloning.signs.classifier.samples import create_sign_augmenter, synthesize_crops
from cloning.signs.data.classes import ClassCatalog
from cloning.signs.data.dataset import SignDataset, group_by_label
from cloning.signs.data.images import CachedImages, resize_square, select_example_images
from cloning.signs.data.statistics import DatasetStatistics
from cloning.signs.data.synthesis.backgrounds import BackgroundSampler
from cloning.signs.data.synthesis.signs import SignGenerator
from cloning.signs.recipe import SignRecipe

_THUMBNAIL_PX = 64
_AUGMENTATION_SAMPLE_COUNT = 8  # the strongest sample is shown, because a typical one can be hard to see
_FLIP_EXAMPLE_LABELS = (13, 19, 33, 38)
_SYNTHETIC_EXAMPLE_COUNT = 27
_MAX_SOURCE_IMAGES_PER_CLASS = 120


def build_sign_data_page(dataset: SignDataset, statistics: DatasetStatistics, recipe: SignRecipe) -> Page:
    """Return the page of `signs explore`."""
    page = Page("Sign data", f"{dataset.source} ({dataset.layout})")
    image_counts = {f"{name} images": f"{split.class_counts.sum():,}" for name, split in statistics.splits.items()}
    page.add_metric_tiles({"classes": len(dataset.names), **image_counts})
    _add_class_counts(page, statistics)
    _add_image_sizes(page, statistics)

    examples = select_example_images(dataset.train or dataset.test)
    thumbnails = {label: resize_square(image, _THUMBNAIL_PX) for label, image in examples.items()}
    page.add_heading("A sign of each class")
    page.add_gallery([(image, f"{label}  {dataset.names[label]}") for label, image in thumbnails.items()], 9)
    rng = np.random.default_rng(recipe.seed)
    add_augmentations(page, rng, list(thumbnails.values()), recipe)
    if dataset.catalog.mirror_labels:
        _add_flip_examples(page, thumbnails, dataset.catalog)
    if recipe.has_other_class and len(dataset.train):
        _add_synthetic_examples(page, rng, dataset, recipe)
    return page


def add_augmentations(
    page: Page,
    rng: np.random.Generator,
    examples: Sequence[np.ndarray],
    recipe: SignRecipe,
    custom_transforms: Sequence[CustomTransform] = (),
) -> None:
    """Add a before-and-after pair from `examples` for each transform of `recipe`, and one for all of them together."""
    combined = create_sign_augmenter(recipe.augmentation, _THUMBNAIL_PX, recipe.rare_cases, custom_transforms)
    augmenters = {format_transform_name(transform): Augmenter([transform]) for transform in combined.geometry}
    for transform in combined.light:
        unconditional = transform.transform if isinstance(transform, Sometimes) else transform
        augmenters[format_transform_name(transform)] = Augmenter(light=[unconditional])
    augmenters["all together"] = combined

    pairs = []
    for name, augmenter in augmenters.items():
        original = resize_square(examples[int(rng.integers(len(examples)))], _THUMBNAIL_PX)
        pairs.append((_join_side_by_side(original, _sample_strongest_augmentation(rng, augmenter, original)), name))
    page.add_heading("Each augmentation, before and after")
    page.add_gallery(pairs)


def _sample_strongest_augmentation(rng: np.random.Generator, augmenter: Augmenter, image: np.ndarray) -> np.ndarray:
    samples = [augmenter(rng, image, image.shape[:2])[0] for _ in range(_AUGMENTATION_SAMPLE_COUNT)]
    return max(samples, key=lambda sample: cv2.norm(sample, image, cv2.NORM_L1))


def _add_class_counts(page: Page, statistics: DatasetStatistics) -> None:
    page.add_heading("Classes")
    columns = {name: counts for name, counts in statistics.get_count_columns().items() if counts.any()}
    caption = "Images per class. Rebalanced is how often training samples each class."
    with page.add_chart(caption, 1.5 * len(columns) + 0.3) as figure:
        axes_by_column = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
        for axes, (name, counts) in zip(axes_by_column, columns.items(), strict=True):
            axes.bar(range(len(counts)), counts, color=style.MODEL_COLOR if name == "rebalanced" else style.HUMAN_COLOR)
            axes.set_title(name.capitalize())
            axes.locator_params(axis="x", integer=True, nbins=43)
    with page.add_collapsible("The count of each class"):
        header, *rows = statistics.build_table()
        page.add_table([str(title).capitalize() for title in header], rows)


def _add_image_sizes(page: Page, statistics: DatasetStatistics) -> None:
    page.add_heading("Image sizes")
    page.add_legend(
        "A track is all the images of one physical sign. It is never split between training and validation."
    )
    with page.add_row():
        for name, split in statistics.splits.items():
            with page.add_chart(split.format_summary(), 2.4, SMALL_CHART_WIDTH_IN) as figure:
                axes = figure.subplots()
                axes.hist(split.image_sizes[:, 1], bins=40, color=style.HUMAN_COLOR)
                axes.set(title=name.capitalize(), xlabel="width in pixels", ylabel="images")


def _add_flip_examples(page: Page, thumbnails: Mapping[int, np.ndarray], catalog: ClassCatalog) -> None:
    pairs = []
    for label in _FLIP_EXAMPLE_LABELS:
        if label in thumbnails:
            caption = f"{catalog.names[label]} → {catalog.names[catalog.mirror_labels[label]]}"
            pairs.append((_join_side_by_side(thumbnails[label], thumbnails[label][:, ::-1]), caption))
    page.add_subheading("Flips, which keep a class or swap it")
    page.add_gallery(pairs)


def _add_synthetic_examples(page: Page, rng: np.random.Generator, dataset: SignDataset, recipe: SignRecipe) -> None:
    generator = None
    if dataset.catalog.is_synthesizable:
        groups = group_by_label(dataset.train.labels)
        source_indexes = np.concatenate([indexes[:_MAX_SOURCE_IMAGES_PER_CLASS] for indexes in groups])
        generator = SignGenerator(CachedImages(dataset.train.select_images(source_indexes), _THUMBNAIL_PX))
    backgrounds = BackgroundSampler(rng, synthetic_count=10)
    images, labels = synthesize_crops(
        rng, generator, backgrounds, _THUMBNAIL_PX, _SYNTHETIC_EXAMPLE_COUNT, other_label=len(dataset.names)
    )
    names = (*dataset.names, "None of the classes")
    page.add_heading("Synthetic images")
    page.add_paragraph(f'{recipe.composed_share:.0%} of the samples. They train the "none of these" output.')
    page.add_gallery([(images[index], names[labels[index]]) for index in np.argsort(labels)], column_count=9)


def _join_side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return two thumbnails with a white separator between them, at twice their size."""
    pair = np.hstack([left, np.full((_THUMBNAIL_PX, 3, 3), 255, np.uint8), right])
    return pair.repeat(2, axis=0).repeat(2, axis=1)
