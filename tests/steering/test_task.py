import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

from cloning.augment.pipeline import wrap_custom_transforms
from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.steering.fingerprint import estimate_trained_fraction
from cloning.steering.heads import predict_head
from cloning.steering.pilot import open_model
from cloning.steering.result import evaluate_run
from cloning.training.provenance import hash_values
from cloning.training.result import TrainingResult
from cloning.training.state import EpochMetrics
from tests.steering.support import PROBE_FRAMES, build_course_network, build_small_network, create_steering_task


def apply_identity(rng, image):
    return image


def save_untrained_run(task, path):
    """Do what the trainer does, except for training, and return its result."""
    keras.utils.set_random_seed(0)
    model, _ = task.build_model()
    epoch = EpochMetrics(1, 0.0, 0.0, task.evaluate_model(model).scores)
    task.save_model(model, path, epoch)
    return TrainingResult(path, task.recipe, tuple(task.sources), None, (epoch,), epoch)


@pytest.fixture(scope="module")
def base_model(short_recording, tmp_path_factory):
    task = create_steering_task(short_recording, transforms=wrap_custom_transforms(apply_identity))
    return open_model(save_untrained_run(task, tmp_path_factory.mktemp("base") / "model.h5").model_path)


def test_save_model_stores_content_fingerprint_and_provenance(base_model, short_recording, tmp_path):
    paths = short_recording.images["center"]
    renamed_paths = [shutil.copy(path, str(tmp_path / f"{index}.jpg")) for index, path in enumerate(paths)]
    assert estimate_trained_fraction(base_model.model_metadata, renamed_paths) >= 0.9
    assert base_model.model_metadata.provenance["custom_code"] == hash_values([apply_identity, None])


@pytest.mark.parametrize("damage", [{"weights": [1, 2]}, {"most_mph": -1}, {"bias": "x"}, {"extra": 1}])
def test_open_model_rejects_damaged_speed_head(base_model, tmp_path, damage):
    with h5py.File(shutil.copy(base_model.name, tmp_path / "model.h5"), "r+") as file:
        metadata = json.loads(file.attrs["cloning"])
        file.attrs["cloning"] = json.dumps(metadata | {"speed": metadata["speed"] | damage})
    with pytest.raises(CloningError, match=r"speed.*damaged"):
        open_model(tmp_path / "model.h5")


def test_steering_task_for_corrections_alone_inherits_from_base_model(base_model, correction_recording, tmp_path):
    task = create_steering_task(replace(correction_recording, speed_mph=None), base_model=base_model)
    assert task.trainer_config.learning_rate == task.recipe.learning_rate / 4
    result = evaluate_run(save_untrained_run(task, tmp_path / "tuned.h5"), task)

    tuned_model = open_model(result.model_path)
    assert tuned_model.predict(PROBE_FRAMES) == pytest.approx(base_model.predict(PROBE_FRAMES))
    expected_speeds = predict_head(base_model, "speed", PROBE_FRAMES)
    assert predict_head(tuned_model, "speed", PROBE_FRAMES) == pytest.approx(expected_speeds)
    assert tuned_model.model_metadata.cornering_m_s2 == base_model.model_metadata.cornering_m_s2
    assert {kind: change.rows for kind, change in result.changes.items()} == {"corrections": 60}
    assert result.changes["corrections"].before == result.changes["corrections"].after


def test_evaluate_run_reports_constant_model(short_recording, tmp_path):
    def build_constant_network(input_shape):
        layers = [keras.layers.Rescaling(0.0), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)]
        return keras.Sequential([keras.Input((8, 8, 3)), *layers])

    task = create_steering_task(short_recording, build_constant_network)  # too short for replay to reject the model
    verdict = evaluate_run(save_untrained_run(task, tmp_path / "model.h5"), task).verdict
    assert (verdict.grade, verdict.lane) == ("bad", None)
    assert verdict.text.startswith("Its output is constant")
    assert "learned" not in verdict.text


def test_build_model_scales_loss_to_mean_squared_error_for_regularized_network(short_recording):
    def build_regularized_network(input_shape):
        return build_small_network(input_shape, kernel_regularizer=keras.regularizers.L2(1e-9))

    _, loss = create_steering_task(short_recording, build_regularized_network, learn_speed=False).build_model()
    errors = np.random.default_rng(0).normal(0, 0.25, (1000, 1)).astype(np.float32)
    assert np.mean(loss(errors, 0 * errors)) == pytest.approx(np.mean(errors**2), rel=0.15)


def test_create_task_disables_cosine_decay_for_learning_rate_callback(short_recording):
    task = create_steering_task(short_recording, callbacks=[keras.callbacks.ReduceLROnPlateau()])
    assert not task.recipe.cosine_decay
    assert not task.trainer_config.cosine_decay


def test_create_task_rejects_override_of_field_that_network_fixes(short_recording):
    with pytest.raises(CloningError, match="crop_top would have no effect"):
        create_steering_task(short_recording, build_course_network, crop_top=50)
