"""A learned throttle is exported only if it was learned on a model car."""

import numpy as np
import pytest

import cloning
from cloning.driving.vehicle import MODEL_CAR, UNITY, Vehicle
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.models.throttle import check_throttle

THROTTLE_HEAD = {"throttle": {"weights": [0, 0, 0], "bias": 0.7, "least": 0.1, "most": 1.0}}
SPEED_HEAD = {"speed": {"weights": [0, 0, 0], "bias": 20.0, "least_mph": 5.0, "most_mph": 30.0}}


def make_stored_metadata(vehicle, frame_shape=(120, 160)):
    framing = {"frame_shape": list(frame_shape)}
    return {"task": "steering", "vehicle": vehicle.to_dict(), "framing": framing, **THROTTLE_HEAD}


@pytest.mark.parametrize(
    ("stored_metadata", "is_valid"),
    [
        pytest.param(make_stored_metadata(MODEL_CAR), True, id="model car"),
        pytest.param(make_stored_metadata(MODEL_CAR) | SPEED_HEAD, True, id="model car with an encoder"),
        pytest.param(make_stored_metadata(Vehicle()), True, id="unmeasured tub"),
        pytest.param(make_stored_metadata(UNITY), False, id="Unity with no speed"),
        pytest.param(make_stored_metadata(UNITY) | SPEED_HEAD, False, id="Unity"),
        pytest.param(make_stored_metadata(Vehicle()) | SPEED_HEAD, False, id="unmeasured car with a speed"),
        pytest.param(make_stored_metadata(Vehicle(), (160, 320)), False, id="unmeasured car with other frames"),
        pytest.param(THROTTLE_HEAD, False, id="no vehicle"),
        pytest.param(THROTTLE_HEAD | {"vehicle": [1]}, False, id="malformed vehicle"),
        pytest.param(make_stored_metadata(Vehicle()) | {"framing": 3}, False, id="malformed input transform"),
        pytest.param({"converted_from": {"file": "model.h5"}}, False, id="converted"),
    ],
)
def test_check_throttle_accepts_only_a_model_car(stored_metadata, is_valid):
    assert check_throttle(ModelMetadata.from_dict(stored_metadata)).is_valid == is_valid


@pytest.mark.parametrize(("vehicle", "expected_throttle"), [(UNITY, 0), (MODEL_CAR, 0.7)])
def test_donkey_export_includes_throttle_only_if_learned_on_a_model_car(tmp_path, vehicle, expected_throttle):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    from cloning.models.backend import keras

    frame = keras.Input((120, 160, 3))
    keras_model = keras.Model(frame, keras.layers.Dense(1)(keras.layers.GlobalAveragePooling2D()(frame)))
    keras_model.set_weights([np.full((3, 1), 0.001), np.zeros(1)])
    save_model(keras_model, tmp_path / "model.h5", ModelMetadata.from_dict(make_stored_metadata(vehicle) | SPEED_HEAD))
    model = cloning.open_model(tmp_path / "model.h5")
    result = cloning.export(model, format="donkey")

    run_pilot = litert.Interpreter(str(result.out)).get_signature_runner("serving_default")
    outputs = run_pilot(img_in=np.full((1, 120, 160, 3), 100 / 255, np.float32))
    assert outputs["n_outputs0"].item() == pytest.approx(0.3, abs=1e-3)
    assert outputs["n_outputs1"].item() == pytest.approx(expected_throttle)
    assert ("always 0" in result.advice) == (expected_throttle == 0)
    assert model.network.graph.metadata.throttle_head is not None
