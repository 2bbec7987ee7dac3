import json
import math
from dataclasses import fields, replace

import pytest

from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.driving.profile import FULL_SIZE_PROFILE, MODEL_CAR_PROFILE
from cloning.driving.vehicle import MODEL_CAR, UNITY, Vehicle

# As stored in model files and caches. Cache keys depend on the key order too.
STORED_UNITY_JSON = (
    '{"rig": {"width_px": 320, "height_px": 160, "focal_px": 138.56, "height_m": 1.25, "pitch_deg": 7.8, '
    '"yaw_deg": 0.72, "roll_deg": 1.2, "left_m": -0.806, "right_m": 0.825, "ahead_of_axle_m": 2.6, "bonnet_row": 136, '
    '"bulge": 0.0}, "wheelbase_m": 2.87, "axle_width_m": 2.0, "full_lock_deg": 25.0, "steering_lag_s": 0.1, '
    '"top_speed_mph": 30.0, "engine_m_s2": 5.2, "drag_per_s": 0.1, "autonomous_pitch_deg": 9.2, '
    '"steering_delay_s": 0.0, "trim": 0.0, "measured": false}'
)


def test_vehicle_to_dict_matches_the_stored_format():
    assert json.dumps(UNITY.to_dict()) == STORED_UNITY_JSON


def test_vehicle_to_dict_has_a_key_for_every_field():
    assert len(UNITY.to_dict()) == len(fields(Vehicle))
    assert len(UNITY_RIG.to_dict()) == len(fields(CameraRig))


@pytest.mark.parametrize("vehicle", [UNITY, Vehicle(), replace(MODEL_CAR, is_measured=True)])
def test_vehicle_from_dict_inverts_to_dict(vehicle):
    assert Vehicle.from_dict(json.loads(json.dumps(vehicle.to_dict()))) == vehicle


def test_vehicle_from_dict_defaults_missing_keys():
    assert Vehicle.from_dict({"rig": {"pitch_deg": 5}, "wheelbase_m": 2}) == Vehicle(CameraRig(pitch_deg=5), 2)


@pytest.mark.parametrize(
    "overrides",
    [{"wheelbase_m": 0}, {"trim": math.nan}, {"steering_lag_s": -1}, {"mass_kg": 1}, {"rig": {"focal_px": 1e9}}],
)
def test_vehicle_from_dict_rejects_invalid_values(overrides):
    with pytest.raises(ValueError):
        Vehicle.from_dict(UNITY.to_dict() | overrides)


@pytest.mark.parametrize(
    ("vehicle", "expected"),
    [
        (UNITY, FULL_SIZE_PROFILE),
        (replace(MODEL_CAR, rig=None), FULL_SIZE_PROFILE),
        (UNITY.scale_lengths(0.4), MODEL_CAR_PROFILE),
        (replace(UNITY, rig=replace(UNITY_RIG, radial_distortion=0.3)), MODEL_CAR_PROFILE),
        (replace(UNITY, wheelbase_m=1.5), MODEL_CAR_PROFILE),
    ],
)
def test_vehicle_profile_depends_on_width_lens_and_turning_radius(vehicle, expected):
    assert vehicle.profile is expected
