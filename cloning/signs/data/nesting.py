"""Distinguishes nested classes (`round/speed`, `round/noentry`) from tracks (`stop/bridge`, `stop/school`)."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import combinations
from pathlib import Path

import numpy as np

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.models.runtime import Network
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.class_identity import limit_image_size, sample_evenly
from cloning.signs.data.classes import normalize_class_name
from cloning.signs.data.file_tree import FileTree
from cloning.signs.detector.inference import create_sign_cropper

logger = logging.getLogger(__name__)

# Cosine similarity of the shipped classifier's mean embeddings. The median for two tracks of one class is 0.98 in GTSRB
# and 0.95 in BelgiumTSC, which it was not trained on. For two classes it is 0.31 and 0.49, or 0.69 with equal shapes.
_MIN_SAME_CLASS_SIMILARITY = 0.85
_MAX_OTHER_CLASS_SIMILARITY = 0.78
_MAX_PARENTS = 12
_MAX_CHILDREN = 4
_MAX_IMAGES = 6
_TRACK_NAME = re.compile(r"(track|sign|clip|video|seq|sequence|take)[ _-]?\d+", re.IGNORECASE)


class _Relation(Enum):
    """The relation between two subdirectories."""

    SIBLINGS = auto()
    SAME_NAME = auto()
    UNRELATED = auto()


def find_category_names(tree: FileTree, directories: Sequence[Path]) -> set[str]:
    """Return the normalized names of those `directories` whose subdirectories are classes."""
    children_by_parent = {}
    for directory in directories:
        children = list(filter(tree.has_images, tree.list_subdirectories(directory)))
        has_track_names = all(_TRACK_NAME.fullmatch(child.name) for child in children)
        # A category may contain a few loose images, but fewer than it has subdirectories.
        if not has_track_names and len(tree.list_images(directory)) < len(children):
            children_by_parent[directory] = children
    if not children_by_parent or not _has_nested_classes(tree, children_by_parent):
        return set()
    return {normalize_class_name(parent.name) for parent in children_by_parent}


def _has_nested_classes(tree: FileTree, children_by_parent: Mapping[Path, Sequence[Path]]) -> bool:
    """Return whether sibling subdirectories show different signs. Raise if the similarities are ambiguous."""
    parents = [parent for parent, children in children_by_parent.items() if len(children) > 1]
    if not parents:
        return False
    sampled_children = [
        child for parent in sample_evenly(parents, _MAX_PARENTS) for child in children_by_parent[parent][:_MAX_CHILDREN]
    ]
    medians = _compute_median_similarities(_compute_embeddings(tree, sampled_children))
    if _Relation.SIBLINGS not in medians:
        return False  # the images are unreadable, which is reported when they are decoded

    first, second = children_by_parent[parents[0]][:2]
    example = f"{first} and {second.name}"
    sibling_similarity = medians[_Relation.SIBLINGS]
    if _Relation.SAME_NAME in medians:  # stop/day and yield/day, or monday/stop and tuesday/stop
        has_classes = sibling_similarity < _MIN_SAME_CLASS_SIMILARITY <= medians[_Relation.SAME_NAME]
    elif sibling_similarity <= _MAX_OTHER_CLASS_SIMILARITY:
        has_classes = True
    elif sibling_similarity >= _MIN_SAME_CLASS_SIMILARITY > medians.get(_Relation.UNRELATED, 0):
        has_classes = False
    else:
        raise CloningError(
            f"the images do not show whether {example} are two classes, or two signs of the class {first.parent.name!r}"
            "; move each class's directory up one level, or name the signs' directories track1, track2 and so on"
        )
    if has_classes:
        logger.warning("Subdirectories such as %s show different signs, so each is a class.", example)
    else:
        logger.info("Subdirectories such as %s are read as tracks of one class.", example)
    return has_classes


def _compute_median_similarities(embeddings: Mapping[Path, np.ndarray]) -> dict[_Relation, float]:
    """Return the median cosine similarity over the pairs of directories in each relation."""
    similarities: defaultdict[_Relation, list[float]] = defaultdict(list)
    for first, second in combinations(embeddings, 2):
        if first.parent == second.parent:
            relation = _Relation.SIBLINGS
        elif normalize_class_name(first.name) == normalize_class_name(second.name):
            relation = _Relation.SAME_NAME
        else:
            relation = _Relation.UNRELATED
        similarities[relation].append(float(embeddings[first] @ embeddings[second]))
    return {relation: float(np.median(values)) for relation, values in similarities.items()}


def _compute_embeddings(tree: FileTree, directories: Sequence[Path]) -> dict[Path, np.ndarray]:
    """Return the normalized mean input of the last Dense layer, for each directory with a readable image."""
    classifier = SignClassifier()
    graph = classifier.network.graph
    graph.output = [layer for layer in graph.layers if layer.class_name == "Dense"][-1].inputs[0]
    network = Network.from_graph(graph)
    cropper = create_sign_cropper(True)
    assert cropper
    embeddings = {}
    for directory in directories:
        crops = []
        for path in sample_evenly(list(tree.walk_images(directory)), _MAX_IMAGES):
            with suppress(CloningError):
                crops.append(cropper.crop(limit_image_size(read_rgb(path)), classifier.input_size))
        if crops:
            image_embeddings = _normalize_vectors(network.predict(np.stack(crops)))
            embeddings[directory] = _normalize_vectors(image_embeddings.mean(axis=0))
    return embeddings


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
