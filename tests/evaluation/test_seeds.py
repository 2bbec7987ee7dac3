"""Pooling the metrics of models that differ only in their seed."""

import pytest

import cloning
from cloning.evaluation.seeds import compute_confidence_interval, identify_training_run
from cloning.models.backend import keras
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from tests.synthetic_road import write_recording

SETUP = {"provenance": {"base_model": "a"}, "frame_fingerprint": {"below": 9, "marks": [1]}}


@pytest.fixture(scope="module")
def short_recording(tmp_path_factory):
    return cloning.read_recording(write_recording(tmp_path_factory.mktemp("seeds") / "laps", row_count=12))


def save_seeded_model(path, seed, activation="relu", **metadata_fields):
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, activation), keras.layers.Dense(1, "tanh")]
    model = keras.Sequential([keras.Input((160, 320, 3)), *layers])
    metadata = ModelMetadata(task="steering", recipe={"seed": seed}, network_name="model.py:build", **metadata_fields)
    save_model(model, path, metadata)
    return path


@pytest.mark.parametrize(
    "difference",
    [
        {"activation": "elu"},
        {"provenance": {"base_model": "b"}},
        {"frame_fingerprint": {"below": 9, "marks": [2]}},
        {"vehicle": {"wheelbase_m": 1}},
    ],
)
def test_evaluate_pools_only_models_with_same_setup(tmp_path, short_recording, difference):
    for seed, setup in enumerate([SETUP, SETUP, SETUP | difference]):
        save_seeded_model(tmp_path / f"{seed}.h5", seed, **setup)
    rows = cloning.evaluate(tmp_path, short_recording, pictures=False).as_dict()
    assert [row.get("seeds", {}).get("models") for row in rows] == [("0.h5", "1.h5"), ("0.h5", "1.h5"), None]


def test_identify_training_run_rejects_unidentified_base_model(tmp_path):
    path = save_seeded_model(tmp_path / "model.h5", 0, frame_fingerprint={"below": 9, "marks": [1], "partial": True})
    assert identify_training_run(cloning.open_model(path)) is None


def test_compute_confidence_interval_uses_student_t():
    assert compute_confidence_interval([5, 3, 4]) == pytest.approx((1.516, 6.484), abs=1e-3)
