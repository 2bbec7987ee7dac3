"""Decides whether a model's learned throttle is valid on a model car."""

from dataclasses import dataclass

from cloning.models.metadata import ModelMetadata

DONKEYCAR_FRAME_SHAPE = (120, 160)


@dataclass(frozen=True)
class ThrottleCheck:
    """The result of `check_throttle`."""

    is_valid: bool
    reason: str  # the evidence, as a clause about the throttle


def check_throttle(metadata: ModelMetadata) -> ThrottleCheck:
    """Accept a throttle only with evidence that it was learned on a model car.

    A full-size car cruises at a throttle that would crash a model car. The evidence is the recording's, as saved in
    `metadata`, so preprocessing that is added later does not change the result.
    """
    if not metadata.has_head("throttle"):
        return ThrottleCheck(False, "the model has no throttle that this package trained")
    vehicle = metadata.parse_vehicle()
    if vehicle is None or metadata.is_malformed("framing"):
        return ThrottleCheck(False, "the file does not say which car it was learned on")
    if vehicle.profile.is_throttle_exportable:
        return ThrottleCheck(True, "it was learned on a model car")
    if vehicle.rig:
        return ThrottleCheck(False, "it was learned on a full-size car, and would be unsafe on a model car")
    frame_shape = (metadata.input_transform or {}).get("frame_shape")
    if frame_shape == list(DONKEYCAR_FRAME_SHAPE) and not metadata.has_head("speed"):
        return ThrottleCheck(
            True, "the car could not be measured, but recorded as a Donkeycar does: 160x120 frames and no speed"
        )
    return ThrottleCheck(False, "it was learned on a car that could not be identified as a model car")
