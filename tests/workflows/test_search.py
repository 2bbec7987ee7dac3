import json
from pathlib import Path

import numpy as np
import pytest

import cloning
from cloning.steering import search as steering_search
from cloning.steering import task as steering_task
from cloning.steering.networks import create_network
from cloning.steering.recipe import RECIPES
from cloning.training.settings import load_recipe
from tests.signs.support import write_gtsrb
from tests.steering.support import build_small_network
from tests.synthetic_road import write_recording


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def laps_directory(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("search") / "laps", row_count=30)


@pytest.fixture
def started_tasks(monkeypatch):
    """Return a list that receives each task as its training starts. The training is then interrupted."""
    tasks = []

    def record_task(task, *_, **__):
        tasks.append(task)
        raise KeyboardInterrupt

    monkeypatch.setattr("cloning.training.objective.run_training", record_task)
    monkeypatch.setattr("cloning.training.trainer.run_training", record_task)
    return tasks


@pytest.mark.slow
def test_search_command_saves_best_recipe(recording_directory, run_cli):
    options = ["--trials", 2, "--samples", 64, "--set", "epochs=1", "--json"]
    status, result, _ = run_cli("search", "--data", recording_directory, *options)
    assert (status, result["trials"]) == (0, 2)
    assert load_recipe("recipe.json", RECIPES).lookahead_m == result["settings"]["lookahead_m"]


def test_search_command_rejects_driving_log_as_storage(laps_directory, run_cli):
    log_path = laps_directory / "driving_log.csv"
    expected = log_path.read_bytes()
    assert run_cli("search", "--data", laps_directory, "--storage", log_path)[0] == 2
    assert log_path.read_bytes() == expected


@pytest.mark.slow
def test_search_does_not_train_shared_model_object(laps_directory):
    model = build_small_network((66, 200, 3))
    initial_weights = model.get_weights()
    result = cloning.search(laps_directory, network=lambda shape: model, trials=2, samples=8, epochs=1, batch_size=8)
    assert len(result.table) == 2
    assert "dropout" not in result.settings
    assert json.loads(Path("recipe.json").read_text())["network"] == "custom"
    assert all(map(np.array_equal, initial_weights, model.get_weights()))


@pytest.mark.parametrize("task_name", ["steering", pytest.param("signs", marks=pytest.mark.slow)])
def test_search_first_trial_matches_train(task_name, laps_directory, started_tasks, monkeypatch):
    monkeypatch.setattr("cloning.signs.classifier.task.SYNTHETIC_NEGATIVE_COUNT", 8)
    api = cloning if task_name == "steering" else cloning.signs
    data = laps_directory if task_name == "steering" else write_gtsrb(Path("signs").absolute())
    for function in (api.train, api.search):
        with pytest.raises(KeyboardInterrupt):
            function(data, samples=64)
    train_task, search_task = started_tasks
    assert (search_task.recipe, search_task.config) == (train_task.recipe, train_task.config)


@pytest.mark.usefixtures("started_tasks")
def test_search_creates_one_network_for_study_and_one_for_trial(laps_directory, monkeypatch):
    networks = []

    def record_network(*arguments):
        networks.append(create_network(*arguments))
        return networks[-1]

    for module in (steering_search, steering_task):
        monkeypatch.setattr(module, "create_network", record_network)
    with pytest.raises(KeyboardInterrupt):
        cloning.search(laps_directory, samples=64)
    assert len(networks) == 2
