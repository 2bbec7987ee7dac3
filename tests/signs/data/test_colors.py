"""Detection of data sets that are stored in BGR order."""

import numpy as np

from cloning.files.images import read_rgb
from cloning.signs.data.classes import GTSRB_NAMES
from cloning.signs.data.images import CachedImages
from cloning.signs.layouts import read_signs
from tests.signs.support import CLASS_IDS, save_image, write_class_directories, write_gtsrb


def swap_red_and_blue(paths):
    for path in paths:
        save_image(path, read_rgb(path)[..., ::-1])


def test_correct_channel_order_converts_only_bgr_splits(tmp_path, run_cli):
    root = write_gtsrb(tmp_path, tracks=1)
    paths = sorted(root.glob("Train/*/*.png"))
    expected_image = read_rgb(paths[0])
    swap_red_and_blue(paths)
    dataset = read_signs(root)
    assert (dataset.train.is_bgr, dataset.test.is_bgr) == (True, False)
    assert np.array_equal(dataset.train.read_image(0), expected_image)
    assert np.array_equal(CachedImages(dataset.train, 30)[0], expected_image)
    _, _, stderr = run_cli("signs", "explore", "--data", root)
    assert "swapped back" in stderr


def test_correct_channel_order_ignores_custom_classes(tmp_path):
    write_class_directories(tmp_path, {"0": 35, "1": 35})  # blue signs, whereas GTSRB's classes 0 and 1 are red
    assert not read_signs(tmp_path).train.is_bgr


def test_correct_channel_order_covers_small_splits_and_directory_naming(tmp_path):
    classes = {str(class_id): class_id for class_id in CLASS_IDS}
    write_class_directories(tmp_path / "train", classes)
    write_class_directories(tmp_path / "valid", {"17": 17}, count=1)
    write_class_directories(tmp_path / "test", classes)
    (tmp_path / "labels.csv").write_text("".join(f"{number};{name}\n" for number, name in enumerate(GTSRB_NAMES)))
    expected_image = read_signs(tmp_path).validation.read_image(0)
    swap_red_and_blue(tmp_path.rglob("*.png"))
    dataset = read_signs(tmp_path, test=False)
    for variant in (dataset, dataset.by_directory):
        assert np.array_equal(variant.validation.read_image(0), expected_image)
        assert not len(variant.test)
