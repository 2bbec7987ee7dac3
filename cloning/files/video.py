"""Decodes video files, and encodes H.264 MP4 files that browsers can play."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cloning.errors import CloningError
from cloning.files.atomic import replace_atomically
from cloning.files.containers import FORMAT_NAMES, is_truncated
from cloning.files.images import MAX_PIXELS
from cloning.files.signatures import read_file_type
from cloning.process.logs import suppress_native_stderr
from cloning.process.threads import disable_opencv_threads

with suppress_native_stderr():  # macOS prints a harmless warning that OpenCV also bundles FFmpeg
    import av

_BT601 = 6  # FFmpeg's ID of the color matrix that OpenCV converts with
_BT709 = 1  # FFmpeg's ID of both the transfer function and the primaries
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, in which phones record 10-bit video
_H264_OPTIONS = {"preset": "superfast", "crf": "26"}
# Formats outside this list, such as playlists, can make FFmpeg open other files and URLs.
_DEMUXER_OPTIONS = {"format_whitelist": ",".join(FORMAT_NAMES), "max_pixels": str(MAX_PIXELS)}
_TICKS_PER_SECOND = 90_000


class DisplayTransform(NamedTuple):
    """How a player shows a stream's frames. The fields are applied in order."""

    pixel_aspect_ratio: float = 1.0
    transpose: bool = False
    x_step: int = 1  # -1 mirrors
    y_step: int = 1


class VideoFrame(NamedTuple):
    """A decoded frame. Conversion to RGB is deferred, so that skipped frames cost less."""

    time_s: float  # since the first frame
    av_frame: "av.VideoFrame"
    display: DisplayTransform

    def to_rgb(self) -> np.ndarray:
        """Return the frame as a player shows it: with square pixels, rotated and mirrored as the file specifies."""
        width = max(1, round(self.av_frame.width * self.display.pixel_aspect_ratio))
        # Older PyAV releases neither report the transfer function nor convert it.
        is_hdr = getattr(self.av_frame, "color_trc", None) in _HDR_TRANSFERS
        if is_hdr:
            pixels = self.av_frame.to_ndarray(
                format="rgb24", width=width, dst_color_trc=_BT709, dst_color_primaries=_BT709
            )
        else:
            pixels = self.av_frame.to_ndarray(format="rgb24", width=width)
        if self.display.transpose:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: self.display.y_step, :: self.display.x_step])


def _read_display_transform(stream: "av.VideoStream", frame: "av.VideoFrame") -> DisplayTransform:
    pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return DisplayTransform(pixel_aspect_ratio)
    # The matrix maps (x, y) to (a * x + c * y, b * x + d * y); see libavutil/display.h.
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    transpose = abs(b) > abs(a)
    x_scale, y_scale = (c, b) if transpose else (a, d)
    return DisplayTransform(pixel_aspect_ratio, transpose, -1 if x_scale < 0 else 1, -1 if y_scale < 0 else 1)


class VideoReader:
    """Iterates over the frames of a video file, any number of times.

    A damaged file yields the frames before the damage. `is_damaged` is final after one complete iteration.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = path
        try:
            with self._open_container() as container:
                stream = container.streams.video[0]
                self.fps = float(stream.guessed_rate or 30)
                self.duration_s = (container.duration or 0) / av.time_base
                self.is_damaged = is_truncated(path, container.format.name)
                first_frame = next(container.decode(stream))
                self._display = _read_display_transform(stream, first_frame)
        except OSError as error:
            raise CloningError(f"{path}: the video cannot be read ({error.strerror})") from None
        except (av.FFmpegError, IndexError, StopIteration):
            file_type = read_file_type(Path(path))
            if file_type:
                raise CloningError(f"{path}: it is {file_type}") from None
            raise CloningError(
                f"{path}: the video is corrupt or truncated, or not in a known format such as MP4"
            ) from None
        if first_frame.width * self._display.pixel_aspect_ratio * first_frame.height > MAX_PIXELS:
            raise CloningError(f"{path}: with square pixels, a frame is over the limit of {MAX_PIXELS:,} pixels")

    def __iter__(self) -> Iterator[VideoFrame]:
        """Yield frames with strictly increasing times. A missing or repeated timestamp advances by `1 / fps`."""
        with self._open_container() as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            start_s = None
            time_s = -1 / self.fps
            try:
                for frame in self._decode_frames(container, stream):
                    if start_s is None:
                        start_s = frame.time
                    timestamp_s = -1.0 if frame.time is None or start_s is None else frame.time - start_s
                    time_s = timestamp_s if timestamp_s > time_s + 1e-4 else time_s + 1 / self.fps
                    yield VideoFrame(time_s, frame, self._display)
            except av.FFmpegError:
                self.is_damaged = True

    def _decode_frames(
        self, container: "av.container.InputContainer", stream: "av.VideoStream"
    ) -> Iterator["av.VideoFrame"]:
        """Yield the frames of `stream`, and set `is_damaged` if the last one is incomplete.

        That is the only evidence of truncation in a stream that declares no length.
        """
        is_packet_corrupt = False
        is_frame_corrupt = False
        for packet in container.demux(stream):
            if packet.size:
                is_packet_corrupt = packet.is_corrupt
            for frame in packet.decode():
                is_frame_corrupt = frame.is_corrupt
                yield frame
        self.is_damaged |= is_packet_corrupt or is_frame_corrupt

    @contextmanager
    def _open_container(self) -> Iterator["av.container.InputContainer"]:
        if not Path(self.path).is_file():
            raise CloningError(f"{self.path}: no such video file")
        with open(self.path, "rb") as file, av.open(file, "r", options=_DEMUXER_OPTIONS) as container:
            yield container


class VideoWriter:
    """Encodes each frame on a worker thread while the caller renders the next. Create one with `write_video`."""

    def __init__(self, container: "av.container.OutputContainer", executor: ThreadPoolExecutor, fps: float) -> None:
        self.frame_count = 0
        self._container = container
        self._executor = executor
        self._stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1000), _H264_OPTIONS)
        self._codec = self._stream.codec_context
        self._codec.pix_fmt = "yuv420p"
        self._codec.colorspace = _BT601
        self._codec.thread_type = "FRAME"
        self._pending_frame: Future[None] | None = None

    def write_frame(self, image: np.ndarray, time_s: float | None = None) -> None:
        """Append an RGB `image`. Without `time_s`, frames are evenly spaced."""
        image = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]  # H.264 requires even dimensions
        if self._pending_frame:
            self._pending_frame.result()
        else:
            self._codec.height, self._codec.width = image.shape[:2]
            if time_s is not None:
                self._codec.time_base = Fraction(1, _TICKS_PER_SECOND)
        self._pending_frame = self._executor.submit(self._encode_frame, image, time_s)
        self.frame_count += 1

    def flush_encoder(self) -> None:
        """Write the buffered frames. Raise if `write_frame` was never called."""
        if not self._pending_frame:
            raise CloningError("there are no frames to make a video of")
        self._pending_frame.result()
        self._container.mux(self._stream.encode(None))

    def _encode_frame(self, image: np.ndarray, time_s: float | None) -> None:
        planes: np.ndarray = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        if time_s is not None:
            frame.pts = round(time_s * _TICKS_PER_SECOND)
        self._container.mux(self._stream.encode(frame))


def check_video_suffix(path: Path) -> None:
    """Raise unless `path` ends in .mp4."""
    if path.suffix.lower() != ".mp4":
        raise CloningError(f"{path}: a video's name must end in .mp4")


@contextmanager
def write_video(path: Path, fps: float, keep_previous: bool = False) -> Iterator[VideoWriter]:
    """Yield a writer whose file replaces `path` atomically if the block succeeds."""
    check_video_suffix(path)
    with (
        replace_atomically(path, keep_previous) as temporary_path,
        # In a relative path, FFmpeg would parse the text before a colon as a protocol.
        av.open(str(temporary_path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as container,
        disable_opencv_threads(),
        ThreadPoolExecutor(1) as executor,
    ):
        writer = VideoWriter(container, executor, fps)
        yield writer
        writer.flush_encoder()
