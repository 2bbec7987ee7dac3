"""Opens the `data` and `backgrounds` arguments of the sign commands."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cloning.arguments import KerasModel, ensure_list, reject_unused_arguments
from cloning.errors import CloningError
from cloning.files.archives import is_archive
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.dataset import SignDataset
from cloning.signs.data.file_tree import FileTree, is_image_name, open_directory
from cloning.signs.data.scenes import SceneDataset, SignScene, load_scenes, name_scene_classes, read_scenes
from cloning.signs.data.yolo_config import CONFIG_SUFFIXES
from cloning.signs.layouts import read_signs
from cloning.signs.recipe import SignRecipe
from cloning.skipped import SkippedInput, report_skipped
from cloning.training.settings import reject_inactive_overrides

SignsLike = str | Path | SignDataset
Backgrounds = str | Path | Iterable[str | Path]  # directories or files of photos with no sign, or with annotated ones


def open_signs(data: SignsLike, overrides: Mapping[str, object] | None = None, test: bool = True) -> SignDataset:
    """Return the classification dataset at `data`, with its test split if `test`.

    Raise if `data` holds annotated scenes, or if `overrides` sets `validation_share` and it has a validation split.
    """
    try:
        dataset = data if isinstance(data, SignDataset) else read_signs(data, test=test)
    except CloningError:
        _reject_scenes(data)
        raise
    if "images" in dataset.names:  # in YOLO's layout, this directory is not a class
        _reject_scenes(data)
    if len(dataset.validation):
        reason = f"{dataset.source} has its own validation images"
        reject_inactive_overrides(overrides or {}, {"validation_share": reason})
    return dataset


def open_scenes(data: SignsLike, model: str | Path | KerasModel | None = None) -> SceneDataset | None:
    """Return the annotated scenes at `data`, or None if it has none.

    Classes that have only numbers take the class names of `model`, if its predictions agree with them.
    """
    scenes = _read_scenes_if_path(data)
    return name_scene_classes(scenes, SignClassifier(model)) if scenes and not scenes.has_names else scenes


def open_detector_datasets(data: SignsLike | Iterable[SignsLike]) -> tuple[SignDataset | None, list[SceneDataset]]:
    """Return the GTSRB dataset among `data`, if there is one, and the datasets of annotated scenes."""
    datasets = [_read_scenes_if_path(source) or open_signs(source, test=False) for source in ensure_list(data)]
    scene_datasets = [dataset for dataset in datasets if isinstance(dataset, SceneDataset)]
    crop_datasets = [dataset for dataset in datasets if isinstance(dataset, SignDataset)]
    can_synthesize = all(dataset.catalog.is_synthesizable and len(dataset.train) for dataset in crop_datasets)
    if not datasets or len(crop_datasets) > 1 or not can_synthesize:
        raise CloningError(
            "the detector is trained on scenes with boxes (gt.txt or YOLO's), on GTSRB's signs, or on both"
        )
    return (crop_datasets[0] if crop_datasets else None), scene_datasets


def load_backgrounds(backgrounds: Backgrounds | None, recipe: SignRecipe | None = None) -> list[SignScene]:
    """Return a scene for each background image. Raise if there are any and `recipe` has no synthetic samples."""
    if recipe and not recipe.has_other_class:
        reason = "this recipe has no synthetic samples; add `composed_share=0.25`"
        reject_unused_arguments(reason, backgrounds=backgrounds or None)
    return [scene for source in ensure_list(backgrounds) for scene in _load_background_source(source)]


def _load_background_source(source: str | Path) -> Iterable[SignScene]:
    if os.path.isfile(source) and not (is_archive(Path(source)) or str(source).lower().endswith(CONFIG_SUFFIXES)):
        return [SignScene(str(source))]
    scenes = read_scenes(source)
    if scenes:
        training_scenes, _ = scenes.split_train_validation()  # the validation scenes stay unseen, for evaluation
        return training_scenes
    return map(SignScene, _list_background_images(source))


def _list_background_images(source: str | Path) -> list[str]:
    tree = FileTree()
    paths = list(tree.walk_files(open_directory(Path(source)))) if os.path.exists(source) else []
    image_paths = list(filter(is_image_name, paths))
    if not image_paths:
        raise CloningError(f"`backgrounds` must be images or directories of images, and {source} is neither")
    skipped = [SkippedInput(path, "not a supported image type") for path in paths if not is_image_name(path)]
    report_skipped(source, [*tree.skipped, *skipped])
    return image_paths


def _read_scenes_if_path(data: SignsLike) -> SceneDataset | None:
    return None if isinstance(data, SignDataset) else read_scenes(data)


def _reject_scenes(data: SignsLike) -> None:
    if not isinstance(data, SignDataset) and load_scenes(data):
        raise CloningError(
            f"{data} has scenes with boxes, which are for train-finder; this needs a directory for each class"
        )
