"""Reads boxes in YOLO's format: for each image a text file of its name, beside it or in `labels` for `images`."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cloning.errors import CloningError
from cloning.files.text import read_text_prefix
from cloning.signs.data.annotations import (
    AnnotatedImage,
    Annotations,
    BoxRow,
    get_directory_split,
    is_class_number,
    parse_numbers,
)
from cloning.signs.data.file_tree import SPLIT_NAMES, FileTree, is_image_name
from cloning.signs.data.tables import NAME_LISTS, read_lines
from cloning.signs.data.yolo_config import YoloConfig, find_config, read_config
from cloning.skipped import SkippedInput

logger = logging.getLogger(__name__)

_LABEL_LINE = re.compile(r"\s*\d+(\s+[-+.,\deE]+){4}")
_ANNOTATION_SUFFIXES = (".txt", ".xml", ".json")
_BOX_FORMAT = "the center, width and height of its box as fractions of the image from 0 to 1"


class LabelIndex:
    """An index of label files, built for each image directory on first use."""

    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        self._files_by_directory: dict[str, dict[str, str]] = {}
        self._casefolded_stems_by_directory: dict[str, set[str]] = {}

    def find_label(self, image: str) -> str | None:
        directory, name = os.path.split(image)
        return self._index_directory(directory).get(os.path.splitext(name)[0])

    def has_any_label(self, directory: str, images: Iterable[str]) -> bool:
        """Return whether any of `images` has a label file. A `directory` without text files needs no lookups."""
        return bool(self._index_directory(directory)) and any(map(self.find_label, images))

    def has_misnamed_label(self, image: str) -> bool:
        """Return whether an image with no label file has one such as `a.jpg.txt`, `A.txt` or `a.xml`."""
        directory, name = os.path.split(image)
        self._index_directory(directory)
        stems = self._casefolded_stems_by_directory[directory]
        return name.casefold() in stems or os.path.splitext(name)[0].casefold() in stems

    def list_text_files(self) -> list[str]:
        """Return the text files in every directory that was searched."""
        return [path for files in self._files_by_directory.values() for path in files.values()]

    def _index_directory(self, directory: str) -> dict[str, str]:
        if directory not in self._files_by_directory:
            paths = [path for location in self._list_locations(directory) for path in self._tree.list_files(location)]
            paths = [path for path in paths if path.lower().endswith(_ANNOTATION_SUFFIXES)]
            self._files_by_directory[directory] = {}
            self._casefolded_stems_by_directory[directory] = set()
            for path in paths:
                stem, suffix = os.path.splitext(os.path.basename(path))
                self._casefolded_stems_by_directory[directory].add(stem.casefold())
                if suffix.lower() == ".txt":
                    self._files_by_directory[directory][stem] = path
        return self._files_by_directory[directory]

    def _list_locations(self, directory: str) -> list[Path]:
        """Return `directory` and its label directory: as in Ultralytics, the last `images` becomes `labels`."""
        parts = Path(os.path.abspath(directory)).parts
        indexes = [index for index, part in enumerate(parts) if part.lower() == "images"]
        if indexes:
            for name in ("labels", "Labels"):
                location = Path(*parts[: indexes[-1]], name, *parts[indexes[-1] + 1 :])
                if location.is_dir():
                    return [Path(directory), location]
        return [Path(directory)]


def read_yolo(tree: FileTree, root: Path, config_path: Path | None, use_config: bool = True) -> Annotations | None:
    """Read YOLO labels, or return None if no image has any. Without a config, directory names set the splits."""
    labels = LabelIndex(tree)
    config = None
    if use_config:
        config = read_config(tree, config_path) if config_path else _find_config(tree, root, labels)
    annotations = Annotations(is_normalized=True)
    if config:
        annotations.names = config.names
        annotations.skipped += config.skipped
    if config and config.has_images:
        root = config.root if config_path else root
        images = _separate_splits(config, annotations)
    else:
        images = _group_by_directory(tree, root, labels, annotations)

    has_keypoints = bool(config and config.has_keypoints)
    unlabeled_count = 0
    for split, paths in images.items():
        unlabeled_count += _read_split(split, paths, labels, annotations, has_keypoints)
    if not annotations.images and not annotations.rejected_boxes:
        _check_missing_labels(labels, config if config_path else None)
        return None
    if unlabeled_count and use_config:
        logger.info("%s: images with no label file are scenes with no sign: %d.", root, unlabeled_count)

    image_paths = [path for paths in images.values() for path in paths]
    used_paths = {*image_paths, *filter(None, map(labels.find_label, image_paths))}
    used_paths.update(config.list_files if config else (), (entry.path for entry in annotations.skipped))
    annotations.skipped += _list_unused_files(tree, root, labels, used_paths, config)
    return annotations


def _read_split(
    split: str, images: Sequence[str], labels: LabelIndex, annotations: Annotations, has_keypoints: bool
) -> int:
    """Add `images` and their boxes to `annotations`. Return how many were added without a label file."""
    if not any(map(labels.find_label, images)):
        annotations.skipped += [SkippedInput(image, "its split has no label files", "image") for image in images]
        return 0
    unlabeled_count = 0
    for image in images:
        label_file = labels.find_label(image)
        if label_file:
            rows = _read_label_file(label_file, annotations, has_keypoints)
            if rows is not None:
                annotations.images.append(AnnotatedImage(image, split, rows))
        elif labels.has_misnamed_label(image):  # as an empty scene, its signs would be trained on as background
            reason = "its label file must have the image's exact name, with .txt in place of its suffix"
            annotations.skipped.append(SkippedInput(image, reason, "image"))
        else:
            annotations.images.append(AnnotatedImage(image, split, []))
            unlabeled_count += 1
    return unlabeled_count


def _find_config(tree: FileTree, root: Path, labels: LabelIndex) -> YoloConfig | None:
    """Find the config. An invalid YAML file raises only if there are labels, since it may be unrelated."""
    try:
        return find_config(tree, root)
    except CloningError:
        if any(map(labels.find_label, tree.walk_images(root))):
            raise
        return None


def _separate_splits(config: YoloConfig, annotations: Annotations) -> dict[str, list[str]]:
    """Assign each image to one split. A held-out split takes precedence, unless it contains every training image."""
    splits = {split: {os.path.realpath(path): path for path in config.images.get(split, [])} for split in SPLIT_NAMES}
    for split in ("validation", "test"):
        if splits["train"] and splits["train"].keys() <= splits[split].keys():
            splits[split] = {
                real_path: path for real_path, path in splits[split].items() if real_path not in splits["train"]
            }
            annotations.skipped.append(
                SkippedInput(str(config.path), f"its {split} images are the training images", "split")
            )
    held_out_paths = splits["validation"].keys() | splits["test"].keys()
    for real_path in [real_path for real_path in splits["train"] if real_path in held_out_paths]:
        path = splits["train"].pop(real_path)
        annotations.skipped.append(SkippedInput(path, "it is a validation or test image too", "training image"))
    return {split: list(paths.values()) for split, paths in splits.items()}


def _group_by_directory(
    tree: FileTree, root: Path, labels: LabelIndex, annotations: Annotations
) -> dict[str, list[str]]:
    """Return the images of each split, by directory name. A directory with no label file is skipped as unlabeled."""
    images_by_directory: dict[str, list[str]] = {}
    for image in tree.walk_images(root):
        images_by_directory.setdefault(image.rpartition(os.sep)[0], []).append(image)
    splits: dict[str, list[str]] = {}
    for directory, images in images_by_directory.items():
        if labels.has_any_label(directory, images):
            splits.setdefault(get_directory_split(images[0], root), []).extend(images)
        else:
            annotations.skipped.append(
                SkippedInput(images[0], "its directory has no label files", "image", count=len(images))
            )
    return splits


def _read_label_file(path: str, annotations: Annotations, has_keypoints: bool) -> list[BoxRow] | None:
    """Return the file's boxes, or None if one is not normalized, since that sign's position is then unknown."""
    rows = []
    is_valid = True
    for line_number, line in enumerate(read_lines(Path(path)), 1):
        if not line.strip():
            continue
        numbers = parse_numbers(line.split()[: 5 if has_keypoints else None])
        if len(numbers) < 5 or len(numbers) % 2 == 0 or not is_class_number(numbers[0]):
            raise CloningError(
                f"{path}, line {line_number}: expected a class's number, then {_BOX_FORMAT}, not {line[:80]!r}"
            )
        points = np.reshape(numbers[1:], (-1, 2))
        is_fraction = np.abs(points - 0.5).max() <= 1.5
        if len(points) == 2:  # a center and a size; more points are a polygon
            is_fraction &= points[1].min() >= 0
            points = np.array([points[0] - points[1] / 2, points[0] + points[1] / 2])
        top_left = points.min(axis=0).clip(0, 1)
        bottom_right = points.max(axis=0).clip(0, 1)
        if not is_fraction:
            annotations.reject_box(path, line_number, f"expected {_BOX_FORMAT}; its scene is skipped")
            is_valid = False
        elif (bottom_right <= top_left).any():
            annotations.reject_box(path, line_number, "it is empty, or outside the image")
        else:
            rows.append([*top_left, *bottom_right, numbers[0]])
    return rows if is_valid else None


def _is_label_file(path: str) -> bool:
    if not path.lower().endswith(".txt") or os.path.basename(path).lower() in NAME_LISTS:
        return False
    is_in_label_directory = "labels" in os.path.dirname(path).lower().split(os.sep)[-2:]
    return is_in_label_directory or bool(_LABEL_LINE.match(read_text_prefix(Path(path))))


def _check_missing_labels(labels: LabelIndex, explicit_config: YoloConfig | None) -> None:
    """Raise if label files or an explicit config exist, so that YOLO data is not read as class directories."""
    orphan = next(filter(_is_label_file, labels.list_text_files()), None)
    if orphan:
        raise CloningError(f"no label file has the name of an image, such as {orphan}; `a.txt` labels `a.jpg`")
    if explicit_config:
        reasons = "".join(f"; {entry.reason}" for entry in explicit_config.skipped[:3])
        raise CloningError(f"{explicit_config.path} lists no image that has a label file{reasons}")


def _list_unused_files(
    tree: FileTree, root: Path, labels: LabelIndex, used_paths: Iterable[str], config: YoloConfig | None
) -> list[SkippedInput]:
    """Return the images and label files that are not in `used_paths`."""
    known_paths = set(map(os.path.realpath, used_paths))
    path_by_real_path = {os.path.realpath(path): path for path in (*labels.list_text_files(), *tree.walk_files(root))}
    unused_paths = {real_path: path for real_path, path in path_by_real_path.items() if real_path not in known_paths}
    skipped = []
    for path in filter(is_image_name, unused_paths.values()):
        if config and config.has_images:
            skipped.append(SkippedInput(path, f"in no split of {config.path.name}", "image"))
            known_paths.add(os.path.realpath(labels.find_label(path) or path))
    for real_path, path in unused_paths.items():
        if real_path not in known_paths and _is_label_file(path):
            skipped.append(SkippedInput(path, "no image has its name", "label file"))
    return skipped
