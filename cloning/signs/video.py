"""Runs detection and tracking on the frames of a video."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from cloning.files.video import VideoFrame, VideoReader
from cloning.process.threads import map_in_threads
from cloning.signs.candidates import Candidate, sort_by_prominence
from cloning.signs.prediction import SignReader
from cloning.signs.tracking import SignTrack, TrackedSign, VideoPrediction, track_signs

# A sign is visible for a second or more, so a rate above 16 frames per second adds no information.
MIN_DETECTION_INTERVAL_S = 1 / 16
_BORDER_MARGIN_PX = 2
_TRUNCATED_SCORE_FACTOR = 0.25


def track_video_signs(reader: SignReader, video: VideoReader) -> list[SignTrack]:
    """Return the tracks of the signs in `video`, in order of appearance."""
    frames = _subsample_frames(iterate_with_progress(video, "detecting"))
    return track_signs(map_in_threads(partial(_detect_in_frame, reader), frames))


def build_video_prediction(reader: SignReader, video: VideoReader, tracks: Sequence[SignTrack]) -> VideoPrediction:
    """Return a prediction with one sign for each of `tracks`, and no thumbnails."""
    frame_size = next(iter(video)).to_rgb().shape[1::-1]
    candidates = [track.aggregate_observations() for track in tracks]
    signs = []
    for track, candidate in zip(tracks, candidates, strict=True):
        sign = reader.build_sign(candidate, frame_size)
        times_s = np.round(track.times_s, 3).tolist()
        signs.append(
            TrackedSign(
                sign.class_id,
                sign.name,
                sign.probability,
                sign.box,
                first_s=times_s[0],
                last_s=times_s[-1],
                clearest_s=times_s[track.clearest_index],
            )
        )
    primary = reader.build_prediction(sort_by_prominence(candidates), frame_size)
    return VideoPrediction(primary.class_id, primary.top, primary.other_probability, primary.box, tuple(signs))


def iterate_with_progress(video: VideoReader, description: str) -> Iterable[VideoFrame]:
    """Return the frames of `video`, with a progress bar if standard error is a terminal."""
    frame_count = round(video.duration_s * video.fps) or None
    return tqdm(video, description, frame_count, leave=False, disable=None, unit=" frames")


def _detect_in_frame(reader: SignReader, frame: VideoFrame) -> tuple[float, list[Candidate]]:
    """Return the time and candidates of `frame`.

    A sign is largest as it leaves the frame, but it is truncated there, so a box at the border gets a lower score.
    """
    image = frame.to_rgb()
    max_corner = np.array(image.shape[1::-1]) - _BORDER_MARGIN_PX
    candidates = []
    for candidate in reader.detect_candidates(image):
        is_inside = (candidate.box[:2] > _BORDER_MARGIN_PX).all() and (candidate.box[2:] < max_corner).all()
        score = candidate.score if is_inside else candidate.score * _TRUNCATED_SCORE_FACTOR
        candidates.append(candidate._replace(score=score))
    return frame.time_s, candidates


def _subsample_frames(frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    """Yield frames that are at least `MIN_DETECTION_INTERVAL_S` apart."""
    next_time_s = 0.0
    for frame in frames:
        if frame.time_s >= next_time_s:
            next_time_s = frame.time_s + MIN_DETECTION_INTERVAL_S
            yield frame
