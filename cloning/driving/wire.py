"""Encoding and decoding of the events that Udacity's simulator and a drive script exchange."""

import base64
import math
from dataclasses import dataclass

from cloning.driving.vehicle import UNITY
from cloning.errors import CloningError

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 4567

# The values of the `driver` column in a drive log.
HUMAN_DRIVER = "human"
MODEL_DRIVER = "model"
DRIVERS = (HUMAN_DRIVER, MODEL_DRIVER)

# The simulator formats numbers in the culture of its OS. These are the decimal marks and minus signs that occur.
_NUMBER_TRANSLATION = str.maketrans(",/\N{ARABIC DECIMAL SEPARATOR}\N{MINUS SIGN}", "...-")


@dataclass(frozen=True)
class Telemetry:
    """One camera frame and the speed at which it was captured."""

    jpeg: bytes
    speed_mph: float


@dataclass(frozen=True)
class Command:
    """The control input for one frame."""

    steering: float  # -1..1, positive to the right
    throttle: float  # -1..1, negative to brake
    is_stop_requested: bool = False  # the user stopped the car, so standing still does not count as a stall


def encode_telemetry(telemetry: Telemetry, last_command: Command, decimal_mark: str = ".") -> dict[str, str]:
    """Return the body of a `telemetry` event, formatted as the simulator formats it."""
    numbers = {
        "steering_angle": last_command.steering * UNITY.full_lock_deg,
        "throttle": last_command.throttle,
        "speed": telemetry.speed_mph,
    }
    fields = {name: f"{value:.4f}".replace(".", decimal_mark) for name, value in numbers.items()}
    return fields | {"image": base64.b64encode(telemetry.jpeg).decode()}


def decode_telemetry(fields: object) -> Telemetry:
    """Parse the body of a `telemetry` event in any culture. Fields other than `image` and `speed` are ignored."""
    if not isinstance(fields, dict) or not isinstance(fields.get("image"), str):
        raise CloningError("the telemetry has no image")
    try:
        jpeg = base64.b64decode(fields["image"])
    except ValueError:
        raise CloningError("the image is not valid base64") from None
    try:
        speed_mph = float(str(fields.get("speed")).translate(_NUMBER_TRANSLATION))
    except ValueError:
        speed_mph = math.nan
    if not math.isfinite(speed_mph):
        raise CloningError("the speed is missing or not a finite number")
    return Telemetry(jpeg, speed_mph)


def encode_command(command: Command) -> dict[str, str]:
    """Return the body of a `steer` event.

    The simulator parses numbers in the culture of its OS, where "0.25" may be full lock or an error. An integer with
    the exponent e-6 has no decimal mark, so it has the same value in every culture.
    """
    fields = {
        "steering_angle": f"{round(command.steering * 1e6)}e-6",
        "throttle": f"{round(command.throttle * 1e6)}e-6",
    }
    if command.is_stop_requested:
        fields["held"] = "1"  # Unity ignores unknown fields
    return fields
