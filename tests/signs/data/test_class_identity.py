"""Identification of numbered classes from a classifier's predictions."""

import pytest

from cloning.files.images import read_rgb
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.class_identity import match_model_classes
from cloning.signs.data.classes import GTSRB_NAMES
from cloning.signs.layouts import read_signs
from tests.signs.support import (
    draw_scene,
    draw_sign,
    get_class_by_image,
    save_image,
    write_class_directories,
    write_tracks,
)


def test_read_signs_does_not_assume_gtsrb_for_numbered_directories(tmp_path):
    assert read_signs(write_class_directories(tmp_path, {"0": 13, "1": 15})).names == ("0", "1")


@pytest.mark.parametrize("subdirectory", ["", "Training"])
def test_read_signs_retains_non_gtsrb_numbers(tmp_path, subdirectory, run_cli):
    write_tracks(tmp_path / subdirectory, {"00001": 13, "00019": 17})
    assert read_signs(tmp_path).names == ("00001", "00019")
    status, _, stderr = run_cli("signs", "evaluate", "--data", tmp_path)
    assert status == 2
    assert "agrees with 0 of 2" in stderr
    assert "labels.csv" in stderr


def test_read_signs_infers_gtsrb_from_agreement(tmp_path, caplog):
    dataset = read_signs(write_tracks(tmp_path, {"00013": 13, "00017": 17}))
    assert (dataset.names, dataset.layout) == (GTSRB_NAMES, "GTSRB training set")
    assert dataset.train.labels.tolist() == [13, 13, 13, 17, 17, 17]
    assert "agrees with 2 of 2" in caplog.text


def test_read_signs_names_uncropped_photos_without_gtsrb_catalog(tmp_path):
    for class_id in (13, 17):
        save_image(tmp_path / str(class_id) / "a.png", draw_scene(class_id, 50, 30, 60, (240, 320)))
    assert read_signs(tmp_path).names == ("Yield", "No entry")


def test_read_signs_rejects_gtsrb_if_one_class_disagrees(tmp_path):
    write_tracks(tmp_path, {"13": 13, "15": 15, "17": 17, "35": 35, "2": 17})
    assert read_signs(tmp_path).names == ("2", "13", "15", "17", "35")


def test_read_signs_rejects_gtsrb_for_a_renumbered_subset(tmp_path):
    for number, class_id in enumerate((13, 17)):
        save_image(tmp_path / "Train" / str(number) / f"{class_id:05}_00000_00000.png", draw_sign(class_id))
    assert read_signs(tmp_path).names == ("0", "1")


def test_read_signs_infers_gtsrb_with_swapped_channels_and_an_extra_class(tmp_path):
    write_class_directories(tmp_path, {"13": 13, "17": 17, "35": 35, "43": 0}, count=3)
    for path in tmp_path.rglob("*.png"):
        save_image(path, read_rgb(path)[..., ::-1])
    dataset = read_signs(tmp_path)
    assert (dataset.names, dataset.train.is_bgr) == (("Yield", "No entry", "Ahead only", "43"), True)


def test_evaluate_report_shows_undetected_sign(tmp_path, run_cli):
    save_image(tmp_path / "data" / "Yield" / "sky.png", draw_scene(13, 0, 0, 40)[100:])
    save_image(tmp_path / "data" / "No entry" / "a.png", draw_sign(17))
    run_cli("signs", "evaluate", "--data", tmp_path / "data", "--report", tmp_path / "page.html")
    assert "Yield → no sign" in (tmp_path / "page.html").read_text("utf-8")


def test_read_signs_rejects_gtsrb_for_other_numbers_in_its_layout(tmp_path):
    write_tracks(tmp_path / "Final_Training" / "Images", {"00001": 13, "00002": 17})
    assert read_signs(tmp_path).names == ("00001", "00002")


def test_match_model_classes_requires_agreement(tmp_path):
    classifier = SignClassifier()
    classifier.class_names = tuple(f"kind {number}" for number in range(43))
    dataset = read_signs(write_tracks(tmp_path, {"13": 13, "17": 17})).by_directory
    assert set(get_class_by_image(match_model_classes(dataset, classifier)).values()) == {"kind 13", "kind 17"}
    dataset = read_signs(write_tracks(tmp_path, {"13": 17, "17": 13}))
    assert match_model_classes(dataset, classifier).names == ("13", "17")
