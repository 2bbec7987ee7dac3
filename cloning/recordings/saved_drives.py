"""Determines who steered each row of a drive that a drive script saved."""

from collections.abc import Sequence

import numpy as np

from cloning.driving.wire import HUMAN_DRIVER, MODEL_DRIVER
from cloning.recordings.filenames import is_drive_script_frame
from cloning.recordings.parsers.log import LogRow, ParsedLog
from cloning.recordings.recording import ControlSource


def drop_model_rows(logs: Sequence[ParsedLog]) -> None:
    """Remove the rows that a model steered, unless every row of `logs` belongs to a saved drive."""
    if all(_infer_driver(row) for log in logs for row in log.rows):
        return
    for log in logs:
        human_rows = []
        follows_model_row = False
        for row in log.rows:
            is_model_row = _infer_driver(row) == MODEL_DRIVER
            if is_model_row:
                log.skip_line(row.line, "a model steered, and not a person", "frame")
            else:
                human_rows.append(row._replace(starts_segment=True) if follows_model_row else row)
            follows_model_row = is_model_row
        log.rows = human_rows


def build_control_source(rows: Sequence[LogRow]) -> np.ndarray | None:
    """Return the ControlSource of each row, or None if all are MANUAL."""
    has_driver_column = any(row.driver for row in rows)
    source_by_driver = {
        "": ControlSource.MANUAL,
        HUMAN_DRIVER: ControlSource.TAKEOVER,
        MODEL_DRIVER: ControlSource.MODEL if has_driver_column else ControlSource.ASSUMED_MODEL,
    }
    column = np.array([source_by_driver[_infer_driver(row)] for row in rows], np.int8)
    return None if (column == ControlSource.MANUAL).all() else column


def _infer_driver(row: LogRow) -> str:
    """Return the driver of a saved drive's row, which defaults to the model. Return "" for a manual row."""
    if row.speed_mph is not None and is_drive_script_frame(row.images[0]):
        return row.driver or MODEL_DRIVER
    return MODEL_DRIVER if row.driver == MODEL_DRIVER else ""
