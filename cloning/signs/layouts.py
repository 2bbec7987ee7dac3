"""Detects the layout of a data set of cropped signs, and reads it with the matching reader in `signs.data`."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cloning.arguments import validate_arguments
from cloning.errors import CloningError
from cloning.files.archives import ARCHIVE_SUFFIXES
from cloning.signs.data.arrays import (
    ARRAY_SUFFIXES,
    find_array_files,
    infer_array_tracks,
    list_split_files,
    read_array_files,
)
from cloning.signs.data.class_directories import OFFICIAL_ANNOTATIONS, read_class_directories
from cloning.signs.data.class_naming import (
    drop_empty_classes,
    drop_unmatched_splits,
    merge_spellings,
    name_numbered_classes,
)
from cloning.signs.data.classes import FRAMES_PER_TRACK, GTSRB_CATALOG, GTSRB_NAMES
from cloning.signs.data.colors import correct_channel_order
from cloning.signs.data.dataset import EMPTY_SPLIT, SignDataset, SignSplit, group_by_label
from cloning.signs.data.downloads import GTSRB_MD5, fetch_gtsrb
from cloning.signs.data.file_tree import FileTree, is_image_name, open_directory, parse_split_name
from cloning.signs.data.tables import NameTable, correct_gtsrb_spelling
from cloning.skipped import SkippedInput, format_skipped, report_skipped

logger = logging.getLogger(__name__)

_SEQUENCE_NUMBER_IN_NAME = re.compile(r"\d+_(\d{1,6})_\d{10}\.\d+\.png")
_DATA_FILE_SUFFIXES = (*ARRAY_SUFFIXES, *ARCHIVE_SUFFIXES, ".npy", ".rar", ".7z")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".ods", ".names", "classes.txt", "labels.txt")


@validate_arguments
def read_signs(source: str | Path, *, test: bool = True) -> SignDataset:
    """Read the signs in a directory, an archive or an array file. "gtsrb", if no such path exists, is downloaded.

    With `test=False` the test split is omitted, and none of its images is opened. The result's `skipped` lists the
    files that were found and not used.
    """
    dataset = _read_source(source)
    report_skipped(source, dataset.skipped)
    if not test:
        dataset = dataset.map_splits(lambda name, split: EMPTY_SPLIT if name == "test" else split)
    return correct_channel_order(dataset)


def _read_source(source: str | Path) -> SignDataset:
    path = Path(source)
    tree = FileTree()
    if path.suffix.lower() in ARRAY_SUFFIXES and path.is_file():
        # `train.p` also selects its siblings, such as `valid.p`.
        split_files = list_split_files(tree, path.parent, path.suffix.lower()) if parse_split_name(path.stem) else []
        return _read_array_dataset(tree, str(source), split_files or [path]).add_skipped(*tree.skipped)

    roots = _open_roots(tree, source)
    directories = tree.list_nearby(roots[0])
    # Udacity's pickles take precedence over images, and images over other array files.
    pickle_files = next(filter(None, (list_split_files(tree, directory, ".p") for directory in directories)), [])
    dataset = None if pickle_files else _read_image_dataset(tree, str(source), roots)
    if dataset is None:
        array_files = pickle_files or find_array_files(tree, directories)
        if not array_files:
            raise CloningError(_format_no_signs_error(tree, path, roots))
        dataset = _read_array_dataset(tree, str(source), array_files)
    return dataset.add_skipped(*tree.skipped, *_list_unused_files(tree, roots, dataset))


def _open_roots(tree: FileTree, source: str | Path) -> list[Path]:
    """Return the data set's directory, or one directory for each of GTSRB's official archives."""
    path = Path(source)
    if not path.exists():
        if str(source) == "gtsrb":
            return fetch_gtsrb()
        raise CloningError(f"{path} does not exist; expected a directory of signs, or 'gtsrb' to download GTSRB")
    archives = [path / name for name in GTSRB_MD5 if (path / name).is_file() and not tree.list_subdirectories(path)]
    return [open_directory(root) for root in archives or [path]]


def _read_array_dataset(tree: FileTree, source: str, paths: Sequence[Path]) -> SignDataset:
    raw_dataset, has_gtsrb_layout, class_names = read_array_files(paths)
    raw_dataset = replace(raw_dataset, source=source, consumed_files=tuple(map(str, paths)))
    table = NameTable(paths[0], correct_gtsrb_spelling(class_names)) if class_names else None
    table_directories = [paths[0].parent, paths[0].parent.resolve().parent]
    dataset = name_numbered_classes(tree, raw_dataset, has_gtsrb_layout, table_directories, table)
    is_gtsrb = dataset.catalog is GTSRB_CATALOG
    if dataset.names != raw_dataset.names and not (has_gtsrb_layout and is_gtsrb):
        dataset = replace(dataset, by_directory=raw_dataset)
    if not is_gtsrb:
        return dataset
    dataset = replace(dataset, train=infer_array_tracks(dataset.train))
    if not len(dataset.validation) and len(np.unique(dataset.train.tracks)) > len(dataset.train) / 2:
        logger.warning(
            "%s is shuffled, so frames of one sign may be in both the training and the validation set, which inflates "
            "the validation accuracy.",
            paths[0].name,
        )
    return dataset


def _read_image_dataset(tree: FileTree, source: str, roots: Sequence[Path]) -> SignDataset | None:
    """Return None if no image under `roots` has a class."""
    contents = read_class_directories(tree, roots)
    if contents is None:
        return None
    dataset = merge_spellings(replace(contents.dataset, source=source))
    table_directories = [*tree.list_nearby(roots[0]), roots[0].resolve().parent]
    dataset = name_numbered_classes(tree, dataset, contents.has_gtsrb_layout, table_directories)
    dataset = drop_unmatched_splits(dataset)
    # A few plain directories of German signs are a custom data set, whose model needs no outputs for other classes.
    has_plain_layout = contents.gtsrb_layout_name == dataset.layout and not dataset.consumed_files
    if has_plain_layout and 2 * len(contents.dataset.names) < len(GTSRB_NAMES):
        dataset = drop_empty_classes(dataset)

    is_gtsrb = dataset.catalog is GTSRB_CATALOG
    if contents.has_gtsrb_layout and is_gtsrb:
        return replace(dataset, layout=contents.gtsrb_layout_name)
    if dataset.names == contents.top_level_dataset.names:
        return dataset
    layout = contents.gtsrb_layout_name if is_gtsrb else dataset.layout
    dataset = dataset.map_splits(lambda _, split: _infer_numbered_tracks(split))
    return replace(dataset, layout=layout, by_directory=replace(contents.top_level_dataset, source=source))


def _infer_numbered_tracks(split: SignSplit) -> SignSplit:
    """Derive tracks from sequence numbers in the file names, which one widespread copy of GTSRB has."""
    matches = [_SEQUENCE_NUMBER_IN_NAME.fullmatch(os.path.basename(path)) for path in split.images]
    numbers = np.array([int(match[1]) for match in matches if match], int)
    if len(numbers) < len(split):
        return split
    for indexes in group_by_label(split.labels):
        numbers[indexes] -= (numbers[indexes] - numbers[indexes].min()) % FRAMES_PER_TRACK
    return replace(split, tracks=np.unique(numbers, return_inverse=True)[1])


def _list_unused_files(tree: FileTree, roots: Sequence[Path], dataset: SignDataset | None) -> list[SkippedInput]:
    """Return the images, tables and data files under `roots` that `dataset` neither uses nor lists as skipped."""
    known_paths: set[str] = set()
    if dataset:
        known_paths.update(dataset.consumed_files, (entry.path for entry in dataset.skipped))
        known_paths.update(*(split.images.tolist() for split in dataset.splits.values()))
    reported_directories = tuple(os.path.join(entry.path, "") for entry in tree.skipped)
    unused_paths = [path for root in roots for path in tree.walk_files(root) if path not in known_paths]
    if any(map(is_image_name, unused_paths)):  # a table's paths may not be normalized, as in "./a.png"
        known_paths = {os.path.normpath(path) for path in known_paths if isinstance(path, str)}
    skipped = []
    for path in unused_paths:
        if os.path.normpath(path) in known_paths or path.startswith(reported_directories):
            continue
        if is_image_name(path):
            skipped.append(SkippedInput(path, "in no class directory or table of this data set", "image"))
        elif path.lower().endswith(_TABLE_SUFFIXES) and not OFFICIAL_ANNOTATIONS.fullmatch(os.path.basename(path)):
            skipped.append(SkippedInput(path, "the classes were read from directories or from another table", "table"))
        elif path.lower().endswith(_DATA_FILE_SUFFIXES):
            skipped.append(SkippedInput(path, "an archive or array file that is not part of this data set"))
    return skipped


def _format_no_signs_error(tree: FileTree, path: Path, roots: Sequence[Path]) -> str:
    message = f"found no signs in {path}; expected a directory for each class, GTSRB, Udacity's pickles or an .npz file"
    skipped = (*tree.skipped, *_list_unused_files(tree, roots, None))
    details = format_skipped(entry for entry in skipped if entry.kind != "table")
    return f"{message}. Skipped {'; '.join(details)}" if details else message
