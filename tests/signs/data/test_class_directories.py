"""Class directories, split directories and label tables."""

import shutil

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.signs.data.classes import GTSRB_CATALOG
from cloning.signs.layouts import read_signs
from tests.signs.support import (
    CLASS_IDS,
    draw_sign,
    get_class_by_image,
    get_skipped_names,
    save_image,
    write_class_directories,
    write_gtsrb,
)


def test_read_signs_uses_directory_names_and_ignores_hidden_files(tmp_path):
    write_class_directories(tmp_path / "train", {"cédez": 13, "10": 15, "9": 17})
    write_class_directories(tmp_path / "test", {"cédez": 13}, count=2)
    (tmp_path / "train" / ".ipynb_checkpoints").mkdir()
    (tmp_path / "train" / "9" / "._photo.png").write_bytes(b"resource fork")
    dataset = read_signs(tmp_path)
    assert dataset.names == ("cédez", "9", "10")
    assert (len(dataset.train), dataset.test.labels.tolist()) == (18, [0, 0])


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("File,Label\na,1\n", "columns"),
        ("Path,ClassId\nTest/00000.png,stop\n", "ClassId.*'stop'"),
        ("Path,ClassId\nTest/00000.png,43\n", "43 is outside"),
    ],
)
def test_read_signs_rejects_invalid_gtsrb_table(tmp_path, table, reason):
    (write_gtsrb(tmp_path, tracks=1, frames=1) / "Test.csv").write_text(table)
    with pytest.raises(CloningError, match=rf"Test\.csv.*{reason}"):
        read_signs(tmp_path)


TABLE_FORMATS = {
    "blank rows": lambda text: f"\n{text}\n,\n".replace("\nTest/00002", "\n\n,\nTest/00002").encode(),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "lower case": lambda text: text.lower().encode(),
    "upper case": lambda text: text.upper().encode(),
    "Unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "backslashes and spaces": lambda text: text.replace("/", "\\").replace(",", ", ").encode("utf-8-sig"),
    "a title": lambda text: f"My labels\n{text}".encode(),
}


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
@pytest.mark.parametrize("name", ["Test.csv", "test.CSV"])
def test_read_signs_reads_table_in_each_format(tmp_path, table_format, name):
    table = write_gtsrb(tmp_path, tracks=1, frames=1) / "Test.csv"
    expected = read_signs(tmp_path).test
    text = table.read_text()
    table.unlink()
    (tmp_path / name).write_bytes(TABLE_FORMATS[table_format](text))
    actual = read_signs(tmp_path).test
    assert actual.images.tolist() == expected.images.tolist()
    assert actual.labels.tolist() == np.repeat(CLASS_IDS, 2).tolist()


def test_read_signs_finds_the_named_classes_in_a_project_directory(tmp_path):
    write_class_directories(tmp_path, {"myData/0": 13, "myData/1": 17, "screenshots": 35}, count=1)
    (tmp_path / "labels.csv").write_text("0,a\n1,b\n")
    dataset = read_signs(tmp_path)
    assert (dataset.names, len(dataset.skipped)) == (("a", "b"), 1)


@pytest.mark.parametrize(
    "table",
    [
        "Path,ClassId\nTest/a.png,1\nTest/gone.png,0\nTest/b.png,\n",
        ",filename,label\n0,a.png,No entry\n1,gone.png,yield\n2,b.png,\n",
    ],
)
def test_read_signs_reads_a_custom_test_table(tmp_path, table):
    write_class_directories(tmp_path / "Train", {"0": 13, "1": 17}, count=2)
    for name in "abc":
        save_image(tmp_path / "Test" / f"{name}.png", draw_sign(17))
    (tmp_path / "Test.csv").write_text(table)
    (tmp_path / "labels.csv").write_text("ClassId,Name\n0,yield\n1,no entry\n")
    dataset = read_signs(tmp_path)
    assert (dataset.names, get_class_by_image(dataset, "test")) == (("yield", "no entry"), {"Test/a.png": "no entry"})
    assert [entry.line for entry in dataset.skipped if entry.kind == "row"] == [3, 4]
    assert get_skipped_names(dataset, "image") == ["b.png", "c.png"]


def test_read_signs_skips_duplicate_rows_and_rejects_conflicting_ones(tmp_path):
    for name in "ab":
        save_image(tmp_path / "train" / f"{name}.png", draw_sign(17))
    table = tmp_path / "train.csv"
    table.write_text("file,label\na.png,x\nb.png,y\na.png,x\n")
    dataset = read_signs(tmp_path)
    assert (len(dataset.train), [entry.line for entry in dataset.skipped]) == (2, [4])
    table.write_text("file,label\na.png,x\nb.png,y\na.png,y\n")
    with pytest.raises(CloningError, match=r"line 4: a\.png"):
        read_signs(tmp_path)


def test_read_signs_does_not_match_table_row_in_another_split(tmp_path):
    for name in "ab":
        save_image(tmp_path / "train" / f"{name}.png", draw_sign(17))
    (tmp_path / "train.csv").write_text("file,label\na.png,x\nb.png,y\n")
    (tmp_path / "test.csv").write_text("file,label\na.png,y\n")
    dataset = read_signs(tmp_path)
    assert (get_class_by_image(dataset), len(dataset.test)) == ({"train/a.png": "x", "train/b.png": "y"}, 0)


@pytest.mark.parametrize(
    ("train", "test"),
    [("training_set/{}", "Test Images/{}"), ("{}/train", "{}/test"), ("{}", "test/{}"), ("x/train/{}", "x/test/{}")],
)
def test_read_signs_finds_splits_in_each_layout(tmp_path, train, test):
    for pattern, count in ((train, 2), (test, 1)):
        write_class_directories(tmp_path, {pattern.format("a"): 13, pattern.format("b"): 17}, count)
    (tmp_path / "notebooks").mkdir()
    dataset = read_signs(tmp_path)
    assert (dataset.names, dataset.train.labels.tolist(), dataset.test.labels.tolist()) == (
        ("a", "b"),
        [0, 0, 1, 1],
        [0, 1],
    )


def test_read_signs_accepts_class_named_train(tmp_path):
    assert read_signs(write_class_directories(tmp_path, {"stop": 17, "train": 13}, count=1)).names == ("stop", "train")


def test_read_signs_rejects_multiple_datasets(tmp_path):
    for name in ("first", "second"):
        write_class_directories(tmp_path / name / "train", {"a": 13, "b": 17}, count=1)
    with pytest.raises(CloningError, match="several data sets"):
        read_signs(tmp_path)


def test_read_signs_follows_symlinks_but_not_cycles(tmp_path):
    root = write_class_directories(tmp_path / "data", {"a": 13, "b": 17}, count=1)
    save_image(tmp_path / "elsewhere" / "more.png", draw_sign(13))
    try:
        (root / "a" / "linked").symlink_to(tmp_path / "elsewhere")
        (root / "a" / "cycle").symlink_to(root)
    except OSError:
        pytest.skip("this user cannot create symlinks")
    assert read_signs(root).train.labels.tolist() == [0, 0, 1]


def test_read_signs_ignores_a_gtsrb_test_table_whose_images_were_removed(tmp_path):
    shutil.rmtree(write_gtsrb(tmp_path, tracks=1, frames=1) / "Test")
    dataset = read_signs(tmp_path)
    assert dataset.catalog is GTSRB_CATALOG
    assert (len(dataset.train), len(get_skipped_names(dataset, "row"))) == (4, 8)
