"""The video part of `signs predict`. It is a separate module so that only videos import PyAV."""

from dataclasses import replace
from pathlib import Path

from cloning.errors import CloningError
from cloning.files.video import VideoReader
from cloning.report.sign_video import render_tracks
from cloning.signs.prediction import SignReader
from cloning.signs.tracking import VideoPrediction
from cloning.signs.video import build_video_prediction, track_video_signs
from cloning.skipped import SkippedInput, report_skipped


def predict_video(reader: SignReader, path: str, output_path: Path | None = None) -> VideoPrediction | CloningError:
    """Return the signs in the video at `path`, or the error that opening it raised.

    The annotated copy at `output_path` is rendered in a second pass, so that each box has its track's final class.
    """
    try:
        video = VideoReader(path)
    except CloningError as error:
        return error
    tracks = track_video_signs(reader, video)
    if video.is_damaged:
        reason = "the file is damaged or truncated, so only the part before that was read"
        report_skipped(path, [SkippedInput(path, reason, "video segment")])
    prediction = build_video_prediction(reader, video, tracks)
    thumbnails = render_tracks(video, tracks, [sign.name for sign in prediction.signs], output_path)
    return replace(prediction, thumbnails=thumbnails)
