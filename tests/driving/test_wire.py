import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cloning.driving.wire import Command, Telemetry, decode_telemetry, encode_command, encode_telemetry
from cloning.errors import CloningError
from cloning.simulator.client import CULTURES, parse_control_value

CONTROL_VALUES = st.floats(-1, 1)
JSON_SCALARS = st.none() | st.booleans() | st.floats() | st.integers() | st.text()
VALID_FIELDS = {"image": "AAAA", "speed": "1,5"}


@given(st.binary(), st.floats(0, 200), st.sampled_from(".,/\N{ARABIC DECIMAL SEPARATOR}"))
def test_telemetry_round_trips_with_any_decimal_mark(jpeg, speed_mph, decimal_mark):
    decoded = decode_telemetry(encode_telemetry(Telemetry(jpeg, speed_mph), Command(-0.25, 0.2), decimal_mark))
    assert decoded.jpeg == jpeg
    assert decoded.speed_mph == pytest.approx(speed_mph, abs=1e-4)


@given(CONTROL_VALUES, CONTROL_VALUES, st.sampled_from(list(CULTURES)))
def test_command_round_trips_in_every_culture(steering, throttle, culture):
    decoded = [parse_control_value(text, culture) for text in encode_command(Command(steering, throttle)).values()]
    assert decoded == pytest.approx([steering, throttle], abs=1e-6)


@given(JSON_SCALARS | st.dictionaries(st.sampled_from(["image", "speed"]), JSON_SCALARS))
@example(VALID_FIELDS)
def test_decode_telemetry_returns_a_finite_speed_or_raises_cloning_error(fields):
    try:
        telemetry = decode_telemetry(fields)
    except CloningError:
        assert fields != VALID_FIELDS
        return
    assert math.isfinite(telemetry.speed_mph)
