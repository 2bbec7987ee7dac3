"""`signs evaluate` and `signs explore`, with the shipped models."""

import shutil
from pathlib import Path

import cv2
import numpy as np

from tests.signs.support import (
    CLASS_IDS,
    draw_scene,
    draw_sign,
    save_image,
    write_class_directories,
    write_gtsrb,
    write_scenes,
)

STORED_FILES = Path(__file__).parents[1] / "stored" / "files"


def test_evaluate_counts_error_in_every_metric(tmp_path, signs):
    data = write_gtsrb(tmp_path / "data", tracks=1, frames=1)
    save_image(data / "Test" / "00000.png", draw_sign(17))  # labeled 13
    status, metrics, _ = signs("evaluate", "--data", data, "--json", "--report", tmp_path / "page.html")
    assert (status, metrics["accuracy"], metrics["confusion"][13][17]) == (0, 7 / 8, 1)
    assert (metrics["classes"][13]["recall"], metrics["classes"][17]["precision"]) == (1 / 2, 2 / 3)
    assert metrics["mistakes"][0]["file"].endswith("00000.png")
    assert "Yield → No entry" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_evaluate_scores_what_predict_returns(tmp_path, signs):
    data = tmp_path / "data"
    save_image(data / "Ahead only/narrow.png", cv2.resize(draw_sign(35), (24, 56)))
    save_image(data / "Ahead only/scene.png", draw_scene(35, 400, 40, 60))  # illegible when resized whole
    save_image(data / "No entry/blank.png", np.full((300, 400, 3), 128, np.uint8))
    predictions = signs("predict", data, "--json")[1]
    metrics = signs("evaluate", "--data", data, "--json", "--report", tmp_path / "scores.html")[1]
    assert [prediction["class_id"] for prediction in predictions] == [35, 35, None]
    assert metrics["accuracy"] == 2 / 3
    assert [error["guess"] for error in metrics["mistakes"]] == [None]
    assert (metrics["classes"][17]["images"], metrics["classes"][17]["recall"]) == (1, 0)
    assert np.sum(metrics["confusion"]) == 2


def test_evaluate_matches_directories_by_class_number_or_name(tmp_path, signs):
    write_class_directories(tmp_path, {"00017": 17, "Yield": 13}, count=1)
    assert signs("evaluate", "--data", tmp_path, "--json")[1]["accuracy"] == 1


def test_evaluate_rejects_unknown_class(tmp_path, signs):
    write_class_directories(tmp_path, {"cat": 17, "dog": 13}, count=1)
    assert "has no class 'cat'" in signs("evaluate", "--data", tmp_path)[2]


def test_evaluate_maps_numbers_to_custom_model_classes_only_on_agreement(tmp_path, signs):
    class_directories = sorted((STORED_FILES / "signs").iterdir())
    for name, class_numbers in {"same": (0, 1, 2), "rotated": (1, 2, 0)}.items():
        for number, directory in zip(class_numbers, class_directories, strict=True):
            shutil.copytree(directory, tmp_path / name / str(number))
    model_arguments = ("--model", STORED_FILES / "signs.h5")
    assert signs("evaluate", "--data", tmp_path / "same", *model_arguments, "--json")[1]["accuracy"] == 1
    status, _, stderr = signs("evaluate", "--data", tmp_path / "rotated", *model_arguments)
    assert status == 2
    assert "signs.h5 agrees with 0 of 3" in stderr


def test_output_distinguishes_shipped_model_from_local_file(tmp_path, signs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "val"):
        write_class_directories(tmp_path / "data" / split, {"17": 17}, count=2)
    (tmp_path / "signs.h5").write_text("a local model")
    _, stdout, stderr = signs("evaluate", "--data", "data", "--report", "scores.html")
    assert "the shipped model" in stdout
    assert "2 of 2 correct" in stdout
    assert "--model signs.h5" in stderr
    signs("predict", "data/val", "--report", "predictions.html")
    for name in ("scores.html", "predictions.html"):
        assert "<p>the shipped model" in (tmp_path / name).read_text("utf-8")


def test_evaluate_scores_scenes_and_skips_unreadable_scene(tmp_path, signs):
    data = write_scenes(tmp_path / "scenes", 2)
    (data / "corrupt.jpg").write_bytes(b"no")
    status, metrics, stderr = signs("evaluate", "--data", data, "--json", "--report", tmp_path / "page.html")
    assert (status, metrics["right"], metrics["false"], metrics["map"], metrics["unreadable"]) == (1, 6, 0, 1, 1)
    assert "corrupt.jpg" in stderr
    assert "corrupt.jpg" in (tmp_path / "page.html").read_text("utf-8")


def test_evaluate_scores_only_detection_for_unknown_scene_classes(tmp_path, signs):
    data = write_scenes(tmp_path / "scenes", 2)
    (data / "classes.txt").write_text("\n".join(f"kind {number}" for number in range(43)))
    _, metrics, stderr = signs("evaluate", "--data", data, "--json")
    assert (metrics["named"], metrics["recall"]) == (False, 1)
    assert "only detection" in stderr


def test_explore_reports_statistics_without_modifying_data(tmp_path, gtsrb, signs):
    original_paths = sorted(gtsrb.rglob("*"))
    status, statistics, _ = signs("explore", "--data", gtsrb, "--json", "--report", tmp_path / "data.html")
    assert status == 0
    assert [split["images"] for split in statistics["splits"].values()] == [24, 12, 8]
    assert statistics["splits"]["train"]["width"] == {"least": 30, "median": 45, "most": 60}
    assert np.flatnonzero(statistics["rebalanced"]).tolist() == list(CLASS_IDS)
    html = (tmp_path / "data.html").read_text(encoding="utf-8")
    assert all(name in html for name in ("shift", "rotate", "scale", "shear", "motion blur", "sharpen", "gamma"))
    assert sorted(gtsrb.rglob("*")) == original_paths
