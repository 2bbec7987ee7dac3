"""Rebuilds a data set as previous releases read it, so that the fingerprints in their checkpoints can be matched."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cloning.signs.data.arrays import infer_array_tracks
from cloning.signs.data.classes import GTSRB_NAMES, has_only_gtsrb_numbers
from cloning.signs.data.dataset import SignDataset, SignSplit
from cloning.signs.data.scenes import SceneDataset, load_scenes

# The image types that release 0.2.0 read.
_LEGACY_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".pgm", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".avif")


def list_legacy_datasets(dataset: SignDataset) -> Iterator[SignDataset]:
    """Yield `dataset`, and then each variant that a previous release may have read from the same files."""
    yield dataset
    variants = [dataset, dataset.by_directory] if dataset.by_directory else [dataset]
    raw_dataset = variants[-1]
    if has_only_gtsrb_numbers(raw_dataset.names):  # previous releases assumed that these were GTSRB's classes
        names = [GTSRB_NAMES[int(name)] for name in raw_dataset.names]
        gtsrb_dataset = raw_dataset.rename_classes(names, GTSRB_NAMES)
        variants.append(replace(gtsrb_dataset, train=infer_array_tracks(gtsrb_dataset.train)))
    for variant in variants:
        yield variant.map_splits(lambda _, split: _drop_new_image_types(split))


def read_legacy_scenes(dataset: SceneDataset) -> SceneDataset:
    """Return the scenes as release 0.2.0 split them: by directory name, ignoring any YOLO config."""
    legacy_dataset = load_scenes(dataset.source, use_config=False) or dataset
    return replace(
        legacy_dataset,
        train=[scene for scene in legacy_dataset.train if _has_legacy_suffix(scene.path)],
        validation=[scene for scene in legacy_dataset.validation if _has_legacy_suffix(scene.path)],
    )


def _has_legacy_suffix(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _LEGACY_SUFFIXES


def _drop_new_image_types(split: SignSplit) -> SignSplit:
    is_retained = np.array([split.pixels is not None or _has_legacy_suffix(path) for path in split.images], bool)
    if is_retained.all():
        return split
    split = split.select_images(is_retained)
    return replace(split, tracks=np.unique(split.tracks, return_inverse=True)[1])
