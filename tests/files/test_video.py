from fractions import Fraction

import av
import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.files.video import VideoReader

CODECS = {
    "mp4": "libx264",
    "mkv": "libx264",
    "avi": "mpeg4",
    "flv": "libx264",
    "wmv": "wmv2",
    "ts": "libx264",
    "m2ts": "libx264",
    "mpg": "mpeg2video",
}
# Each quadrant has its own color, so every rotation and reflection is different.
QUADRANT_COLORS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (30, 30, 30)]], np.uint8)
QUADRANTS = QUADRANT_COLORS.repeat(16, axis=0).repeat(32, axis=1)


def write_noise_video(path, timestamps=range(25), audio_duration_s=0, **options):
    if path.suffix == ".mp4":
        options.setdefault("movflags", "+faststart")
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream(CODECS[path.suffix[1:]], 25, width=64, height=48)
        audio = container.add_stream("mp3", 44100, layout="mono") if audio_duration_s else None
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(rng.integers(0, 255, (48, 64, 3), np.uint8))
            frame.pts = timestamp
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 44100 * audio_duration_s), np.int16), layout="mono")
            silence.sample_rate = 44100
            silence.pts = 0
            container.mux([*audio.encode(silence), *audio.encode(None)])
    return path


def read_frame_count(path):
    reader = VideoReader(path)
    return sum(1 for _ in reader), reader.is_damaged


def round_trip_frame(path, frame, configure_stream):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "1"}, width=frame.width, height=frame.height)
        configure_stream(stream)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return next(iter(VideoReader(path))).to_rgb()


def assert_quadrant_colors(image, expected):
    height, width = image.shape[:2]
    centers = image[height // 4 :: height // 2, width // 4 :: width // 2]
    np.testing.assert_allclose(centers.astype(int), expected, atol=6)


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("fraction", [0.6, 0.9])
def test_video_reader_detects_truncation(tmp_path, suffix, fraction):
    path = write_noise_video(tmp_path / f"clip.{suffix}")
    assert read_frame_count(path) == (25, False)
    data = path.read_bytes()
    # The offset avoids packet boundaries: an MPEG stream that ends at one can be a valid, shorter file.
    path.write_bytes(data[: int(len(data) * fraction) + 100])
    frame_count, is_damaged = read_frame_count(path)
    assert frame_count > 5
    assert is_damaged


@pytest.mark.parametrize(
    ("suffix", "options"), [("mkv", {"live": "1"}), ("mp4", {"movflags": "frag_keyframe+empty_moov"})]
)
def test_video_reader_detects_truncation_without_declared_duration(tmp_path, suffix, options):
    path = write_noise_video(tmp_path / f"clip.{suffix}", **options)
    assert read_frame_count(path) == (25, False)
    path.write_bytes(path.read_bytes()[:-5000])
    assert read_frame_count(path)[1]


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(
    "options",
    [{"audio_duration_s": 3}, {"timestamps": [*range(23), 60, 150]}, {"timestamps": range(100, 125)}],
    ids=["longer audio", "variable frame rate", "delayed start"],
)
def test_video_reader_accepts_intact_file(tmp_path, suffix, options):
    assert read_frame_count(write_noise_video(tmp_path / f"clip.{suffix}", **options)) == (25, False)


def test_video_reader_accepts_edit_list_that_drops_frames(tmp_path):
    assert read_frame_count(write_noise_video(tmp_path / "clip.mp4", range(-20, 5))) == (5, False)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_video_reader_accepts_trailer(tmp_path, suffix):
    path = write_noise_video(tmp_path / f"clip.{suffix}")
    path.write_bytes(path.read_bytes() + b"GPS log appended by a camera")
    assert read_frame_count(path) == (25, False)


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("hflip", [False, True])
def test_to_rgb_applies_display_matrix(tmp_path, quarter_turns, hflip):
    image = round_trip_frame(
        tmp_path / "clip.mp4",
        av.VideoFrame.from_ndarray(QUADRANTS),
        lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=hflip),
    )
    expected = np.rot90(QUADRANT_COLORS, quarter_turns)
    assert image.shape == np.rot90(QUADRANTS, quarter_turns).shape
    assert_quadrant_colors(image, np.fliplr(expected) if hflip else expected)


def test_to_rgb_rotates_portrait_mov(tmp_path):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :16] = 255  # the left edge, which a clockwise quarter turn moves to the top
    frame = av.VideoFrame.from_ndarray(pixels)
    image = round_trip_frame(tmp_path / "phone.mov", frame, lambda stream: stream.set_display_rotation(-90))
    assert image.shape == (64, 32, 3)
    assert image[:12].min() > 200


@pytest.mark.parametrize(
    ("ratio", "degrees", "shape"), [("3/2", 0, (32, 96)), ("3/4", 0, (32, 48)), ("2", 90, (128, 32))]
)
def test_to_rgb_has_square_pixels(tmp_path, ratio, degrees, shape):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(ratio)
        stream.set_display_rotation(degrees)

    image = round_trip_frame(tmp_path / "clip.mp4", av.VideoFrame.from_ndarray(QUADRANTS), configure_stream)
    assert image.shape[:2] == shape


def test_video_reader_limits_display_size(tmp_path, monkeypatch):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    monkeypatch.setattr("cloning.files.video.MAX_PIXELS", 64 * 32)
    with pytest.raises(CloningError, match="over the limit"):
        round_trip_frame(tmp_path / "clip.mp4", av.VideoFrame.from_ndarray(QUADRANTS), configure_stream)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("color_range", [1, 2], ids=["limited", "full"])
def test_to_rgb_follows_bit_depth_and_range(tmp_path, pixel_format, color_range):
    def configure_stream(stream):
        stream.codec_context.pix_fmt = pixel_format
        stream.codec_context.color_range = color_range

    frame = av.VideoFrame.from_ndarray(QUADRANTS).reformat(format=pixel_format, dst_color_range=color_range)
    assert_quadrant_colors(round_trip_frame(tmp_path / "clip.mp4", frame, configure_stream), QUADRANT_COLORS)


def test_to_rgb_converts_hdr_to_sdr(tmp_path):
    def configure_stream(stream):
        stream.codec_context.pix_fmt = "yuv420p10le"
        stream.codec_context.color_trc = 16  # PQ
        stream.codec_context.color_primaries = 9  # BT.2020

    # ITU-R BT.2408 puts diffuse white at 58% of the PQ signal.
    frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), round(0.58 * 255), np.uint8))
    assert round_trip_frame(tmp_path / "clip.mp4", frame, configure_stream).mean() > 200
