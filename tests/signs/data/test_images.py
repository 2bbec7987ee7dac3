"""Loading of training images: duplicates and unreadable files."""

import shutil

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.signs.data.images import CachedImages, load_training_images, resize_square
from cloning.signs.layouts import read_signs
from tests.signs.support import HEIC_HEADER, LFS_POINTER, draw_sign, save_image, write_class_directories


@pytest.mark.parametrize("split", ["val", "test"])
def test_load_training_images_drops_duplicates_of_held_out_images(tmp_path, split, caplog):
    write_class_directories(tmp_path / "train", {"a": 13, "b": 17})
    for name in "ab":
        save_image(tmp_path / "val" / name / "new.png", draw_sign(35))
    save_image(tmp_path / split / "a" / "copy.bmp", read_rgb(tmp_path / "train" / "a" / "photo 3.png"))
    training, _ = load_training_images(read_signs(tmp_path), 0.1, 32)
    assert len(training) == 11
    assert str(tmp_path / "train" / "a" / "photo 3.png") not in training.signs.images
    assert all(np.array_equal(training[index], resize_square(training.read_original(index), 32)) for index in range(11))
    assert "photo 3.png" in caplog.text


def test_load_training_images_drops_duplicates_within_training_directory(tmp_path):
    for image in list(write_class_directories(tmp_path, {"a": 13, "b": 17}).rglob("*.png")):
        shutil.copy(image, image.with_stem(f"{image.stem} - Copy"))
    training, validation = load_training_images(read_signs(tmp_path), 0.1, 32)
    assert (len(training), len(validation)) == (20, 2)


@pytest.mark.parametrize(("content", "reason"), [(LFS_POINTER, "Git LFS"), (HEIC_HEADER, "HEIC photo")])
def test_commands_report_file_type_of_unreadable_images(tmp_path, run_cli, content, reason):
    root = write_class_directories(tmp_path / "data", {"Yield": 13, "No entry": 17}, count=2)
    (root / "Yield" / "phone.HEIC").write_bytes(content)
    for command in ("explore", "evaluate"):
        stderr = run_cli("signs", command, "--data", root)[2]
        assert reason in stderr
        assert "phone.HEIC" in stderr
    for path in root.rglob("*.png"):
        path.write_bytes(content)
    for command in ("explore", "evaluate"):
        status, _, stderr = run_cli("signs", command, "--data", root)
        assert status == 2
        assert reason in stderr


def test_load_training_images_holds_out_readable_images(tmp_path):
    dataset = read_signs(write_class_directories(tmp_path, {"a": 13, "b": 17}, count=3))
    for path in dataset.split_train_validation(0.1)[1].images:
        (tmp_path / path).write_bytes(HEIC_HEADER)
    assert [len(split) for split in load_training_images(dataset, 0.1, 32)] == [2, 2]


def test_load_training_images_rejects_class_with_no_readable_image(tmp_path):
    write_class_directories(tmp_path, {"a": 13, "b": 17, "c": 35}, count=3)
    for path in (tmp_path / "c").iterdir():
        path.write_bytes(HEIC_HEADER)
    with pytest.raises(CloningError, match="no training image of 'c'"):
        load_training_images(read_signs(tmp_path), 0.1, 32)


def test_load_training_images_does_not_report_unreadable_test_images(tmp_path, caplog):
    for split in ("train", "test"):
        write_class_directories(tmp_path / split, {"a": 13, "b": 17}, count=1 if split == "test" else 4)
    (tmp_path / "test" / "a" / "phone.png").write_bytes(HEIC_HEADER)
    dataset = read_signs(tmp_path)
    load_training_images(dataset, 0.1, 32)
    assert "phone.png" not in caplog.text
    assert CachedImages(dataset.test, 32).unreadable_count == 1
    assert "phone.png" in caplog.text
