"""The camera parameters that a user can supply for a recording."""

from dataclasses import dataclass, replace

from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError

_MAX_MODEL_CAR_SCALE = 0.5  # of Unity's camera height


@dataclass(frozen=True)
class CameraSetup:
    """Known camera parameters. Each field that is None is estimated from the frames."""

    field_of_view_deg: float | None = None  # horizontal
    height_m: float | None = None
    pitch_deg: float | None = None  # positive downward
    ahead_of_axle_m: float | None = None
    side_m: float | None = None  # from the center camera to each side camera
    bonnet_row: int | None = None  # the first image row that shows the hood

    def override_rig(self, rig: CameraRig) -> CameraRig:
        """Return `rig` with its parameters replaced by the fields that are set."""
        if (self.bonnet_row or 0) > rig.height_px:
            raise CloningError(
                f"`bonnet_row` must not exceed the frame height of {rig.height_px}, but is {self.bonnet_row}"
            )
        if self.side_m is not None:
            rig = replace(rig, left_m=self.side_m and -self.side_m, right_m=self.side_m)
        if self.height_m is not None:
            rig = replace(rig, height_m=self.height_m)
        if self.ahead_of_axle_m is not None:
            rig = replace(rig, ahead_of_axle_m=self.ahead_of_axle_m)
        if self.bonnet_row is not None:
            rig = replace(rig, hood_row=self.bonnet_row)
        if self.pitch_deg is not None:
            rig = replace(rig, pitch_deg=self.pitch_deg)
        return rig.with_field_of_view(self.field_of_view_deg) if self.field_of_view_deg else rig

    def build_fallback_vehicle(self, frame_shape: tuple[int, int]) -> Vehicle:
        """Return the vehicle to use if estimation fails: Unity's with this camera, scaled down for a low camera.

        The camera geometry remains unknown unless both `field_of_view_deg` and `height_m` are set.
        """
        height, width = frame_shape
        level_rig = CameraRig(
            width, height, pitch_deg=0, yaw_deg=0, roll_deg=0, left_m=-UNITY_RIG.right_m, hood_row=height
        )
        scale = (self.height_m or level_rig.height_m) / level_rig.height_m
        vehicle = Vehicle(level_rig).scale_lengths(scale if scale < _MAX_MODEL_CAR_SCALE else 1)
        assert vehicle.rig
        rig = self.override_rig(vehicle.rig)
        return replace(vehicle, rig=rig) if self.field_of_view_deg and self.height_m else Vehicle()
