"""Reads signs that are stored as image files: in a directory for each class, or labeled by a table."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloning.errors import CloningError
from cloning.recordings.filenames import get_base_name
from cloning.recordings.image_search import ImageSearch
from cloning.signs.data.classes import (
    GTSRB_NAMES,
    MAX_CLASSES,
    has_only_gtsrb_numbers,
    normalize_class_name,
    sort_class_names,
)
from cloning.signs.data.dataset import SignDataset, SignSplit
from cloning.signs.data.directory_layout import OFFICIAL_TEST_TABLE, DirectoryLayout, find_layout
from cloning.signs.data.file_tree import SPLIT_NAMES, FileTree, is_image_name
from cloning.signs.data.nesting import find_category_names
from cloning.signs.data.tables import ImageLabel, MissingColumnsError, parse_whole_number, read_image_table
from cloning.skipped import SkippedInput

# These files of the official layout are not reported as skipped: they hold only boxes and their directory's class.
OFFICIAL_ANNOTATIONS = re.compile(r"GT-(\d{5}|final_test\.test)\.csv")
_GTSRB_FILE_NAME = re.compile(r"(?:(?P<label>\d{5})_)?(?P<track>\d{5})_\d{5}\.\w+")  # only Kaggle's copy has the label
_GTSRB_LAYOUT_BY_DIRECTORY = {"final_training": "official", "training": "torchvision", "train": "Kaggle"}
# Values of the `layout` key in JSON output.
_PLAIN_LAYOUT = "class folders"
_PLAIN_GTSRB_LAYOUT = "GTSRB class folders"
_MAX_CATEGORY_DEPTH = 3
_MAX_CHECKED_FILE_NAMES = 500

type DirectoriesBySplit = Mapping[str, Sequence[Path]]


class Sample(NamedTuple):
    """A labeled image file."""

    path: str
    class_name: str
    track_key: tuple[str, str]  # its directory, and the track's name within that


class DirectoryContents(NamedTuple):
    """A data set whose classes still have the names of their directories."""

    dataset: SignDataset
    has_gtsrb_layout: bool
    gtsrb_layout_name: str  # the layout's name if the classes turn out to be GTSRB's
    top_level_dataset: SignDataset  # with each top-level directory as a class


@dataclass
class _TableContents:
    samples: list[Sample]
    skipped: list[SkippedInput]
    has_roi_columns: bool


def read_class_directories(tree: FileTree, roots: Sequence[Path]) -> DirectoryContents | None:
    """Return None if no image has a class. `roots` has several directories only for GTSRB's three archives."""
    layout = find_layout(tree, roots)
    top_level_samples = _list_samples_by_split(tree, layout.class_directories, layout.is_class_first)
    image_directories = {sample.track_key[0] for samples in top_level_samples.values() for sample in samples}
    if any(_is_in_yolo_layout(Path(directory), roots[0]) for directory in image_directories):
        return None
    class_directories = layout.class_directories if layout.is_class_first else _expand_categories(tree, layout)
    has_categories = class_directories != layout.class_directories
    samples = _list_samples_by_split(tree, class_directories) if has_categories else dict(top_level_samples)
    skipped = [entry for directories in class_directories.values() for entry in _list_non_images(tree, directories)]

    training_samples = samples.get("train", [])
    has_gtsrb_numbers = _has_gtsrb_numbers(training_samples)
    has_gtsrb_layout = has_gtsrb_numbers and _has_gtsrb_file_names(layout, training_samples)
    table_paths = {}
    for split, table in layout.tables.items():
        if samples.get(split):
            continue
        try:
            contents = _read_label_table(layout, split, has_gtsrb_layout)
        except MissingColumnsError:
            if has_gtsrb_layout:
                raise
            skipped.append(SkippedInput(str(table.path), "it lacks the columns Path and ClassId", "table"))
            continue
        samples[split] = contents.samples
        skipped += contents.skipped
        table_paths[split] = str(table.path)
        # Kaggle's Test.csv has ROI columns. BelgiumTSC has them too, but in tables with other names.
        is_kaggle_test_table = split == "test" and contents.has_roi_columns and _has_gtsrb_numbers(contents.samples)
        has_gtsrb_layout |= has_gtsrb_numbers and is_kaggle_test_table
    if not any(samples.values()):
        return None

    dataset = replace(_build_dataset(samples), skipped=tuple(skipped), consumed_files=tuple(table_paths.values()))
    top_level_names = _get_top_level_names(layout)
    top_level_dataset = dataset
    if top_level_names - set(dataset.names) or has_categories:
        directory_samples = {split: entries for split, entries in top_level_samples.items() if entries}
        top_level_dataset = _build_dataset(samples | directory_samples, top_level_names)
    has_track_names = any(_GTSRB_FILE_NAME.search(sample.path) for sample in training_samples[:1])
    resembles_gtsrb = has_gtsrb_layout or table_paths or has_track_names
    gtsrb_layout_name = _get_gtsrb_layout_name(layout, "test" in table_paths) if resembles_gtsrb else dataset.layout
    return DirectoryContents(dataset, has_gtsrb_layout, gtsrb_layout_name, top_level_dataset)


def _is_in_yolo_layout(directory: Path, root: Path) -> bool:
    """Return whether `directory` is in an `images` directory under `root` that has a sibling named `labels`."""
    ancestors = [path for path in (directory, *directory.parents) if path.name.lower() == "images" and path != root]
    return any(path.is_relative_to(root) and path.with_name("labels").is_dir() for path in ancestors)


def _expand_categories(tree: FileTree, layout: DirectoryLayout) -> DirectoriesBySplit:
    """Replace each category directory with the class directories in it. The first split decides for all splits."""
    directories_by_split = layout.class_directories
    for _ in range(_MAX_CATEGORY_DEPTH):
        first_split_directories = next(filter(None, map(directories_by_split.get, SPLIT_NAMES)), [])
        category_names = find_category_names(tree, first_split_directories)
        if not category_names:
            break
        expanded: dict[str, list[Path]] = {split: [] for split in directories_by_split}
        for split, directories in directories_by_split.items():
            for directory in directories:
                is_category = normalize_class_name(directory.name) in category_names
                expanded[split] += tree.list_subdirectories(directory) if is_category else [directory]
        directories_by_split = expanded
    return directories_by_split


def _get_class_name(directory: Path, is_class_first: bool) -> str:
    return directory.parent.name if is_class_first else directory.name


def _get_top_level_names(layout: DirectoryLayout) -> set[str]:
    return {
        _get_class_name(directory, layout.is_class_first)
        for directories in layout.class_directories.values()
        for directory in directories
    }


def _list_samples_by_split(
    tree: FileTree, directories_by_split: DirectoriesBySplit, is_class_first: bool = False
) -> dict[str, list[Sample]]:
    return {split: _list_samples(tree, paths, is_class_first) for split, paths in directories_by_split.items()}


def _list_samples(tree: FileTree, directories: Iterable[Path], is_class_first: bool) -> list[Sample]:
    """List the images in class `directories`. A track is set by a GTSRB file name or by a subdirectory."""
    samples = []
    for directory in directories:
        class_name = _get_class_name(directory, is_class_first)
        directory_path = str(directory)
        for path in tree.walk_images(directory):
            parent, _, file_name = path.rpartition(os.sep)
            match = _GTSRB_FILE_NAME.fullmatch(file_name)
            if match:
                track_name = match["track"]
            elif parent == directory_path:
                track_name = file_name  # a track of one image
            else:
                track_name = ""  # the whole subdirectory is one track
            samples.append(Sample(path, class_name, (parent, track_name)))
    return samples


def _list_non_images(tree: FileTree, directories: Iterable[Path]) -> list[SkippedInput]:
    """Return the files in `directories` that are not images, and the directories that have no image."""
    skipped = []
    for directory in directories:
        for path in tree.walk_files(directory):
            if not is_image_name(path) and not OFFICIAL_ANNOTATIONS.fullmatch(os.path.basename(path)):
                skipped.append(SkippedInput(path, "not a supported image type"))
        if not tree.has_images(directory):
            skipped.append(SkippedInput(str(directory), "it has no images, so it is not a class", "directory"))
    return skipped


def _has_gtsrb_numbers(samples: Iterable[Sample]) -> bool:
    return has_only_gtsrb_numbers({sample.class_name for sample in samples})


def _has_gtsrb_file_names(layout: DirectoryLayout, training_samples: Sequence[Sample]) -> bool:
    """Return whether the file names are unique to GTSRB. `00252_00000.ppm` is not: BelgiumTSC uses that form too."""
    paths = [*layout.split_directories.values(), *(table.path for table in layout.tables.values())]
    if any(path.name.lower() in ("final_training", OFFICIAL_TEST_TABLE) for path in paths):
        return True
    checked_samples = training_samples[:: len(training_samples) // _MAX_CHECKED_FILE_NAMES + 1]
    label_matches = []
    for sample in checked_samples:
        match = _GTSRB_FILE_NAME.fullmatch(os.path.basename(sample.path))
        if match and match["label"]:
            label_matches.append(int(match["label"]) == int(sample.class_name))
    return 2 * len(label_matches) > len(checked_samples) and all(label_matches)


def _read_label_table(layout: DirectoryLayout, split: str, has_gtsrb_layout: bool) -> _TableContents:
    """Return the samples that the table of `split` lists, and its unusable rows."""
    table_path, image_root = layout.tables[split]
    table = read_image_table(table_path)
    split_directory = layout.split_directories.get(split)
    searches = [ImageSearch(directory) for directory in (image_root, split_directory) if directory]
    other_splits = tuple(os.path.join(path, "") for name, path in layout.split_directories.items() if name != split)
    sample_by_path: dict[str, Sample] = {}
    skipped = []
    for row in table.rows:
        class_name = _parse_class_name(table_path, row, has_gtsrb_layout)
        path = _find_listed_image(row.image, searches, other_splits)
        if not row.label:
            skipped.append(SkippedInput(str(table_path), "it has no class", "row", row.line))
        elif path is None:
            skipped.append(SkippedInput(str(table_path), "its image is missing", "row", row.line))
        elif path not in sample_by_path:
            parent, file_name = os.path.split(path)
            match = _GTSRB_FILE_NAME.fullmatch(file_name)
            track_name = match["track"] if match else file_name
            sample_by_path[path] = Sample(path, class_name, (f"{parent} {class_name}", track_name))
        elif sample_by_path[path].class_name == class_name:
            skipped.append(SkippedInput(str(table_path), "it is a duplicate", "row", row.line))
        else:
            raise CloningError(f"{table_path}, line {row.line}: {row.image[:80]} is already listed with another class")
    if has_gtsrb_layout and split_directory and table.rows and not sample_by_path:
        columns = " and ".join(table.columns)
        raise CloningError(f"{table_path} labels no image in {split_directory}; check its columns {columns}")
    return _TableContents(list(sample_by_path.values()), skipped, table.has_roi_columns)


def _parse_class_name(table_path: Path, row: ImageLabel, has_gtsrb_layout: bool) -> str:
    """Return the row's class, with numbers normalized. In GTSRB's layout, raise unless it is a GTSRB class number."""
    number = parse_whole_number(row.label)
    if number is None:
        if has_gtsrb_layout and row.label:
            raise CloningError(f"{table_path}, line {row.line}: expected a numeric ClassId, not {row.label[:40]!r}")
        return row.label
    if has_gtsrb_layout and number >= len(GTSRB_NAMES):
        raise CloningError(
            f"{table_path}, line {row.line}: class {number} is outside GTSRB's 0 to {len(GTSRB_NAMES) - 1}"
        )
    return str(number)


def _find_listed_image(listed_path: str, searches: Sequence[ImageSearch], other_splits: tuple[str, ...]) -> str | None:
    """Resolve a table's image path. A bare file name never matches a file under the prefixes in `other_splits`."""
    if not listed_path:
        return None
    path = next(filter(None, (search.find_image(listed_path) for search in searches)), None)
    if path and get_base_name(listed_path) == listed_path and path.startswith(other_splits):
        return None
    return path


def _build_dataset(samples_by_split: Mapping[str, Sequence[Sample]], extra_names: Iterable[str] = ()) -> SignDataset:
    """Assign labels and track IDs. `extra_names` are classes that may have no sample."""
    sample_names = {sample.class_name for samples in samples_by_split.values() for sample in samples}
    names = sort_class_names(sample_names.union(extra_names))
    if len(names) > MAX_CLASSES:
        raise CloningError(f"the data set has {len(names):,} classes, over the limit of {MAX_CLASSES:,}")
    label_by_name = {name: label for label, name in enumerate(names)}
    splits = {}
    for split in SPLIT_NAMES:
        samples = samples_by_split.get(split, [])
        track_ids: dict[tuple[str, str], int] = {}
        splits[split] = SignSplit(
            images=np.array([sample.path for sample in samples], object),
            labels=np.array([label_by_name[sample.class_name] for sample in samples], int),
            tracks=np.array([track_ids.setdefault(sample.track_key, len(track_ids)) for sample in samples], int),
        )
    return SignDataset(_PLAIN_LAYOUT, names, splits["train"], splits["test"], splits["validation"])


def _get_gtsrb_layout_name(layout: DirectoryLayout, has_test_table: bool) -> str:
    """Return the name of the GTSRB distribution, or part of one, that `layout` matches."""
    if not layout.class_directories.get("train"):
        return "GTSRB test set" if has_test_table else _PLAIN_GTSRB_LAYOUT
    if "train" not in layout.split_directories:
        return _PLAIN_GTSRB_LAYOUT if len(layout.class_directories) > 1 else "GTSRB training set"
    if layout.class_directories.get("test"):
        return _PLAIN_GTSRB_LAYOUT
    return _GTSRB_LAYOUT_BY_DIRECTORY.get(layout.split_directories["train"].name.lower(), _PLAIN_GTSRB_LAYOUT)
