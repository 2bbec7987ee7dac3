"""The `video` workflow: renders a recording, a directory of frames, a replay or simulated laps as an MP4 file."""

import base64
import html
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, override

from cloning.arguments import (
    Auto,
    DelayMs,
    FrameRate,
    Lane,
    LapCount,
    LoggedSteering,
    PositiveFloat,
    SpeedUnit,
    TimeUnit,
    reject_unused_arguments,
    validate_arguments,
)
from cloning.driving.rollout import RolloutOptions
from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.evaluation.replay_metrics import ReplayScore
from cloning.files.archives import is_hidden_name
from cloning.files.images import IMAGE_SUFFIXES
from cloning.models.steering_model import ModelSource
from cloning.recordings.camera import CameraSetup
from cloning.recordings.filenames import get_natural_sort_key
from cloning.recordings.reader import RecordingLike, read_recording
from cloning.recordings.recording import Recording
from cloning.recordings.sources import find_logs, resolve_source
from cloning.report.video_sources import (
    VideoOptions,
    write_frames_video,
    write_laps_video,
    write_recording_video,
    write_replay_video,
)
from cloning.results import Result
from cloning.simulator.scoring import LapScore
from cloning.simulator.track_spec import Track
from cloning.simulator.tracks import is_track_name, resolve_track
from cloning.steering.channel_order import detect_channel_order
from cloning.steering.pilot import open_model

_MAX_EMBEDDED_VIDEO_BYTES = 30 * 2**20
_SIDE_CAMERA_PREFIXES = ("left_", "right_")


@dataclass(frozen=True, repr=False)
class VideoResult(Result):
    """The file that `video` wrote."""

    out: Path
    score: LapScore | ReplayScore | None  # of a closed-loop rollout

    @override
    def format_lines(self) -> Iterator[str]:
        if isinstance(self.score, LapScore):
            yield self.score.summary()
        elif self.score:
            yield f"{self.score.interventions} interventions in {self.score.distance_m:,.0f} m"
        yield f"Saved {self.out}."

    @override
    def as_dict(self) -> dict[str, Any]:
        if isinstance(self.score, LapScore):
            return {"out": self.out} | self.score.as_dict()
        return {"out": self.out} | (self.score.to_dict() if self.score else {})

    def _repr_html_(self) -> str | None:
        if self.out.stat().st_size > _MAX_EMBEDDED_VIDEO_BYTES:
            return None
        data_url = f"data:video/mp4;base64,{base64.b64encode(self.out.read_bytes()).decode()}"
        return f'<video controls src="{data_url}"></video><pre>{html.escape(repr(self))}</pre>'


class _ReaderArguments(TypedDict):
    """The keywords of `read_recording`."""

    steering_scale: float | None
    steering_centre: float | None
    speed_unit: SpeedUnit | None
    time_unit: TimeUnit | None
    camera: CameraSetup | None


@validate_arguments
def video(
    source: RecordingLike | None = None,
    out: str | Path | None = None,
    *,
    model: ModelSource | None = None,
    replay: bool = False,
    saliency: bool = False,
    fps: FrameRate | None = None,
    track: str | Track | None = None,
    laps: LapCount | None = None,
    speed_mph: PositiveFloat | Auto | None = None,
    lane: Lane | None = None,
    delay_ms: DelayMs | None = None,
    dusk: bool = False,
    fog: bool = False,
    vehicle: Vehicle | None = None,
    steering_scale: LoggedSteering | None = None,
    steering_centre: LoggedSteering | None = None,
    speed_unit: SpeedUnit | None = None,
    time_unit: TimeUnit | None = None,
    camera: CameraSetup | None = None,
) -> VideoResult:
    """Write a video of a recording, a directory of frames or a simulated `track`.

    With `replay`, `model` drives the recording in closed loop. Without `fps`, the video plays in real time.
    """
    rollout = RolloutOptions(
        laps=laps, speed_mph=speed_mph, lane=lane, delay_ms=delay_ms, dusk=dusk, fog=fog, vehicle=vehicle
    )
    reader_arguments = _ReaderArguments(
        steering_scale=steering_scale,
        steering_centre=steering_centre,
        speed_unit=speed_unit,
        time_unit=time_unit,
        camera=camera,
    )
    if (source is None) == (track is None):
        raise CloningError("expected exactly one source: a recording, a directory of frames or a track")
    if isinstance(source, str) and is_track_name(source) and not _is_local_source(source):
        track = source
    source_name = source.source if isinstance(source, Recording) else str(source)
    path = Path(out) if out else _get_default_path(source_name, track)
    options = VideoOptions(path, None if model is None else open_model(model), saliency, fps, keep_previous=not out)
    if track:
        reason = "it is for recordings, and this is a simulated track"
        reject_unused_arguments(reason, replay=replay, **reader_arguments)
        return VideoResult(path, write_laps_video(options, resolve_track(track, dusk, fog), rollout))

    rollout.reject_track_options(f"it is for simulated tracks, and {source_name} is not one")
    if not replay:
        reject_unused_arguments("no model drives without `replay=True`", delay_ms=delay_ms)
    frame_paths = [] if replay or isinstance(source, Recording) else _list_unlogged_frames(source_name)
    if frame_paths:
        reject_unused_arguments(f"it is for recordings, and {source_name} has frames but no log", **reader_arguments)
        write_frames_video(options, frame_paths)
        return VideoResult(path, None)

    recording = _load_recording(source if isinstance(source, Recording) else source_name, reader_arguments)
    options = replace(options, model=options.model and detect_channel_order(options.model, recording))
    if replay:
        return VideoResult(path, write_replay_video(options, recording, rollout.resolved_delay_ms))
    write_recording_video(options, recording)
    return VideoResult(path, None)


def _load_recording(source: Recording | str, reader_arguments: _ReaderArguments) -> Recording:
    if isinstance(source, Recording):
        reject_unused_arguments(f"{source.source} has been read already", **reader_arguments)
        return source
    return read_recording(source, **reader_arguments)


def _list_unlogged_frames(source_name: str) -> list[Path]:
    """Return the center images of a directory without a log, in natural order. Return [] for any other source."""
    directory = resolve_source(source_name)
    if not directory.is_dir():
        return []
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not is_hidden_name(path.name)
        and not path.name.startswith(_SIDE_CAMERA_PREFIXES)
    ]
    if not paths or _has_log_file(directory):
        return []
    return sorted(paths, key=lambda path: get_natural_sort_key(path.name))


def _has_log_file(directory: Path) -> bool:
    """Return whether `directory` has a log file. Numbers in image names are too weak as evidence of labels."""
    try:
        return any(path.is_file() for path in find_logs(directory).logs)
    except CloningError:
        return False


def _is_local_source(name: str) -> bool:
    return Path(name).exists() or Path("data", name).exists()


def _get_default_path(source_name: str, track: str | Track | None) -> Path:
    """Return a path next to the source, as the course's video.py does, or else in the working directory."""
    if track:
        track_name = track if isinstance(track, str) else track.name
        return Path(f"{track_name}.mp4".replace(":", "-"))
    source_path = Path(os.path.abspath(Path(source_name).expanduser()))
    file_name = f"{source_path.stem if source_path.is_file() else source_path.name}.mp4"
    if source_path.exists() and os.access(source_path.parent, os.W_OK):
        return source_path.parent / file_name
    return Path(file_name)
