"""Closed-loop metrics: clean laps, departures and cross-track error, for any source of commands."""

from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from cloning.driving.moment import Moment, MomentCallback
from cloning.results import Result
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.world import World
from cloning.skipped import format_count

# A car that advances less than this distance within this time has stalled.
MIN_PROGRESS_M = 5.0
STALL_TIMEOUT_S = 30.0
MAX_OUT_OF_LANE_FRACTION = 0.02  # of a clean lap's time; it allows touching the line, but not cutting curves


@dataclass(frozen=True)
class LapScore(Result):
    """The metrics of a closed-loop run."""

    track: str
    laps: int  # clean laps: completed with no departure and, if a lane is set, within it
    laps_asked: int
    departures: int  # the number of times that a wheel left the road
    departures_at_m: tuple[float, ...]  # distances from the start
    lap_time_s: float | None  # the mean over clean laps
    mean_cross_track_m: float
    max_cross_track_m: float
    mean_speed_mph: float
    distance_m: float
    time_s: float
    stalled: bool
    lane: str | None = None
    out_of_lane_s: float | None = None  # the time with a wheel beyond the center line; None if no lane is set

    @property
    def passed(self) -> bool:
        return self.laps == self.laps_asked

    @property
    @override
    def ok(self) -> bool:
        return self.passed

    @override
    def format_lines(self) -> list[str]:
        return [self.summary()]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their JSON keys. `as_dict` adds the derived `passed`."""
        return {
            "track": self.track,
            "laps": self.laps,
            "laps_asked": self.laps_asked,
            "departures": self.departures,
            "departures_at_m": self.departures_at_m,
            "lap_time_s": self.lap_time_s,
            "mean_cross_track_m": self.mean_cross_track_m,
            "max_cross_track_m": self.max_cross_track_m,
            "mean_speed_mph": self.mean_speed_mph,
            "distance_m": self.distance_m,
            "time_s": self.time_s,
            "stalled": self.stalled,
            "lane": self.lane,
            "out_of_lane_s": self.out_of_lane_s,
        }

    @override
    def as_dict(self) -> dict[str, Any]:
        return {**self.to_dict(), "passed": self.passed}

    def summary(self) -> str:
        """Return the result as one line of text."""
        clauses = [
            f"{self.laps} of {self.laps_asked} laps of {self.track} clean",
            format_count(self.departures, "departure"),
        ]
        if self.departures:
            clauses.append(f"the first at {self.departures_at_m[0]:.0f} m")
        if self.lane:
            clauses.append(f"{self.out_of_lane_s:.1f} s out of the {self.lane} lane")
        if self.stalled:
            clauses.append(f"stalled at {self.distance_m:.0f} m")
        if self.lap_time_s is not None:
            clauses.append(f"lap time {self.lap_time_s:.1f} s")
        clauses.append(f"cross-track error {self.mean_cross_track_m:.2f} m mean, {self.max_cross_track_m:.2f} m max")
        return f"{'passed' if self.passed else 'failed'}: {', '.join(clauses)}"


class LapScorer:
    """Steps `world` and accumulates its metrics. After a departure, the car continues from its lane center."""

    def __init__(self, world: World, laps: int, callback: MomentCallback | None = None) -> None:
        self._world = world
        self._requested_lap_count = laps
        self._callback = callback
        self._departures_at_m: list[float] = []
        self._clean_lap_times_s: list[float] = []
        self._completed_lap_count = 0
        self._lap_start_s = 0.0
        self._lap_has_departure = False
        self._cross_track_errors_m = [abs(world.offset_m)]
        self._speeds_mph = [world.car.speed_mph]
        self._last_progress_m = 0.0
        self._last_progress_s = 0.0
        self._out_of_lane_s = [0.0]  # per lap

    @property
    def is_finished(self) -> bool:
        return self._completed_lap_count >= self._requested_lap_count or self._is_stalled

    def advance_frame(self, frame: np.ndarray, steering: float, frame_hz: int = FRAME_HZ) -> bool:
        """Step past `frame`, for which the pilot returned `steering`. Return whether the car left the road."""
        world = self._world
        moment = Moment(
            frame,
            world.time_s,
            world.car.speed_mph,
            steering,
            human_steering=ExpertPilot(world).compute_steering(),
            distance_m=world.along_m,
            offset_m=world.offset_m,
            position_m=(world.car.x_m, world.car.y_m),
        )
        world.advance_frame(frame_hz)
        self._cross_track_errors_m.append(abs(world.offset_m))
        self._speeds_mph.append(world.car.speed_mph)
        if world.is_out_of_lane:
            self._out_of_lane_s[-1] += world.time_s - moment.time_s
        has_departed = world.is_off_road
        if has_departed:
            self._departures_at_m.append(round(world.along_m, 1))
            self._lap_has_departure = True
            world.teleport_car(world.along_m)
        if world.along_m > self._last_progress_m + MIN_PROGRESS_M:
            self._last_progress_m = world.along_m
            self._last_progress_s = world.time_s
        if world.along_m >= (self._completed_lap_count + 1) * world.track.route.length_m:
            self._complete_lap()
        if self._callback:
            self._callback(replace(moment, failed=has_departed))
        return has_departed

    def reset_stall_timer(self) -> None:
        """Exclude the time so far from stall detection, because a stop was requested."""
        self._last_progress_s = self._world.time_s

    def compute_score(self) -> LapScore:
        return LapScore(
            track=self._world.track.name,
            laps=len(self._clean_lap_times_s),
            laps_asked=self._requested_lap_count,
            departures=len(self._departures_at_m),
            departures_at_m=tuple(self._departures_at_m),
            lap_time_s=round(float(np.mean(self._clean_lap_times_s)), 2) if self._clean_lap_times_s else None,
            mean_cross_track_m=round(float(np.mean(self._cross_track_errors_m)), 3),
            max_cross_track_m=round(max(self._cross_track_errors_m), 3),
            mean_speed_mph=round(float(np.mean(self._speeds_mph)), 2),
            distance_m=round(self._world.along_m, 1),
            time_s=self._world.time_s,
            stalled=self._is_stalled,
            lane=self._world.lane,
            out_of_lane_s=round(sum(self._out_of_lane_s), 2) if self._world.lane else None,
        )

    @property
    def _is_stalled(self) -> bool:
        return self._world.time_s - self._last_progress_s > STALL_TIMEOUT_S

    def _complete_lap(self) -> None:
        lap_time_s = self._world.time_s - self._lap_start_s
        if not self._lap_has_departure and self._out_of_lane_s[-1] <= MAX_OUT_OF_LANE_FRACTION * lap_time_s:
            self._clean_lap_times_s.append(lap_time_s)
        self._out_of_lane_s.append(0.0)
        self._completed_lap_count += 1
        self._lap_start_s = self._world.time_s
        self._lap_has_departure = False
