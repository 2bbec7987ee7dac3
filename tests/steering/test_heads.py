from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from cloning.driving.vehicle import MODEL_CAR
from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.graph import ModelGraph
from cloning.models.metadata import ModelMetadata
from cloning.recordings.recording import ControlSource
from cloning.steering.heads import NO_TARGET, choose_head, read_head
from cloning.training.migrations import HASH_ONLY_FORMAT_VERSION
from cloning.training.trainer import _assign_variables

SPEED = {"speed": {"weights": [0.0] * 3, "bias": 12.0, "least_mph": 10.0, "most_mph": 15.0}}
THROTTLE = {"throttle": {"weights": [0.0] * 3, "bias": 0.8, "least": 0.7, "most": 0.9}}


def create_base_model(stored_metadata):
    graph = ModelGraph((1, 1, 3))
    features = graph.add_layer("Flatten", graph.input)
    graph.add_layer("Dense", features, weights=[np.zeros((3, 1))], units=1, use_bias=False, activation="linear")
    metadata = ModelMetadata.from_dict(stored_metadata)
    return SimpleNamespace(name="base.h5", model_metadata=metadata, network=SimpleNamespace(graph=graph))


def build_network():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])


@pytest.fixture(scope="module")
def recordings_by_name(short_recording):
    """Return variants of a recording that logs 20 mph and a throttle of 0.5."""
    row_count = len(short_recording)
    return {
        "both": short_recording,
        "throttle": replace(short_recording, speed_mph=None),
        "speed": replace(short_recording, throttle=np.zeros(row_count)),
        "model car": replace(short_recording, speed_mph=None, vehicle=MODEL_CAR),
        "takeover": replace(short_recording, control_source=np.full(row_count, ControlSource.TAKEOVER)),
    }


@pytest.mark.parametrize(
    ("stored_metadata", "names", "kind", "limits", "throttle_limits", "needs_base_targets"),
    [
        ({}, ["both"], "speed", (6, 20), (0.5, 0.5), False),
        ({}, ["throttle"], "throttle", (0.5, 0.5), (0.5, 0.5), False),
        (THROTTLE, ["takeover"], "throttle", (0.7, 0.9), (0.7, 0.9), True),
        (THROTTLE, ["speed"], "throttle", (0.7, 0.9), (0.7, 0.9), True),
        (THROTTLE, ["both"], "throttle", (0.5, 0.9), (0.5, 0.9), False),
        (SPEED | THROTTLE, ["takeover"], "speed", (10, 15), (0.7, 0.9), True),
        (SPEED | THROTTLE, ["throttle"], "speed", (10, 15), (0.7, 0.9), True),
        (SPEED | THROTTLE, ["both", "throttle"], "speed", (6, 20), (0.5, 0.9), True),
        (SPEED | THROTTLE, ["both", "takeover"], "speed", (6, 20), (0.5, 0.9), False),
        (SPEED | THROTTLE, ["model car"], "throttle", (0.5, 0.5), (0.5, 0.5), False),
    ],
)
def test_choose_head_keeps_base_unit(
    recordings_by_name, stored_metadata, names, kind, limits, throttle_limits, needs_base_targets
):
    recordings = [recordings_by_name[name] for name in names]
    head = choose_head(recordings, create_base_model(stored_metadata))
    assert (head.kind, head.needs_base_targets(recordings)) == (kind, needs_base_targets)
    assert head.limits == pytest.approx(limits)
    assert head.throttle_limits == pytest.approx(throttle_limits)


@pytest.mark.parametrize("stored_metadata", [THROTTLE, SPEED])
def test_attach_to_model_starts_from_base_weights(recordings_by_name, stored_metadata):
    head = choose_head([recordings_by_name["takeover"]], create_base_model(stored_metadata))
    saved = head.add_to_metadata(ModelMetadata(), head.attach_to_model(build_network())).to_dict()
    assert saved.keys() == stored_metadata.keys()
    assert saved[head.kind]["bias"] == pytest.approx(stored_metadata[head.kind]["bias"])


def test_fill_missing_targets_uses_base_output_only_without_label(recordings_by_name):
    head = choose_head([recordings_by_name["takeover"]], create_base_model(SPEED))
    base_model = head.attach_to_model(build_network())
    targets = head.fill_missing_targets(np.array([[NO_TARGET], [0.3]]), np.zeros((2, 3)), base_model)
    assert targets.ravel() == pytest.approx([12 / 15, 0.3])


@pytest.mark.parametrize("damage", [{"weights": [1.0]}, {"most": "x"}, {"least": 2.0}])
def test_read_head_rejects_damaged_metadata(damage):
    with pytest.raises(CloningError, match="throttle weights"):
        read_head(create_base_model({"throttle": THROTTLE["throttle"] | damage}), "throttle")


def test_assign_variables_retains_base_head_that_legacy_checkpoint_lacks(recordings_by_name):
    network = build_network()
    model = choose_head([recordings_by_name["takeover"]], create_base_model(THROTTLE)).attach_to_model(network)
    stored_optimizer = keras.optimizers.Adam()
    stored_optimizer.build(network.trainable_variables)
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    stored_values = [variable.numpy() + 1 for variable in (*network.variables, *stored_optimizer.variables)]

    _assign_variables([*model.variables, *optimizer.variables], stored_values, HASH_ONLY_FORMAT_VERSION)

    assert network.get_weights()[1] == 1
    assert model.get_layer("speed_output").get_weights()[1] == pytest.approx(0.8 / 0.9)
