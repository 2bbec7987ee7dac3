"""Parses the spans that `trim` accepts in `drop`: row ranges, time ranges and "suspect"."""

import re
from collections.abc import Iterable

import numpy as np

from cloning.errors import CloningError
from cloning.recordings.analysis.anomalies import detect_anomalies
from cloning.recordings.recording import Recording

_ROW_RANGE_PATTERN = re.compile(r"(?P<first>\d{1,9})(?P<dash>-(?P<last>\d{1,9})?)?")
_TIME = r"\d{1,6}:[0-5]\d(?:\.\d+)?|\d{1,6}(?:\.\d+)?s?"
_TIME_RANGE_PATTERN = re.compile(rf"(?P<start>{_TIME})-(?P<end>{_TIME})?")


def select_spans(recording: Recording, texts: Iterable[str], is_trimmed: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that `texts` select. `recording` is untrimmed, and `is_trimmed` masks its trims."""
    mask = np.zeros(len(recording), bool)
    for span in (span for text in texts for span in _split_spans(text)):
        if span == "suspect":
            mask |= _select_anomalies(recording, is_trimmed)
        elif match := _ROW_RANGE_PATTERN.fullmatch(span):
            mask |= _select_row_range(recording, match)
        elif match := _TIME_RANGE_PATTERN.fullmatch(span):
            mask |= _select_time_range(recording, match)
        else:
            raise CloningError(
                f"cannot drop {span!r}: expected rows as 1401-1700, times as 2:20-2:50 or 140s-170s, or suspect"
            )
    return mask


def _split_spans(text: str) -> list[str]:
    """Split `text` at commas, except for the thousands separators in a range that was copied from a report."""
    text = text.lower().replace("\N{EN DASH}", "-").strip()
    if re.fullmatch(r"\d{1,3},\d{3}-\d{1,3},\d{3}", text):
        return [text.replace(",", "")]
    if re.search(r"(?<!\d)\d{1,3},\d{3}(?!\d)", text) and not re.fullmatch(r"(\d+-\d+,)+\d+-\d+", text):
        raise CloningError(
            f"the comma in {text} could separate thousands or spans; remove it, or give each span to `drop` separately"
        )
    return [span.replace(" ", "") for span in text.split(",")]


def _select_anomalies(recording: Recording, is_trimmed: np.ndarray) -> np.ndarray:
    """Select the rows that `inspect` reports as suspect, which it detects after applying the trims."""
    remaining = recording.drop_rows(is_trimmed)
    mask = np.zeros(len(recording), bool)
    for anomaly in detect_anomalies(remaining).anomalies:
        mask[remaining.row_numbers[anomaly.rows] - 1] = True
    return mask


def _select_row_range(recording: Recording, match: re.Match[str]) -> np.ndarray:
    first_row = int(match["first"])
    last_row = int(match["last"] or len(recording)) if match["dash"] else first_row
    if not 1 <= first_row <= last_row <= len(recording):
        raise CloningError(
            f"cannot drop {match[0]}: expected the first row and then the last, from 1 to {len(recording)}"
        )
    return (first_row <= recording.row_numbers) & (recording.row_numbers <= last_row)


def _select_time_range(recording: Recording, match: re.Match[str]) -> np.ndarray:
    if recording.time_s is None:
        raise CloningError(f"{recording.source} has no timestamps, so give row numbers instead of {match[0]}")
    start_s = _parse_seconds(match["start"])
    end_s = _parse_seconds(match["end"]) if match["end"] else np.inf
    elapsed_s = recording.elapsed_s.round(4)
    mask = (start_s <= elapsed_s) & (elapsed_s <= end_s)
    if not mask.any():
        raise CloningError(
            f"cannot drop {match[0]}: expected the start and then the end, from 0s to {elapsed_s[-1]:.0f}s"
        )
    return mask


def _parse_seconds(text: str) -> float:
    """Parse "2:20", "140s" or "140"."""
    minutes, _, seconds = text.removesuffix("s").rpartition(":")
    return 60 * int(minutes or 0) + float(seconds)
