"""The typed result of evaluating one model on one recording or track, and its JSON form."""

from dataclasses import dataclass, field
from typing import Any

from cloning.arguments import Auto
from cloning.driving.pilot import LANE_RETURN_TRIAL_COUNT
from cloning.evaluation.gains import SteeringGains
from cloning.evaluation.lane_recovery import LaneRecoveryScore
from cloning.evaluation.offline import OfflineScore
from cloning.evaluation.replay_metrics import ReplayScore
from cloning.simulator.scoring import LapScore

BASELINE_LABEL = "(never steers)"  # the zero-steering baseline's `model` value in the CSV file and the table

# Every key is always serialized, in this order, as None if its metric was not measured.
_RECORDING_METRIC_KEYS = (
    *("interventions", "interventions_range", "autonomy", "metres_between_interventions", "mean_offset_m"),
    *("steering_change_per_s", "distance_m", "duration_s", "interventions_by_stretch"),
    *("lane", "lane_places", "lane_returns"),
    *("mse", "mae", "mae_by_bin", "balanced_mae"),
    *("gain_per_metre", "gain_per_radian", "gain_per_metre_real", "real_to_warped", "pull"),
)


@dataclass(frozen=True)
class RecordingMetrics:
    """A pilot's metrics on a recording. A group that could not be measured is None."""

    replay: ReplayScore | None = None
    lane_recovery: LaneRecoveryScore | None = None
    offline: OfflineScore | None = None
    gains: SteeringGains | None = None
    unreplayable_reason: str | None = None

    def to_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = dict.fromkeys(_RECORDING_METRIC_KEYS)
        for group in (self.replay, self.lane_recovery, self.offline, self.gains):
            if group is not None:
                values |= group.to_dict()
        return values | {"not_replayed": self.unreplayable_reason}


@dataclass(frozen=True)
class TrackMetrics:
    """A pilot's metrics on a simulated track, with the conditions of the rollout."""

    lap_score: LapScore
    conditions: str  # a description, for table titles
    speed_mph: float | Auto
    delay_ms: float
    weather: str
    lane_return_count: int | None = None  # None if no lane was requested

    def to_dict(self) -> dict[str, Any]:
        values = self.lap_score.as_dict() | {
            "conditions": self.conditions,
            "speed_mph": self.speed_mph,
            "delay_ms": self.delay_ms,
            "weather": self.weather,
        }
        if self.lane_return_count is not None:
            values |= {"lane_returns": self.lane_return_count, "lane_places": LANE_RETURN_TRIAL_COUNT}
        return values


@dataclass(frozen=True)
class SeedSummary:
    """The mean of one metric over models whose training differed only in its seed."""

    model_names: tuple[str, ...]
    metric_key: str
    has_provenance: bool
    mean: float
    confidence_interval: tuple[float, float]  # 95%

    def to_dict(self) -> dict[str, Any]:
        return {
            "models": self.model_names,
            "figure": self.metric_key,
            "has_provenance": self.has_provenance,
            "mean": self.mean,
            "interval": self.confidence_interval,
        }


@dataclass(eq=False)
class EvaluationRecord:
    """One model, or the zero-steering baseline, on one source. It has either `metrics` or an `error`."""

    label: str  # the model as the caller specified it
    source: str
    name: str  # unique within the evaluation
    path: str | None = None
    preprocess: str | None = None
    notes: list[str] = field(default_factory=list)
    is_baseline: bool = False
    error: str | None = None
    metrics: RecordingMetrics | TrackMetrics | None = None
    trained_fraction: float | None = None  # of the recording's frames, if known
    rank: int | None = None  # equal for models that are not significantly different
    position: int | None = None  # 1-based and unique, from the best model to the worst
    avoided_fraction: float | None = None  # of the baseline's interventions
    seed_summary: SeedSummary | None = None

    @property
    def recording_metrics(self) -> RecordingMetrics | None:
        return self.metrics if isinstance(self.metrics, RecordingMetrics) else None

    @property
    def track_metrics(self) -> TrackMetrics | None:
        return self.metrics if isinstance(self.metrics, TrackMetrics) else None

    @property
    def lap_score(self) -> LapScore | None:
        return self.track_metrics.lap_score if self.track_metrics else None

    @property
    def replay_score(self) -> ReplayScore | None:
        return self.recording_metrics.replay if self.recording_metrics else None

    @property
    def offline_score(self) -> OfflineScore | None:
        return self.recording_metrics.offline if self.recording_metrics else None

    @property
    def gains(self) -> SteeringGains | None:
        return self.recording_metrics.gains if self.recording_metrics else None

    @property
    def unreplayable_reason(self) -> str | None:
        return self.recording_metrics.unreplayable_reason if self.recording_metrics else None

    @property
    def lane_recovery(self) -> LaneRecoveryScore | None:
        """The result of the wrong-lane trials, in replay or on a track, or None if there were no trials."""
        if isinstance(self.metrics, RecordingMetrics):
            score = self.metrics.lane_recovery
            return score if score and score.trial_count else None
        if self.metrics and self.metrics.lap_score.lane and self.metrics.lane_return_count is not None:
            lane = self.metrics.lap_score.lane
            return LaneRecoveryScore(lane, LANE_RETURN_TRIAL_COUNT, self.metrics.lane_return_count)
        return None

    def to_dict(self) -> dict[str, Any]:
        """Return the row of the JSON output, the CSV file and the table. Key order determines column order."""
        values: dict[str, Any] = {"model": self.label, "source": self.source, "rank": self.rank, "error": self.error}
        metric_values = self.metrics.to_dict() if self.metrics is not None else {}
        if self.is_baseline:
            return values | metric_values
        values |= {"name": self.name, "path": self.path, "preprocess": self.preprocess, "notes": self.notes}
        values |= metric_values
        if self.recording_metrics:
            values["trained_share"] = self.trained_fraction
        if self.position is not None:
            values["place"] = self.position
        if self.recording_metrics:
            values["avoided"] = self.avoided_fraction
        if self.seed_summary:
            values["seeds"] = self.seed_summary.to_dict()
        return values
