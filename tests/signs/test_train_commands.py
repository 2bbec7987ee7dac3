"""`signs train`, `signs train-finder` and `signs search`, end to end."""

import errno
import json
from pathlib import Path

import numpy as np
import pytest

import cloning
from cloning.files import images
from cloning.files.paths import get_shipped_model_path
from cloning.signs.boxes import compute_iou
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.detector.inference import SignDetector
from cloning.signs.prediction import SignReader
from cloning.signs.recipe import RECIPES
from cloning.training.checkpoint import Checkpoint
from cloning.training.settings import load_recipe
from tests.signs.support import draw_scene, draw_sign, save_image, write_class_directories, write_scenes

SHORT_RUN_ARGUMENTS = ("--network", "mlp", "--samples", 1536, "--set", "epochs=2", "--set", "batch_size=16")


def test_train_learns_custom_classes_and_writes_outputs(tmp_path, signs):
    class_ids = {"cédez &amp; passez": 13, "sens interdit": 17, "tout droit": 35}
    data = tmp_path / "data"
    write_class_directories(data / "train", class_ids, count=10)
    write_class_directories(data / "test", class_ids, count=2)
    (data / "train" / "tout droit" / "corrupt.png").write_bytes(b"no")
    model_path = tmp_path / "mon modèle.h5"
    log_directory = tmp_path / "logs"
    options = ("--set", "composed_share=0.2", "--colour", "rgb", "--tensorboard", log_directory, "--json")
    status, result, stderr = signs("train", "--data", data, "--out", model_path, *SHORT_RUN_ARGUMENTS, *options)
    assert (status, result["test"]["accuracy"]) == (0, 1)
    assert "corrupt.png" in stderr
    assert json.loads(model_path.with_suffix(".history.json").read_text())["history"] == result["history"]
    assert b"validation_accuracy" in next(log_directory.iterdir()).read_bytes()
    assert "cédez &amp;amp; passez" in model_path.with_suffix(".html").read_text(encoding="utf-8")
    image_path = save_image(tmp_path / "new.png", draw_sign(17))
    [prediction] = signs("predict", image_path, "--model", model_path, "--json")[1]
    assert (prediction["top"][0]["name"], len(prediction["top"])) == ("sens interdit", 3)


@pytest.mark.slow
def test_train_fine_tunes_shipped_model_on_small_dataset(tmp_path, signs, monkeypatch):
    monkeypatch.setattr("cloning.signs.classifier.task.SYNTHETIC_NEGATIVE_COUNT", 60)
    data = write_class_directories(tmp_path / "data", {"cédez": 13}, count=4)
    for index in range(4):  # loosely framed, like phone photos
        save_image(data / "interdit" / f"{index}.png", draw_scene(17, 50 * index, 30, 70, (240, 320)))
    first_path = tmp_path / "first.h5"
    status, stdout, stderr = signs("train", "--data", data, "--out", first_path, "--samples", 128, "--set", "epochs=1")
    assert status == 0
    assert "shipped model" in stderr
    assert "2 of 2 correct" in stdout
    assert "as low as 34%" in stdout  # the lower confidence bound
    reader = SignReader(first_path)
    test_images = (draw_sign(17), draw_scene(13, 300, 99, 60), draw_sign(35), draw_sign(15))
    labels = [reader.read(image).format_label() for image in test_images]
    assert labels == ["interdit", "cédez", "none of these", "none of these"]

    second_path = tmp_path / "second.h5"
    cloning.signs.train(data, second_path, start_from=first_path, samples=32, epochs=1, report=False)
    reader = SignReader(second_path)
    assert [reader.read(draw_sign(class_id)).class_id for class_id in (13, 17, 35)] == [0, 1, None]


@pytest.mark.slow
@pytest.mark.usefixtures("disable_reports")
def test_train_resumed_after_full_disk_equals_uninterrupted_run(tmp_path, gtsrb, signs, monkeypatch):
    model_path = tmp_path / "signs.h5"
    arguments = ("train", "--data", gtsrb, "--out", model_path, *SHORT_RUN_ARGUMENTS)
    assert signs(*arguments)[0] == 0
    original_bytes = model_path.read_bytes()
    batch = draw_sign(13, 32)[None]
    expected = SignClassifier(model_path).predict_probabilities(batch)
    save_checkpoint = Checkpoint.save

    def fail_after_second_epoch(checkpoint, path):
        if len(checkpoint.state.history) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        save_checkpoint(checkpoint, path)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", fail_after_second_epoch)
        status, _, stderr = signs(*arguments)
    assert (status, model_path.read_bytes()) == (2, original_bytes)
    assert "No space left" in stderr

    status, _, stderr = signs(*arguments, "--resume", "--seed", 1)
    assert status == 2
    assert "seed" in stderr
    status, _, stderr = signs(*arguments, "--resume")
    assert status == 0
    assert "Resuming after epoch 1" in stderr
    np.testing.assert_array_equal(SignClassifier(model_path).predict_probabilities(batch), expected)


def test_train_rejects_network_with_base_model(tmp_path, gtsrb, signs):
    options = ("--from", get_shipped_model_path("signs"), "--network", "mlp", "--out", tmp_path / "m.h5")
    status, _, stderr = signs("train", "--data", gtsrb, *options)
    assert status == 2
    assert "--network" in stderr


def test_train_does_not_overwrite_shipped_model(gtsrb, signs):
    assert "shipped" in signs("train", "--data", gtsrb, "--out", get_shipped_model_path("signs"))[2]


def test_train_rejects_annotated_scenes(tmp_path, signs):
    data = write_scenes(tmp_path / "scenes", 2)
    assert "train-finder" in signs("train", "--data", data, "--out", tmp_path / "m.h5")[2]


@pytest.mark.parametrize(
    ("class_ids", "image_count", "cause"),
    [({"a": 13, "b": 17}, 1, "two different"), ({"train/a": 13}, 3, "two classes")],
)
def test_train_rejects_insufficient_data(tmp_path, signs, class_ids, image_count, cause):
    data = write_class_directories(tmp_path, class_ids, image_count)
    status, _, stderr = signs("train", "--data", data, "--out", tmp_path / "m.h5")
    assert status == 2
    assert cause in stderr


@pytest.mark.slow
def test_search_writes_recipe_without_reading_test_images(tmp_path, gtsrb, signs, monkeypatch):
    read_paths = []
    read_image_bytes = images.read_image_bytes

    def record_read(path):
        read_paths.append(Path(path))
        return read_image_bytes(path)

    monkeypatch.setenv("CLONING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(images, "read_image_bytes", record_read)
    recipe_path = tmp_path / "best.json"
    options = ("--samples", 64, "--trials", 2, "--storage", tmp_path / "study.log", "--out", recipe_path, "--json")
    status, result, _ = signs("search", "--data", gtsrb, "--network", "mlp", *options)
    assert (status, result["trials"]) == (0, 2)
    assert {path.relative_to(gtsrb).parts[0] for path in read_paths} == {"Train"}
    recipe = load_recipe(str(recipe_path), RECIPES)
    assert (recipe.network, recipe.learning_rate) == ("mlp", result["settings"]["learning_rate"])


@pytest.mark.slow
def test_train_finder_learns_from_synthetic_and_annotated_scenes(tmp_path, gtsrb, signs, monkeypatch):
    monkeypatch.setattr("cloning.signs.detector.task.MAX_PLATE_COUNT", 60)
    monkeypatch.setattr("cloning.signs.detector.task.BATCH_SIZE", 8)
    monkeypatch.setattr("cloning.signs.detector.patches.MAX_SCENES_PER_EPOCH", 4)
    data_arguments = ("--data", gtsrb, "--data", write_scenes(tmp_path / "scenes", 5))
    model_path = tmp_path / "detector.h5"
    status, result, _ = signs("train-finder", *data_arguments, "--samples", 1200, "--out", model_path, "--json")
    assert (status, result["test"]["scenes"], result["test"]["recall"]) == (0, 1, 1)
    detection = SignDetector(model_path).detect_boxes(draw_scene(17, 90, 20, 48, size=(121, 163)))[0]
    assert compute_iou(detection.box, np.array([94, 24, 134, 64])) > 0.5
    assert detection.score > 0.15
    assert "sign detector" in signs("evaluate", "--data", gtsrb, "--model", model_path)[2]
