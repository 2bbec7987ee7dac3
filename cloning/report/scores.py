"""Formats evaluation records as ranked tables and notes, for the terminal and the report."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cloning.driving.pilot import LANE_RETURN_TIMEOUT_S
from cloning.evaluation.gains import SteeringGains
from cloning.evaluation.records import EvaluationRecord, SeedSummary
from cloning.evaluation.replay_metrics import SECONDS_PER_INTERVENTION
from cloning.steering.fingerprint import LEAKAGE_THRESHOLD

BASELINE_DISPLAY_NAME = "(zero-steering baseline)"
_MIN_REAL_TO_WARPED_RATIO = 0.7  # below this, the model responds to warp artifacts
_MODEL_COLUMN_INDEX = 1
_NO_PROVENANCE_NOTE = (
    " Their files are too old to record a base model or custom augmentation, so those were not compared."
)


@dataclass(frozen=True)
class _Column:
    """A table column. `get_value` returns None for a record that lacks the metric."""

    heading: str
    get_value: Callable[[EvaluationRecord], object]
    template: str
    description: str
    is_default: bool = False  # the others need `all_columns`

    def format_cell(self, record: EvaluationRecord) -> str | None:
        value = self.get_value(record)
        return None if value is None else self.template.format(value)


def _format_passed(record: EvaluationRecord) -> str | None:
    if record.lap_score is None:
        return None
    return "yes" if record.lap_score.passed else "no"


def _format_avoided_fraction(record: EvaluationRecord) -> str | None:
    fraction = record.avoided_fraction
    if fraction is None:
        return None
    return f"{fraction:.1%}" if 0 < abs(fraction) < 0.01 else f"{fraction:.0%}"


def _get_fallback_error(record: EvaluationRecord) -> float | None:
    """Return the open-loop error only if it determines the rank."""
    return record.offline_score.balanced_mae if record.offline_score and record.unreplayable_reason else None


def _get_nonzero_autonomy(record: EvaluationRecord) -> float | None:
    return record.replay_score.autonomy if record.replay_score and record.replay_score.autonomy else None


_COLUMNS = (
    _Column("passed", _format_passed, "{}", "whether every lap was clean", is_default=True),
    _Column(
        "departures",
        lambda record: record.lap_score and record.lap_score.departures,
        "{}",
        "times that a wheel left the road",
        is_default=True,
    ),
    _Column(
        "out of lane s",
        lambda record: record.lap_score and record.lap_score.out_of_lane_s,
        "{:.1f}",
        "seconds with a wheel over the centre line",
        is_default=True,
    ),
    _Column(
        "cross-track m",
        lambda record: record.lap_score and record.lap_score.mean_cross_track_m,
        "{:.2f}",
        "mean distance from the reference line",
        is_default=True,
    ),
    _Column(
        "interventions",
        lambda record: record.replay_score and record.replay_score.interventions,
        "{}",
        "times that it deviated a car's width from the driver's path, and was reset",
        is_default=True,
    ),
    _Column(
        "avoided",
        _format_avoided_fraction,
        "{}",
        "the fraction of the zero-steering baseline's interventions that it did not need; negative is worse",
        is_default=True,
    ),
    _Column(
        "offset m",
        lambda record: record.replay_score and record.replay_score.mean_offset_m,
        "{:.2f}",
        "mean distance from the driver's path",
        is_default=True,
    ),
    _Column(
        "steering error",
        _get_fallback_error,
        "{:.3f}",
        "mean difference from the driver's steering, where 1 is full lock",
        is_default=True,
    ),
    _Column(
        "back in lane",
        lambda record: record.lane_recovery,
        "{0.return_count}/{0.trial_count}",
        f"trials in which it returned from the wrong lane within {LANE_RETURN_TIMEOUT_S:g} s",
        is_default=True,
    ),
    _Column("laps", lambda record: record.lap_score and record.lap_score.laps, "{:g}", "clean laps"),
    _Column(
        "lap s",
        lambda record: record.lap_score and record.lap_score.lap_time_s,
        "{:.1f}",
        "the mean time of a clean lap, in seconds",
    ),
    _Column(
        "worst m",
        lambda record: record.lap_score and record.lap_score.max_cross_track_m,
        "{:.2f}",
        "maximum distance from the reference line",
    ),
    _Column(
        "90% range",
        lambda record: record.replay_score and record.replay_score.interventions_range,
        "{0[0]}-{0[1]}",
        "interventions to expect on the same amount of similar driving",
    ),
    _Column(
        "m between",
        lambda record: record.replay_score and record.replay_score.metres_between_interventions,
        "{:,.0f}",
        "metres driven for each intervention",
    ),
    _Column(
        "autonomy",
        _get_nonzero_autonomy,
        "{:.0%}",
        "NVIDIA's metric: the fraction of the time that remains if each intervention costs "
        f"{SECONDS_PER_INTERVENTION:g} s",
    ),
    _Column(
        "change/s",
        lambda record: record.replay_score and record.replay_score.steering_change_per_s,
        "{:.2f}",
        "total steering change per second; lower is smoother",
    ),
    _Column(
        "gain/m",
        lambda record: record.gains and record.gains.gain_per_meter,
        "{:.3f}",
        "corrective steering for each metre of lateral offset",
    ),
    _Column(
        "gain/rad",
        lambda record: record.gains and record.gains.gain_per_radian,
        "{:.2f}",
        "corrective steering for each radian of heading error",
    ),
    _Column(
        "real/warp",
        lambda record: record.gains and record.gains.real_to_warped_ratio,
        "{:.2f}",
        "the gain on real side views divided by the gain on warped views; near 1 is good",
    ),
    _Column(
        "pull",
        lambda record: record.gains and record.gains.steering_bias,
        "{:+z.2f}",
        "steering bias; positive is to the right",
    ),
    _Column(
        "bin MAE",
        lambda record: record.offline_score and record.offline_score.balanced_mae,
        "{:.3f}",
        "mean steering error, with curves and straights weighted equally",
    ),
    _Column(
        "MSE", lambda record: record.offline_score and record.offline_score.mse, "{:.4f}", "mean squared steering error"
    ),
)


@dataclass(frozen=True)
class ScoreTable:
    """The formatted scores on one source."""

    header: list[str]
    rows: list[list[str]]
    legend: list[str]  # one line for each metric column

    def format_lines(self) -> Iterator[str]:
        """Yield the table and its legend, aligned for a terminal."""
        widths = [max(map(_compute_display_width, column)) for column in zip(self.header, *self.rows, strict=True)]
        for row in [self.header, *self.rows]:
            padded_cells = []
            for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
                padding = " " * (width - _compute_display_width(cell))
                padded_cells.append(cell + padding if index == _MODEL_COLUMN_INDEX else padding + cell)
            yield "  ".join(padded_cells)
        for line in self.legend:
            yield f"  {line}"


def build_score_table(records: Sequence[EvaluationRecord], all_columns: bool = False) -> ScoreTable:
    """Format the `records` of one source, omitting the columns that are empty."""
    columns = [
        column for column in _COLUMNS if (column.is_default or all_columns) and any(map(column.format_cell, records))
    ]
    rows = []
    for record in records:
        rank = "error" if record.error else str(record.rank or "")
        name = BASELINE_DISPLAY_NAME if record.is_baseline else record.name
        rows.append([rank, name, *(column.format_cell(record) or "-" for column in columns)])
    header = ["rank", "model", *(column.heading for column in columns)]
    return ScoreTable(header, rows, legend=[f"{column.heading}: {column.description}" for column in columns])


def group_by_source(records: Sequence[EvaluationRecord]) -> list[list[EvaluationRecord]]:
    """Split `records` by source, in order of first appearance."""
    groups: dict[str, list[EvaluationRecord]] = {}
    for record in records:
        groups.setdefault(record.source, []).append(record)
    return list(groups.values())


def format_source_title(records: Sequence[EvaluationRecord]) -> str:
    """Return a title for the `records` of one source. It names the evaluation method, which determines the columns."""
    source = records[0].source
    ranked_records = [record for record in records if record.rank] or records
    conditions = dict.fromkeys(record.track_metrics.conditions for record in ranked_records if record.track_metrics)
    if conditions:
        return f"Simulator, {source}. To pass: {' or '.join(conditions)}"
    return f"Frame by frame on {source}" if ranked_records[0].unreplayable_reason else f"Replay of {source}"


def collect_notes(records: Sequence[EvaluationRecord]) -> list[str]:
    """Return the errors and caveats of `records`, without duplicates."""
    notes = [note for record in records for note in _generate_record_notes(record)]
    ranks = [(record.source, record.rank) for record in records if record.rank]
    if len(set(ranks)) < len(ranks):
        notes.append("Models share a rank if they are not significantly different from the best of their group.")
    return list(dict.fromkeys(notes))


def _generate_record_notes(record: EvaluationRecord) -> Iterator[str]:
    name = record.name
    source = record.source
    if record.error:
        yield record.error if name in record.error else f"{name}: {record.error}"
    yield from record.notes
    if record.seed_summary:
        yield _describe_seed_summary(record.seed_summary, source)
    if record.unreplayable_reason:
        yield f"{source} cannot be replayed, because {record.unreplayable_reason}. Only steering errors are reported."
    if (record.trained_fraction or 0) >= LEAKAGE_THRESHOLD:
        yield f"{name} was trained on {record.trained_fraction:.0%} of {source}, so this is not a fair test."
    if record.lane_recovery:
        yield f"On {source} the target is the {record.lane_recovery.lane} lane."
    if record.gains and _is_overestimated_by_replay(record.gains):
        yield f"{name} responds less to real side views than to warped ones, so replay overestimates it."


def _is_overestimated_by_replay(gains: SteeringGains) -> bool:
    """Return whether the model corrects on warped views, and much less or not at all on real side views."""
    ratio = gains.real_to_warped_ratio
    return ratio is not None and ratio < _MIN_REAL_TO_WARPED_RATIO and gains.gain_per_meter > 0


def _describe_seed_summary(summary: SeedSummary, source: str) -> str:
    lower_bound, upper_bound = summary.confidence_interval
    metric_name = summary.metric_key.replace("balanced_mae", "steering error")
    text = (
        f"{', '.join(summary.model_names)} are one recipe with {len(summary.model_names)} seeds. On {source}, its mean "
        f"{metric_name}: {summary.mean:.3g} (95% interval {lower_bound:.3g} to {upper_bound:.3g})."
    )
    return text if summary.has_provenance else text + _NO_PROVENANCE_NOTE


def _compute_display_width(text: str) -> int:
    """Return the width in terminal columns, where an East Asian wide character takes two."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
