"""Writes the video of each kind of source: a recording, a directory of frames, a replay or simulated laps."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from cloning.arguments import FRAME_RATE_INTERVAL
from cloning.driving.camera import UNITY_RIG
from cloning.driving.moment import Moment
from cloning.driving.pilot import Pilot
from cloning.driving.rollout import RolloutOptions
from cloning.driving.vehicle import UNITY, UNITY_AUTONOMOUS, Vehicle
from cloning.errors import CloningError
from cloning.evaluation.laps import run_laps
from cloning.evaluation.replay import run_replay
from cloning.evaluation.replay_metrics import ReplayScore
from cloning.evaluation.replay_rollout import ReplayOptions
from cloning.files.images import format_image_size, read_rgb
from cloning.models.steering_model import SteeringModel
from cloning.recordings.filenames import is_drive_script_frame, parse_timestamp
from cloning.recordings.recording import ControlSource, Recording
from cloning.report.video import VideoCallback, VideoOverlay, open_video
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.progress import show_lap_progress
from cloning.simulator.scoring import LapScore
from cloning.simulator.track_spec import Track
from cloning.skipped import SkippedInput, report_skipped

_PAUSE_INTERVAL_FACTOR = 4  # a frame interval above this multiple of the median is a pause
_PROGRESS_LABEL = "rendering"


@dataclass(frozen=True)
class VideoOptions:
    """The output file of a video, and the model whose steering it shows."""

    path: Path
    model: SteeringModel | None = None
    saliency: bool = False
    fps: float | None = None  # None for real time
    keep_previous: bool = False

    def open_writer(
        self, real_time_fps: float, frame_shape: tuple[int, ...], overlay: VideoOverlay
    ) -> AbstractContextManager[VideoCallback]:
        """Open the video. Raise if the model does not accept frames of `frame_shape`."""
        if self.model and self.model.frame_shape != frame_shape[:2]:
            expected_size = format_image_size(self.model.frame_shape)
            actual_size = format_image_size(frame_shape)
            raise CloningError(f"the model takes frames of {expected_size}, but these are {actual_size}")
        if self.saliency:
            overlay = replace(overlay, compute_saliency=self.require_model("saliency").saliency)
        return open_video(self.path, self.fps or real_time_fps, overlay, self.keep_previous)

    def create_pilot(self) -> Pilot | None:
        return self.model.pilot() if self.model else None

    def require_model(self, feature: str) -> SteeringModel:
        """Return the model, or raise an error that names the `feature` that needs it."""
        if not self.model:
            raise CloningError(f"{feature} needs a model; set `model`")
        return self.model


def write_recording_video(options: VideoOptions, recording: Recording) -> None:
    """Write the recorded frames, with the logged steering and any model's open-loop prediction."""
    pilot = options.create_pilot()
    segment_starts = {segment.start for segment in recording.segments}
    is_model_steered = recording.get_control_mask(ControlSource.MODEL, ControlSource.ASSUMED_MODEL).any()
    overlay = VideoOverlay(
        recording.vehicle,
        reference_label="logged" if is_model_steered else "human",
        takeover_rows=frozenset(recording.row_numbers[recording.get_control_mask(ControlSource.TAKEOVER)].tolist()),
    )
    with options.open_writer(_estimate_fps(recording.time_s), recording.frame_shape, overlay) as write_moment:
        for row, frame in _read_valid_frames(recording.images["center"], recording.frame_shape):
            if pilot and row in segment_starts:
                pilot.reset()
            speed_mph = recording.get_logged_speed(row)
            moment = Moment(
                frame,
                time_s=float(recording.elapsed_s[row]),
                speed_mph=speed_mph,
                steering=_predict_steering(pilot, frame, speed_mph),
                human_steering=float(recording.steering[row]),
                row=int(recording.row_numbers[row]),
            )
            write_moment(moment)


def write_frames_video(options: VideoOptions, paths: Sequence[Path]) -> None:
    """Write frames that have no log, such as those that the course's drive.py saves."""
    timestamps_s = [parse_timestamp(path.name) for path in paths]
    fps = _estimate_fps(None if None in timestamps_s else np.array(timestamps_s))
    pilot = options.create_pilot()
    frame_shape = _read_first_frame_shape(paths)
    vehicle = options.model.vehicle if options.model else Vehicle()
    if frame_shape == UNITY_RIG.frame_shape and not vehicle.is_measured:
        vehicle = UNITY_AUTONOMOUS if is_drive_script_frame(paths[0].name) else UNITY
    with options.open_writer(fps, frame_shape, VideoOverlay(vehicle)) as write_moment:
        for index, frame in _read_valid_frames(paths, frame_shape):
            write_moment(Moment(frame, index / fps, None, _predict_steering(pilot, frame, None)))


def write_replay_video(options: VideoOptions, recording: Recording, delay_ms: float = 0) -> ReplayScore:
    """Write the reprojected frames of the model's closed-loop replay, and return its score."""
    model = options.require_model("a replay")
    fps = _estimate_fps(recording.time_s)
    with (
        options.open_writer(fps, recording.frame_shape, VideoOverlay(recording.vehicle)) as write_moment,
        tqdm(total=len(recording), desc=_PROGRESS_LABEL, unit="frame", leave=False, disable=None) as progress_bar,
    ):

        def handle_moment(moment: Moment) -> None:
            write_moment(moment)
            progress_bar.update()

        return run_replay(model.pilot, recording, ReplayOptions(delay_ms=delay_ms), handle_moment).score


def write_laps_video(options: VideoOptions, track: Track, rollout: RolloutOptions) -> LapScore:
    """Write simulated laps by the model or, without one, by the expert, and return their score."""
    pilot = options.create_pilot()
    default_vehicle = UNITY
    if options.model:
        options.model.check_speed(rollout.speed_mph)
        default_vehicle = options.model.simulated_vehicle
    vehicle = (rollout.vehicle or default_vehicle).with_autonomous_pitch()
    frame_shape = (vehicle.rig or UNITY_RIG).frame_shape
    with (
        options.open_writer(FRAME_HZ, frame_shape, create_lap_overlay(track, vehicle)) as write_moment,
        show_lap_progress(track, rollout.resolved_laps, _PROGRESS_LABEL) as update_progress,
    ):

        def handle_moment(moment: Moment) -> None:
            write_moment(moment if pilot else replace(moment, steering=None))
            update_progress(moment.distance_m)

        return run_laps(pilot, track, replace(rollout, vehicle=vehicle), handle_moment)


def create_lap_overlay(track: Track, vehicle: Vehicle = UNITY_AUTONOMOUS) -> VideoOverlay:
    return VideoOverlay(vehicle, reference_label="expert", failure_label="departure", route_m=track.route.points_m)


def _estimate_fps(times_s: np.ndarray | None) -> float:
    """Return the mean frame rate, excluding pauses, or the simulator's rate if there are no timestamps."""
    intervals_s = np.empty(0) if times_s is None else np.diff(times_s)
    intervals_s = intervals_s[intervals_s > 0]
    if not len(intervals_s):
        return FRAME_HZ
    mean_interval_s = intervals_s[intervals_s <= _PAUSE_INTERVAL_FACTOR * np.median(intervals_s)].mean()
    return float(np.clip(round(1 / mean_interval_s, 1), FRAME_RATE_INTERVAL.low, FRAME_RATE_INTERVAL.high))


def _predict_steering(pilot: Pilot | None, frame: np.ndarray, speed_mph: float | None) -> float | None:
    """Return the steering of `pilot`, or None if there is no pilot or its output is not finite."""
    if not pilot:
        return None
    steering = pilot.steer(frame, speed_mph or 0.0)
    return steering if math.isfinite(steering) else None


def _read_first_frame_shape(paths: Sequence[Path]) -> tuple[int, ...]:
    """Return the height and width of the first decodable image."""
    for path in paths:
        try:
            return read_rgb(path).shape[:2]
        except CloningError:
            continue
    raise CloningError(f"none of the {len(paths):,} images in {paths[0].parent} can be read")


def _read_valid_frames(paths: Sequence[str | Path], frame_shape: tuple[int, ...]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and pixels of each decodable image of `frame_shape`, and report the others as skipped."""
    skipped = []
    for index, path in enumerate(tqdm(paths, desc=_PROGRESS_LABEL, unit="frame", leave=False, disable=None)):
        try:
            frame = read_rgb(path)
        except CloningError as error:
            skipped.append(SkippedInput.from_error(path, error, "frame"))
            continue
        if frame.shape[:2] == frame_shape:
            yield index, frame
        else:
            reason = f"the image is not {format_image_size(frame_shape)} like the first"
            skipped.append(SkippedInput(str(path), reason, "frame"))
    report_skipped(Path(paths[0]).parent, skipped)
