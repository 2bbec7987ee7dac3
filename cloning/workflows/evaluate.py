"""The `evaluate` workflow: ranks models on recordings and simulated tracks, against a zero-steering baseline."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from cloning.arguments import (
    Auto,
    DelayMs,
    Lane,
    LapCount,
    PositiveFloat,
    ensure_list,
    reject_unused_arguments,
    validate_arguments,
)
from cloning.driving.rollout import RolloutOptions
from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.evaluation.records import EvaluationRecord
from cloning.evaluation.replay import get_unreplayable_reason
from cloning.evaluation.replay_rollout import ReplayOptions
from cloning.evaluation.runner import EvaluationRunner
from cloning.evaluation.sources import Weather, create_recording_sources, create_track_sources
from cloning.evaluation.submissions.collection import collect_submissions
from cloning.evaluation.submissions.overrides import LoadOverrides, apply_overrides
from cloning.evaluation.submissions.submission import Submission
from cloning.files.atomic import check_output_conflicts, check_report_path
from cloning.models.options import ModelLoadOptions
from cloning.models.steering_model import ModelSource, SteeringModel
from cloning.recordings.analysis.vehicle_estimation import has_unknown_scale
from cloning.recordings.measurement import UNKNOWN_SCALE_NOTE
from cloning.recordings.reader import RecordingLike, ensure_recording
from cloning.recordings.recording import ControlSource, Recording
from cloning.report.evaluation import build_evaluation_page
from cloning.report.page import Page
from cloning.report.rollout_trace import RolloutTrace
from cloning.report.score_export import build_data_frame, check_csv_path, write_csv
from cloning.report.scores import build_score_table, collect_notes, format_source_title, group_by_source
from cloning.results import ReportResult
from cloning.simulator.track_spec import Track
from cloning.steering.channel_order import detect_channel_order
from cloning.steering.filtering import prepare_for_evaluation
from cloning.steering.fingerprint import estimate_trained_fraction

if TYPE_CHECKING:
    import pandas

_REPLAY_LIMITS_NOTE = (
    "Replay ranks models, and does not prove that one can drive: it has the driver's path, but not the road's edges. "
    "Evaluate the best on a simulated `track` as well."
)


@dataclass(repr=False, kw_only=True)
class EvaluationResult(ReportResult):
    """The ranked scores that `evaluate` returns."""

    records: list[EvaluationRecord]  # one for each model and source, in input order
    baselines: list[EvaluationRecord]  # one for each source
    traces: dict[EvaluationRecord, RolloutTrace]
    delay_ms: float
    has_unknown_scale: bool  # whether a recording's distances are not in true meters
    all_columns: bool  # for the printed tables

    @property
    @override
    def ok(self) -> bool:
        return not any(record.error or (record.lap_score and not record.lap_score.passed) for record in self.records)

    @property
    def table(self) -> "pandas.DataFrame":
        """A row for each of `ranked_records`."""
        return build_data_frame(self.ranked_records)

    @property
    def ranked_records(self) -> list[EvaluationRecord]:
        """For each source: its models from best to worst, the baseline, and then the models with errors."""
        ranked_records = []
        for baseline in self.baselines:
            records = [record for record in self.records if record.source == baseline.source]
            scored_records = [record for record in records if record.position]
            ranked_records += sorted(scored_records, key=lambda record: record.position or 0)
            ranked_records.append(baseline)
            ranked_records += [record for record in records if record.error]
        return ranked_records

    @override
    def build_page(self) -> Page:
        return build_evaluation_page(self.ranked_records, self.traces, self._collect_notes())

    @override
    def format_lines(self) -> Iterator[str]:
        for records in group_by_source(self.ranked_records):
            yield format_source_title(records)
            yield from build_score_table(records, self.all_columns).format_lines()
            yield ""
        yield from self._collect_notes()

    @override
    def as_dict(self) -> list[dict[str, Any]]:
        baseline_metrics = {record.source: record.metrics.to_dict() for record in self.baselines if record.metrics}
        return [record.to_dict() | {"never_steers": baseline_metrics[record.source]} for record in self.records]

    def _collect_notes(self) -> list[str]:
        notes = collect_notes(self.ranked_records)
        if self.delay_ms:
            notes.append(f"Each command took effect {self.delay_ms:g} ms after its frame.")
        if self.has_unknown_scale:
            notes.append(UNKNOWN_SCALE_NOTE)
        has_track = any(baseline.lap_score for baseline in self.baselines)
        if not has_track and any(baseline.replay_score for baseline in self.baselines):
            notes.append(_REPLAY_LIMITS_NOTE)
        return notes


@dataclass(frozen=True, kw_only=True)
class _SourceOptions:
    """Where the models drive, and under which conditions."""

    recordings: Sequence[RecordingLike]
    tracks: Sequence[str | Track]
    weathers: Sequence[Weather]
    rollout: RolloutOptions
    strict: bool


@dataclass(frozen=True, kw_only=True)
class _OutputOptions:
    csv_path: str | Path | None
    report_path: str | Path | None
    has_traces: bool
    all_columns: bool

    @property
    def paths(self) -> list[str | Path | None]:
        return [self.csv_path, self.report_path]


@validate_arguments
def evaluate(
    models: ModelSource | Iterable[ModelSource],
    data: RecordingLike | Iterable[RecordingLike] | None = None,
    track: str | Track | Iterable[str | Track] | None = None,
    *,
    laps: LapCount | None = None,
    speed_mph: PositiveFloat | Auto | None = None,
    lane: Lane | None = None,
    delay_ms: DelayMs | None = None,
    dusk: bool = False,
    fog: bool = False,
    weather: Weather | Iterable[Weather] | None = None,
    vehicle: Vehicle | None = None,
    strict: bool = False,
    csv: str | Path | None = None,
    report: str | Path | None = None,
    pictures: bool = True,
    all_columns: bool = False,
    preprocess: str | None = None,
    layers: Mapping[str, str] | None = None,
    frame_shape: tuple[int, int] | None = None,
    preprocess_for: Mapping[str, str] | None = None,
    layers_for: Mapping[str, Mapping[str, str]] | None = None,
) -> EvaluationResult:
    """Rank models by closed-loop replay of the recordings in `data`, and by laps of each simulated `track`.

    A directory or an archive in `models` is expanded to its submissions. Each track is driven in each `weather`.
    `preprocess` and `layers` are for a single model; `preprocess_for` and `layers_for` set them by model name.
    With several models, one that fails gets a row with its `error`. `pictures=False` is faster, and omits the
    charts from the page unless it is saved as `report`.
    """
    rollout = RolloutOptions(
        laps=laps, speed_mph=speed_mph, lane=lane, delay_ms=delay_ms, dusk=dusk, fog=fog, vehicle=vehicle
    )
    sources = _SourceOptions(
        recordings=ensure_list(data),
        tracks=ensure_list(track),
        weathers=ensure_list(weather),
        rollout=rollout,
        strict=strict,
    )
    outputs = _OutputOptions(
        csv_path=csv, report_path=report, has_traces=pictures or bool(report), all_columns=all_columns
    )
    load_options = ModelLoadOptions(preprocess=preprocess, layers=layers, frame_shape=frame_shape)
    overrides = LoadOverrides(load_options, preprocess_for or {}, layers_for or {})
    model_sources = ensure_list(models)

    _check_outputs(outputs, model_sources)
    _check_sources(sources)
    result = _run_evaluation(model_sources, overrides, sources, outputs)
    if csv:
        write_csv(Path(csv), result.ranked_records)
    return result.save_report_if_requested(report)


def _check_outputs(outputs: _OutputOptions, models: Sequence[ModelSource]) -> None:
    check_output_conflicts(outputs.paths, models)
    check_report_path(outputs.report_path)
    if outputs.csv_path:
        check_csv_path(Path(outputs.csv_path))


def _check_sources(options: _SourceOptions) -> None:
    """Raise if there is no source, or if an option applies to none of the sources."""
    if not options.recordings and not options.tracks:
        raise CloningError(
            "there is nothing to evaluate on: set `data` to a recording for replay, or `track='lake'` for the simulator"
        )
    if not options.tracks:
        reason = "it is for tracks, and replay drives a recording as it was recorded"
        options.rollout.reject_track_options(reason)
        reject_unused_arguments(reason, weather=options.weathers or None)
    if not options.recordings:
        reject_unused_arguments("it is for recordings, and `data` is not set", strict=options.strict)
    if options.weathers:
        reject_unused_arguments("`weather` is set too", dusk=options.rollout.dusk, fog=options.rollout.fog)


def _run_evaluation(
    models: Sequence[ModelSource], overrides: LoadOverrides, options: _SourceOptions, outputs: _OutputOptions
) -> EvaluationResult:
    track_sources = create_track_sources(options.tracks, options.weathers, options.rollout)
    recordings = _load_recordings(options)
    replay_options = ReplayOptions(strict=options.strict, delay_ms=options.rollout.resolved_delay_ms)
    track_names = [source.name for source in track_sources]
    recording_sources = create_recording_sources(recordings, replay_options, _estimate_leakage, track_names)
    traces: dict[EvaluationRecord, RolloutTrace] = {}

    def create_trace(record: EvaluationRecord, vehicle: Vehicle) -> RolloutTrace | None:
        return traces.setdefault(record, RolloutTrace(vehicle)) if outputs.has_traces else None

    runner = EvaluationRunner([*recording_sources, *track_sources], partial(_load_model, recordings), create_trace)
    with tempfile.TemporaryDirectory(prefix="cloning-") as workspace:
        submissions = collect_submissions(models, Path(workspace), _list_run_paths(options, outputs))
        submissions = apply_overrides(submissions, overrides)
        check_output_conflicts(outputs.paths, [submission.path for submission in submissions])
        runner.score_submissions(submissions)
    if len(submissions) == 1 and all(record.error for record in runner.records):
        raise CloningError(runner.records[0].error)
    baselines = runner.rank_submissions()
    return EvaluationResult(
        records=runner.records,
        baselines=baselines,
        traces=traces,
        delay_ms=options.rollout.resolved_delay_ms,
        has_unknown_scale=any(map(has_unknown_scale, recordings)),
        all_columns=outputs.all_columns,
    )


def _load_recordings(options: _SourceOptions) -> list[Recording]:
    """Read the recordings. Raise if an option needs replay, and none of them can be replayed."""
    recordings = [
        prepare_for_evaluation(_select_reference_rows(ensure_recording(source)))
        for source in dict.fromkeys(options.recordings)
    ]
    if recordings and all(map(get_unreplayable_reason, recordings)):
        reason = f"{recordings[0].source} cannot be replayed, because {get_unreplayable_reason(recordings[0])}"
        unused_delay_ms = None if options.tracks else options.rollout.delay_ms
        reject_unused_arguments(reason, strict=options.strict, delay_ms=unused_delay_ms)
    return recordings


def _select_reference_rows(recording: Recording) -> Recording:
    """Drop the model-steered rows of a recording with takeovers, so that only a human's steering is the reference."""
    if not recording.get_control_mask(ControlSource.TAKEOVER).any():
        return recording
    return recording.drop_rows(recording.get_control_mask(ControlSource.MODEL))


def _load_model(recordings: Sequence[Recording], submission: Submission) -> SteeringModel:
    """Load the model of `submission`, and verify its channel order on the longest recording."""
    model = submission.load_model()
    return detect_channel_order(model, max(recordings, key=len)) if recordings else model


def _estimate_leakage(model: SteeringModel, recording: Recording) -> float | None:
    """Return the fraction of the frames of `recording` that `model` was trained on, if that is known."""
    return estimate_trained_fraction(model.model_metadata, recording.images["center"])


def _list_run_paths(options: _SourceOptions, outputs: _OutputOptions) -> list[Path]:
    """Return the recordings and outputs of the run, which are not submissions even inside a class directory."""
    recording_paths = [source.source if isinstance(source, Recording) else source for source in options.recordings]
    return [Path(path) for path in [*recording_paths, *outputs.paths] if path]
