"""Open-loop steering errors, frame by frame. They predict driving poorly; closed-loop replay measures that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cloning.driving.moment import Moment, MomentCallback
from cloning.driving.pilot import Pilot, is_frame_independent
from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.recordings.recording import Recording

STEERING_BINS = ("hard left", "left", "straight", "right", "hard right")
_BIN_EDGES = (-0.25, -0.05, 0.05, 0.25)


@dataclass(frozen=True)
class OfflineScore:
    """Errors against the human's steering, where 1 is full lock."""

    mse: float
    mae: float
    mae_by_bin: dict[str, float | None]  # binned by the human's steering; None for an empty bin
    balanced_mae: float  # the unweighted mean over the bins, so that straight driving does not dominate

    def to_dict(self) -> dict[str, Any]:
        return {
            "mse": self.mse,
            "mae": self.mae,
            "mae_by_bin": dict(self.mae_by_bin),
            "balanced_mae": self.balanced_mae,
        }


def score_offline(
    pilot: Pilot, recording: Recording, segments: Sequence[range] | None = None, callback: MomentCallback | None = None
) -> OfflineScore:
    """Score `pilot` on the recorded center frames of `segments` (default: all)."""
    segments = segments or recording.segments
    errors = compute_steering_errors(pilot, recording, segments, callback)
    return score_steering_errors(errors, recording.steering[np.concatenate(segments)])


def score_steering_errors(errors: np.ndarray, human_steering: np.ndarray) -> OfflineScore:
    """Aggregate the absolute `errors`, overall and by the bin of `human_steering`."""
    bin_indices = np.digitize(human_steering, _BIN_EDGES)
    mae_by_bin = {
        name: float(errors[bin_indices == index].mean()) if index in bin_indices else None
        for index, name in enumerate(STEERING_BINS)
    }
    balanced_mae = np.mean([mae for mae in mae_by_bin.values() if mae is not None])
    return OfflineScore(float(np.mean(errors**2)), float(errors.mean()), mae_by_bin, float(balanced_mae))


def compute_steering_errors(
    pilot: Pilot, recording: Recording, segments: Sequence[range], callback: MomentCallback | None = None
) -> np.ndarray:
    """Return the absolute difference from the human's steering at each row of `segments`."""
    human_steering = recording.steering[np.concatenate(segments)]
    if is_frame_independent(pilot) and not callback:
        errors = np.abs(human_steering)
    else:
        errors = np.abs(_predict_steering(pilot, recording, segments, callback) - human_steering)
    if not np.isfinite(errors).all():
        raise CloningError("the model's steering is not a number")
    return errors


def compute_balanced_weights(steering: np.ndarray) -> np.ndarray:
    """Return each row's weight in `balanced_mae`. The weights sum to 1."""
    bin_indices = np.digitize(steering, _BIN_EDGES)
    bin_counts = np.bincount(bin_indices)
    return 1 / (bin_counts[bin_indices] * np.count_nonzero(bin_counts))


def _predict_steering(
    pilot: Pilot, recording: Recording, segments: Sequence[range], callback: MomentCallback | None
) -> np.ndarray:
    """Return the steering of `pilot` at each row of `segments`, clipped to -1..1."""
    times_s = np.cumsum(recording.compute_row_durations())
    predictions = []
    for segment in segments:
        pilot.reset()
        for row in segment:
            frame = read_rgb(recording.images["center"][row])
            speed_mph = recording.get_logged_speed(row)
            steering = pilot.steer(frame, speed_mph or 0.0)
            predictions.append(steering)
            if callback:
                callback(Moment(frame, times_s[row], speed_mph, steering, recording.steering[row]))
    return np.clip(predictions, -1, 1)
