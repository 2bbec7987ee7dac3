"""Names, merges and drops the classes of a data set that has been read."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cloning.errors import CloningError
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.class_identity import contradicts_gtsrb, name_classes_by_agreement
from cloning.signs.data.classes import (
    GTSRB_CATALOG,
    GTSRB_NAME_BY_NUMBER,
    GTSRB_NAMES,
    normalize_class_name,
    parse_class_numbers,
)
from cloning.signs.data.dataset import EMPTY_SPLIT, SignDataset
from cloning.signs.data.file_tree import FileTree
from cloning.signs.data.tables import NameTable, find_name_list, find_name_table
from cloning.skipped import SkippedInput

logger = logging.getLogger(__name__)


def name_numbered_classes(
    tree: FileTree,
    dataset: SignDataset,
    has_gtsrb_layout: bool,
    table_directories: Sequence[Path],
    table: NameTable | None = None,
) -> SignDataset:
    """Name numbered classes from GTSRB's layout, from a name table, or from the shipped classifier's predictions.

    Without a `table`, one is searched for in `table_directories`.
    """
    if not any(name.isdecimal() for name in dataset.names):
        return dataset
    has_gtsrb_layout = has_gtsrb_layout and not contradicts_gtsrb(dataset)
    try:
        table = table or _find_class_table(tree, table_directories, dataset)
    except CloningError:
        if not has_gtsrb_layout:  # GTSRB needs no table, so an invalid one is ignored
            raise
    if table:
        dataset = replace(dataset, consumed_files=(*dataset.consumed_files, str(table.path)))

    if has_gtsrb_layout and (table is None or table.names == GTSRB_NAME_BY_NUMBER):
        return _apply_names(dataset, GTSRB_NAME_BY_NUMBER)
    if table is None:
        return _name_by_gtsrb_agreement(dataset)
    return _apply_table(dataset.add_skipped(*table.skipped), table, has_gtsrb_layout)


def merge_spellings(dataset: SignDataset) -> SignDataset:
    """Merge classes whose names differ only in spelling, such as `Stop` and `stop`, under the training name."""
    spelling_by_key: dict[str, str] = {}
    for label in (*np.unique(dataset.train.labels), *range(len(dataset.names))):
        spelling_by_key.setdefault(normalize_class_name(dataset.names[label]), dataset.names[label])
    names = [spelling_by_key[normalize_class_name(name)] for name in dataset.names]
    renames = [(old, new) for old, new in zip(dataset.names, names, strict=True) if old != new]
    if not all(old.isdecimal() for old, _ in renames):
        logger.warning(
            "%s: names that differ only in letter case or spacing are one class, such as %r and %r.",
            dataset.source,
            *renames[0],
        )
    return dataset.rename_classes(names, tuple(name for name in dataset.names if name in names))


def drop_unmatched_splits(dataset: SignDataset) -> SignDataset:
    """Skip a held-out split that shares no class with the training split, as with `test/0` and `train/stop`."""
    if not len(dataset.train) or dataset.catalog.has_fixed_classes:
        return dataset
    training_labels = np.unique(dataset.train.labels)
    for split_name in ("validation", "test"):
        split = dataset.splits[split_name]
        is_untrained = ~np.isin(split.labels, training_labels)
        if not is_untrained.any():
            continue
        class_name = dataset.names[split.labels[is_untrained][0]]
        if not is_untrained.all():
            logger.warning("%s: the %s class %r has no training images.", dataset.source, split_name, class_name)
            continue
        reason = f"no {split_name} class, such as {class_name!r}, is a training class; rename them, or add a labels.csv"
        dataset = dataset.add_skipped(*(SkippedInput(path, reason, "image") for path in split.images))
        if split_name == "test":
            dataset = replace(dataset, test=EMPTY_SPLIT)
        else:
            dataset = replace(dataset, validation=EMPTY_SPLIT)
    return drop_empty_classes(dataset)


def drop_empty_classes(dataset: SignDataset) -> SignDataset:
    """Remove the classes that have no image in any split."""
    used_labels = np.unique(np.concatenate([split.labels for split in dataset.splits.values()]))
    return dataset.rename_classes(dataset.names, tuple(dataset.names[label] for label in used_labels))


def _find_class_table(tree: FileTree, directories: Sequence[Path], dataset: SignDataset) -> NameTable | None:
    """Return a name table, or else a name list. A list has no numbers, so the classes must be exactly 0 to N - 1."""
    table = find_name_table(tree, directories)
    if table:
        return table
    name_list = find_name_list(tree, directories)
    numbers = {int(name) for name in dataset.names if name.isdecimal()}
    return name_list if name_list and name_list.names.keys() == numbers else None


def _apply_table(dataset: SignDataset, table: NameTable, has_gtsrb_layout: bool) -> SignDataset:
    """Apply `table`, unless it lacks a class, or both the layout and the images are GTSRB's."""
    unnamed_classes = [name for name in dataset.names if name.isdecimal() and int(name) not in table.names]
    if unnamed_classes:
        reason = f"it has no name for class {unnamed_classes[0]}"
        return _name_by_gtsrb_agreement(dataset).add_skipped(SkippedInput(str(table.path), reason, "table"))
    if has_gtsrb_layout:
        inferred_dataset = _name_by_gtsrb_agreement(dataset)
        if inferred_dataset.catalog is GTSRB_CATALOG:
            reason = "the layout and the images are GTSRB's, so GTSRB's class names are used"
            return inferred_dataset.add_skipped(SkippedInput(str(table.path), reason, "table"))
    return _apply_names(dataset, table.names)


def _name_by_gtsrb_agreement(dataset: SignDataset) -> SignDataset:
    if not parse_class_numbers(dataset.names, len(GTSRB_NAMES)):
        return dataset
    return name_classes_by_agreement(dataset, SignClassifier())


def _apply_names(dataset: SignDataset, name_by_number: Mapping[int, str]) -> SignDataset:
    names = [name_by_number.get(int(name), name) if name.isdecimal() else name for name in dataset.names]
    if name_by_number == GTSRB_NAME_BY_NUMBER and set(names) <= set(GTSRB_NAMES):
        return dataset.rename_classes(names, GTSRB_NAMES)
    return merge_spellings(dataset.rename_classes(names))
