import shutil
from pathlib import Path

import pytest

from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from tests.recordings.support import CONTROLS, make_numbered_log, make_recording, write_images, write_lines


def read_image_directories(source):
    return {Path(path).parent for path in read_recording(source).images["center"]}


@pytest.mark.parametrize(
    ("directory", "prefix"),
    [
        ("frames", "../../frames/"),
        ("frames", "..\\..\\Frames\\"),
        ("frames", "frames/"),
        ("frames", "{root}/frames/"),
        ("logs/day/a/b/c/d/e", "a/b/c/d/e/"),
        ("logs/day/.cache", ".cache/"),
    ],
)
def test_image_search_follows_valid_path(tmp_path, directory, prefix):
    log_path = tmp_path / "logs/day/log.csv"
    make_numbered_log(log_path, tmp_path / directory, prefix=prefix.format(root=tmp_path))
    make_numbered_log(tmp_path / "unused.csv", log_path.parent / "images")  # the same names, in a default directory
    assert read_image_directories(log_path) == {tmp_path / directory}


@pytest.mark.parametrize("image_directory", ["logs/img", "logs", "IMG", "logs/frames/lap 1", "laps/IMG"])
def test_image_search_finds_timestamped_images_near_log(tmp_path, image_directory):
    original_directory = make_recording(tmp_path / "original")
    shutil.copytree(original_directory / "IMG", tmp_path / image_directory)
    (tmp_path / "logs").mkdir(exist_ok=True)
    log_path = shutil.move(original_directory / "driving_log.csv", tmp_path / "logs")
    assert len(read_recording(log_path)) == len(CONTROLS)


def test_image_search_never_substitutes_numbered_image(tmp_path):
    write_images(tmp_path / "a", ["1.jpg"], (40, 60))
    write_images(tmp_path / "b", ["0.jpg", "1.jpg"], (40, 60))
    recording = read_recording(write_lines(tmp_path / "list.txt", ["a/0.jpg 0", "a/1.jpg 0", "b/0.jpg 0"]))
    assert list(recording.images["center"]) == [str(tmp_path / "a" / "1.jpg"), str(tmp_path / "b" / "0.jpg")]


def test_image_search_prefers_images_of_copied_recording(tmp_path):
    make_numbered_log(tmp_path / "laps/log.csv", tmp_path / "laps/IMG", prefix=f"{tmp_path}/laps/IMG/")
    shutil.copytree(tmp_path / "laps", tmp_path / "copy")
    assert read_image_directories(tmp_path / "copy") == {tmp_path / "copy" / "IMG"}


def test_image_search_distinguishes_directories_with_same_name(tmp_path):
    lines = []
    for run in ("run1", "run2"):
        log_path = make_numbered_log(tmp_path / run / "log.csv", tmp_path / run / "IMG", prefix=f"C:/laps/{run}/IMG/")
        lines += log_path.read_text().splitlines()
    merged_path = write_lines(tmp_path / "run1" / "log.csv", lines)
    assert read_image_directories(merged_path) == {tmp_path / "run1" / "IMG", tmp_path / "run2" / "IMG"}


def test_image_search_stays_inside_archive(tmp_path):
    make_numbered_log(tmp_path / "laps/log.csv", tmp_path / "private", prefix=f"{tmp_path}/private/")
    with pytest.raises(CloningError, match="missing"):
        read_recording(shutil.make_archive(tmp_path / "submission", "zip", tmp_path / "laps"))
