"""The `inspect` workflow: statistics and advice for one recording."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloning.arguments import validate_arguments
from cloning.files.atomic import check_report_path
from cloning.process.messages import format_message
from cloning.recordings.measurement import Measurement, describe_measurement
from cloning.recordings.reader import RecordingLike, ensure_recording
from cloning.recordings.recording import Recording
from cloning.recordings.summary import Histogram, Summary, format_headline_metrics, summarise
from cloning.results import ReportResult
from cloning.steering.recipe import RECIPES, Recipe, select_recipe_for_vehicle
from cloning.training.settings import resolve_recipe

if TYPE_CHECKING:
    import pandas

    from cloning.report.page import Page

_MAX_BAR_WIDTH = 50  # characters
_LINE_WIDTH = 100
_MAX_LISTED_ANOMALIES = 30


@dataclass(repr=False)
class InspectionResult(ReportResult):
    """The result of `inspect`."""

    recording: Recording
    summary: Summary
    recipe: Recipe  # determines the samples that the report shows

    @property
    def table(self) -> "pandas.DataFrame":
        return self.recording.table

    def build_page(self) -> "Page":
        from cloning.report.recording import build_recording_page

        return build_recording_page(self.recording, self.recipe)

    def as_dict(self) -> dict[str, Any]:
        measurement = self.recording.measurement or Measurement()
        return self.summary.to_dict() | {
            "measured_camera": measurement.camera.to_dict() if measurement.camera else None,
            "measured_steering": measurement.response.to_dict() if measurement.response else None,
            "camera_height_m": measurement.height_m,
            "camera_upside_down": measurement.upside_down,
        }

    def format_lines(self) -> Iterator[str]:
        summary = self.summary
        metrics = format_headline_metrics(summary) | {
            "cameras": f"{', '.join(summary.cameras)} ({summary.frame_width}x{summary.frame_height})",
            "mean steering": f"{summary.steering_mean:+.4f}",
            "left, right": f"{summary.left_share:.0%}, {summary.right_share:.0%}",
        }
        for label, value in metrics.items():
            yield f"{label:<17}{value}"
        yield "\nsteering    rows"
        yield from _format_histogram(summary.histogram)
        if self.recording.measurement:
            yield "\nmeasured from the frames"
            yield from map(_format_bullet, describe_measurement(self.recording.measurement))
        if summary.suspect:
            yield "\nsuspect"
            yield from (_format_bullet(str(suspect_rows)) for suspect_rows in summary.suspect[:_MAX_LISTED_ANOMALIES])
            omitted_count = len(summary.suspect) - _MAX_LISTED_ANOMALIES
            if omitted_count > 0:
                yield _format_bullet(f"and {omitted_count:,} more, which the JSON output lists")
        yield "\nadvice"
        yield from map(_format_bullet, [advice.text for advice in summary.advice] or ["No problems were found."])
        yield f"\n{summary.verdict.text}"


@validate_arguments
def inspect(
    recording: RecordingLike, recipe: str | Path | Recipe = "default", *, report: str | Path | None = None
) -> InspectionResult:
    """Return statistics and advice for `recording`. Its report adds charts and the samples that `recipe` draws."""
    check_report_path(report)
    recording = ensure_recording(recording)
    resolved_recipe = resolve_recipe(select_recipe_for_vehicle(recipe, recording.vehicle), RECIPES, {})
    summary = summarise(recording, resolved_recipe.drop_suspect, resolved_recipe.drop_parked)
    return InspectionResult(recording, summary, resolved_recipe).save_report_if_requested(report)


def _format_histogram(histogram: Histogram) -> Iterator[str]:
    """Yield each bin's center, count and bar. A nonempty bin has a bar of at least one character."""
    max_count = max(histogram["counts"])
    for (lower_edge, upper_edge), count in zip(pairwise(histogram["edges"]), histogram["counts"], strict=True):
        bar = "#" * math.ceil(count * _MAX_BAR_WIDTH / max_count)
        yield f"{(lower_edge + upper_edge) / 2:8.1f} {count:7,}  {bar}".rstrip()


def _format_bullet(text: str) -> str:
    """Wrap `text` as a list item. It is formatted first, because that changes its length."""
    return textwrap.fill(
        format_message(text), _LINE_WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )
