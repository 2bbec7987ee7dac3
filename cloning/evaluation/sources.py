"""The sources on which models are evaluated: recordings and simulated tracks."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from cloning.driving.moment import MomentCallback
from cloning.driving.pilot import Pilot, ZeroSteeringPilot
from cloning.driving.rollout import RolloutOptions
from cloning.driving.vehicle import UNITY, Vehicle
from cloning.errors import CloningError
from cloning.evaluation.assessment import measure_recording_metrics
from cloning.evaluation.laps import count_lane_returns, run_laps
from cloning.evaluation.records import RecordingMetrics, TrackMetrics
from cloning.evaluation.replay import get_unreplayable_reason, replay_concurrently
from cloning.evaluation.replay_metrics import ReplayScore
from cloning.evaluation.replay_rollout import ReplayOptions
from cloning.models.steering_model import SteeringModel
from cloning.recordings.recording import Recording
from cloning.simulator.track_spec import Track
from cloning.simulator.tracks import resolve_track

Weather = Literal["clear", "dusk", "fog", "dusk+fog"]
type TrainedFractionEstimator = Callable[[SteeringModel, Recording], float | None]


class EvaluationSource(Protocol):
    """A recording or a track, with the options under which every model drives it."""

    name: str  # unique within the evaluation

    def get_vehicle(self, model: SteeringModel) -> Vehicle:
        """Return the vehicle that `model` drives here."""
        ...

    def prepare_batch(self, models: Sequence[SteeringModel], callbacks: Sequence[MomentCallback | None]) -> None:
        """Do the work that is faster for all `models` together, before each is passed to `score_model`."""
        ...

    def score_model(self, model: SteeringModel, callback: MomentCallback | None) -> RecordingMetrics | TrackMetrics:
        """Return the metrics of `model`. Several threads may call this at once."""
        ...

    def score_baseline(self) -> RecordingMetrics | TrackMetrics:
        """Return the metrics of the zero-steering baseline."""
        ...

    def estimate_trained_fraction(self, model: SteeringModel) -> float | None:
        """Return the fraction of this source's frames that `model` was trained on, or None if that is unknown."""
        ...


@dataclass(eq=False)
class RecordingSource:
    """Evaluates by closed-loop replay or, if that is impossible, by open-loop errors."""

    name: str
    recording: Recording
    options: ReplayOptions
    trained_fraction_estimator: TrainedFractionEstimator
    _replay_results: dict[SteeringModel, ReplayScore | CloningError] = field(default_factory=dict, init=False)

    def get_vehicle(self, model: SteeringModel) -> Vehicle:
        return self.recording.vehicle

    def prepare_batch(self, models: Sequence[SteeringModel], callbacks: Sequence[MomentCallback | None]) -> None:
        if len(models) > 1 and not get_unreplayable_reason(self.recording):
            pilots = [model.pilot() for model in models]
            results = replay_concurrently(pilots, self.recording, self.options, callbacks)
            self._replay_results = dict(zip(models, results, strict=True))

    def score_model(self, model: SteeringModel, callback: MomentCallback | None) -> RecordingMetrics:
        replay_result = self._replay_results.pop(model, None)
        if isinstance(replay_result, CloningError):
            raise replay_result
        return measure_recording_metrics(
            model.pilot,
            self.recording,
            self.options,
            callback,
            is_recurrent=model.is_recurrent,
            replay_score=replay_result,
        )

    def score_baseline(self) -> RecordingMetrics:
        return measure_recording_metrics(ZeroSteeringPilot, self.recording, self.options)

    def estimate_trained_fraction(self, model: SteeringModel) -> float | None:
        return self.trained_fraction_estimator(model, self.recording)


@dataclass(eq=False)
class TrackSource:
    """Evaluates by simulated laps. If `options` has no vehicle, each model drives the one that it was trained for."""

    name: str
    track: Track  # with `weather` applied
    weather: Weather
    options: RolloutOptions

    def get_vehicle(self, model: SteeringModel) -> Vehicle:
        return (self.options.vehicle or model.simulated_vehicle).with_autonomous_pitch()

    def prepare_batch(self, models: Sequence[SteeringModel], callbacks: Sequence[MomentCallback | None]) -> None:
        pass

    def score_model(self, model: SteeringModel, callback: MomentCallback | None) -> TrackMetrics:
        model.check_speed(self.options.speed_mph)
        return self._score_pilot(model.pilot(), replace(self.options, vehicle=self.get_vehicle(model)), callback)

    def score_baseline(self) -> TrackMetrics:
        options = replace(self.options, vehicle=(self.options.vehicle or UNITY).with_autonomous_pitch())
        if options.speed_mph == "auto":
            options = replace(options, speed_mph=None)  # the baseline predicts no speed, so it holds the default
        return self._score_pilot(ZeroSteeringPilot(), options)

    def estimate_trained_fraction(self, model: SteeringModel) -> None:
        return None

    def _score_pilot(
        self, pilot: Pilot, options: RolloutOptions, callback: MomentCallback | None = None
    ) -> TrackMetrics:
        lap_score = run_laps(pilot, self.track, options, callback)
        return TrackMetrics(
            lap_score=lap_score,
            conditions=self._describe_conditions(options),
            speed_mph=options.resolved_speed_mph,
            delay_ms=options.resolved_delay_ms,
            weather=self.weather,
            lane_return_count=count_lane_returns(pilot, self.track, options) if lap_score.lane else None,
        )

    def _describe_conditions(self, options: RolloutOptions) -> str:
        """Return a description such as "1 lap of lake at 30 mph, no delay, fog"."""
        lap_count = options.resolved_laps
        speed_mph = options.resolved_speed_mph
        speed = "its own speed" if speed_mph == "auto" else f"{speed_mph:g} mph"
        conditions = [
            f"{lap_count} lap{'s' if lap_count > 1 else ''} of {self.track.name} at {speed}",
            f"{options.delay_ms:g} ms of delay" if options.delay_ms else "no delay",
            "clear weather" if self.weather == "clear" else self.weather.replace("+", " and "),
        ]
        if options.lane:
            conditions.append(f"in the {options.lane} lane")
        if options.vehicle and options.vehicle.profile.evaluation_label:
            conditions.append(options.vehicle.profile.evaluation_label)
        return ", ".join(conditions)


def create_track_sources(
    tracks: Sequence[str | Track], weathers: Sequence[Weather], options: RolloutOptions
) -> list[TrackSource]:
    """Return a source for each distinct track and weather. Without `weathers`, `options` determines the weather."""
    weathers = list(dict.fromkeys(weathers)) or [_get_weather(options)]
    sources_by_name = {}
    for track, weather in itertools.product(tracks, weathers):
        name = track if isinstance(track, str) else track.name
        if len(weathers) > 1:
            name = f"{name} ({weather})"
        resolved_track = resolve_track(track, "dusk" in weather, "fog" in weather)
        sources_by_name[name] = TrackSource(name, resolved_track, weather, options)
    return list(sources_by_name.values())


def create_recording_sources(
    recordings: Sequence[Recording],
    options: ReplayOptions,
    trained_fraction_estimator: TrainedFractionEstimator,
    track_names: Collection[str] = (),
) -> list[RecordingSource]:
    """Return a source for each recording, with a name that differs from the others and from `track_names`."""
    sources: list[RecordingSource] = []
    for number, recording in enumerate(recordings, 1):
        name = f"{recording.source} (recording)" if recording.source in track_names else recording.source
        if any(source.name == name for source in sources):
            name = f"{name} ({number})"
        sources.append(RecordingSource(name, recording, options, trained_fraction_estimator))
    return sources


def _get_weather(options: RolloutOptions) -> Weather:
    if options.dusk:
        return "dusk+fog" if options.fog else "dusk"
    return "fog" if options.fog else "clear"
