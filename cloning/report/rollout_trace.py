"""Collects what the evaluation report shows of one rollout, in bounded memory."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cloning.driving.moment import Moment
from cloning.driving.vehicle import Vehicle
from cloning.files.images import encode_jpeg
from cloning.report import style
from cloning.report.steering_overlay import draw_steering

MAX_POINT_COUNT = 4000
MAX_FAILURE_CLIP_COUNT = 40
_CLIP_FRAME_COUNT = 4
_CLIP_FRAME_INTERVAL_S = 0.6


class TracePoint[Value](NamedTuple):
    """The numbers of one `Moment`, or arrays of those of many. An unknown value is NaN."""

    distance_m: Value
    offset_m: Value
    steering: Value
    human_steering: Value
    x_m: Value
    y_m: Value


@dataclass(frozen=True)
class FailureClip:
    """The last frames before an intervention or a departure."""

    distance_m: float
    time_s: float
    row: int | None
    images: list[tuple[bytes, str]]  # JPEGs and their captions


class RolloutTrace:
    """A `MomentCallback` for one model on one recording or track."""

    def __init__(self, vehicle: Vehicle) -> None:
        self.points: list[TracePoint[float]] = []  # decimated, to at most `MAX_POINT_COUNT`
        self.failure_points: list[TracePoint[float]] = []
        self.failure_clips: list[FailureClip] = []
        self.failure_count = 0
        self.is_simulated = False
        self.intervention_offset_m = vehicle.axle_width_m
        self._vehicle = vehicle
        self._moment_count = 0
        self._point_stride = 1
        self._recent_moments: deque[Moment] = deque(maxlen=_CLIP_FRAME_COUNT)

    @property
    def reference_label(self) -> str:
        """The driver whose steering the model's is compared with."""
        return "expert" if self.is_simulated else "human"

    @property
    def failure_label(self) -> str:
        return "departure" if self.is_simulated else "intervention"

    def __call__(self, moment: Moment) -> None:
        if moment.position_m:
            self.is_simulated = True
        self._record_point(moment)
        if moment.failed:
            self._record_failure(moment)
        elif len(self.failure_clips) < MAX_FAILURE_CLIP_COUNT and self._has_elapsed(moment, _CLIP_FRAME_INTERVAL_S):
            self._recent_moments.append(replace(moment, frame=moment.frame.copy()))

    def _record_point(self, moment: Moment) -> None:
        """Store every `_point_stride`-th point, and double the stride whenever the list is full."""
        if self._moment_count % self._point_stride == 0:
            self.points.append(_create_point(moment))
            if len(self.points) > MAX_POINT_COUNT:
                del self.points[1::2]
                self._point_stride *= 2
        self._moment_count += 1

    def _has_elapsed(self, moment: Moment, interval_s: float) -> bool:
        """Return whether `moment` is at least `interval_s` from the last buffered frame."""
        return not self._recent_moments or abs(moment.time_s - self._recent_moments[-1].time_s) >= interval_s

    def _record_failure(self, failure: Moment) -> None:
        self.failure_count += 1
        if len(self.failure_points) < MAX_POINT_COUNT:
            self.failure_points.append(_create_point(failure))
        if len(self.failure_clips) < MAX_FAILURE_CLIP_COUNT:
            if not self._has_elapsed(failure, _CLIP_FRAME_INTERVAL_S / 2):
                self._recent_moments.pop()  # nearly identical to the frame of the failure
            self._recent_moments.append(failure)
            images = [self._render_clip_frame(moment, failure.time_s) for moment in self._recent_moments]
            self.failure_clips.append(FailureClip(failure.distance_m, failure.time_s, failure.row, images))
        self._recent_moments.clear()

    def _render_clip_frame(self, moment: Moment, failure_time_s: float) -> tuple[bytes, str]:
        """Return the frame of `moment` as an annotated JPEG, and its caption."""
        steering_by_color = {}
        steering_labels = []
        if moment.human_steering is not None:
            steering_by_color[style.HUMAN_COLOR] = moment.human_steering
            steering_labels.append(f"{self.reference_label} {moment.human_steering:+.2f}")
        if moment.steering is not None:
            steering_by_color[style.MODEL_COLOR] = moment.steering
            steering_labels.append(f"model {moment.steering:+.2f}")
        time_label = "At the limit" if moment.failed else f"{failure_time_s - moment.time_s:.1f} s before"
        offset_label = f"{abs(moment.offset_m):.1f} m {'right' if moment.offset_m > 0 else 'left'}"
        image = draw_steering(moment.frame, steering_by_color, self._vehicle)
        return encode_jpeg(image), f"{time_label}, {offset_label}\n{', '.join(steering_labels)}"


def stack_points(points: Sequence[TracePoint[float]]) -> TracePoint[np.ndarray]:
    """Return the fields of `points` as one array each."""
    return TracePoint(*np.array(points, float).reshape(-1, len(TracePoint._fields)).T)


def _create_point(moment: Moment) -> TracePoint[float]:
    x_m, y_m = moment.position_m or (math.nan, math.nan)
    steering = math.nan if moment.steering is None else moment.steering
    human_steering = math.nan if moment.human_steering is None else moment.human_steering
    return TracePoint(moment.distance_m, moment.offset_m, steering, human_steering, x_m, y_m)
