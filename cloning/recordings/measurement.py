"""The camera and steering parameters that are estimated from a recording's frames, and their description."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.driving.vehicle import Vehicle

UNKNOWN_SCALE_NOTE = (
    f"One camera cannot tell a small car from a large one, so metres are given as if it were {UNITY_RIG.height_m} m "
    "high. That does not harm training. For true metres, give `height_m`."
)
_MIN_FISHEYE_DISTORTION = 0.15
_MIN_HORIZON_UNCERTAINTY_ROWS = 1
_MIN_FIELD_OF_VIEW_UNCERTAINTY_DEG = 10


@dataclass(frozen=True)
class CameraEstimate:
    """A calibrated camera. Each uncertainty is the difference between fits to the two halves of the recording."""

    horizon_row: float
    horizon_uncertainty_rows: float
    field_of_view_deg: float  # horizontal
    field_of_view_uncertainty_deg: float
    pitch_deg: float  # positive downward
    yaw_deg: float  # positive to the right
    roll_deg: float
    radial_distortion: float
    hood_row: int | None
    inlier_fraction: float  # of the tracked corners

    def build_rig(self, frame_shape: tuple[int, int]) -> CameraRig:
        """Return a rig with this geometry and Unity's lengths, since a single camera gives no absolute scale."""
        height, width = frame_shape
        rig = CameraRig(width, height, hood_row=self.hood_row or height, radial_distortion=self.radial_distortion)
        rig = replace(rig, pitch_deg=self.pitch_deg, yaw_deg=self.yaw_deg, roll_deg=self.roll_deg)
        return rig.with_field_of_view(self.field_of_view_deg)

    def to_dict(self) -> dict[str, Any]:
        return {
            "horizon_row": self.horizon_row,
            "horizon_doubt_rows": self.horizon_uncertainty_rows,
            "field_of_view_deg": self.field_of_view_deg,
            "field_of_view_doubt_deg": self.field_of_view_uncertainty_deg,
            "pitch_deg": self.pitch_deg,
            "yaw_deg": self.yaw_deg,
            "roll_deg": self.roll_deg,
            "bulge": self.radial_distortion,
            "bonnet_row": self.hood_row,
            "agreement": self.inlier_fraction,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            horizon_row=stored["horizon_row"],
            horizon_uncertainty_rows=stored["horizon_doubt_rows"],
            field_of_view_deg=stored["field_of_view_deg"],
            field_of_view_uncertainty_deg=stored["field_of_view_doubt_deg"],
            pitch_deg=stored["pitch_deg"],
            yaw_deg=stored["yaw_deg"],
            roll_deg=stored["roll_deg"],
            radial_distortion=stored["bulge"],
            hood_row=stored["bonnet_row"],
            inlier_fraction=stored["agreement"],
        )


@dataclass(frozen=True)
class SteeringResponse:
    """A fitted model of the vehicle's yaw rate as a function of its steering."""

    turn_deg_s: float  # yaw rate at a steering of 1 and the median speed; negative for a left turn
    steering_bias: float  # the steering at which the vehicle goes straight
    lag_s: float  # dead time plus `smoothing_s`
    smoothing_s: float  # time constant of the wheels' first-order response
    correlation: float  # between the observed and the predicted turns
    speed_heights_s: float  # median speed, in camera heights per second
    ahead_of_axle_heights: float
    observed_fraction: float  # of the rows, in which odometry measured the speed

    def to_dict(self) -> dict[str, Any]:
        return {
            "turn_deg_s": self.turn_deg_s,
            "trim": self.steering_bias,
            "lag_s": self.lag_s,
            "smoothing_s": self.smoothing_s,
            "correlation": self.correlation,
            "speed_heights_s": self.speed_heights_s,
            "ahead_of_axle_heights": self.ahead_of_axle_heights,
            "seen_share": self.observed_fraction,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            turn_deg_s=stored["turn_deg_s"],
            steering_bias=stored["trim"],
            lag_s=stored["lag_s"],
            smoothing_s=stored["smoothing_s"],
            correlation=stored["correlation"],
            speed_heights_s=stored["speed_heights_s"],
            ahead_of_axle_heights=stored["ahead_of_axle_heights"],
            observed_fraction=stored["seen_share"],
        )


@dataclass(frozen=True)
class Measurement:
    """The result of vehicle estimation, which may be partial."""

    camera: CameraEstimate | None = None
    response: SteeringResponse | None = None
    failure_reason: str = ""  # why `camera` or `response` is None
    height_m: float | None = None  # the camera height, if supplied or derived from a logged speed
    fallback_vehicle: Vehicle = field(default_factory=Vehicle)  # the recording's vehicle before estimation
    upside_down: bool = False  # if true, `camera` and `response` describe the frames rotated by 180 degrees

    def to_dict(self) -> dict[str, Any]:
        """Serialize the fields that the frames determine, for the cache."""
        return {
            "camera": self.camera.to_dict() if self.camera else None,
            "response": self.response.to_dict() if self.response else None,
            "why_not": self.failure_reason,
            "upside_down": self.upside_down,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            camera=CameraEstimate.from_dict(stored["camera"]) if stored["camera"] else None,
            response=SteeringResponse.from_dict(stored["response"]) if stored["response"] else None,
            failure_reason=stored["why_not"],
            upside_down=stored["upside_down"],
        )


def describe_measurement(measurement: Measurement) -> list[str]:
    """Return paragraphs that describe `measurement`, for both the terminal and the report."""
    if not measurement.camera:
        return [f"The camera cannot be measured: {measurement.failure_reason}."]
    paragraphs = []
    if measurement.upside_down:
        paragraphs.append("The camera is upside down. These values are for the frames rotated by 180 degrees.")
    paragraphs += _describe_camera(measurement.camera)
    if not measurement.response:
        return [*paragraphs, f"The speed and the steering cannot be measured: {measurement.failure_reason}."]
    return paragraphs + _describe_response(measurement.response, measurement.height_m)


def _describe_camera(camera: CameraEstimate) -> list[str]:
    horizon_uncertainty = max(_MIN_HORIZON_UNCERTAINTY_ROWS, camera.horizon_uncertainty_rows)
    view_uncertainty = max(_MIN_FIELD_OF_VIEW_UNCERTAINTY_DEG, camera.field_of_view_uncertainty_deg)
    distortion = "fisheye" if camera.radial_distortion > _MIN_FISHEYE_DISTORTION else "little"
    return [
        f"The horizon is at row {camera.horizon_row:.0f} +/- {horizon_uncertainty:.0f}. "
        f"The camera's pitch is {_format_angle(camera.pitch_deg, 'down', 'up')}, "
        f"its yaw is {_format_angle(camera.yaw_deg, 'right', 'left')}, "
        f"and the image is rolled {_format_angle(camera.roll_deg, 'clockwise', 'anticlockwise')}.",
        f"The horizontal field of view is {camera.field_of_view_deg:.0f} +/- {view_uncertainty:.0f} degrees, "
        f"with {distortion} radial distortion. "
        f"Of the corners tracked between frames, {camera.inlier_fraction:.0%} fit this camera.",
        f"The hood starts at row {camera.hood_row}." if camera.hood_row else "No hood is in view.",
    ]


def _describe_response(response: SteeringResponse, height_m: float | None) -> list[str]:
    radius_heights = response.speed_heights_s / math.radians(abs(response.turn_deg_s))
    paragraphs = [
        f"The median speed is {response.speed_heights_s:.1f} camera heights per second, and the minimum turning radius "
        f"is {radius_heights:.1f} camera heights. The speed is measured from the ground in "
        f"{response.observed_fraction:.0%} of rows, and interpolated in any others.",
        f"The camera is {height_m:.2f} m high." if height_m else UNKNOWN_SCALE_NOTE,
        f"The steering lag is {response.lag_s * 1000:.0f} ms. The car turns {abs(response.turn_deg_s):.0f} degrees per "
        f"second at full lock, and goes straight at a steering of {response.steering_bias:+z.2f} (its steering bias). "
        f"The turns in the frames match this with a correlation of {response.correlation:.2f}, where 1 is perfect.",
    ]
    if response.turn_deg_s < 0:
        paragraphs.append("Positive steering turns this car left, which is the opposite of the convention.")
    return paragraphs


def _format_angle(angle_deg: float, positive_direction: str, negative_direction: str) -> str:
    return f"{abs(angle_deg):.1f} degrees {positive_direction if angle_deg >= 0 else negative_direction}"
