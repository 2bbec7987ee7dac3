"""Scenes in YOLO's format."""

from pathlib import Path

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.signs.data.legacy import read_legacy_scenes
from cloning.signs.data.scenes import read_scenes, split_scenes
from cloning.signs.sources import open_signs
from tests.signs.support import get_skipped_names, save_image, write_class_directories

BLANK_IMAGE = np.zeros((8, 12, 3), np.uint8)
LABEL_LINE = "0 0.5 0.5 0.2 0.2\n"


def write_yolo_dataset(root, *images):
    """Write an image and a label file with one box for each path in `images`, which have no suffix."""
    for image in images:
        save_image(root / f"{image}.jpg", BLANK_IMAGE)
        label = root / f"{image.replace('images', 'labels')}.txt"
        label.parent.mkdir(parents=True, exist_ok=True)
        label.write_text(LABEL_LINE)
    return root


def get_stems_by_split(dataset):
    """Return the concatenated file stems of the training, validation and test scenes."""
    return [
        "".join(Path(scene.path).stem for scene in split) for split in (dataset.train, dataset.validation, dataset.test)
    ]


@pytest.mark.parametrize(
    "config",
    [
        "train: images/one\nval: images/two\ntest: images/three",
        "train: [images/one/a.jpg, images/one/b.jpg]\nvalidation: [images/two]\ntest: three.txt",
        "train: ../images/one\nval: ../images/two\ntest: ../images/three",
        "path: ../set\ntrain: images/one\nval: images/two\ntest: images/three",
        "path: /content/set\ntrain: images/one\nval: images/two\ntest: images/three",
        "train: C:\\set\\images\\one\nval: /content/set/images/two\ntest: images/three",
        "train: images\nval: images/two\ntest: images/three",
    ],
)
def test_read_scenes_uses_splits_from_config(tmp_path, config):
    root = write_yolo_dataset(tmp_path / "set", "images/one/a", "images/one/b", "images/two/c", "images/three/d")
    (root / "three.txt").write_text("./images/three/d.jpg\n")
    (root / "data.yaml").write_text(f"{config}\nnames: [stop]\n")
    for source in (root, root / "data.yaml", tmp_path):
        dataset = read_scenes(source)
        assert (dataset.names, get_stems_by_split(dataset)) == (("stop",), ["ab", "c", "d"])


def test_read_scenes_finds_a_config_above_the_directory(tmp_path):
    write_yolo_dataset(tmp_path, "images/one/a", "images/two/b")
    (tmp_path / "data.yaml").write_text("train: images/one\nval: images/two\nnames: [stop]")
    assert get_stems_by_split(read_scenes(tmp_path / "images")) == ["a", "b", ""]
    dataset = read_scenes(tmp_path / "images" / "two")
    assert (dataset.names, get_stems_by_split(dataset)) == (("stop",), ["b", "", ""])
    assert [len(split) for split in split_scenes([dataset, read_scenes(tmp_path)])] == [1, 2]


def test_read_scenes_reads_only_explicit_config(tmp_path):
    for name in "ab":
        write_yolo_dataset(tmp_path / "datasets" / name, f"images/train/{name}")
        (tmp_path / f"{name}.yaml").write_text(f"path: {name}\ntrain: images/train\nval:\nnames: {{0: {name}}}")
    dataset = read_scenes(tmp_path / "b.yaml")
    assert (dataset.names, get_stems_by_split(dataset), dataset.skipped) == (("b",), ["b", "", ""], ())
    with pytest.raises(CloningError, match="different data sets"):
        read_scenes(tmp_path)


@pytest.mark.parametrize("config", ["train: autosplit_train.txt\nval: autosplit_val.txt\nnames: [stop]", ""])
def test_read_scenes_uses_list_files_and_reports_unlisted_images(tmp_path, config):
    write_yolo_dataset(tmp_path, "images/a", "images/b", "images/c")
    (tmp_path / "autosplit_train.txt").write_text("./images/b.jpg\n./images/gone.jpg\n")
    (tmp_path / "autosplit_val.txt").write_text("data/set/images/a.jpg\n")
    (tmp_path / "data.yaml").write_text(config)
    dataset = read_scenes(tmp_path)
    assert get_stems_by_split(dataset) == ["b", "a", ""]
    assert [(Path(entry.path).name, entry.line) for entry in dataset.skipped] == [
        ("autosplit_train.txt", 2),
        ("c.jpg", None),
    ]
    assert get_stems_by_split(read_legacy_scenes(dataset)) == ["abc", "", ""]


def test_read_scenes_reports_missing_repeated_and_unlabeled_splits(tmp_path):
    write_yolo_dataset(tmp_path, "images/a", "images/b")
    save_image(tmp_path / "new" / "c.jpg", BLANK_IMAGE)
    (tmp_path / "data.yaml").write_text("train: images\nval: [images, ../valid/images]\ntest: new\nnames: [stop]")
    dataset = read_scenes(tmp_path)
    assert get_stems_by_split(dataset) == ["ab", "", ""]
    assert [entry.kind for entry in dataset.skipped] == ["split", "split", "image"]


def test_read_scenes_ignores_other_yaml_beside_class_directories(tmp_path):
    write_class_directories(tmp_path, {"a": 13, "b": 17}, count=1)
    (tmp_path / "config.yaml").write_text("train:\n  epochs: 3\n")
    (tmp_path / "data.yaml").write_text("train: [")
    assert read_scenes(tmp_path) is None


def test_read_scenes_reports_misnamed_labels_and_skips_their_images(tmp_path, caplog):
    write_yolo_dataset(tmp_path, "images/a")
    for name in ("B.jpg", "c.jpg", "d.jpg", "e.jpg"):
        save_image(tmp_path / "images" / name, BLANK_IMAGE)
    for name in ("b.txt", "c.jpg.txt", "d.xml", "gone.txt"):
        (tmp_path / "labels" / name).write_text(LABEL_LINE)
    dataset = read_scenes(tmp_path)
    assert get_stems_by_split(dataset) == ["ae", "", ""]
    assert get_skipped_names(dataset, "label file") == ["b.txt", "c.jpg.txt", "gone.txt"]
    assert get_skipped_names(dataset, "image") == ["B.jpg", "c.jpg", "d.jpg"]
    assert "skipped 3 label files" in caplog.text


def test_read_scenes_drops_and_reports_invalid_yolo_boxes(tmp_path):
    write_yolo_dataset(tmp_path, *(f"images/{name}" for name in "abcd"))
    (tmp_path / "labels" / "a.txt").write_text(f"{LABEL_LINE}0 1 0.5 0 0.01\n0 1.2 0.5 0.1 0.1\n")
    (tmp_path / "labels" / "b.txt").write_text("0 60 40 20 20\n")
    dataset = read_scenes(tmp_path)
    assert (get_stems_by_split(dataset)[0], len(dataset.train[0].boxes)) == ("acd", 1)
    assert get_skipped_names(dataset, "box") == ["a.txt", "a.txt", "b.txt"]


@pytest.mark.parametrize("pattern", ["{}/images/a", "images/{}/a", "{}/a", "sets/{}x/images/a"])
def test_open_signs_rejects_yolo_splits_as_classes(tmp_path, pattern):
    write_yolo_dataset(tmp_path, pattern.format("train"), pattern.format("valid"))
    with pytest.raises(CloningError, match="train-finder"):
        open_signs(tmp_path)


def test_read_scenes_ignores_keypoints(tmp_path):
    write_yolo_dataset(tmp_path, "images/a")
    (tmp_path / "labels" / "a.txt").write_text("0 0.5 0.5 0.2 0.2 0.9 0.9\n")
    (tmp_path / "data.yaml").write_text("train: images\nkpt_shape: [1, 2]\nnames: [stop]")
    assert read_scenes(tmp_path).train[0].boxes.tolist() == [[0.4, 0.4, 0.6, 0.6]]
