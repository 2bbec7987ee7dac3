"""The `video` command, for each kind of source."""

from typing import NamedTuple

import av
import cv2
import numpy as np
import pytest

import cloning
from cloning.simulator.world import World
from tests.model_files import write_steering_model
from tests.simulator.support import make_short_track, stub_rendering
from tests.synthetic_road import write_recording

RECORDING_NAME = "tour d'été"


class DecodedVideo(NamedTuple):
    frames: list[np.ndarray]
    fps: float


def decode_video(path):
    """Decode a video, and assert that it has the codec and pixel format that browsers support."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
        return DecodedVideo(frames, float(stream.average_rate))


@pytest.fixture
def short_recording_directory(tmp_path):
    return write_recording(tmp_path / RECORDING_NAME, row_count=20, cameras=["center"])


def test_video_plays_in_real_time_and_retains_previous_file(run_cli, short_recording_directory, tmp_path):
    assert run_cli("video", short_recording_directory)[0] == 0
    video = decode_video(tmp_path / f"{RECORDING_NAME}.mp4")
    assert (len(video.frames), video.fps) == (20, 10)
    assert run_cli("video", short_recording_directory)[0] == 0
    assert len(list(tmp_path.glob("*.mp4"))) == 2


def test_video_frames_change_with_saliency_and_replay(run_cli, short_recording_directory, tmp_path):
    model_path = write_steering_model(tmp_path / "model.h5")

    def render_frames(*flags):
        path = tmp_path / "video.mp4"
        assert run_cli("video", short_recording_directory, "--model", model_path, "--out", path, *flags)[0] == 0
        return np.array(decode_video(path).frames, np.int16)

    default_frames = render_frames()
    assert np.abs(default_frames - render_frames("--saliency")).mean() > 1
    assert np.abs(default_frames - render_frames("--replay")).mean() > 1


def test_video_of_frame_directory_preserves_order_and_color_and_skips_invalid_images(run_cli, tmp_path):
    directory = tmp_path / "run1.0"
    directory.mkdir()
    for number in range(12):
        cv2.imwrite(str(directory / f"frame{number}.png"), np.full((33, 71, 3), (200, 60, 20 * number), np.uint8))
    (directory / "frame0a.jpg").write_bytes(b"truncated")
    status, _, stderr = run_cli("video", directory, "--fps", 48)
    assert status == 0
    assert "skipped 1 frame" in stderr
    video = decode_video(tmp_path / "run1.0.mp4")
    assert video.fps == 48
    expected_colors = [(20 * number, 60, 200) for number in range(12)]
    np.testing.assert_allclose([frame[100, 300] for frame in video.frames], expected_colors, atol=6)


def test_video_of_track_returns_expert_lap_score(tmp_path, monkeypatch):
    stub_rendering(monkeypatch)
    monkeypatch.setattr(World, "render_frame", lambda *_: np.zeros((100, 640, 3), np.uint8))
    monkeypatch.chdir(tmp_path)
    result = cloning.video(track=make_short_track(), speed_mph=30)
    assert repr(result).startswith("passed")
    assert result.as_dict()["departures"] == 0
    assert len(decode_video(tmp_path / "short.mp4").frames) > 200


@pytest.mark.slow
def test_video_of_track_name_renders_expert_lap(run_cli, tmp_path, monkeypatch):
    track = make_short_track()
    monkeypatch.setattr("cloning.simulator.tracks.make_track", lambda *_: track)
    monkeypatch.chdir(tmp_path)
    status, result, _ = run_cli("video", "random:3", "--speed", 30, "--json")
    assert (status, result["out"], result["departures"]) == (0, "random-3.mp4", 0)
    assert len(decode_video(tmp_path / "random-3.mp4").frames) > 200


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [(["--saliency"], "--model"), (["--replay"], "--model"), (["--track", "lake"], "exactly one source")],
)
def test_video_rejects_invalid_flags_and_writes_no_file(
    run_cli, short_recording_directory, tmp_path, flags, expected_message
):
    status, _, stderr = run_cli("video", short_recording_directory, *flags)
    assert status == 2
    assert expected_message in stderr
    assert list(tmp_path.iterdir()) == [short_recording_directory]


def test_video_does_not_overwrite_input(run_cli, short_recording_directory):
    log_path = short_recording_directory / "driving_log.csv"
    original_content = log_path.read_bytes()
    assert run_cli("video", short_recording_directory, "--out", log_path)[0] == 2
    assert log_path.read_bytes() == original_content
