"""The simulation loop of closed-loop replay: render a view, query the pilot, and integrate the vehicle's pose."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cloning.driving.moment import Moment, MomentCallback
from cloning.driving.pilot import Pilot, get_rows_read, is_frame_independent
from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.evaluation.actuator import SteeringActuator
from cloning.evaluation.reference_path import compute_smoothed_path_offsets
from cloning.evaluation.replay_metrics import ReplayTrace
from cloning.evaluation.reprojection import FrameReprojector
from cloning.recordings.recording import Recording


@dataclass(frozen=True)
class ReplayOptions:
    """The settings of one closed-loop replay."""

    segments: Sequence[range] | None = None  # None for all; those without a speed are excluded
    strict: bool = False  # count deviations from the human's swerves as interventions too
    thread_count: int = 1
    delay_ms: float = 0  # between a frame and the effect of its command


class _RelativeVehicle:
    """The pose of the simulated rear axle, relative to that of the recorded vehicle."""

    def __init__(self, vehicle: Vehicle, initial_steering: float, delay_s: float) -> None:
        self.offset_m = 0.0
        self.heading_rad = 0.0
        self._vehicle = vehicle
        self._delay_s = delay_s
        self._actuator = SteeringActuator(vehicle, initial_steering, delay_s)
        self._human_actuator = SteeringActuator(vehicle, initial_steering)

    def advance_pose(self, steering: float, human_steering: float, duration_s: float, distance_m: float) -> None:
        """Integrate the difference between the two curvatures over one row, by the midpoint rule."""
        curvature = self._vehicle.steering_to_curvature(self._actuator.apply_command(steering, duration_s))
        human_curvature = self._vehicle.steering_to_curvature(
            self._human_actuator.apply_command(human_steering, duration_s)
        )
        heading_change_rad = float(curvature - human_curvature) * distance_m
        self.offset_m += math.sin(self.heading_rad + heading_change_rad / 2) * distance_m
        self.heading_rad += heading_change_rad

    def reset_pose(self) -> None:
        """Return to the recorded pose and wheel angle, and discard the pending commands."""
        self.offset_m = 0.0
        self.heading_rad = 0.0
        self._actuator = SteeringActuator(self._vehicle, self._human_actuator.steering, self._delay_s)


class ReplayRollout:
    """One pilot's replay of one recording. Disjoint chunks of rows may be driven concurrently."""

    def __init__(self, recording: Recording, options: ReplayOptions, callback: MomentCallback | None = None) -> None:
        assert recording.rig and recording.ground_mph is not None
        self._recording = recording
        self._rig = recording.rig
        self._speeds_mph = recording.ground_mph
        self._options = options
        self._callback = callback
        self._row_distances_m = recording.compute_row_distances()
        self._row_durations_s = recording.compute_row_durations()
        self._positions_m = np.cumsum(self._row_distances_m) - self._row_distances_m
        self._offsets_m = np.zeros(len(recording))
        self._steering_changes = np.zeros(len(recording))
        self._is_intervention = np.zeros(len(recording), bool)

    def drive_chunk(
        self, pilot: Pilot, rows: range, shared_reprojectors: Mapping[int, FrameReprojector] | None = None
    ) -> None:
        """Drive `rows`, resetting the pose and the pilot at each intervention.

        `shared_reprojectors` maps rows to reprojectors whose decoded images other rollouts also use.
        """
        shared_reprojectors = shared_reprojectors or {}
        max_offset_m = self._recording.vehicle.axle_width_m
        vehicle = self._create_vehicle(rows)
        previous_steering = None
        pilot.reset()
        for row, reference_offset_m in zip(rows, self._compute_reference_offsets(rows).tolist(), strict=True):
            frame = self._render_frame(pilot, vehicle, row, shared_reprojectors.get(row))
            steering = self._advance_row(pilot, vehicle, row, frame)
            if previous_steering is not None:
                self._steering_changes[row] = abs(steering - previous_steering)
            previous_steering = steering

            deviation_m = min(abs(vehicle.offset_m), abs(vehicle.offset_m - reference_offset_m))
            self._offsets_m[row] = vehicle.offset_m
            self._is_intervention[row] = deviation_m > max_offset_m
            if self._callback:
                self._callback(self._create_moment(row, frame, steering))
            if self._is_intervention[row]:
                vehicle.reset_pose()
                pilot.reset()

    def drive_to_offset(self, pilot: Pilot, rows: range, target_offset_m: float) -> bool:
        """Return whether the pilot reaches `target_offset_m` before it deviates a car's width to the other side."""
        vehicle = self._create_vehicle(rows)
        pilot.reset()
        for row in rows:
            self._advance_row(pilot, vehicle, row, self._render_frame(pilot, vehicle, row))
            progress = vehicle.offset_m / target_offset_m
            if progress >= 1:
                return True
            if progress <= 0 and abs(vehicle.offset_m) > self._recording.vehicle.axle_width_m:
                return False
        return False

    def get_trace(self, rows: np.ndarray) -> ReplayTrace:
        """Return the values that `drive_chunk` stored for `rows`."""
        return ReplayTrace(
            durations_s=np.where(self._recording.get_moving_mask(), self._row_durations_s, 0)[rows],
            distances_m=self._row_distances_m[rows],
            offsets_m=self._offsets_m[rows],
            is_intervention=self._is_intervention[rows],
            steering_changes=self._steering_changes[rows],
        )

    def _create_vehicle(self, rows: range) -> _RelativeVehicle:
        initial_steering = float(self._recording.steering[rows.start])
        return _RelativeVehicle(self._recording.vehicle, initial_steering, self._options.delay_ms / 1000)

    def _compute_reference_offsets(self, rows: range) -> np.ndarray:
        """Return the offsets of a second path that the pilot may follow in place of the human's."""
        vehicle = self._recording.vehicle
        if self._options.strict or not vehicle.profile.uses_smoothed_reference_path:
            return np.zeros(len(rows))
        scale = vehicle.relative_size
        curvature = vehicle.steering_to_curvature(self._recording.steering[rows])
        return scale * compute_smoothed_path_offsets(curvature * scale, self._row_distances_m[rows] / scale)

    def _render_frame(
        self, pilot: Pilot, vehicle: _RelativeVehicle, row: int, reprojector: FrameReprojector | None = None
    ) -> np.ndarray:
        """Render the view from `vehicle`. Without a callback, only the pixels that `pilot` reads are rendered."""
        if not self._callback and is_frame_independent(pilot):
            return np.empty(0)
        pixel_rows = None if self._callback else get_rows_read(pilot)
        camera_offset_m = vehicle.offset_m + self._rig.ahead_of_axle_m * math.sin(vehicle.heading_rad)
        reprojector = reprojector or FrameReprojector(self._recording, self._rig, row)
        return reprojector.render_view(camera_offset_m, vehicle.heading_rad, pixel_rows=pixel_rows)

    def _advance_row(self, pilot: Pilot, vehicle: _RelativeVehicle, row: int, frame: np.ndarray) -> float:
        """Apply the pilot's steering for `frame` to `vehicle`, and return it, clipped to -1..1."""
        steering = float(pilot.steer(frame, float(self._speeds_mph[row])))
        if not math.isfinite(steering):
            raise CloningError(f"the model's steering is not a number at row {self._recording.row_numbers[row]}")
        steering = max(-1.0, min(1.0, steering))
        human_steering = float(self._recording.steering[row])
        vehicle.advance_pose(steering, human_steering, self._row_durations_s[row], self._row_distances_m[row])
        return steering

    def _create_moment(self, row: int, frame: np.ndarray, steering: float) -> Moment:
        return Moment(
            frame,
            time_s=float(self._recording.elapsed_s[row]),
            speed_mph=self._recording.get_logged_speed(row),
            steering=steering,
            human_steering=float(self._recording.steering[row]),
            distance_m=float(self._positions_m[row]),
            offset_m=float(self._offsets_m[row]),
            failed=bool(self._is_intervention[row]),
            row=int(self._recording.row_numbers[row]),
        )
