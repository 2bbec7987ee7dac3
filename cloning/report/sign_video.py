"""Renders sign tracks: a thumbnail of each sign, and a copy of the video with labeled boxes."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from cloning.files.images import encode_jpeg
from cloning.files.video import VideoReader, write_video
from cloning.report.style import draw_box
from cloning.signs.boxes import crop_box
from cloning.signs.tracking import SignTrack
from cloning.signs.video import MIN_DETECTION_INTERVAL_S, iterate_with_progress

_THUMBNAIL_PX = 96


def render_tracks(
    video: VideoReader, tracks: Sequence[SignTrack], labels: Sequence[str], output_path: Path | None
) -> tuple[bytes, ...]:
    """Return a JPEG thumbnail for each of `tracks`. With an `output_path`, also write the annotated video there."""
    if not (tracks or output_path):
        return ()
    thumbnail_times_s = np.array([track.times_s[track.clearest_index] for track in tracks])
    start_times_s = np.array([track.times_s[0] for track in tracks])
    end_times_s = np.array([track.times_s[-1] for track in tracks]) + MIN_DETECTION_INTERVAL_S
    thumbnails = [b""] * len(tracks)
    with write_video(output_path, video.fps) if output_path else nullcontext() as writer:
        for frame in iterate_with_progress(video, "rendering"):
            thumbnail_indexes = np.flatnonzero(thumbnail_times_s == frame.time_s).tolist()
            if not (writer or thumbnail_indexes):
                continue
            image = frame.to_rgb()
            for index in thumbnail_indexes:
                box = tracks[index].estimate_box(frame.time_s)
                thumbnails[index] = encode_jpeg(crop_box(image, box, _THUMBNAIL_PX, zoom=0.8))
            if writer:
                is_visible = (start_times_s <= frame.time_s) & (frame.time_s < end_times_s)
                for index in np.flatnonzero(is_visible).tolist():
                    draw_box(image, tracks[index].estimate_box(frame.time_s), labels[index])
                writer.write_frame(image, frame.time_s)
    return tuple(thumbnails)
