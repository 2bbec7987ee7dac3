"""Projects the path of a constant steering command into the camera image, for the dashboard, reports and videos."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cloning.driving.vehicle import Vehicle

MIN_DISTANCE_M = 1.0  # ahead of the Unity car's camera; closer ground is below the frame
MAX_TURN_RAD = 1.4  # beyond this angle, a tight arc turns back toward the camera


def compute_path_edges(
    steering: float, vehicle: "Vehicle", length_m: float = 14.0, point_count: int = 24
) -> tuple[np.ndarray, np.ndarray]:
    """Return the left and right edges of the strip that the rear axle sweeps at constant `steering`.

    Each edge has pixel coordinates (`point_count` x 2, column then row), from near to far. `length_m` is measured from
    the camera of a full-size car. Callers clip at `rig.hood_row`, since the hood hides the rows below it.
    """
    rig = vehicle.rig
    assert rig
    min_distance_m = MIN_DISTANCE_M * vehicle.relative_size / vehicle.profile.path_start_divisor
    curvature = float(vehicle.steering_to_curvature(min(max(steering, -1.0), 1.0)))
    end_m = min(rig.ahead_of_axle_m + length_m * vehicle.relative_size, MAX_TURN_RAD / max(abs(curvature), 1e-9))
    along_m = np.geomspace(rig.ahead_of_axle_m + min_distance_m, end_m, point_count)
    turn_rad = curvature * along_m
    chord_m = along_m * np.sinc(turn_rad / (2 * np.pi))  # exact, and finite for a straight path
    right_m = chord_m * np.sin(turn_rad / 2)
    ahead_m = chord_m * np.cos(turn_rad / 2) - rig.ahead_of_axle_m

    def project_edge(offset_m: float) -> np.ndarray:
        edge_ahead_m = np.maximum(ahead_m - offset_m * np.sin(turn_rad), min_distance_m / 4)
        return rig.project_ground_points(right_m + offset_m * np.cos(turn_rad), edge_ahead_m)

    return project_edge(-vehicle.axle_width_m / 2), project_edge(vehicle.axle_width_m / 2)


def compute_path_outline(steering: float, vehicle: "Vehicle") -> np.ndarray:
    """Return the swept strip as a polygon: the left edge from near to far, then the right edge from far to near."""
    left, right = compute_path_edges(steering, vehicle)
    return np.concatenate([left, right[::-1]])
