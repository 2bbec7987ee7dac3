"""Reads any supported source into a `Recording`. Every command uses this reader."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloning.arguments import LoggedSteering, SpeedUnit, TimeUnit, validate_arguments
from cloning.driving.camera import CAMERAS, UNITY_RIG
from cloning.driving.vehicle import UNITY, UNITY_AUTONOMOUS, Vehicle
from cloning.errors import CloningError
from cloning.recordings.analysis.vehicle_estimation import estimate_vehicle, verify_unity_camera
from cloning.recordings.camera import CameraSetup
from cloning.recordings.filenames import get_base_name, is_drive_script_frame, parse_timestamp
from cloning.recordings.formatting import join_truncated
from cloning.recordings.parsers.driving_log import create_speed_unit_error, read_driving_log
from cloning.recordings.parsers.labeled_images import read_labeled_images
from cloning.recordings.parsers.log import ParsedLog
from cloning.recordings.parsers.steering_units import normalize_steering
from cloning.recordings.parsers.tub import MANIFEST_NAMES, read_tub
from cloning.recordings.parsers.units import AmbiguousLogError, UnitOptions
from cloning.recordings.recording import DEFAULT_ROW_INTERVAL_S, Recording
from cloning.recordings.row_resolution import ResolvedRow, find_unlisted_images, resolve_rows
from cloning.recordings.saved_drives import build_control_source, drop_model_rows
from cloning.recordings.sources import find_logs, resolve_source
from cloning.recordings.timeline import (
    collect_timestamps,
    normalize_timestamps,
    restore_time_order,
    split_into_segments,
)
from cloning.recordings.trims import create_trim_mask, find_trims
from cloning.skipped import SkippedInput, count_skipped, format_skipped, report_skipped

logger = logging.getLogger(__name__)

RecordingLike = str | Path | Recording


class RawRecording(NamedTuple):
    """A recording as its logs list it, before trims are applied and the vehicle is estimated."""

    recording: Recording
    rows: list[ResolvedRow]


@validate_arguments
def read_recording(
    source: str | Path,
    *,
    steering_scale: LoggedSteering | None = None,
    steering_centre: LoggedSteering | None = None,
    speed_unit: SpeedUnit | None = None,
    time_unit: TimeUnit | None = None,
    camera: CameraSetup | None = None,
) -> Recording:
    """Read a directory, a log, an archive or a name under data/. All logs in `source` are joined into one recording.

    `steering_scale` is the logged value at full right lock, and `steering_centre` is the value for straight ahead.
    `speed_unit` and `time_unit` apply to columns whose unit cannot be inferred from the log.
    A vehicle other than Unity's is estimated from the frames, and the fields of `camera` override the estimate.
    """
    raw = read_raw_recording(source, UnitOptions(steering_scale, steering_centre, speed_unit, time_unit))
    recording = _resolve_vehicle(_apply_trims(raw), camera)
    if recording.measured_mph is None and raw.recording.speed_mph is not None:
        problem = "no speed, so those rows can be trained on but not replayed"
        _warn_missing_values(raw.rows, raw.recording.speed_mph, problem)
    return recording


def ensure_recording(source: RecordingLike) -> Recording:
    """Return `source` if it is a Recording, and otherwise read it with the default options."""
    return source if isinstance(source, Recording) else read_recording(source)


def read_raw_recording(source: str | Path, units: UnitOptions) -> RawRecording:
    """Parse the logs in `source`, resolve their images, and report the skipped input."""
    if units.steering_scale == (units.steering_center or 0):
        raise CloningError(
            f"`steering_scale` is the logged value at full lock, so it cannot be {units.steering_scale:g}"
        )
    sources = find_logs(resolve_source(source))
    logs, skipped_logs = _parse_logs(sources.logs, units)
    drop_model_rows(logs)
    for log in logs:
        normalize_steering(log, units.steering_scale, units.steering_center)
    rows = resolve_rows(logs)
    skipped = [entry for log in logs for entry in sorted(log.skipped, key=lambda entry: entry.line or 0)]
    if not rows or count_skipped(skipped, "row") > len(rows):
        raise CloningError(_describe_unusable_source(source, len(rows), skipped, logs[0].image_directory))
    _confirm_speed_unit(logs, rows[0].shape)
    skipped += find_unlisted_images(sources.image_names, rows, skipped)
    skipped += sources.skipped + skipped_logs
    report_skipped(source, skipped)

    rows = restore_time_order(rows)
    return RawRecording(_build_recording(str(source), rows, tuple(sources.logs), tuple(skipped)), rows)


def _parse_logs(
    archive_by_path: Mapping[Path, Path | None], units: UnitOptions
) -> tuple[list[ParsedLog], list[SkippedInput]]:
    """Parse each log. Skip an unreadable one, which may be an unrelated table, unless all are unreadable."""
    logs = []
    errors = {}
    for index, (path, archive) in enumerate(archive_by_path.items()):
        try:
            logs += [replace(log, archive=archive, source_index=index) for log in _parse_log(path, units)]
        except AmbiguousLogError:
            raise
        except CloningError as error:
            errors[path] = error
        except OSError as error:
            errors[path] = CloningError(f"{error.filename or path} cannot be read ({error.strerror})")
    if not logs:
        raise next(iter(errors.values()))
    return logs, [SkippedInput.from_error(path, error, "log") for path, error in errors.items()]


def _parse_log(path: Path, units: UnitOptions) -> list[ParsedLog]:
    """Dispatch on the format of `path`. A tub yields one log per catalog."""
    if path.name in MANIFEST_NAMES:
        return read_tub(path)
    if path.is_dir():
        return [read_labeled_images(path)]
    return [read_driving_log(path, units)]


def _confirm_speed_unit(logs: Sequence[ParsedLog], frame_shape: tuple[int, int]) -> None:
    """Raise if mph was inferred from the simulator's columns, which other programs copy, with another frame size."""
    for log in logs:
        if log.is_speed_unit_unconfirmed:
            if frame_shape != UNITY_RIG.frame_shape:
                raise create_speed_unit_error(log.path)
            logger.info("%s: the speed is read in mph, because the columns and frame size are Unity's", log.path)


def _describe_unusable_source(
    source: str | Path, usable_count: int, skipped: Sequence[SkippedInput], image_directory: str
) -> str:
    """Return an error message with the most frequent reason in `skipped`."""
    if not skipped:
        return f"{source} has no rows"
    skipped_rows = [entry for entry in skipped if entry.kind == "row"] or skipped
    cause = format_skipped(skipped_rows)[0]
    location = "" if image_directory == "." else f"in a directory called {image_directory} "
    fix = f"; put the images {location}beside the log" if "is missing" in cause else ""
    return f"{source}: only {usable_count:,} of {usable_count + len(skipped_rows):,} rows are usable. {cause}{fix}"


def _build_recording(
    source: str, rows: Sequence[ResolvedRow], log_paths: tuple[Path, ...], skipped: tuple[SkippedInput, ...]
) -> Recording:
    timestamps_s = collect_timestamps(rows)
    time_s = normalize_timestamps(timestamps_s)
    if time_s is not None:
        problem = f"no times, so a rate of {1 / DEFAULT_ROW_INTERVAL_S:g} rows per second is assumed for them"
        _warn_missing_values(rows, timestamps_s, problem)
    log_rows = [row.log_row for row in rows]
    path_columns = zip(*(row.paths for row in rows), strict=True)
    return Recording(
        source=source,
        images={camera: paths for camera, paths in zip(CAMERAS, path_columns, strict=True) if any(paths)},
        steering=np.array([log_row.steering for log_row in log_rows], float),
        speed_mph=_build_optional_column([log_row.speed_mph for log_row in log_rows]),
        time_s=time_s,
        segments=split_into_segments(rows, timestamps_s),
        frame_shape=rows[0].shape,
        vehicle=_infer_vehicle(rows),
        skipped=skipped,
        logs=log_paths,
        throttle=_build_optional_column([log_row.throttle for log_row in log_rows]),
        control_source=build_control_source(log_rows),
        log_indices=np.array([row.log.source_index for row in rows]),
    )


def _build_optional_column(values: list[float | None]) -> np.ndarray | None:
    """Return `values` with NaN for None, or None if every value is missing."""
    column = np.array(values, float)
    return None if np.isnan(column).all() else column


def _warn_missing_values(rows: Sequence[ResolvedRow], column: np.ndarray, problem: str) -> None:
    """Log `problem`, with the names of the affected logs, if `column` contains NaN."""
    missing_indices = np.flatnonzero(np.isnan(column)).tolist()
    if missing_indices:
        log_names = list(dict.fromkeys(str(rows[index].log.path) for index in missing_indices))
        logger.warning("%s rows of %s have %s", f"{len(missing_indices):,}", join_truncated(log_names), problem)


def _infer_vehicle(rows: Sequence[ResolvedRow]) -> Vehicle:
    """Return Unity's vehicle for its frame size with a speed column or timestamped names, else an unknown vehicle."""
    if rows[0].shape == UNITY_RIG.frame_shape:
        for row in rows:
            if row.log_row.speed_mph is not None or parse_timestamp(get_base_name(row.paths[0])) is not None:
                return UNITY_AUTONOMOUS if is_drive_script_frame(row.paths[0]) else UNITY
    return Vehicle()


def _apply_trims(raw: RawRecording) -> Recording:
    """Return the recording without the rows that stored trims remove."""
    source = raw.recording.source
    trims = find_trims(raw.rows).values()
    report_skipped(source, [entry for trim in trims for entry in trim.skipped])
    is_trimmed = create_trim_mask(trims, len(raw.rows))
    if is_trimmed.all():
        raise CloningError(f"every row of {source} is trimmed; `cloning trim --undo` restores rows")
    trimmed_row_count = int(is_trimmed.sum())
    if not trimmed_row_count:
        return raw.recording
    logger.info("%s: %s rows are trimmed, and excluded", source, f"{trimmed_row_count:,}")
    return replace(raw.recording.drop_rows(is_trimmed), trimmed_row_count=trimmed_row_count)


def _resolve_vehicle(recording: Recording, camera: CameraSetup | None) -> Recording:
    """Verify Unity's vehicle or estimate another. Raise if `camera` is set and the geometry remains unknown."""
    if camera is None:
        return verify_unity_camera(recording) if recording.rig else estimate_vehicle(recording, CameraSetup())
    fallback_vehicle = camera.build_fallback_vehicle(recording.frame_shape)
    recording = estimate_vehicle(replace(recording, vehicle=fallback_vehicle), camera)
    if not recording.rig:
        assert recording.measurement
        raise CloningError(
            f"the car in {recording.source} cannot be measured, because {recording.measurement.failure_reason}; "
            "give both `field_of_view_deg` and `height_m`, or no camera options"
        )
    return recording
