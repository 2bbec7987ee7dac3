"""Resuming a model car's run from 0.1.0, which did not estimate the vehicle from the frames."""

import json

import numpy as np
import pytest

import cloning
from cloning.recordings.analysis.vehicle_estimation import discard_measurement
from cloning.steering.recipe import Recipe
from cloning.training.migrations import apply_release_defaults, hash_legacy_identity
from cloning.training.outputs import OutputPaths, get_checkpoint_path
from cloning.training.trainer import configure_tensorflow, run_training
from tests.steering.support import create_steering_task

OVERRIDES = {"samples": 16, "epochs": 2, "batch_size": 8, "optimiser": "adam"}


def interrupt_run(epoch):
    raise KeyboardInterrupt


def write_checkpoint_0_1(recording, model_path):
    """Train one epoch with the defaults of 0.1.0, and give its checkpoint that release's header. Return the recipe."""
    default_values = Recipe().to_dict()
    legacy_values = apply_release_defaults(Recipe(), "0.1.0").to_dict()
    overrides = {name: value for name, value in legacy_values.items() if value != default_values[name]}
    del overrides["bend_per_m"], overrides["road_stretch"]  # these resolve to 0.1.0's values for an unknown camera
    with configure_tensorflow(), pytest.raises(KeyboardInterrupt):
        task = create_steering_task(discard_measurement(recording), **overrides, **OVERRIDES)
        run_training(task, OutputPaths(model_path, report=False), after_epoch=interrupt_run)

    checkpoint_path = get_checkpoint_path(model_path)
    with np.load(checkpoint_path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").item())
    legacy_header = {
        "identity": hash_legacy_identity(task.get_legacy_identity()),
        "history": [
            {key: epoch[key] for key in ("number", "loss", "seconds", "scores")} for epoch in header["history"]
        ],
        "variables": header["variables"],
    }
    with checkpoint_path.open("wb") as file:
        np.savez(file, **arrays, header=json.dumps(legacy_header))
    return task.recipe


@pytest.mark.slow
def test_train_resumes_model_car_checkpoint_with_recipe_of_first_release(model_car_recording, tmp_path):
    model_path = tmp_path / "model.h5"
    expected_recipe = write_checkpoint_0_1(model_car_recording, model_path)
    epochs = []

    result = cloning.train(
        model_car_recording, model_path, resume=True, report=False, after_epoch=epochs.append, **OVERRIDES
    )

    assert model_car_recording.vehicle.is_measured
    assert [epoch.number for epoch in epochs] == [2]
    assert result.recipe == expected_recipe
