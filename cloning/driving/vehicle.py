"""The vehicle model. Steering is in -1..1 and, like every offset and heading, is positive to the right."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, overload

import numpy as np

from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.driving.profile import FULL_SIZE_PROFILE, MODEL_CAR_PROFILE, VehicleProfile
from cloning.driving.serialization import merge_with_defaults

METERS_PER_SECOND_PER_MPH = 0.44704

_MIN_STORED_DIMENSION = 1e-3
_MAX_STORED_VALUE = 1e5


@dataclass(frozen=True)
class Vehicle:
    """A kinematic bicycle model with cameras. The defaults are the Unity car's."""

    rig: CameraRig | None = None  # None if the camera geometry is unknown
    wheelbase_m: float = 2.87
    axle_width_m: float = 2.0
    full_lock_deg: float = 25.0  # negative if positive steering turns left
    steering_lag_s: float = 0.1  # the time constant with which the wheels follow a command
    top_speed_mph: float = 30.0
    engine_m_s2: float = 5.2  # at full throttle; this and `drag_per_s` are fitted to Unity recordings
    drag_per_s: float = 0.1
    autonomous_pitch_deg: float | None = None  # the camera pitch in autonomous mode, if it differs from the rig's
    steering_delay_s: float = 0.0  # the dead time before the wheels start to follow a command
    steering_bias: float = 0.0  # the steering at which the vehicle drives straight
    is_measured: bool = False  # whether these values were estimated from the recording's frames

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that model files and caches store."""
        return {
            "rig": self.rig.to_dict() if self.rig else None,
            "wheelbase_m": self.wheelbase_m,
            "axle_width_m": self.axle_width_m,
            "full_lock_deg": self.full_lock_deg,
            "steering_lag_s": self.steering_lag_s,
            "top_speed_mph": self.top_speed_mph,
            "engine_m_s2": self.engine_m_s2,
            "drag_per_s": self.drag_per_s,
            "autonomous_pitch_deg": self.autonomous_pitch_deg,
            "steering_delay_s": self.steering_delay_s,
            "trim": self.steering_bias,
            "measured": self.is_measured,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_dict`. A missing or null number takes its default.

        Malformed input raises a built-in error, such as `KeyError`, `TypeError` or `ValueError`.
        """
        rig = CameraRig.from_dict(stored["rig"]) if stored["rig"] else None
        numbers = {key: float(value) for key, value in stored.items() if key != "rig" and value is not None}
        values = merge_with_defaults(numbers, cls().to_dict())
        vehicle = cls(
            rig=rig,
            wheelbase_m=values["wheelbase_m"],
            axle_width_m=values["axle_width_m"],
            full_lock_deg=values["full_lock_deg"],
            steering_lag_s=values["steering_lag_s"],
            top_speed_mph=values["top_speed_mph"],
            engine_m_s2=values["engine_m_s2"],
            drag_per_s=values["drag_per_s"],
            autonomous_pitch_deg=values["autonomous_pitch_deg"],
            steering_delay_s=values["steering_delay_s"],
            steering_bias=values["trim"],
            is_measured=bool(stored.get("measured")),
        )
        camera = rig or UNITY_RIG
        if not all(abs(value) < _MAX_STORED_VALUE for value in (*numbers.values(), *camera.to_dict().values())):
            raise ValueError(f"expected every vehicle value to be finite and below {_MAX_STORED_VALUE:g}")
        min_dimension = min(
            vehicle.wheelbase_m, vehicle.axle_width_m, abs(vehicle.full_lock_deg), camera.height_m, camera.focal_px
        )
        if min_dimension <= _MIN_STORED_DIMENSION:
            raise ValueError(f"expected vehicle dimensions above {_MIN_STORED_DIMENSION:g}, got {min_dimension:g}")
        if vehicle.steering_lag_s < 0:
            raise ValueError(f"expected a non-negative steering_lag_s, got {vehicle.steering_lag_s:g}")
        return vehicle

    @property
    def relative_size(self) -> float:
        """The width as a fraction of the Unity car's. Lengths that were tuned for that car are multiplied by it."""
        return self.axle_width_m / Vehicle.axle_width_m

    @property
    def max_curvature(self) -> float:
        """The curvature at full lock, per meter, ignoring `steering_bias`."""
        return float(np.tan(abs(math.radians(self.full_lock_deg))) / self.wheelbase_m)

    @cached_property
    def profile(self) -> VehicleProfile:
        """The settings for this class of vehicle.

        A model car is recognized by its width or, if the scale is unknown, by a fisheye lens or by a turning radius
        that is small relative to the camera height.
        """
        if self.rig is None:
            return FULL_SIZE_PROFILE
        is_narrow = self.relative_size < 0.5
        has_fisheye_lens = self.rig.radial_distortion > 0.2
        has_small_turning_radius = self.max_curvature * self.rig.height_m > 0.3
        return MODEL_CAR_PROFILE if is_narrow or has_fisheye_lens or has_small_turning_radius else FULL_SIZE_PROFILE

    @property
    def simulator_scale(self) -> float:
        """The factor by which the built-in simulator, whose tracks are full size, scales lengths and speeds."""
        return 1 / self.relative_size if self.profile.is_enlarged_in_simulator else 1.0

    def scale_lengths(self, factor: float) -> Self:
        """Return a copy with every length and speed multiplied by `factor`.

        Its cameras see the same images in a world that is scaled by the same factor.
        """
        rig = self.rig
        if rig is not None:
            rig = replace(
                rig,
                height_m=rig.height_m * factor,
                left_m=rig.left_m * factor,
                right_m=rig.right_m * factor,
                ahead_of_axle_m=rig.ahead_of_axle_m * factor,
            )
        return replace(
            self,
            rig=rig,
            wheelbase_m=self.wheelbase_m * factor,
            axle_width_m=self.axle_width_m * factor,
            top_speed_mph=self.top_speed_mph * factor,
            engine_m_s2=self.engine_m_s2 * factor,
        )

    def with_autonomous_pitch(self) -> Self:
        """Return the vehicle with the camera pitch that it has while a model drives."""
        if self.rig is None or self.autonomous_pitch_deg is None:
            return self
        return replace(self, rig=replace(self.rig, pitch_deg=self.autonomous_pitch_deg))

    @overload
    def steering_to_curvature(self, steering: float) -> float: ...
    @overload
    def steering_to_curvature(self, steering: np.ndarray) -> np.ndarray: ...
    def steering_to_curvature(self, steering: float | np.ndarray) -> float | np.ndarray:
        """Return the curvature of the rear axle's path, per meter, at `steering`."""
        return np.tan((steering - self.steering_bias) * math.radians(self.full_lock_deg)) / self.wheelbase_m

    @overload
    def curvature_to_steering(self, curvature: float) -> float: ...
    @overload
    def curvature_to_steering(self, curvature: np.ndarray) -> np.ndarray: ...
    def curvature_to_steering(self, curvature: float | np.ndarray) -> float | np.ndarray:
        """Invert `steering_to_curvature`. The result is not clamped to -1..1."""
        return np.arctan(curvature * self.wheelbase_m) / math.radians(self.full_lock_deg) + self.steering_bias

    def apply_steering_lag(self, steering: float, command: float, elapsed_s: float) -> float:
        """Return the steering position, starting at `steering`, after it has followed `command` for `elapsed_s`."""
        if not self.steering_lag_s:
            return command
        return command + (steering - command) * math.exp(-elapsed_s / self.steering_lag_s)


# In autonomous mode the Unity car sits lower at the rear, which raises the horizon by about four rows.
UNITY = Vehicle(UNITY_RIG, autonomous_pitch_deg=9.2)
UNITY_AUTONOMOUS = UNITY.with_autonomous_pitch()

# Modeled on a real Donkeycar: 1:10 scale, a misaligned fisheye camera, a slow servo and a pull to the left.
_FISHEYE_RIG = CameraRig(
    160, 120, height_m=1.8, pitch_deg=18, yaw_deg=1.5, roll_deg=-1, hood_row=120, radial_distortion=0.45
).with_field_of_view(140)
MODEL_CAR = Vehicle(
    _FISHEYE_RIG, wheelbase_m=2.6, steering_lag_s=0.05, steering_delay_s=0.1, steering_bias=0.08
).scale_lengths(0.1)

VEHICLES = {"unity": UNITY, "model": MODEL_CAR}
