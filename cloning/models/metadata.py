"""The metadata that this package stores in its model files, as one typed value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.models.errors import MALFORMED_DATA_ERRORS

FORMAT_VERSION = 1
METADATA_KEY = "cloning"  # the HDF5 attribute, or ONNX property, that holds the metadata as JSON

type JsonObject = dict[str, Any]
type HeadKind = Literal["speed", "throttle"]  # also the stored key of the head

_HEAD_LIMIT_KEYS = {"speed": ("least_mph", "most_mph"), "throttle": ("least", "most")}
_TASK_DESCRIPTIONS = {"steering": "a steering model", "signs": "a sign classifier", "sign-finder": "a sign detector"}


@dataclass(frozen=True)
class HeadParameters:
    """A second output: a linear function of the input of the last Dense layer, clipped to `limits`."""

    weights: tuple[float, ...]
    bias: float
    limits: tuple[float, float]  # in mph for a speed head

    def to_dict(self, kind: HeadKind) -> JsonObject:
        min_key, max_key = _HEAD_LIMIT_KEYS[kind]
        return {"weights": list(self.weights), "bias": self.bias, min_key: self.limits[0], max_key: self.limits[1]}

    @classmethod
    def from_dict(cls, stored: object, kind: HeadKind) -> Self:
        """Raise ValueError unless `stored` has exactly the keys that `to_dict` writes, all with numbers."""
        min_key, max_key = _HEAD_LIMIT_KEYS[kind]
        if not isinstance(stored, dict) or stored.keys() != {"weights", "bias", min_key, max_key}:
            raise ValueError(f"expected the keys weights, bias, {min_key} and {max_key}")
        if not isinstance(stored["weights"], list):
            raise ValueError("expected a list of weights")
        weights = tuple(map(_parse_number, stored["weights"]))
        limits = (_parse_number(stored[min_key]), _parse_number(stored[max_key]))
        return cls(weights, _parse_number(stored["bias"]), limits)


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """What a model file records about its training. A field is None if its key is missing or malformed.

    A third-party file has no metadata, so every field is None.
    """

    format_version: int | None = None
    task: str | None = None  # "steering", "signs" or "sign-finder"
    converted_from: JsonObject | None = None
    recipe: JsonObject | None = None
    network_name: str | None = None
    epoch: int | None = None
    validation_scores: JsonObject | None = None

    # Steering models.
    lane: str | None = None
    vehicle: JsonObject | None = None  # see `parse_vehicle`
    frame_fingerprint: JsonObject | None = None
    provenance: JsonObject | None = None
    input_transform: JsonObject | None = None  # present only for a built-in network
    throttle_head: HeadParameters | None = None
    speed_head: HeadParameters | None = None
    cornering_m_s2: float | None = None

    # Sign classifiers and detectors.
    class_names: list[str] | None = None
    background_count: int | None = None
    scene_count: int | None = None
    temperature: float | None = None
    trained_on_detector_crops: bool | None = None
    other_output_count: int | None = None  # outputs after the classes, which together mean "none of these"

    unparsed: Mapping[str, Any] = field(default_factory=dict)  # unknown keys and malformed values, saved unchanged

    @property
    def is_empty(self) -> bool:
        """Whether the model has no metadata, as with a third-party file or a Keras model in memory."""
        return not self.to_dict()

    def is_malformed(self, stored_key: str) -> bool:
        """Return whether `stored_key`, such as "speed", is present with a value that could not be parsed."""
        return stored_key in self.unparsed

    def parse_vehicle(self) -> Vehicle | None:
        """Return the vehicle that the model was trained for, or None if it is missing or malformed."""
        if self.vehicle is None:
            return None
        try:
            return Vehicle.from_dict(self.vehicle)
        except MALFORMED_DATA_ERRORS:
            return None

    def has_head(self, kind: HeadKind) -> bool:
        """Return whether a head of `kind` is stored, even if it is malformed."""
        return self.is_malformed(kind) or self.get_head(kind) is not None

    def get_head(self, kind: HeadKind) -> HeadParameters | None:
        """Return the stored head of `kind`, or None if there is none. Raise ValueError if it is malformed."""
        if self.is_malformed(kind):
            raise ValueError(f"the {kind} head is malformed")
        return self.speed_head if kind == "speed" else self.throttle_head

    def inherit_from(self, base: "ModelMetadata") -> Self:
        """Return a copy with the vehicle and cornering limit of `base`, where `base` records them.

        Use it after fine-tuning on corrections alone, which are too short to estimate either value. A model without
        a speed head has no cornering limit, and does not gain one.
        """
        cornering_m_s2 = self.cornering_m_s2
        if cornering_m_s2 is not None and base.cornering_m_s2 is not None:
            cornering_m_s2 = base.cornering_m_s2
        return replace(self, vehicle=base.vehicle or self.vehicle, cornering_m_s2=cornering_m_s2)

    def to_dict(self) -> JsonObject:
        """Return the stored form, which omits the fields that are None."""
        values = {
            "format": self.format_version,
            "task": self.task,
            "converted_from": self.converted_from,
            "names": self.class_names,
            "recipe": self.recipe,
            "network": self.network_name,
            "lane": self.lane,
            "vehicle": self.vehicle,
            "frames": self.frame_fingerprint,
            "provenance": self.provenance,
            "framing": self.input_transform,
            "throttle": self.throttle_head and self.throttle_head.to_dict("throttle"),
            "speed": self.speed_head and self.speed_head.to_dict("speed"),
            "cornering_m_s2": self.cornering_m_s2,
            "backgrounds": self.background_count,
            "scenes": self.scene_count,
            "temperature": self.temperature,
            "epoch": self.epoch,
            "held_out": self.validation_scores,
            "framed": self.trained_on_detector_crops,
            "other_outputs": self.other_output_count,
        }
        stored = {key: value for key, value in values.items() if value is not None}
        return stored | {key: value for key, value in self.unparsed.items() if key not in stored}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Parse the stored form. A malformed value goes into `unparsed`, so it fails only the code that needs it."""
        remaining = dict(stored)

        def pop_value[T](key: str, expected_type: type[T]) -> T | None:
            return remaining.pop(key) if type(remaining.get(key)) is expected_type else None

        def pop_head(kind: HeadKind) -> HeadParameters | None:
            try:
                head = HeadParameters.from_dict(remaining.get(kind), kind)
            except ValueError:
                return None
            del remaining[kind]
            return head

        return cls(
            format_version=pop_value("format", int),
            task=pop_value("task", str),
            converted_from=pop_value("converted_from", dict),
            recipe=pop_value("recipe", dict),
            network_name=pop_value("network", str),
            epoch=pop_value("epoch", int),
            validation_scores=pop_value("held_out", dict),
            lane=pop_value("lane", str),
            vehicle=pop_value("vehicle", dict),
            frame_fingerprint=pop_value("frames", dict),
            provenance=pop_value("provenance", dict),
            input_transform=pop_value("framing", dict),
            throttle_head=pop_head("throttle"),
            speed_head=pop_head("speed"),
            cornering_m_s2=pop_value("cornering_m_s2", float),
            class_names=remaining.pop("names") if _is_string_list(remaining.get("names")) else None,
            background_count=pop_value("backgrounds", int),
            scene_count=pop_value("scenes", int),
            temperature=pop_value("temperature", float),
            trained_on_detector_crops=pop_value("framed", bool),
            other_output_count=pop_value("other_outputs", int),
            unparsed=remaining,
        )


def parse_metadata(stored: object, model_name: object) -> ModelMetadata:
    """Parse the JSON value from a model file. Raise CloningError if it is malformed, or of a newer format."""
    if not isinstance(stored, dict) or (stored and type(stored.get("format")) is not int):
        raise CloningError(f"{model_name}: its metadata is damaged")
    if stored and stored["format"] > FORMAT_VERSION:
        raise CloningError(
            f"{model_name} is in format {stored['format']}, and this version reads up to {FORMAT_VERSION}; "
            "upgrade cloning"
        )
    return ModelMetadata.from_dict(stored)


def check_task(metadata: ModelMetadata, expected_task: str | None, model_name: object) -> None:
    """Raise CloningError unless the model is for `expected_task`. A third-party model counts as a steering model."""
    if expected_task is None:
        return
    expected = _describe_task(expected_task)
    if metadata.is_empty:
        if expected_task != "steering":
            raise CloningError(f"{model_name} is not {expected} made by this package; is it a steering model?")
    elif metadata.task != expected_task:
        raise CloningError(f"{model_name} is {_describe_task(metadata.task)}, and this needs {expected}")


def _describe_task(task: str | None) -> str:
    return _TASK_DESCRIPTIONS.get(str(task), "a model for another task")


def _is_string_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _parse_number(value: object) -> float:
    if not isinstance(value, int | float):
        raise ValueError(f"expected a number, got {type(value).__name__}")
    try:
        return float(value)
    except OverflowError as error:
        raise ValueError(str(error)) from error
