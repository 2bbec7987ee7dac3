"""The curvature of the driver's path, from the logged steering and speed."""

import math

import numpy as np

from cloning.recordings.recording import ControlSource, Recording

_PATH_SAMPLE_COUNT = 24
_FINAL_STEERING_WINDOW_S = 1.5
_CURVATURE_WINDOW_WHEELBASES = 3.5  # averages out key presses and preserves curves
_FALLBACK_KERNEL = np.array([1, 2, 3, 2, 1]) / 9


def compute_path_steering(recording: Recording, lookahead_m: float | np.ndarray) -> np.ndarray:
    """Return the constant steering that reaches the driver's position `lookahead_m` ahead, which may vary by row.

    That is a mean of the driver's curvature, weighted toward the near end, so it smooths keyboard steering.
    Without a speed and a known vehicle there is no distance, and neighboring rows are averaged instead.
    """
    distances_m = recording.compute_row_distances()
    is_takeover = recording.get_control_mask(ControlSource.TAKEOVER)
    final_row_count = math.ceil(_FINAL_STEERING_WINDOW_S / recording.row_interval_s)
    path_steering = np.empty(len(recording))
    for segment in recording.segments:
        rows = slice(segment.start, segment.stop)
        steering = recording.steering[rows]
        if not (recording.has_speed(segment) and recording.rig):
            path_steering[rows] = np.convolve(np.pad(steering, 2, "edge"), _FALLBACK_KERNEL, "valid")
            continue
        row_lookahead_m = np.broadcast_to(lookahead_m, len(recording))[rows]
        steps_m = distances_m[rows] + 1e-6
        steps_m[-1] = row_lookahead_m.max()  # extrapolates the final steering past the end
        if is_takeover[segment[-1]]:  # a takeover ends with the controls released, whatever the curvature
            steering = np.append(steering[:-1], steering[-final_row_count:].mean())
        arc_lengths_m = np.concatenate([[0], np.cumsum(steps_m)])
        headings_rad = np.concatenate([[0], np.cumsum(recording.vehicle.steering_to_curvature(steering) * steps_m)])
        sample_offsets_m = np.linspace(0, row_lookahead_m, _PATH_SAMPLE_COUNT + 1, axis=1)
        sample_headings_rad = np.interp(arc_lengths_m[:-1, None] + sample_offsets_m, arc_lengths_m, headings_rad)
        lateral_offsets_m = np.trapezoid(sample_headings_rad - headings_rad[:-1, None], sample_offsets_m)
        path_steering[rows] = recording.vehicle.curvature_to_steering(2 * lateral_offsets_m / row_lookahead_m**2)
    return path_steering


def compute_curvature(recording: Recording) -> np.ndarray:
    """Return the road's curvature just ahead of each row, in 1/m, as estimated from the driver's steering."""
    vehicle = recording.vehicle
    steering = compute_path_steering(recording, _CURVATURE_WINDOW_WHEELBASES * vehicle.wheelbase_m)
    return np.asarray(vehicle.steering_to_curvature(steering))
