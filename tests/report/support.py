"""Synthetic traces and records for report tests."""

import math

import numpy as np

from cloning.driving.moment import Moment
from cloning.driving.vehicle import UNITY
from cloning.evaluation.records import EvaluationRecord, TrackMetrics
from cloning.report.rollout_trace import RolloutTrace
from cloning.simulator.scoring import LapScore

GRAY_FRAME = np.full((160, 320, 3), 90, np.uint8)


def create_trace(step_count, failure_interval):
    """Return the trace of a simulated rollout at 10 Hz, with a failure every `failure_interval` steps."""
    trace = RolloutTrace(UNITY)
    for step in range(1, step_count + 1):
        moment = Moment(
            GRAY_FRAME,
            time_s=step / 10,
            speed_mph=15,
            steering=0.2,
            human_steering=-0.1,
            distance_m=step,
            offset_m=math.sin(step),
            position_m=(50 * math.cos(step / 20), 30 * math.sin(step / 20)),
            failed=step % failure_interval == 0,
        )
        trace(moment)
    return trace


def create_track_record(name, source, departures_at_m=(), is_baseline=False):
    """Return the record of one lap, which passes if it has no departures."""
    lap_score = LapScore(
        track=source,
        laps=0 if departures_at_m else 1,
        laps_asked=1,
        departures=len(departures_at_m),
        departures_at_m=departures_at_m,
        lap_time_s=None,
        mean_cross_track_m=0.5,
        max_cross_track_m=1.0,
        mean_speed_mph=9.0,
        distance_m=100.0,
        time_s=10.0,
        stalled=False,
    )
    metrics = TrackMetrics(lap_score, "1 lap at 9 mph", speed_mph=9, delay_ms=0, weather="clear")
    rank = None if is_baseline else 1
    return EvaluationRecord(name, source, name, is_baseline=is_baseline, metrics=metrics, rank=rank)
