"""Scenes: photographs with a bounding box around each sign, from GTSDB's gt.txt or YOLO's label files."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.process.threads import map_in_threads
from cloning.signs.boxes import crop_box
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.annotations import Annotations
from cloning.signs.data.arrays import ARRAY_SUFFIXES
from cloning.signs.data.class_identity import SAMPLES_PER_CLASS, ImagesByNumber, measure_agreement, report_agreement
from cloning.signs.data.classes import GTSRB_NAMES, contains_all_classes, parse_class_numbers
from cloning.signs.data.file_tree import FileTree, open_directory
from cloning.signs.data.gtsdb import read_gtsdb
from cloning.signs.data.tables import correct_gtsrb_spelling
from cloning.signs.data.yolo import read_yolo
from cloning.signs.data.yolo_config import CONFIG_SUFFIXES, find_class_names
from cloning.skipped import SkippedInput, report_skipped

VALIDATION_FRACTION = 0.2
_MAX_OVERHANG_FRACTION = 0.05  # annotation tools let a box extend slightly outside the image


@dataclass(frozen=True, eq=False)
class SignScene:
    """An image file, with the box and label of each sign in it."""

    path: str
    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    is_normalized: bool = False  # `boxes` are fractions of the image's size, not pixels

    def read_image_and_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the RGB image, and the boxes in pixels."""
        image = read_rgb(self.path)
        size = np.tile(image.shape[1::-1], 2)
        boxes = self.boxes * size if self.is_normalized else self.boxes
        if (boxes > size * (1 + _MAX_OVERHANG_FRACTION)).any():
            raise CloningError(f"{self.path}: it has a box outside its {size[0]}x{size[1]} pixels; was it resized?")
        return image, boxes

    def read_background(self) -> np.ndarray:
        """Return the image, with each box filled with the color of an adjacent pixel."""
        image, boxes = self.read_image_and_boxes()
        for left, top, right, bottom in boxes.round().astype(int).clip(0):
            image[top : bottom + 1, left : right + 1] = image[min(top, len(image) - 1), left - 1]
        return image


@dataclass(frozen=True, repr=False)
class SceneDataset:
    """Class names, and the scenes of each split."""

    source: str
    names: tuple[str, ...]  # an unnamed class has its number as its name
    train: Sequence[SignScene]  # every scene, if the source defines no splits
    validation: Sequence[SignScene] = ()
    test: Sequence[SignScene] = ()
    skipped: tuple[SkippedInput, ...] = ()
    has_names: bool = True  # False if `names` are only the class numbers

    def split_train_validation(self) -> tuple[Sequence[SignScene], Sequence[SignScene]]:
        """Return the training and validation scenes.

        Without a validation split, the last scenes are held out, since adjacent scenes may be frames of one video.
        """
        if self.validation:
            return self.train, self.validation
        training_count = len(self.train) - max(1, round(len(self.train) * VALIDATION_FRACTION))
        return self.train[:training_count], self.train[training_count:]

    def compute_fingerprint(self) -> str:
        """Return a hash of the training and validation scenes that does not depend on their location."""
        content = [(os.path.basename(scene.path), scene.boxes.tolist()) for scene in (*self.train, *self.validation)]
        return hashlib.sha256(ascii(content).encode()).hexdigest()


def split_scenes(datasets: Sequence[SceneDataset]) -> tuple[list[SignScene], list[SignScene]]:
    """Return the combined training and validation scenes. A file that any data set holds out is not trained on."""
    validation = [scene for dataset in datasets for scene in dataset.split_train_validation()[1]]
    test = [scene for dataset in datasets for scene in dataset.test]
    held_out_paths = {os.path.realpath(scene.path) for scene in (*validation, *test)}
    training = []
    for dataset in datasets:
        skipped = []
        for scene in dataset.split_train_validation()[0]:
            if os.path.realpath(scene.path) in held_out_paths:
                skipped.append(SkippedInput(scene.path, "it is a validation or test image too", "training image"))
            else:
                training.append(scene)
        report_skipped(dataset.source, skipped)
    return training, validation


def map_scenes[Result](
    function: Callable[[np.ndarray, np.ndarray], Result], scenes: Sequence[SignScene]
) -> list[tuple[SignScene, Result]]:
    """Call `function(image, boxes)` for each scene, in threads. Report unreadable scenes, and raise if all are."""

    def process_scene(scene: SignScene) -> tuple[SignScene, Result] | CloningError:
        try:
            image, boxes = scene.read_image_and_boxes()
        except CloningError as error:
            return error
        return scene, function(image, boxes)

    results = []
    errors = {}
    for scene, outcome in zip(scenes, map_in_threads(process_scene, scenes), strict=True):
        if isinstance(outcome, CloningError):
            errors[scene.path] = outcome
        else:
            results.append(outcome)
    if errors and not results:
        raise next(iter(errors.values()))
    skipped = [SkippedInput(path, str(error).removeprefix(f"{path}: "), "scene") for path, error in errors.items()]
    if skipped:
        report_skipped(os.path.dirname(skipped[0].path) or ".", skipped)
    return results


def read_scenes(source: str | Path) -> SceneDataset | None:
    """Read the scenes in a directory or an archive, or those of a YOLO config. Return None if there are no boxes."""
    dataset = load_scenes(source)
    if dataset:
        report_skipped(source, dataset.skipped)
    return dataset


def load_scenes(source: str | Path, use_config: bool = True) -> SceneDataset | None:
    """Read as `read_scenes` does, without reporting. With `use_config=False`, directory names alone set the splits."""
    path = Path(source)
    suffix = path.suffix.lower() if path.is_file() else ""
    if not path.exists() or suffix in ARRAY_SUFFIXES:
        return None
    root = path.parent if suffix in (".txt", *CONFIG_SUFFIXES) else open_directory(path)
    tree = FileTree()
    if suffix in CONFIG_SUFFIXES:
        annotations = read_yolo(tree, root, path, use_config) or read_gtsdb(tree, root)
    else:
        annotations = read_gtsdb(tree, root) or read_yolo(tree, root, None, use_config)
    if annotations is None:
        return None
    annotations.check_boxes()
    scenes_by_split = _build_scenes(annotations)
    names = correct_gtsrb_spelling(annotations.names or find_class_names(tree, root))
    max_label = max(int(scene.labels.max(initial=0)) for scenes in scenes_by_split.values() for scene in scenes)
    return SceneDataset(
        source=str(source),
        names=tuple(names.get(label, str(label)) for label in range(max_label + 1)),
        train=scenes_by_split["train"],
        validation=scenes_by_split["validation"],
        test=scenes_by_split["test"],
        skipped=(*annotations.skipped, *tree.skipped),
        has_names=bool(names),
    )


def name_scene_classes(dataset: SceneDataset, classifier: SignClassifier) -> SceneDataset:
    """Give unnamed classes the classifier's class names, if its predictions agree with their numbers."""
    scenes = [*dataset.train, *dataset.validation, *dataset.test]
    used_names = {dataset.names[label] for scene in scenes for label in scene.labels}
    if dataset.has_names or contains_all_classes(classifier.class_names, list(used_names)):
        return dataset
    if classifier.class_names == GTSRB_NAMES:
        classifier = SignClassifier()  # the shipped model, so that the result does not depend on the evaluated model
    labels = parse_class_numbers(dataset.names, len(classifier.class_names))
    agreement = measure_agreement(classifier, _sample_crops(scenes, labels, classifier.input_size))
    report_agreement(dataset.source, agreement, classifier, "a classes.txt with one name on each line")
    if not agreement.is_confirmed:
        return dataset
    names = tuple(
        classifier.class_names[label] if label in labels else name for label, name in enumerate(dataset.names)
    )
    return replace(dataset, names=names, has_names=True)


def _sample_crops(scenes: Sequence[SignScene], labels: Container[int], side: int) -> ImagesByNumber:
    """Return the first few crops of each of `labels`, reading only the scenes that are needed."""
    crops_by_label: defaultdict[int, list[np.ndarray]] = defaultdict(list)

    def needs_crop(label: int) -> bool:
        return label in labels and len(crops_by_label[label]) < SAMPLES_PER_CLASS

    for scene in scenes:
        if not any(map(needs_crop, scene.labels.tolist())):
            continue
        with suppress(CloningError):  # reported when the scenes are evaluated
            image, boxes = scene.read_image_and_boxes()
            for box, label in zip(boxes, scene.labels.tolist(), strict=True):
                if needs_crop(label):
                    crops_by_label[label].append(crop_box(image, box, side))
    return crops_by_label


def _build_scenes(annotations: Annotations) -> defaultdict[str, list[SignScene]]:
    scenes_by_split: defaultdict[str, list[SignScene]] = defaultdict(list)
    for path, split, rows in annotations.images:
        unique_rows = np.unique(np.reshape(rows, (-1, 5)), axis=0)  # a box that is listed twice counts once
        scene = SignScene(path, unique_rows[:, :4], unique_rows[:, 4].astype(int), annotations.is_normalized)
        scenes_by_split[split].append(scene)
    return scenes_by_split
