"""The evaluation report: the score tables, each model's trajectory, and the frames before each failure."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cloning.evaluation.records import EvaluationRecord
from cloning.report import style
from cloning.report.page import SMALL_CHART_WIDTH_IN, Page
from cloning.report.rollout_trace import FailureClip, RolloutTrace, stack_points
from cloning.report.scores import ScoreTable, build_score_table, format_source_title, group_by_source
from cloning.skipped import format_count

_MAX_EXPANDED_CLIPS = 2
_MAX_EXPANDED_MODELS = 3
_MAX_LISTED_DEPARTURES = 4


def build_evaluation_page(
    records: Sequence[EvaluationRecord], traces: Mapping[EvaluationRecord, RolloutTrace], notes: Iterable[str] = ()
) -> Page:
    """Build the report for `records`, which are in rank order. A record without a trace gets no charts."""
    model_names = list(dict.fromkeys(record.name for record in records if not record.is_baseline))
    subtitle = ", ".join(model_names) if len(model_names) <= _MAX_EXPANDED_MODELS else f"{len(model_names)} models"
    page = Page("Evaluation", subtitle)
    groups = group_by_source(records)
    for group in sorted(groups, key=lambda group: not any(record.lap_score for record in group)):  # tracks first
        page.add_heading(format_source_title(group))
        _add_pass_summary(page, [record for record in group if not record.is_baseline])
        _add_score_table(page, build_score_table(group))
        with page.add_collapsible("All metrics"):
            _add_score_table(page, build_score_table(group, all_columns=True))
    for note in notes:
        page.add_note(note)
    for group in groups:
        traced_records = [record for record in group if record in traces and traces[record].points and not record.error]
        if traced_records:
            _add_rollouts(page, group[0].source, {record.name: traces[record] for record in traced_records})
    return page


def _add_pass_summary(page: Page, records: Sequence[EvaluationRecord]) -> None:
    """Add which models passed on a track, and why the others failed. A recording has no such summary."""
    if not any(record.lap_score for record in records):
        return
    passed_names = []
    failure_descriptions = []
    for record in records:
        if record.lap_score and record.lap_score.passed:
            passed_names.append(record.name)
        else:
            failure_descriptions.append(f"{record.name} {_describe_failure(record)}.")
    summary = f"{len(passed_names)} of {len(records)} passed"
    if passed_names:
        page.add_note(f"{summary}: {', '.join(passed_names)}.", "good")
    else:
        page.add_note(f"{summary}.", "bad")
    if failure_descriptions:
        page.add_note("\n".join(failure_descriptions), "bad")


def _describe_failure(record: EvaluationRecord) -> str:
    score = record.lap_score
    if score is None:
        return "could not be driven"
    if score.departures_at_m:
        positions = ", ".join(f"{position_m:,.0f} m" for position_m in score.departures_at_m[:_MAX_LISTED_DEPARTURES])
        unlisted_count = len(score.departures_at_m) - _MAX_LISTED_DEPARTURES
        return f"left the road at {positions}" + (f" and {unlisted_count} more" if unlisted_count > 0 else "")
    if score.stalled:
        return f"stalled at {score.distance_m:,.0f} m"
    return f"did not keep to the {score.lane} lane"


def _add_score_table(page: Page, table: ScoreTable) -> None:
    page.add_table(table.header, table.rows)
    page.add_legend("\n".join(table.legend))


def _add_rollouts(page: Page, source: str, traces_by_name: Mapping[str, RolloutTrace]) -> None:
    """Add the charts of every model on `source`, with a common offset scale."""
    traces = list(traces_by_name.values())
    offsets_m = (abs(point.offset_m) for trace in traces for point in trace.points)
    max_offset_m = max(traces[0].intervention_offset_m, *offsets_m)
    page.add_heading(f"Laps of {source}" if traces[0].is_simulated else f"Along {source}")
    if traces[0].is_simulated:
        page.add_legend("The route from above. A dot marks the start, and crosses mark where a wheel left the road.")
        with page.add_row():
            for name, trace in traces_by_name.items():
                _add_route_map(page, name, trace, max_offset_m)
    for name, trace in traces_by_name.items():
        is_closed_loop = bool(trace.points[-1].distance_m)
        title = f"{name}: {format_count(trace.failure_count, trace.failure_label)}" if is_closed_loop else name
        with page.add_collapsible(title, is_open=len(traces) <= _MAX_EXPANDED_MODELS):
            _add_trace_chart(page, trace, max_offset_m)
            _add_failure_clips(page, trace)


def _add_route_map(page: Page, model_name: str, trace: RolloutTrace, max_offset_m: float) -> None:
    points = stack_points(trace.points)
    failures = stack_points(trace.failure_points)
    with page.add_chart(model_name, 3.2, SMALL_CHART_WIDTH_IN) as figure:
        axes = figure.add_subplot(xlabel="metres")
        axes.plot(points.x_m, points.y_m, color=style.BORDER_COLOR, linewidth=9, solid_capstyle="round", zorder=1)
        scatter = axes.scatter(
            points.x_m,
            points.y_m,
            s=14,
            c=np.abs(points.offset_m),
            cmap=style.create_severity_colormap(),
            vmin=0,
            vmax=max_offset_m,
            linewidths=0,
            rasterized=True,
        )
        axes.plot(points.x_m[0], points.y_m[0], "o", color=style.TEXT_COLOR)
        axes.plot(failures.x_m, failures.y_m, "x", color=style.TEXT_COLOR, markersize=8, markeredgewidth=1.5)
        axes.set_aspect("equal", "datalim")
        axes.margins(0.08)
        figure.colorbar(scatter, label="cross-track error (m)", aspect=30, pad=0.02)


def _add_trace_chart(page: Page, trace: RolloutTrace, max_offset_m: float) -> None:
    """Plot the steering and, for a closed-loop rollout, the offset. An open-loop trace has no distance or offset."""
    points = stack_points(trace.points)
    failures = stack_points(trace.failure_points)
    is_closed_loop = bool(points.distance_m.any())
    x_values = points.distance_m if is_closed_loop else np.linspace(0, 100, len(trace.points))
    with page.add_chart(_format_trace_caption(trace, is_closed_loop), 3.2 if is_closed_loop else 2) as figure:
        all_axes = figure.subplots(2 if is_closed_loop else 1, sharex=True, squeeze=False)[:, 0]
        if is_closed_loop:
            offset_axes = all_axes[0]
            offset_axes.plot(x_values, points.offset_m, color=style.MODEL_COLOR, linewidth=1)
            offset_axes.plot(failures.distance_m, failures.offset_m, "x", color=style.BAD_COLOR, markeredgewidth=1.5)
            if not trace.is_simulated:
                for limit_m in (-trace.intervention_offset_m, trace.intervention_offset_m):
                    offset_axes.axhline(limit_m, color=style.MUTED_COLOR, linestyle="--", linewidth=0.8)
            offset_axes.set(ylabel="offset (m)", ylim=(-1.1 * max_offset_m, 1.1 * max_offset_m))
        steering_axes = all_axes[-1]
        steering_axes.plot(x_values, points.human_steering, color=style.HUMAN_COLOR, linewidth=0.8, alpha=0.7)
        steering_axes.plot(x_values, points.steering, color=style.MODEL_COLOR, linewidth=1)
        steering_axes.set(ylabel="steering", xlabel="distance (m)" if is_closed_loop else "% of the recording")


def _format_trace_caption(trace: RolloutTrace, is_closed_loop: bool) -> str:
    caption = f"Right is positive. The model's steering is orange, and the {trace.reference_label}'s is blue."
    if not is_closed_loop:
        return caption
    if trace.is_simulated:
        return f"{caption} Offset is the distance from the reference line, and crosses mark departures."
    return (
        f"{caption} Offset is the distance from the driver's path, and crosses mark interventions. "
        "Dashed lines are the limit. Exceeding it where the driver swerves counts only with `strict=True`."
    )


def _add_failure_clips(page: Page, trace: RolloutTrace) -> None:
    numbered_clips = list(enumerate(trace.failure_clips, 1))
    for number, clip in numbered_clips[:_MAX_EXPANDED_CLIPS]:
        _add_failure_clip(page, number, clip)
    collapsed_clips = numbered_clips[_MAX_EXPANDED_CLIPS:]
    if not collapsed_clips:
        return
    is_complete = len(numbered_clips) == trace.failure_count
    with page.add_collapsible(f"The {'other' if is_complete else 'next'} {len(collapsed_clips)}"):
        for number, clip in collapsed_clips:
            _add_failure_clip(page, number, clip)


def _add_failure_clip(page: Page, number: int, clip: FailureClip) -> None:
    row_suffix = f", at row {clip.row}" if clip.row else ""
    page.add_paragraph(f"{number}. After {clip.distance_m:,.0f} m and {clip.time_s:,.0f} s{row_suffix}")
    page.add_gallery(clip.images)
