"""Finds the split directories, class directories and label tables of a data set of image files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cloning.errors import CloningError
from cloning.signs.data.classes import normalize_class_name
from cloning.signs.data.file_tree import FileTree, parse_split_name
from cloning.signs.data.tables import NAME_TABLE
from cloning.skipped import SkippedInput

OFFICIAL_TEST_TABLE = "gt-final_test.csv"


class LabelTableLocation(NamedTuple):
    """A table that lists the class of each image."""

    path: Path
    image_root: Path  # the table's image paths are relative to this


@dataclass
class DirectoryLayout:
    """The locations of a data set's splits. Each dict is keyed by split name."""

    class_directories: dict[str, list[Path]] = field(default_factory=dict)
    split_directories: dict[str, Path] = field(default_factory=dict)
    tables: dict[str, LabelTableLocation] = field(default_factory=dict)
    is_class_first: bool = False  # as in stop/train and stop/test


def find_layout(tree: FileTree, roots: Sequence[Path]) -> DirectoryLayout:
    """Return the layout under `roots[0]`. Further roots are searched only for GTSRB's test images and table."""
    root = _skip_wrapper_directories(tree, roots[0])
    layout = _find_class_first_layout(tree, root)
    if layout:
        return layout

    base = _find_base_directory(tree, root) or root
    layout = _find_split_first_layout(tree, base)
    if "test" not in layout.tables:
        table = _find_official_test_table(tree, [directory for path in roots for directory in tree.list_nearby(path)])
        if table:
            layout.tables["test"] = table
    if not any(layout.class_directories.values()) and not layout.tables:
        return DirectoryLayout({"train": _list_unsplit_classes(tree, root)})
    if "train" not in layout.split_directories:  # the training classes may be beside the other splits' directories
        class_keys = {normalize_class_name(path.name) for paths in layout.class_directories.values() for path in paths}
        siblings = [child for child in tree.list_subdirectories(base) if not parse_split_name(child.name)]
        if any(normalize_class_name(child.name) in class_keys for child in siblings):
            layout.class_directories["train"] = siblings
    return layout


def _skip_wrapper_directories(tree: FileTree, root: Path) -> Path:
    """Descend through directories that have a single subdirectory, as archives often do."""
    while True:
        children = tree.list_subdirectories(root)
        if len(children) != 1 or parse_split_name(children[0].name):
            return root
        child = children[0]
        is_numbered_class = not any(map(tree.has_images, tree.list_subdirectories(child))) and child.name.isdecimal()
        if is_numbered_class or (child.is_symlink() and root.resolve().is_relative_to(child.resolve())):
            return root
        root = child


def _find_class_first_layout(tree: FileTree, root: Path) -> DirectoryLayout | None:
    """Return the layout if each class directory contains only split directories."""
    class_directories = list(filter(tree.has_images, tree.list_subdirectories(root)))
    layout = DirectoryLayout(is_class_first=True)
    for class_directory in class_directories:
        for child in tree.list_subdirectories(class_directory):
            split = parse_split_name(child.name)
            if split is None or not tree.list_images(child):
                return None
            layout.class_directories.setdefault(split, []).append(child)
    return layout if len(layout.class_directories.get("train", [])) == len(class_directories) > 1 else None


def _find_split_first_layout(tree: FileTree, base: Path) -> DirectoryLayout:
    """Return the split directories in `base`, their class directories, and tables such as `test.csv`."""
    layout = DirectoryLayout()
    for child in tree.list_subdirectories(base):
        split = parse_split_name(child.name)
        if split and split not in layout.split_directories and tree.has_images(child):
            layout.split_directories[split] = child
    for split, directory in layout.split_directories.items():
        layout.class_directories[split] = _list_class_directories(tree, directory)
    for name in tree.list_directory(base).files:
        stem, suffix = os.path.splitext(name)
        split = parse_split_name(stem)
        if split and suffix.lower() == ".csv" and layout.split_directories:
            layout.tables.setdefault(split, LabelTableLocation(base / name, base))
    return layout


def _find_official_test_table(tree: FileTree, directories: Sequence[Path]) -> LabelTableLocation | None:
    """Return the table for GTSRB's `Final_Test/Images`. If only the images exist, append them to `tree.skipped`."""
    for parent in directories:
        for test_directory in tree.find_subdirectories(parent, "final_test"):
            for image_directory in tree.find_subdirectories(test_directory, "images"):
                for directory in (image_directory, *directories, *image_directory.absolute().parents[:3]):
                    table_path = tree.find_file(directory, OFFICIAL_TEST_TABLE)
                    if table_path:
                        return LabelTableLocation(table_path, image_directory)
                reason = "its images have no labels; unpack GTSRB_Final_Test_GT.zip beside the GTSRB directory"
                tree.skipped.append(SkippedInput(str(image_directory), reason, "directory"))
    return None


def _list_unsplit_classes(tree: FileTree, root: Path) -> list[Path]:
    """Return the class directories of a data set that has no splits."""
    children = tree.list_subdirectories(root)
    # "train" is a class name (a level crossing's sign) only if it has siblings that are not split names.
    if all(parse_split_name(child.name) for child in filter(tree.has_images, children)):
        return []
    if any(map(NAME_TABLE.fullmatch, tree.list_directory(root).files)):
        # In a project directory, labels.csv belongs to the only directory whose subdirectories are all numbered.
        candidates = [path for path in (root, *children) if _has_only_numbered_children(tree, path)]
        if len(candidates) == 1:
            return tree.list_subdirectories(candidates[0])
    return children


def _has_only_numbered_children(tree: FileTree, directory: Path) -> bool:
    children = tree.list_subdirectories(directory)
    return len(children) > 1 and all(child.name.isdecimal() for child in children)


def _find_base_directory(tree: FileTree, root: Path) -> Path | None:
    """Return the shallowest directory under `root` that contains split directories. Raise if there are several."""
    has_root_classes = sum(bool(tree.list_images(child)) for child in tree.list_subdirectories(root)) > 1
    for level in tree.list_levels(root):
        bases = [directory for directory in level if _has_labeled_splits(tree, directory)]
        if has_root_classes and level != [root]:  # only numbered classes take precedence over those in `root`
            bases = [base for base in bases if _has_numbered_classes(tree, base)]
        if len(bases) > 1:
            raise CloningError(f"{root} contains several data sets, such as {bases[0]} and {bases[1]}; specify one")
        if bases:
            return bases[0]
    return None


def _list_split_directories(tree: FileTree, base: Path) -> list[Path]:
    return [child for child in tree.list_subdirectories(base) if parse_split_name(child.name)]


def _has_labeled_splits(tree: FileTree, base: Path) -> bool:
    """Return whether a split directory in `base` has class directories, or a CSV file of the same name."""
    return any(
        _list_class_directories(tree, directory) or tree.find_file(base, f"{directory.name.lower()}.csv")
        for directory in _list_split_directories(tree, base)
    )


def _has_numbered_classes(tree: FileTree, base: Path) -> bool:
    return any(
        class_directory.name.isdecimal()
        for split_directory in _list_split_directories(tree, base)
        for class_directory in _list_class_directories(tree, split_directory)
    )


def _list_class_directories(tree: FileTree, split_directory: Path) -> list[Path]:
    """Return a split's class directories. `Final_Training/Images` and YOLO's `train/images` are not classes."""
    children = tree.list_subdirectories(split_directory)
    image_directories = list(filter(tree.has_images, children))
    if [child.name.lower() for child in image_directories] == ["images"]:
        return tree.list_subdirectories(image_directories[0])
    return children if image_directories else []
