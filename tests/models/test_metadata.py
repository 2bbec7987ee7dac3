"""`ModelMetadata` preserves the stored form of every file, including unknown keys and malformed values."""

import json

import h5py
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.driving.vehicle import MODEL_CAR, UNITY
from cloning.errors import CloningError
from cloning.files.paths import SHIPPED_MODEL_NAMES, get_shipped_model_path
from cloning.models.metadata import HeadParameters, ModelMetadata
from cloning.steering.pilot import open_model
from tests.model_files import write_steering_model

SPEED_HEAD = {"weights": [0.5, 0.5], "bias": 12.0, "least_mph": 10.0, "most_mph": 15.0}
STORED_KEYS = (
    *("format", "task", "converted_from", "names", "recipe", "network", "lane", "vehicle", "frames", "provenance"),
    *("framing", "throttle", "speed", "cornering_m_s2", "backgrounds", "scenes", "temperature", "epoch", "held_out"),
    *("framed", "other_outputs", "unknown"),
)
JSON_VALUES = st.sampled_from(
    [None, True, False, 0, 2**70, 0.5, "", "left", [], ["stop"], [1], {}, {"a": 1}, SPEED_HEAD]
)


def write_model_with_metadata(path, **stored):
    return write_steering_model(path, cloning=json.dumps({"format": 1, "task": "steering", **stored}))


@pytest.mark.parametrize("name", SHIPPED_MODEL_NAMES)
def test_metadata_round_trips_shipped_models(name):
    with h5py.File(get_shipped_model_path(name)) as file:
        stored_json = file.attrs["cloning"]
    metadata = ModelMetadata.from_dict(json.loads(stored_json))
    assert not metadata.unparsed
    assert json.dumps(metadata.to_dict()) == stored_json


@given(st.dictionaries(st.sampled_from(STORED_KEYS), JSON_VALUES))
def test_metadata_round_trips_any_values(stored):
    metadata = ModelMetadata.from_dict(stored)
    assert metadata.to_dict() == stored
    assert metadata.is_empty == (not stored)


def test_from_dict_separates_valid_malformed_and_unknown_values():
    metadata = ModelMetadata.from_dict({"speed": SPEED_HEAD, "lane": 3, "throttle": {}, "unknown": 1})
    assert metadata.get_head("speed") == HeadParameters((0.5, 0.5), 12.0, (10.0, 15.0))
    assert metadata.lane is None
    assert metadata.unparsed == {"lane": 3, "throttle": {}, "unknown": 1}
    assert metadata.has_head("throttle")
    with pytest.raises(ValueError, match="throttle"):
        metadata.get_head("throttle")


def test_inherit_from_takes_only_vehicle_and_cornering_limit():
    base = ModelMetadata(vehicle=MODEL_CAR.to_dict(), cornering_m_s2=2.0, lane="left", epoch=9)
    metadata = ModelMetadata(vehicle=UNITY.to_dict(), cornering_m_s2=5.0, lane="right")
    assert metadata.inherit_from(base) == ModelMetadata(vehicle=MODEL_CAR.to_dict(), cornering_m_s2=2.0, lane="right")
    assert metadata.inherit_from(ModelMetadata()) == metadata
    assert ModelMetadata().inherit_from(base).cornering_m_s2 is None


def test_open_model_exposes_stored_metadata_as_dict(tmp_path):
    model = open_model(write_model_with_metadata(tmp_path / "model.h5", speed=SPEED_HEAD, vehicle=[1], unknown=1))
    assert model.metadata == {"format": 1, "task": "steering", "speed": SPEED_HEAD, "vehicle": [1], "unknown": 1}
    assert model.chooses_speed
    assert model.vehicle.rig is None


@pytest.mark.parametrize("edit", [{"weights": [1]}, {"most_mph": -1}, {"bias": "x"}, {"bias": 10**400}, {"extra": 1}])
def test_open_model_rejects_malformed_speed_head(tmp_path, edit):
    with pytest.raises(CloningError, match=r"model\.h5.*speed"):
        open_model(write_model_with_metadata(tmp_path / "model.h5", speed=SPEED_HEAD | edit))
