"""The behavior that differs between full-size cars and model cars. `Vehicle.profile` selects one of the two."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class VehicleProfile:
    """The settings for one class of vehicle. The instances below give the reason for each value."""

    # Recordings
    has_lanes: bool  # whether the lane offset can be estimated from the road edges
    hairpins_imply_slopes: bool  # whether near-full-lock curves indicate hills when no slope could be measured
    is_width_from_camera_height: bool  # whether calibration sets the axle width to the camera height

    # Training
    default_recipe_name: str  # the key in `steering.recipe.RECIPES` that replaces "default"
    uses_short_lookahead: bool  # whether automatic recipe fields use the values for a narrow track at full lock
    uses_relative_search_ranges: bool  # whether viewpoint search ranges are multiples of the recipe's values
    label_smoothing_scale: float  # multiplies the lookahead distance over which steering labels are smoothed
    label_gain: float | None  # multiplies the labels under viewpoint augmentation; None leaves them unchanged
    max_label: float  # the limit on the absolute value of an augmented steering label
    is_throttle_exportable: bool  # whether throttle that was learned on this vehicle is safe on a Donkeycar

    # Evaluation and driving
    uses_smoothed_reference_path: bool  # whether replay measures offsets from a smoothed version of the human's path
    is_enlarged_in_simulator: bool  # whether the built-in simulator scales the vehicle to the Unity car's width
    uses_default_donkey_camera: bool  # whether the Donkey simulator keeps its default camera
    path_start_divisor: int  # divides the distance at which the path overlay starts
    evaluation_label: str | None  # appended to the conditions of a closed-loop evaluation


FULL_SIZE_PROFILE = VehicleProfile(
    has_lanes=True,
    hairpins_imply_slopes=True,
    is_width_from_camera_height=False,
    default_recipe_name="default",
    uses_short_lookahead=False,
    uses_relative_search_ranges=False,
    label_smoothing_scale=1.0,
    label_gain=None,
    max_label=1.0,
    is_throttle_exportable=False,
    uses_smoothed_reference_path=True,
    is_enlarged_in_simulator=False,
    uses_default_donkey_camera=False,
    path_start_divisor=1,
    evaluation_label=None,
)

MODEL_CAR_PROFILE = VehicleProfile(
    has_lanes=False,  # the room around the track would be detected as the road edges
    hairpins_imply_slopes=False,  # it takes ordinary curves at full lock, on a flat floor
    is_width_from_camera_height=True,  # a model car is about as wide as its camera is high
    default_recipe_name="model-car",
    uses_short_lookahead=True,  # the track is barely wider than the car
    uses_relative_search_ranges=True,  # the absolute ranges were chosen for a full-size car
    label_smoothing_scale=0.5,  # more smoothing would remove the full lock that short curves need
    label_gain=1.2,  # oversteer can be corrected, but understeer at full lock cannot
    max_label=1.4,  # a network undershoots its largest label, and curves need full lock
    is_throttle_exportable=True,
    uses_smoothed_reference_path=False,  # its curves are as short as the swerves that smoothing removes
    is_enlarged_in_simulator=True,  # the simulated tracks are full size
    uses_default_donkey_camera=True,  # that camera is the closest to a model car's, and may be the same one
    path_start_divisor=3,  # its camera sees the ground closer to the car
    evaluation_label="as a model car",
)
