"""The statistics, advice and verdict that `inspect` reports for a recording."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np

from cloning.recordings.advice import Advice, collect_advice
from cloning.recordings.analysis.anomalies import detect_anomalies
from cloning.recordings.analysis.steering_sign import correct_steering_sign
from cloning.recordings.formatting import format_duration, format_row_range
from cloning.recordings.recording import ControlSource, Recording
from cloning.recordings.selection import STRAIGHT_TOLERANCE, RowSelection, select_training_rows
from cloning.skipped import count_skipped

HISTOGRAM_BIN_WIDTH = 0.1
_BLOCKING_TOPICS = ("upside_down", "mixed_signs", "no_turns", "out_of_step")
_WARNING_TOPICS = ("too_little_data", "blank_frames", "one_sided", "broken_up", "unknown_camera")


class Histogram(TypedDict):
    """Bin edges, and the row count of each bin."""

    edges: list[float]
    counts: list[int]


@dataclass(frozen=True)
class DataVerdict:
    """Whether a recording is suitable for training. "bad" means that no model can learn from it."""

    grade: Literal["good", "warning", "bad"]
    text: str

    def to_dict(self) -> dict[str, str]:
        return {"grade": self.grade, "text": self.text}


@dataclass(frozen=True)
class SuspectRows:
    """An anomaly, as an inclusive range of 1-based row numbers."""

    first_row: int
    last_row: int
    reason: str
    certain: bool  # if true, training excludes these rows

    def __str__(self) -> str:
        qualifier = "" if self.certain else " (uncertain)"
        return f"rows {format_row_range(self.first_row, self.last_row)}: {self.reason}{qualifier}"

    def to_dict(self) -> dict[str, Any]:
        return {"first_row": self.first_row, "last_row": self.last_row, "reason": self.reason, "certain": self.certain}


@dataclass(frozen=True)
class Summary:
    """The result of `summarise`. Its field names are public, and equal the JSON keys of `inspect`."""

    source: str
    rows: int
    skipped: int
    trimmed: int
    model_rows: int  # steered by a model
    takeover_rows: int  # steered by a person who overrode the model
    duration_s: float | None
    frames_per_second: float | None
    stretches: int  # the number of segments
    cameras: list[str]
    frame_width: int
    frame_height: int
    camera_geometry_known: bool
    steering_mean: float
    steering_std: float
    straight_share: float
    left_share: float
    right_share: float
    speed_mean: float | None  # mph
    histogram: Histogram
    suspect: list[SuspectRows]
    advice: list[Advice]
    usable_rows: int  # before the split into training and validation sets
    dropped_rows: dict[str, int]  # the other rows, by reason
    verdict: DataVerdict

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "rows": self.rows,
            "skipped": self.skipped,
            "trimmed": self.trimmed,
            "model_rows": self.model_rows,
            "takeover_rows": self.takeover_rows,
            "duration_s": self.duration_s,
            "frames_per_second": self.frames_per_second,
            "stretches": self.stretches,
            "cameras": list(self.cameras),
            "frame_width": self.frame_width,
            "frame_height": self.frame_height,
            "camera_geometry_known": self.camera_geometry_known,
            "steering_mean": self.steering_mean,
            "steering_std": self.steering_std,
            "straight_share": self.straight_share,
            "left_share": self.left_share,
            "right_share": self.right_share,
            "speed_mean": self.speed_mean,
            "histogram": {"edges": list(self.histogram["edges"]), "counts": list(self.histogram["counts"])},
            "suspect": [suspect_rows.to_dict() for suspect_rows in self.suspect],
            "advice": [advice.to_dict() for advice in self.advice],
            "usable_rows": self.usable_rows,
            "dropped_rows": dict(self.dropped_rows),
            "verdict": self.verdict.to_dict(),
        }


def summarise(recording: Recording, drop_suspect: bool = True, drop_parked: bool = True) -> Summary:
    """Compute statistics of every row, and assess the rows that train under `drop_suspect` and `drop_parked`."""
    selection = select_training_rows(correct_steering_sign(recording), drop_suspect, drop_parked)
    advice = collect_advice(recording, selection)
    steering = recording.steering
    edges = compute_histogram_edges(steering)
    duration_s = None if recording.time_s is None else round(float(recording.compute_row_durations().sum()), 3)
    return Summary(
        source=recording.source,
        rows=len(recording),
        skipped=count_skipped(recording.skipped, "row"),
        trimmed=recording.trimmed_row_count,
        model_rows=int(recording.get_control_mask(ControlSource.MODEL, ControlSource.ASSUMED_MODEL).sum()),
        takeover_rows=int(recording.get_control_mask(ControlSource.TAKEOVER).sum()),
        duration_s=duration_s,
        frames_per_second=(len(recording) - len(recording.segments)) / duration_s if duration_s else None,
        stretches=len(recording.segments),
        cameras=list(recording.images),
        frame_width=recording.frame_shape[1],
        frame_height=recording.frame_shape[0],
        camera_geometry_known=recording.rig is not None,
        steering_mean=float(steering.mean()),
        steering_std=float(steering.std()),
        straight_share=float(np.mean(np.abs(steering) <= STRAIGHT_TOLERANCE)),
        left_share=float(np.mean(steering < -STRAIGHT_TOLERANCE)),
        right_share=float(np.mean(steering > STRAIGHT_TOLERANCE)),
        speed_mean=None if recording.speed_mph is None else float(np.nanmean(recording.speed_mph)),
        histogram=Histogram(edges=edges.tolist(), counts=np.histogram(steering, edges)[0].tolist()),
        suspect=_list_suspect_rows(recording),
        advice=advice,
        usable_rows=int(selection.usable.sum()),
        dropped_rows=selection.dropped_counts,
        verdict=_decide_verdict(selection, advice),
    )


def compute_histogram_edges(values: np.ndarray) -> np.ndarray:
    """Return bin edges that cover -1..1 and all `values`, with one bin centered on 0."""
    bins_per_side = math.floor(np.max(np.abs(values), initial=1) / HISTOGRAM_BIN_WIDTH + 0.5 + 1e-6)
    return np.round((np.arange(-bins_per_side, bins_per_side + 2) - 0.5) * HISTOGRAM_BIN_WIDTH, 2)


def format_headline_metrics(summary: Summary) -> dict[str, str]:
    """Return the main metrics by label, for both the terminal and the report."""
    optional_counts = {
        "trimmed": summary.trimmed,
        "model steered": summary.model_rows,
        "taken over": summary.takeover_rows,
    }
    return {
        "rows": f"{summary.rows:,}",
        "skipped": f"{summary.skipped:,}",
        **{label: f"{count:,}" for label, count in optional_counts.items() if count},
        "usable rows": f"{summary.usable_rows:,}",
        "duration": "not logged" if summary.duration_s is None else format_duration(summary.duration_s),
        "segments": f"{summary.stretches:,}",
        "straight frames": f"{summary.straight_share:.0%}",
        "mean speed": "not logged" if summary.speed_mean is None else f"{summary.speed_mean:.1f} mph",
    }


def _list_suspect_rows(recording: Recording) -> list[SuspectRows]:
    return [
        SuspectRows(
            first_row=int(recording.row_numbers[anomaly.rows[0]]),
            last_row=int(recording.row_numbers[anomaly.rows[-1]]),
            reason=anomaly.reason,
            certain=anomaly.is_certain,
        )
        for anomaly in detect_anomalies(recording).anomalies
    ]


def _decide_verdict(selection: RowSelection, advice: Sequence[Advice]) -> DataVerdict:
    is_usable = selection.usable
    if not is_usable.any():
        return DataVerdict("bad", f"Not trainable: {selection.explain_no_rows()}")
    for entry in advice:
        if entry.topic in _BLOCKING_TOPICS:
            title, _, _ = entry.text.partition(":")
            return DataVerdict("bad", f"Not trainable as it is: {title.lower()}. The advice gives the fix.")
    if selection.recording.get_control_mask(ControlSource.TAKEOVER)[is_usable].any():
        text = "This is a drive with takeovers. Train on it with `start_from`, beside the laps that you recorded first."
        return DataVerdict("good", text)
    topics = {entry.topic for entry in advice}
    is_mostly_dropped = is_usable.mean() < 0.5
    prefix = f"Only {is_usable.sum():,} of {len(is_usable):,} rows are usable. " if is_mostly_dropped else ""
    if is_mostly_dropped and "too_little_data" in topics:
        return DataVerdict("warning", f"{prefix}That is too few, so record again. The advice says why.")
    if is_mostly_dropped or topics.intersection(_WARNING_TOPICS):
        text = "You can train on this, but record more if the model drives badly. The advice says what to add."
        return DataVerdict("warning", prefix + text)
    return DataVerdict("good", "This is enough to train on. There is no need to record again.")
