"""Class counts and image sizes of a data set."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cloning.errors import CloningError
from cloning.files.images import read_image_size
from cloning.signs.data.dataset import EMPTY_SPLIT, SignDataset, SignSplit, compute_sampling_probabilities
from cloning.signs.data.images import report_unreadable_images
from cloning.signs.recipe import SignRecipe
from cloning.skipped import SkippedInput, format_skipped


@dataclass(frozen=True, eq=False)
class SplitStatistics:
    """Statistics of one split."""

    class_counts: np.ndarray
    track_count: int | None  # None for a test split, which has no tracks
    image_sizes: np.ndarray  # height and width of each readable image

    @property
    def image_count(self) -> int:
        return int(self.class_counts.sum())

    @property
    def unreadable_count(self) -> int:
        return self.image_count - len(self.image_sizes)

    def to_dict(self) -> dict[str, object]:
        heights, widths = self._compute_size_percentiles().T.tolist()
        keys = ("least", "median", "most")
        return {
            "images": self.image_count,
            "tracks": self.track_count,
            "unreadable": self.unreadable_count,
            "height": dict(zip(keys, heights, strict=True)),
            "width": dict(zip(keys, widths, strict=True)),
            "classes": self.class_counts.tolist(),
        }

    def format_summary(self) -> str:
        sizes = self._compute_size_percentiles().tolist()
        min_size, median_size, max_size = (f"{width}x{height}" for height, width in sizes)
        tracks = f" in {self.track_count:,} tracks" if self.track_count else ""
        unreadable = f"; {self.unreadable_count:,} cannot be read" if self.unreadable_count else ""
        return f"{self.image_count:,} images{tracks}, from {min_size} to {max_size} (median {median_size}){unreadable}"

    def _compute_size_percentiles(self) -> np.ndarray:
        """Return the minimum, median and maximum, each as a row of height and width."""
        if not len(self.image_sizes):
            return np.zeros((3, 2))
        return np.percentile(self.image_sizes, [0, 50, 100], axis=0).astype(int)


@dataclass(frozen=True, eq=False)
class DatasetStatistics:
    """Statistics of every split that is not empty."""

    layout: str
    names: tuple[str, ...]
    splits: dict[str, SplitStatistics]
    rebalanced_counts: np.ndarray  # expected samples of each class, in as many samples as there are training images
    skipped: tuple[SkippedInput, ...] = ()

    def get_count_columns(self) -> dict[str, np.ndarray]:
        """Return the class counts of each split, and the rebalanced counts."""
        columns = {name: split.class_counts for name, split in self.splits.items()}
        return columns | {"rebalanced": self.rebalanced_counts}

    def build_table(self) -> list[list[Any]]:
        """Return a header row, and then a row for each class."""
        columns = self.get_count_columns()
        rows = [[label, name, *(counts[label] for counts in columns.values())] for label, name in enumerate(self.names)]
        return [["class", "name", *columns], *rows]

    def to_dict(self) -> dict[str, object]:
        return {
            "layout": self.layout,
            "names": self.names,
            "splits": {name: split.to_dict() for name, split in self.splits.items()},
            "rebalanced": self.rebalanced_counts.tolist(),
            "skipped": format_skipped(self.skipped),
        }


def compute_dataset_statistics(dataset: SignDataset, recipe: SignRecipe) -> DatasetStatistics:
    """Count the images of each class and read their sizes, with the validation split that `recipe` would use."""
    try:
        train, validation = dataset.split_train_validation(recipe.validation_share)
    except CloningError:  # a data set that is too small to split still has statistics
        train = dataset.train
        validation = EMPTY_SPLIT
    class_count = len(dataset.names)
    statistics_by_split = {}
    unreadable_paths = []
    for name, split in {"train": train, "validation": validation, "test": dataset.test}.items():
        if not len(split):
            continue
        image_sizes, failed_paths = _read_image_sizes(split)
        unreadable_paths += failed_paths
        class_counts = np.bincount(split.labels, minlength=class_count)
        track_count = None if name == "test" else len(np.unique(split.tracks))
        statistics_by_split[name] = SplitStatistics(class_counts, track_count, image_sizes)
    report_unreadable_images(unreadable_paths, sum(map(len, dataset.splits.values())))
    probabilities = compute_sampling_probabilities(train.labels, recipe.balance)
    rebalanced_counts = (np.bincount(train.labels, probabilities, class_count) * len(train)).round().astype(int)
    return DatasetStatistics(dataset.layout, dataset.names, statistics_by_split, rebalanced_counts, dataset.skipped)


def _read_image_sizes(split: SignSplit) -> tuple[np.ndarray, list[str]]:
    """Return the height and width of each readable image, and the paths of the others."""
    if split.pixels is not None:
        return np.tile(split.pixels.frame_shape[:2], (len(split), 1)), []
    sizes = []
    unreadable_paths = []
    for path in split.images:
        try:
            sizes.append(read_image_size(path))
        except CloningError:
            unreadable_paths.append(path)
    return np.reshape(sizes, (-1, 2)), unreadable_paths
