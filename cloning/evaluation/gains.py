"""Measures the corrective steering of a pilot that is displaced or rotated from the recorded path."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cloning.driving.camera import CAMERAS, CameraRig
from cloning.driving.pilot import MirroredPilot, Pilot, get_rows_read, is_frame_independent
from cloning.evaluation.reprojection import FrameReprojector
from cloning.recordings.recording import Recording

GAIN_SAMPLE_COUNT = 200
_HEADING_OFFSET_RAD = 0.05
_MIN_GAIN_FOR_RATIO = 0.01  # a ratio to a smaller gain is noise


@dataclass(frozen=True)
class SteeringGains:
    """Steering toward the path for each unit of displacement, so positive gains are stabilizing."""

    gain_per_meter: float  # on the center frame, warped to the side cameras' positions
    gain_per_radian: float
    real_gain_per_meter: float | None  # on the side cameras' frames
    real_to_warped_ratio: float | None  # far below 1, the pilot responds to warp artifacts and replay overestimates it
    steering_bias: float  # the sum of the steering on a frame and on its mirror image; positive is to the right

    def to_dict(self) -> dict[str, Any]:
        return {
            "gain_per_metre": self.gain_per_meter,
            "gain_per_radian": self.gain_per_radian,
            "gain_per_metre_real": self.real_gain_per_meter,
            "real_to_warped": self.real_to_warped_ratio,
            "pull": self.steering_bias,
        }


def measure_gains(pilot: Pilot, recording: Recording, rig: CameraRig) -> SteeringGains:
    """Return the mean gains over evenly spaced rows, by central differences."""
    if is_frame_independent(pilot):
        return SteeringGains(0.0, 0.0, 0.0, None, 0.0)

    mirrored_pilot = MirroredPilot(pilot, recording.vehicle.steering_bias)
    baseline_m = rig.right_m - rig.left_m
    warped_gains = []
    heading_gains = []
    real_gains = []
    biases = []
    for row in _sample_moving_rows(recording):
        reprojector = FrameReprojector(recording, rig, row)
        predict = partial(_predict_steering, reprojector, recording.get_logged_speed(row) or 0.0)
        warped_gains.append((predict(pilot, rig.left_m) - predict(pilot, rig.right_m)) / baseline_m)
        heading_response = predict(pilot, 0, -_HEADING_OFFSET_RAD) - predict(pilot, 0, _HEADING_OFFSET_RAD)
        heading_gains.append(heading_response / (2 * _HEADING_OFFSET_RAD))
        biases.append(predict(pilot) - predict(mirrored_pilot))
        if len(reprojector.cameras) == len(CAMERAS):
            real_response = predict(pilot, rig.left_m, camera="left") - predict(pilot, rig.right_m, camera="right")
            real_gains.append(real_response / baseline_m)

    warped_gain = float(np.mean(warped_gains))
    real_gain = float(np.mean(real_gains)) if real_gains else None
    ratio = real_gain / warped_gain if real_gain is not None and abs(warped_gain) > _MIN_GAIN_FOR_RATIO else None
    return SteeringGains(warped_gain, float(np.mean(heading_gains)), real_gain, ratio, float(np.mean(biases)))


def _sample_moving_rows(recording: Recording) -> np.ndarray:
    """Return evenly spaced indices of the moving rows, or of all rows if the car never moves."""
    rows = np.flatnonzero(recording.get_moving_mask())
    if not len(rows):
        rows = np.arange(len(recording))
    return np.unique(rows[np.linspace(0, len(rows) - 1, GAIN_SAMPLE_COUNT).astype(int)])


def _predict_steering(
    reprojector: FrameReprojector,
    speed_mph: float,
    pilot: Pilot,
    offset_m: float = 0,
    heading_rad: float = 0,
    camera: str = "center",
) -> float:
    """Return the steering of `pilot` for a single view, with no state from previous frames."""
    pilot.reset()
    return pilot.steer(reprojector.render_view(offset_m, heading_rad, camera, get_rows_read(pilot)), speed_mph)
