"""Models, recipes, trims and a drive log from commits ae38114 and f922595. `test_snapshots.py` resumes their runs."""

import json
import shutil
from pathlib import Path

import pytest

import cloning
from tests.stored.scenarios import COMMITS, copy_inputs, read_stored_content, run_json_command

TRIMMED_ROW_NUMBERS = {3, 4, 5, 9, 10}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_inputs(tmp_path, *COMMITS))


def test_steering_model_loads_with_all_its_metadata():
    model = cloning.open_model("ae38114/steering.h5")
    assert dict(model.metadata) == read_stored_content(Path("ae38114/steering.h5"))["metadata"]
    assert model.vehicle == cloning.read_recording("laps").vehicle
    assert model.chooses_speed


def test_drive_log_loads_every_row():
    recording = cloning.read_recording("ae38114/drive")
    assert recording.steering.tolist() == pytest.approx([-0.023451, 0.001017, 0.020897], abs=1e-6)
    assert recording.speed_mph.tolist() == [12.5] * 3


def test_steering_recipe_loads_with_every_field():
    stored_fields = json.loads(Path("ae38114/recipe-steering.json").read_bytes())
    recipe = cloning.Recipe(**stored_fields)
    assert {name: getattr(recipe, name) for name in stored_fields} == stored_fields
    assert cloning.inspect("laps", "ae38114/recipe-steering.json").ok


@pytest.mark.slow
def test_classifier_recipe_trains_with_every_field():
    stored_fields = json.loads(Path("ae38114/recipe-classifier.json").read_bytes())
    output = run_json_command("signs train --data signs --recipe ae38114/recipe-classifier.json")
    assert output["recipe"] == stored_fields


@pytest.mark.parametrize("commit", COMMITS)
def test_trim_file_drops_its_rows_until_undone(commit):
    shutil.copy(f"{commit}/cloning-trim.json", "laps")
    assert set(cloning.read_recording("laps").row_numbers.tolist()) == set(range(1, 21)) - TRIMMED_ROW_NUMBERS
    cloning.trim("laps", undo=True)
    assert len(cloning.read_recording("laps").steering) == 20
