"""Data sets of cropped, labeled sign images, and their split into training and validation tracks."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.signs.data.classes import ClassCatalog, contains_all_classes, find_class_indexes, get_class_catalog
from cloning.skipped import SkippedInput
from cloning.training.frame_cache import StoredFrames


@dataclass(frozen=True, eq=False)
class SignSplit:
    """The images of one split, as parallel arrays."""

    images: np.ndarray  # each image's path, or its index in `pixels`
    labels: np.ndarray
    tracks: np.ndarray  # all images of one physical sign share a track ID
    pixels: StoredFrames | None = None  # set if the images came from an array file
    is_bgr: bool = False  # the stored images have red and blue swapped

    def __len__(self) -> int:
        return len(self.labels)

    def select_images(self, selection: np.ndarray) -> "SignSplit":
        """Return the images at `selection`, which is a boolean mask or an array of indexes."""
        return replace(
            self, images=self.images[selection], labels=self.labels[selection], tracks=self.tracks[selection]
        )

    def read_image(self, index: int) -> np.ndarray:
        """Return an RGB image at its original size."""
        location = self.images[index]
        return self.convert_to_rgb(read_rgb(location) if self.pixels is None else self.pixels[location])

    def convert_to_rgb(self, stored_image: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(stored_image, cv2.COLOR_BGR2RGB) if self.is_bgr else stored_image

    def get_image_name(self, index: int) -> str:
        """Return an image's path, or a name with its index in the array file."""
        return str(self.images[index]) if self.pixels is None else f"image {self.images[index]}"


EMPTY_SPLIT = SignSplit(np.empty(0, object), np.empty(0, int), np.empty(0, int))


@dataclass(frozen=True, repr=False)
class SignDataset:
    """Class names and splits. Each label is an index into `names`."""

    layout: str
    names: tuple[str, ...]
    train: SignSplit
    test: SignSplit = EMPTY_SPLIT
    validation: SignSplit = EMPTY_SPLIT  # empty unless the source defines a validation split
    source: str = ""  # as passed by the user
    by_directory: "SignDataset | None" = None  # with the top-level directories as classes, if those are not `names`
    skipped: tuple[SkippedInput, ...] = ()
    consumed_files: tuple[str, ...] = ()  # the tables and array files that were read

    def __repr__(self) -> str:
        return f"<SignDataset, {self.layout}: {len(self.names)} classes, {len(self.train):,} training images>"

    @property
    def catalog(self) -> ClassCatalog:
        return get_class_catalog(self.names)

    @property
    def splits(self) -> dict[str, SignSplit]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def map_splits(self, transform: Callable[[str, SignSplit], SignSplit]) -> "SignDataset":
        """Replace each split with `transform(split_name, split)`, in `by_directory` too."""
        train, validation, test = (transform(name, split) for name, split in self.splits.items())
        by_directory = self.by_directory and self.by_directory.map_splits(transform)
        return replace(self, train=train, validation=validation, test=test, by_directory=by_directory)

    def rename_classes(self, names: Sequence[str], all_names: tuple[str, ...] | None = None) -> "SignDataset":
        """Rename class `i` to `names[i]`, merging classes with equal names. `all_names` sets the resulting order."""
        all_names = all_names or tuple(dict.fromkeys(names))
        new_labels = find_class_indexes(all_names, names)
        train, validation, test = (replace(split, labels=new_labels[split.labels]) for split in self.splits.values())
        return replace(self, names=all_names, train=train, validation=validation, test=test)

    def add_skipped(self, *entries: SkippedInput) -> "SignDataset":
        """Return a copy with `entries` appended to `skipped`."""
        return replace(self, skipped=(*self.skipped, *entries))

    def select_naming(self, model_names: tuple[str, ...]) -> "SignDataset":
        """Return `by_directory` if `model_names` has its classes, as for a model trained without the name table."""
        if self.by_directory and contains_all_classes(model_names, self.by_directory.names):
            return self.by_directory
        return self

    def compute_fingerprint(self) -> str:
        """Return a hash of the training set that does not depend on its location. Checkpoints store it."""
        file_names = [os.path.basename(str(image)) for image in self.train.images]
        content = (self.names, file_names, self.train.labels.tolist(), self.train.tracks.tolist(), len(self.validation))
        return hashlib.sha256(ascii(content).encode()).hexdigest()

    def split_train_validation(self, validation_fraction: float) -> tuple[SignSplit, SignSplit]:
        """Return training and validation sets with no common track, since the frames of a track are near duplicates.

        The split does not depend on the run's seed, so runs are comparable. The validation set for a smaller
        `validation_fraction` is a subset of that for a larger one.
        """
        if len(self.validation):
            return self.train, self.validation
        rng = np.random.default_rng(0)
        tracks_by_class = [
            rng.permutation(np.unique(self.train.tracks[indexes])) for indexes in group_by_label(self.train.labels)
        ]
        validation_tracks = [
            tracks[: min(round(len(tracks) * validation_fraction), len(tracks) - 1)] for tracks in tracks_by_class
        ]
        if not any(map(len, validation_tracks)):
            validation_tracks = [tracks[:1] for tracks in tracks_by_class if len(tracks) > 1]
        if not validation_tracks:
            raise CloningError("no class has two different signs, so the validation set would be empty; add images")
        is_validation = np.isin(self.train.tracks, np.concatenate(validation_tracks))
        return self.train.select_images(~is_validation), self.train.select_images(is_validation)


def group_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indexes of each distinct label, in ascending order of label."""
    if not len(labels):
        return []
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def compute_sampling_probabilities(labels: np.ndarray, balance: float) -> np.ndarray:
    """Return each image's sampling probability. `balance=0` keeps the class frequencies, and 1 makes them equal."""
    weights = np.bincount(labels)[labels] ** -float(balance)
    return weights / weights.sum()
