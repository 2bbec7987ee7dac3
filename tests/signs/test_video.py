"""`signs predict` on videos."""

import numpy as np
import pytest

from cloning.files.video import VideoReader, write_video
from cloning.report import style
from tests.signs.support import draw_scene


def write_frames(path, images):
    with write_video(path, 10) as writer:
        for image in images:
            writer.write_frame(image)
    return path


def has_box_color(image):
    return (abs(image.astype(int) - style.hex_to_rgb(style.MODEL_COLOR)).sum(axis=2) < 60).any()


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """Write a 10 fps video with 8 frames of No entry, and then 8 of Ahead only."""
    images = [draw_scene(17, 20 + 4 * index, 40, 60, (200, 360)) for index in range(8)]
    images += [draw_scene(35, 220 + 4 * index, 40, 60, (200, 360)) for index in range(8, 16)]
    return write_frames(tmp_path_factory.mktemp("video") / "clip é.MP4", images)


def test_predict_lists_each_sign_once_and_annotates_video(tmp_path, signs, video_path):
    output_path = tmp_path / "boxes.mp4"
    report_path = tmp_path / "page.html"
    status, [prediction], _ = signs("predict", video_path, "--out", output_path, "--json", "--report", report_path)
    intervals = [(sign["name"], sign["first_s"], sign["last_s"]) for sign in prediction["signs"]]
    assert (status, intervals) == (0, [("No entry", 0, 0.7), ("Ahead only", 0.8, 1.5)])
    assert [has_box_color(frame.to_rgb()) for frame in VideoReader(output_path)] == [True] * 16
    assert "Ahead only, 0:00.8 to 0:01.5" in report_path.read_text("utf-8")


def test_predict_rejects_output_that_is_input_video(signs, video_path):
    assert signs("predict", video_path, "--out", video_path)[0] == 2


def test_predict_rejects_output_for_several_videos(tmp_path, signs, video_path):
    second_path = tmp_path / "second.mp4"
    second_path.write_bytes(video_path.read_bytes())
    assert signs("predict", video_path, second_path, "--out", tmp_path / "boxes.mp4")[0] == 2


def test_predict_warns_about_truncated_video(tmp_path, signs):
    path = write_frames(tmp_path / "clip.mp4", np.random.default_rng(0).integers(0, 255, (30, 32, 32, 3), np.uint8))
    assert signs("predict", path)[2] == ""
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, _, stderr = signs("predict", path)
    assert status == 0
    assert "truncated" in stderr


@pytest.mark.parametrize(
    "content",
    [b"", b"\0\0\0\x18ftypmp42", b"ffconcat version 1.0\nfile other.mp4\n", None],
    ids=["empty", "header only", "playlist", "missing"],
)
def test_predict_reports_one_error_for_invalid_video(tmp_path, signs, content):
    write_frames(tmp_path / "other.mp4", [np.zeros((32, 32, 3), np.uint8)])
    if content is not None:
        (tmp_path / "clip.mp4").write_bytes(content)
    status, _, stderr = signs("predict", tmp_path / "clip.mp4", "--out", tmp_path / "boxes.mp4")
    assert (status, stderr.count("\n")) == (2, 1)
    assert "clip.mp4" in stderr
    assert not (tmp_path / "boxes.mp4").exists()
