"""Layout detection by `read_signs`."""

import itertools
import shutil

import numpy as np
import pytest

from cloning.signs.data.classes import GTSRB_CATALOG, GTSRB_NAMES
from cloning.signs.data.images import CachedImages
from cloning.signs.layouts import read_signs
from tests.signs.support import (
    CLASS_IDS,
    LFS_POINTER,
    draw_sign,
    get_skipped_names,
    save_image,
    write_class_directories,
    write_gtsrb,
)


@pytest.mark.parametrize("layout", ["official", "torchvision", "Kaggle"])
def test_read_signs_reads_each_layout_from_directory_parent_or_archive(tmp_path, layout):
    root = write_gtsrb(tmp_path / "data" / "gtsrb", layout)
    for source in (root, root.parent, shutil.make_archive(str(tmp_path / "signs"), "zip", root.parent)):
        dataset = read_signs(source)
        assert (dataset.layout, dataset.names) == (layout, GTSRB_NAMES)
        assert dataset.train.labels.tolist() == np.repeat(CLASS_IDS, 9).tolist()
        assert dataset.train.tracks.tolist() == np.repeat(range(12), 3).tolist()
        assert dataset.test.labels.tolist() == np.repeat(CLASS_IDS, 2).tolist()


def test_read_signs_extracts_official_archives_in_directory(tmp_path):
    root = write_gtsrb(tmp_path / "source", "official", tracks=1)
    shutil.make_archive(str(tmp_path / "downloads" / "GTSRB_Final_Training_Images"), "zip", root)
    assert len(read_signs(tmp_path / "downloads").train) == 12


def test_read_signs_finds_test_table_beside_gtsrb_directory(tmp_path):
    assert len(read_signs(write_gtsrb(tmp_path, "official") / "GTSRB").test) == 8


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["official", "torchvision", "kaggle"])
def test_read_signs_reads_real_gtsrb_layouts(real_data_directory, layout):
    dataset = read_signs(real_data_directory / "signs" / layout)
    assert dataset.catalog is GTSRB_CATALOG
    assert len(CachedImages(dataset.train, 32)) == len(dataset.train) > len(np.unique(dataset.train.tracks)) > 0
    assert len(CachedImages(dataset.test, 32)) > 0


def test_read_signs_retains_every_split_of_gtsrb_in_split_directories(tmp_path):
    for split, tracks in {"train": [0, 1, 2], "test": [3], "val": [4, 5]}.items():
        for class_id, track in itertools.product((14, 17), tracks):
            save_image(tmp_path / split / str(class_id) / f"{class_id:05}_{track:05}_00000.png", draw_sign(class_id))
    dataset = read_signs(tmp_path)
    assert (dataset.layout, dataset.catalog) == ("GTSRB class folders", GTSRB_CATALOG)
    assert (len(dataset.train), dataset.test.labels.tolist(), len(dataset.validation)) == (6, [14, 17], 4)


def test_read_signs_reports_unlabeled_test_images(tmp_path, caplog):
    write_class_directories(tmp_path / "train", {"0": 13, "1": 17})
    save_image(tmp_path / "test" / "1.png", draw_sign(13))
    (tmp_path / "test.csv").write_text("id,label\n1,\n")
    assert read_signs(tmp_path).names == ("0", "1")
    assert "skipped 1 image: in no class directory" in caplog.text


def test_read_signs_reports_every_unused_file(tmp_path, caplog):
    for split in ("train", "val", "valid", "extra"):
        write_class_directories(tmp_path / split, {"a": 13, "b": 17}, count=1)
    save_image(tmp_path / "train" / "loose.png", draw_sign(13))
    shutil.move(
        save_image(tmp_path / "train" / "a" / "saved.jpg", draw_sign(13)), tmp_path / "train" / "a" / "saved.jfif"
    )
    for name in ("train/a/clip.mov", "train/a/Thumbs.db", "train/empty/notes.txt", "more.zip", "README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    dataset = read_signs(tmp_path)
    assert (dataset.names, len(dataset.train), len(dataset.validation)) == (("a", "b"), 3, 2)
    assert get_skipped_names(dataset, "image") == ["loose.png", *["photo 0.png"] * 4]
    assert get_skipped_names(dataset, "file") == ["clip.mov", "more.zip", "notes.txt"]
    assert get_skipped_names(dataset, "directory") == ["empty"]
    assert "skipped 5 images" in caplog.text


@pytest.mark.parametrize("name", ["signs.zip", "train.p", "signs.npz", "data.yaml"])
def test_evaluate_reports_lfs_pointer_as_data(tmp_path, run_cli, name):
    (tmp_path / name).write_bytes(LFS_POINTER)
    assert "Git LFS" in run_cli("signs", "evaluate", "--data", tmp_path / name)[2]
