"""`signs predict` and `signs features` on images, with the shipped models."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

from cloning import open_model
from cloning.errors import CloningError
from cloning.files.paths import get_shipped_model_path
from tests.signs.support import HEIC_HEADER, STREET_SIGNS, draw_scene, draw_sign, draw_street, save_image


@pytest.fixture
def scene_path(tmp_path):
    """Write a scene with a No entry sign, under a name that needs escaping in HTML and in matplotlib."""
    return save_image(tmp_path / "a &amp; $b$.png", draw_scene(17, 30, 200, 120))


def write_image_variants(directory):
    """Write one Ahead only sign in six encodings."""
    image = Image.fromarray(draw_sign(35, 300, background=(255, 255, 255)))
    is_background = np.asarray(image).min(axis=2) == 255
    rgba = np.dstack([np.where(is_background[..., None], (205, 25, 35), image), 255 * ~is_background])
    Image.fromarray(rgba.astype(np.uint8)).save(directory / "transparent.png")
    image.quantize(16).save(directory / "palette.gif")
    image.convert("L").save(directory / "grayscale.png")
    image.convert("CMYK").save(directory / "cmyk.jpg")
    image.save(directory / "misnamed é.png", "JPEG")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(directory / "rotated.jpg", exif=exif)


def test_predict_reads_every_encoding_and_reports_corrupt_file(tmp_path, signs):
    write_image_variants(tmp_path)
    (tmp_path / "corrupt.jpg").write_bytes((tmp_path / "cmyk.jpg").read_bytes()[:200])
    status, predictions, stderr = signs("predict", tmp_path, "--json")
    assert status == 1
    assert "corrupt.jpg" in stderr
    assert [prediction["class_id"] for prediction in predictions] == [35, None, 35, 35, 35, 35, 35]
    top = predictions[0]["top"]
    probabilities = [score["probability"] for score in top]
    assert (len(top), top[0]["name"]) == (5, "Ahead only")
    assert probabilities == sorted(probabilities, reverse=True)


def test_predict_reports_every_sign_in_scene(tmp_path, signs):
    path = save_image(tmp_path / "street.png", draw_street())
    [prediction] = signs("predict", path, "--json", "--report", tmp_path / "page.html")[1]
    first_sign = prediction["signs"][0]
    assert sorted(sign["class_id"] for sign in prediction["signs"]) == sorted(STREET_SIGNS)
    assert list(first_sign) == ["class_id", "name", "probability", "box"]
    assert (prediction["class_id"], prediction["box"]) == (first_sign["class_id"], first_sign["box"])
    assert "3 signs" in signs("predict", path)[1]
    assert "No entry</span>" in (tmp_path / "page.html").read_text("utf-8")


def test_predict_uses_or_reports_every_file_in_directory(tmp_path, signs):
    save_image(tmp_path / "day 1/a.jfif", draw_sign(17))
    (tmp_path / "b.HEIC").write_bytes(HEIC_HEADER)
    (tmp_path / "clip.mov").touch()
    (tmp_path / "notes.txt").touch()
    (tmp_path / "more.rar").write_bytes(b"Rar!\x1a\x07\0")
    status, predictions, stderr = signs("predict", tmp_path, "--json")
    assert (status, [prediction["class_id"] for prediction in predictions]) == (1, [None, 17])
    assert all(text in stderr for text in ("HEIC photo", "clip.mov", "notes.txt", "RAR archive"))


def test_predict_reports_empty_directory_among_arguments(tmp_path, signs):
    (tmp_path / "day 2").mkdir()
    status, _, stderr = signs("predict", save_image(tmp_path / "a.png", draw_sign(17)), tmp_path / "day 2")
    assert status == 0
    assert "day 2: skipped 1 directory" in stderr


@pytest.mark.parametrize(
    ("command", "flag"), [("predict", "--picture"), ("predict", "--report"), ("features", "--out")]
)
def test_command_does_not_overwrite_input_image(signs, scene_path, command, flag):
    original = scene_path.read_bytes()
    assert signs(command, scene_path, flag, scene_path)[0] == 2
    assert scene_path.read_bytes() == original


def test_predict_writes_plot_and_report(tmp_path, gtsrb, signs, scene_path):
    plot_path = tmp_path / "predictions.png"
    report_path = tmp_path / "predictions.html"
    status, stdout, _ = signs("predict", scene_path, "--picture", plot_path, "--report", report_path, "--data", gtsrb)
    assert status == 0
    assert "No entry" in stdout
    assert "a &amp;amp; $b$.png" in report_path.read_text(encoding="utf-8")
    assert np.asarray(Image.open(plot_path)).std() > 10


def test_features_writes_feature_maps(tmp_path, signs, scene_path):
    assert signs("features", scene_path, "--layer", "conv2", "--out", tmp_path / "maps.png")[0] == 0
    assert np.asarray(Image.open(tmp_path / "maps.png")).std() > 10


def test_features_lists_layers_for_unknown_layer(tmp_path, signs, scene_path):
    assert "conv1" in signs("features", scene_path, "--layer", "unknown", "--out", tmp_path / "maps.png")[2]


def test_predict_rejects_wrong_or_damaged_model(tmp_path, signs):
    image_path = save_image(tmp_path / "a.png", draw_sign(17))
    model_bytes = get_shipped_model_path("signs").read_bytes()
    (tmp_path / "truncated.h5").write_bytes(model_bytes[:50_000])
    (tmp_path / "steering.h5").write_bytes(model_bytes)
    with h5py.File(tmp_path / "steering.h5", "r+") as file:
        file.attrs["cloning"] = '{"format": 1, "task": "steering"}'
    for name, cause in [("steering.h5", "steering model"), ("truncated.h5", "truncated.h5"), ("a.png", "a.png")]:
        status, _, stderr = signs("predict", image_path, "--model", tmp_path / name)
        assert (status, stderr.count("\n")) == (2, 1)
        assert cause in stderr


def test_open_model_rejects_sign_classifier():
    with pytest.raises(CloningError, match="sign classifier"):
        open_model(get_shipped_model_path("signs"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_output", "forbidden_modules"),
    [([], "examples:", {"numpy"}), (["predict", "a.png"], "No entry", {"tensorflow", "matplotlib", "pandas", "av"})],
)
def test_command_does_not_import_unneeded_libraries(tmp_path, arguments, expected_output, forbidden_modules):
    save_image(tmp_path / "a.png", draw_scene(17, 30, 200, 120))
    command = [sys.executable, "-X", "importtime", "-m", "cloning.signs", *arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert expected_output in process.stdout
    assert not imported_modules & forbidden_modules
