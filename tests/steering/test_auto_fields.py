from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.driving.vehicle import MODEL_CAR, UNITY, Vehicle
from cloning.errors import CloningError
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.recipe import AUTO_FIELDS, Recipe


def test_resolve_auto_fields_shortens_lookahead_and_widens_crop_for_hairpins(centered_recording, hairpin_recording):
    gentle = resolve_auto_fields(Recipe(), [centered_recording])
    tight = resolve_auto_fields(Recipe(), [hairpin_recording])
    assert tight.lookahead_m < gentle.lookahead_m
    assert tight.crop_near < gentle.crop_near
    assert tight.crop_sky > gentle.crop_sky == 0
    assert resolve_auto_fields(Recipe(), [centered_recording, hairpin_recording]).crop_near == tight.crop_near


def test_resolve_auto_fields_scales_with_vehicle_size(centered_recording):
    large_car = replace(centered_recording, vehicle=MODEL_CAR.scale_lengths(10))
    small_car = replace(centered_recording, vehicle=MODEL_CAR, speed_mph=centered_recording.speed_mph / 10)
    large = resolve_auto_fields(Recipe(), [large_car])
    small = resolve_auto_fields(Recipe(), [small_car])
    assert small.lookahead_m == pytest.approx(large.lookahead_m / 10, rel=0.01)
    assert small.offset_m == pytest.approx(large.offset_m / 10, rel=0.01)
    assert small.bend_per_m == pytest.approx(10 * large.bend_per_m, rel=0.01)


@given(st.floats(0, 1), st.floats(0, 500), st.sampled_from([UNITY, Vehicle()]))
def test_resolve_auto_fields_fills_every_field_and_retains_explicit_value(
    centered_recording, steering, speed_mph, vehicle
):
    recording = replace(
        centered_recording,
        images={"center": centered_recording.images["center"]},
        steering=np.full(len(centered_recording), steering),
        speed_mph=np.full(len(centered_recording), speed_mph),
        vehicle=vehicle,
    )
    values = resolve_auto_fields(Recipe(offset_m=0.3), [recording]).to_dict()
    assert values["offset_m"] == 0.3
    assert all(values[name] >= 0 for name in AUTO_FIELDS)


def test_recipe_rejects_negative_auto_field_other_than_minus_one():
    with pytest.raises(CloningError, match=r"lookahead_m.*or -1"):
        Recipe(lookahead_m=-2)
