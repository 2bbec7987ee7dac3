import numpy as np
import pytest

from cloning.signs.data.scenes import read_scenes
from cloning.signs.detector.config import create_detector_recipe
from cloning.signs.detector.grid import OBJECTNESS_CHANNEL
from cloning.signs.detector.inference import SignDetector
from cloning.signs.detector.task import BATCH_SIZE, DetectorTask
from cloning.training.state import EpochMetrics
from tests.signs.support import draw_street, write_scenes


@pytest.fixture(scope="module")
def base_model():
    return SignDetector()


@pytest.fixture(scope="module")
def task(tmp_path_factory, base_model):
    scenes = read_scenes(write_scenes(tmp_path_factory.mktemp("scenes"), 2))
    return DetectorTask(None, [scenes], create_detector_recipe(30, 0, base_model), base_model=base_model)


@pytest.fixture(scope="module")
def model_and_loss(task):
    return task.build_model()


def test_detector_task_samples_targets_that_base_model_predicts(task, model_and_loss):
    model, compute_loss = model_and_loss
    rng = np.random.default_rng(0)
    task.prepare_epoch(model, rng)
    images, targets = task.sample_batch(rng)
    assert (images.shape, targets.shape) == ((BATCH_SIZE, 96, 96, 3), (BATCH_SIZE, 12, 12, 6))
    assert targets[..., OBJECTNESS_CHANNEL].any()
    outputs = model(images.astype(np.float32))
    shuffled_targets = np.roll(targets, 1, axis=0)
    assert np.mean(compute_loss(targets, outputs)) < np.mean(compute_loss(shuffled_targets, outputs)) / 2


def test_detector_task_saves_base_weights_unchanged(tmp_path, task, model_and_loss, base_model):
    model, _ = model_and_loss
    task.save_model(model, tmp_path / "detector.h5", EpochMetrics(1, 0.0, 0.0, task.evaluate_model(model)))
    actual = SignDetector(tmp_path / "detector.h5").detect_boxes(draw_street())
    expected = base_model.detect_boxes(draw_street())
    assert len(actual) >= 3
    np.testing.assert_allclose([box for box, _ in actual], [box for box, _ in expected], atol=1e-3)
