"""Checks a recording for problems that make a model drive badly, and gives the fix for each."""

from dataclasses import dataclass

import numpy as np

from cloning.recordings.analysis.anomalies import detect_anomalies
from cloning.recordings.analysis.orientation import UPSIDE_DOWN_FIX
from cloning.recordings.analysis.steering_sign import describe_sign_conflict, find_inverted_rows, has_fixed_sign
from cloning.recordings.analysis.vehicle_estimation import describe_upside_down
from cloning.recordings.recording import ControlSource, Recording
from cloning.recordings.selection import (
    BLANK,
    CAMERA_FIX,
    STATIC,
    STRAIGHT_TOLERANCE,
    RowSelection,
    describe_constant_steering,
)
from cloning.recordings.sessions import describe_rows

MIN_RECOMMENDED_ROWS = 2000  # about two laps of the lake track
_MIN_REPORTED_FRACTION = 0.05  # of the rows, for advice on static frames and parking
_MIN_ONE_SIDED_FRACTION = 0.75
_MIN_FRAGMENT_COUNT = 10
_MAX_FRAGMENT_ROWS = 20


@dataclass(frozen=True)
class Advice:
    """One problem. `text` has the form "Title: cause and fix"."""

    topic: str
    text: str

    def to_dict(self) -> dict[str, str]:
        return {"topic": self.topic, "text": self.text}


def collect_advice(recording: Recording, selection: RowSelection) -> list[Advice]:
    """Check the camera and the log on every row of `recording`, and the driving on the usable rows of `selection`."""
    texts = {"upside_down": _describe_upside_down_camera(recording)}
    if not texts["upside_down"]:  # it would negate the turns in the frames, and leave the geometry unknown
        texts["mixed_signs"] = _describe_mixed_signs(selection.recording)
        texts["inverted"] = None if texts["mixed_signs"] else _describe_inverted_steering(recording)
    texts["blank_frames"] = _describe_blank_frames(selection)
    texts["static_frames"] = _describe_static_frames(selection)
    texts["out_of_step"] = describe_misalignment(recording)
    texts["suspect"] = _describe_anomalies(recording)
    usable = selection.recording.drop_rows(~selection.usable)
    if len(usable):
        texts["too_little_data"] = _describe_insufficient_data(usable)
        texts["keyboard"] = _describe_keyboard_steering(usable)
        texts["no_turns"] = _describe_missing_turns(usable)
        texts["one_sided"] = None if texts["no_turns"] else _describe_one_sided_turns(usable)
        texts["broken_up"] = _describe_fragmentation(usable)
        texts["unknown_camera"] = None if texts["upside_down"] else _describe_unknown_camera(recording)
    texts["parked"] = _describe_parked_rows(recording)
    return [Advice(topic, text) for topic, text in texts.items() if text]


def describe_misalignment(recording: Recording) -> str | None:
    """Return advice if the steering is uncorrelated with the frames or is offset in time, and otherwise None."""
    # The drive server writes each row together with its frame.
    if recording.get_control_mask(ControlSource.TAKEOVER, ControlSource.MODEL).all():
        return None
    report = detect_anomalies(recording)
    if report.is_uncorrelated:
        return (
            "Out of step: the steering does not match the turns in the frames. "
            "Check that each row has its own image, and that the right column is named steering."
        )
    if not report.steering_offset_s:
        return None
    offset_s = abs(report.steering_offset_s)
    offset_rows = round(offset_s / recording.row_interval_s)
    direction = "after" if report.steering_offset_s > 0 else "before"
    return (
        f"Out of step: the steering is logged {offset_rows:,} rows ({offset_s:.1f} s) {direction} the turn shows in "
        "the frames, and no car's lag explains that. Check that each row has its own image."
    )


def _describe_upside_down_camera(recording: Recording) -> str | None:
    cause = describe_upside_down(recording)
    return cause and f"Upside-down camera: going by the motion in the frames, {cause}. {UPSIDE_DOWN_FIX}"


def _describe_mixed_signs(recording: Recording) -> str | None:
    conflict = describe_sign_conflict([recording])
    return conflict and f"Opposite steering signs: {conflict}."


def _describe_inverted_steering(recording: Recording) -> str | None:
    is_inverted = find_inverted_rows(recording)
    if not is_inverted.any():
        return None
    if not has_fixed_sign(recording):
        fix = "If the car is built that way, all is well. If not, give `steering_scale=-1`."
    elif is_inverted.all():
        fix = "The simulator turns right, so training reverses the sign. To do that here, give `steering_scale=-1`."
    else:
        fix = "The simulator turns right, so training reverses the sign of those rows."
    return f"Inverted steering: where {describe_rows(recording, is_inverted)} is positive, the frames turn left. {fix}"


def _describe_blank_frames(selection: RowSelection) -> str | None:
    blank_count = selection.dropped_counts.get(BLANK, 0)
    if not blank_count:
        return None
    return (
        f"Blank frames: {blank_count:,} of {len(selection.recording):,} show only one color, a glow or noise, and are "
        f"not trained on. {CAMERA_FIX}"
    )


def _describe_static_frames(selection: RowSelection) -> str | None:
    static_count = selection.dropped_counts.get(STATIC, 0)
    if static_count < _MIN_REPORTED_FRACTION * len(selection.recording):
        return None
    return (
        f"Static frames: {static_count:,} of {len(selection.recording):,} do not change, and are not trained on. "
        "The car was parked or stuck, or the camera was frozen or covered."
    )


def _describe_anomalies(recording: Recording) -> str | None:
    report = detect_anomalies(recording)
    anomalous_count = sum(len(anomaly.rows) for anomaly in report.anomalies)
    if not anomalous_count:
        return None
    certain_count = int(report.get_certain_mask(len(recording)).sum())
    if certain_count == anomalous_count:
        excluded = "them"
    elif certain_count:
        excluded = f"the {certain_count:,} that are certain"
    else:
        excluded = "none of them"
    return (
        f"Bad driving: {anomalous_count:,} rows are suspect. Training leaves {excluded} out. "
        "To cut all of them from every command, use cloning trim with `drop='suspect'`."
    )


def _describe_insufficient_data(recording: Recording) -> str | None:
    if len(recording) >= MIN_RECOMMENDED_ROWS:
        return None
    return f"Too little data: {len(recording):,} usable rows. Record at least {MIN_RECOMMENDED_ROWS:,}, about two laps."


def _describe_keyboard_steering(recording: Recording) -> str | None:
    """Detect short bursts separated by exact zeros, or the steps of 0.05 that version 2 of the simulator uses."""
    steering = recording.steering
    nonzero_steering = steering[steering != 0]
    burst_count = np.count_nonzero((steering[:-1] == 0) & (steering[1:] != 0))
    if burst_count < 5 or len(nonzero_steering) > 0.7 * len(steering):
        return None
    quantized_fraction = np.mean(np.abs(nonzero_steering * 20 - np.round(nonzero_steering * 20)) < 1e-3)
    if len(nonzero_steering) / burst_count > 5 and quantized_fraction < 0.5:
        return None
    return (
        f"Keyboard steering: turns come as bursts, and {np.mean(steering == 0):.0%} of rows are exactly 0, "
        "even in bends. A mouse or a gamepad gives smoother labels."
    )


def _describe_missing_turns(recording: Recording) -> str | None:
    if recording.get_control_mask(ControlSource.TAKEOVER).any():  # a valid correction can hold one angle
        return None
    cause = describe_constant_steering(recording.steering)
    return cause and f"No turns: {cause}"


def _describe_one_sided_turns(recording: Recording) -> str | None:
    # Steering that only compensates for the vehicle's bias is not a turn.
    steering_bias = recording.vehicle.steering_bias
    left_count = np.count_nonzero(-recording.steering > max(-steering_bias, 0) + STRAIGHT_TOLERANCE)
    right_count = np.count_nonzero(recording.steering > max(steering_bias, 0) + STRAIGHT_TOLERANCE)
    if not left_count + right_count:
        return None
    majority_fraction = max(left_count, right_count) / (left_count + right_count)
    if majority_fraction < _MIN_ONE_SIDED_FRACTION:
        return None
    side = "left" if left_count > right_count else "right"
    return (
        f"One-sided turns: {majority_fraction:.0%} of the turning is to the {side}. Record a lap the other way round."
    )


def _describe_fragmentation(recording: Recording) -> str | None:
    segment_count = len(recording.segments)
    if segment_count < _MIN_FRAGMENT_COUNT or len(recording) / segment_count > _MAX_FRAGMENT_ROWS:
        return None
    return (
        f"Broken up: {segment_count:,} short stretches, as when a log has been filtered. "
        "Replay and validation need unbroken driving, so use the log as it was recorded."
    )


def _describe_unknown_camera(recording: Recording) -> str | None:
    if recording.rig:
        return None
    return (
        "Unknown camera: training will guess its geometry, and the recording cannot be replayed. "
        "Record more driving, with bends, or give `field_of_view_deg`, `height_m` and `pitch_deg`."
    )


def _describe_parked_rows(recording: Recording) -> str | None:
    parked_fraction = np.mean(~recording.get_moving_mask())
    if parked_fraction < _MIN_REPORTED_FRACTION:
        return None
    return (
        f"Parked car: it stands still or reverses in {parked_fraction:.0%} of rows. "
        "Record only while the car goes forward."
    )
