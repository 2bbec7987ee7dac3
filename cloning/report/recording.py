"""The recording report: the summary, the anomalies, the calibration, and the training samples."""

from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from cloning.augment.pipeline import CustomTransform
from cloning.driving.camera import CameraRig
from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.recordings.analysis.vehicle_estimation import describe_upside_down
from cloning.recordings.measurement import Measurement, describe_measurement
from cloning.recordings.recording import Recording
from cloning.recordings.summary import SuspectRows, format_headline_metrics, summarise
from cloning.report import style
from cloning.report.page import Page
from cloning.report.steering_overlay import draw_steering
from cloning.report.steering_samples import add_augmentation_section, add_sampling_section
from cloning.report.timeline import add_timeline_chart
from cloning.skipped import format_skipped
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.input_transform import InputTransform
from cloning.steering.recipe import Recipe

_FRAMES_PER_ANOMALY = 6
_MAX_EXPANDED_ANOMALIES = 6
_MAX_SHOWN_ANOMALIES = 100
_CALIBRATION_FRAME_COUNT = 4
_CALIBRATION_WIDTH_PX = 480
_CALIBRATION_LINE_POINT_COUNT = 60
_STRAIGHT_WINDOW_ROWS = 9


def build_recording_page(recording: Recording, recipe: Recipe) -> Page:
    """Build the report of `inspect`."""
    recipe = resolve_auto_fields(recipe, [recording])
    input_transform = InputTransform.from_recipe(recipe, recording)
    page = Page("Driving data", recording.source)
    add_recording_section(page, recording, recipe, input_transform)
    if recording.measurement:
        _add_calibration_section(page, recording, recording.measurement)
    add_augmentation_section(page, recording, recipe, input_transform)
    return page


def add_recording_section(
    page: Page,
    recording: Recording,
    recipe: Recipe,
    input_transform: InputTransform,
    custom_transforms: Sequence[CustomTransform] = (),
) -> None:
    """Add the summary, the timeline and the anomalies of `recording`, and the samples that `recipe` draws from it."""
    summary = summarise(recording, recipe.drop_suspect, recipe.drop_parked)
    page.add_note(summary.verdict.text, summary.verdict.grade)
    page.add_metric_tiles(format_headline_metrics(summary))
    page.add_legend(
        "A row is one frame with its steering. Skipped rows could not be read. A row is usable unless it is parked, "
        "blank, static, model-steered or bad driving. A segment is driving with no pause."
    )
    for advice in summary.advice:
        page.add_note(advice.text, "warning")
    for message in format_skipped(recording.skipped):  # identical to the logged warning, so `add_warnings` omits that
        page.add_note(f"{recording.source}: skipped {message}", "warning")

    page.add_heading("Steering and speed over time" if recording.speed_mph is not None else "Steering over time")
    add_timeline_chart(page, recording, summary.suspect)
    if summary.suspect:
        _add_anomaly_section(page, recording, summary.suspect)
    if summary.usable_rows and not describe_upside_down(recording):
        add_sampling_section(page, recording, recipe, input_transform, custom_transforms)


def _add_anomaly_section(page: Page, recording: Recording, anomalies: Sequence[SuspectRows]) -> None:
    page.add_heading("Suspect rows")
    page.add_paragraph(
        "Each strip runs from the first row of a range to its last. The blue bar is the logged steering."
    )
    for anomaly in anomalies[:_MAX_EXPANDED_ANOMALIES]:
        _add_anomaly_strip(page, recording, anomaly)
    collapsed_anomalies = anomalies[_MAX_EXPANDED_ANOMALIES:_MAX_SHOWN_ANOMALIES]
    if not collapsed_anomalies:
        return
    is_complete = len(anomalies) <= _MAX_SHOWN_ANOMALIES
    with page.add_collapsible(f"The {'other' if is_complete else 'next'} {len(collapsed_anomalies)}"):
        for anomaly in collapsed_anomalies:
            _add_anomaly_strip(page, recording, anomaly)


def _add_anomaly_strip(page: Page, recording: Recording, anomaly: SuspectRows) -> None:
    """Add evenly spaced frames from the rows of `anomaly`."""
    first_row, last_row = np.searchsorted(recording.row_numbers, (anomaly.first_row, anomaly.last_row)).tolist()
    images = []
    for row in np.unique(np.linspace(first_row, last_row, _FRAMES_PER_ANOMALY).round().astype(int)).tolist():
        with suppress(CloningError):  # an undecodable image
            frame = read_rgb(recording.images["center"][row])
            steering_by_color = {style.HUMAN_COLOR: recording.steering[row]}
            image = draw_steering(frame, steering_by_color, recording.vehicle, has_paths=False)
            images.append((image, f"row {recording.row_numbers[row]}"))
    page.add_subheading(str(anomaly).capitalize())
    page.add_gallery(images, _FRAMES_PER_ANOMALY)


def _add_calibration_section(page: Page, recording: Recording, measurement: Measurement) -> None:
    page.add_heading("The camera and the steering, measured from the frames")
    for sentence in describe_measurement(measurement):
        page.add_paragraph(sentence)
    if not measurement.camera:
        return
    page.add_paragraph(
        "The orange lines are the horizon, and three lines that run straight ahead on the ground: under the camera, "
        "and two camera heights to each side. On a straight, the edges of the track should converge as they do."
    )
    rig = measurement.camera.build_rig(recording.frame_shape)
    scale = _CALIBRATION_WIDTH_PX / recording.frame_shape[1]
    guide_lines = _project_guide_lines(rig, scale)
    images = []
    for rows in np.array_split(np.arange(len(recording)), _CALIBRATION_FRAME_COUNT):
        row = _find_straightest_row(recording, rows)
        frame = cv2.resize(read_rgb(recording.images["center"][row]), None, fx=scale, fy=scale)
        if measurement.upside_down:
            frame = cv2.rotate(frame, cv2.ROTATE_180)
        cv2.polylines(frame, guide_lines, False, style.hex_to_rgb(style.MODEL_COLOR), 2, cv2.LINE_AA)
        images.append((frame, f"row {recording.row_numbers[row]}"))
    page.add_gallery(images)


def _project_guide_lines(rig: CameraRig, scale: float) -> list[np.ndarray]:
    """Return the horizon and three parallel ground lines, as polylines in a frame that is resized by `scale`."""
    azimuths_rad = np.linspace(-1.5, 1.5, _CALIBRATION_LINE_POINT_COUNT)
    distances = np.geomspace(0.2, 200, _CALIBRATION_LINE_POINT_COUNT)  # in camera heights
    lines = [np.column_stack([np.sin(azimuths_rad), np.zeros_like(azimuths_rad), np.cos(azimuths_rad)])]
    lines += [np.column_stack(np.broadcast_arrays(lateral_offset, 1, distances)) for lateral_offset in (-2, 0, 2)]
    polylines = []
    for directions in lines:
        points = (rig.project_directions(*directions.T) + 0.5) * scale
        is_near_frame = np.abs(points).max(axis=1) < 4 * _CALIBRATION_WIDTH_PX
        polylines.append(points[is_near_frame].round().astype(np.int32))
    return polylines


def _find_straightest_row(recording: Recording, rows: np.ndarray) -> int:
    """Return the row that ends the window of `rows` with the least steering."""
    window_sums = np.convolve(np.abs(recording.steering[rows]), np.ones(_STRAIGHT_WINDOW_ROWS), "full")
    margin = _STRAIGHT_WINDOW_ROWS - 1
    return int(rows[np.argmin(window_sums[margin:-margin]) + margin])
