"""Files that commit 4ebaffa wrote from synthetic roads and signs. Users have such files, so never regenerate them.

`answers.json` holds each model's predictions in that commit's runtime.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from cloning.files.images import read_rgb
from cloning.models.backend import keras
from cloning.recordings.reader import read_recording
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.images import resize_square
from cloning.signs.detector.inference import SignDetector
from cloning.steering.pilot import open_model
from cloning.steering.recipe import RECIPES
from cloning.training.settings import load_recipe
from tests.signs.support import write_gtsrb
from tests.stored.scenarios import list_trained_epochs, run_json_command

FILES_DIRECTORY = Path(__file__).with_name("files")
EXPECTED_PREDICTIONS = json.loads((FILES_DIRECTORY / "answers.json").read_text())
FRAMES = np.stack([read_rgb(path) for path in sorted((FILES_DIRECTORY / "laps" / "IMG").iterdir())[::8]])
STEERING_MODEL_NAMES = ("steering", "recurrent")
BEST_STORED_TRIAL_COST = 0.167


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES_DIRECTORY, tmp_path / "files"))


def predict_steering(model_path):
    pilot = open_model(model_path).pilot()
    return [pilot.steer(frame, 20) for frame in FRAMES]


@pytest.mark.parametrize("name", STEERING_MODEL_NAMES)
def test_steering_model_predictions_are_unchanged_in_runtime_and_keras(name):
    expected = pytest.approx(EXPECTED_PREDICTIONS[name], abs=1e-3)
    assert predict_steering(f"{name}.h5") == expected
    keras_model = keras.models.load_model(f"{name}.h5")
    assert [float(keras_model(frame[None])[0, 0]) for frame in FRAMES] == expected


@pytest.mark.parametrize("name", STEERING_MODEL_NAMES)
def test_steering_model_recognizes_its_training_frames(name):
    [record] = run_json_command(f"evaluate {name}.h5 --data laps")
    assert record["trained_share"] == 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", STEERING_MODEL_NAMES)
@pytest.mark.usefixtures("disable_reports")
def test_steering_model_can_be_fine_tuned(name):
    run_json_command(f"train --data laps --from {name}.h5 --samples 64 --set learning_rate=1e-6")
    assert predict_steering("model.h5") == pytest.approx(EXPECTED_PREDICTIONS[name], abs=5e-3)


def test_classifier_predictions_are_unchanged():
    classifier = SignClassifier("signs.h5")
    images = np.stack([resize_square(read_rgb(path), 32) for path in sorted(Path("signs").glob("*/photo 0.png"))])
    assert classifier.class_names == ("give way", "no entry", "straight on")
    np.testing.assert_allclose(classifier.predict_probabilities(images), EXPECTED_PREDICTIONS["signs"], atol=1e-4)


@pytest.mark.usefixtures("disable_reports")
@pytest.mark.slow
def test_steering_run_resumes_and_approximates_the_uninterrupted_run(capsys):
    command = "train --data laps --samples 1024 --set epochs=2 --set input_height=17 --set input_width=32"
    run_json_command(f"{command} --out unfinished.h5 --resume")
    assert list_trained_epochs(capsys.readouterr().err) == [2]
    # The sampler has changed since that commit, so the last epoch draws different samples.
    assert open_model("unfinished.h5").predict(FRAMES) == pytest.approx(EXPECTED_PREDICTIONS["steering"], abs=0.05)


@pytest.mark.slow
@pytest.mark.usefixtures("disable_reports")
def test_classifier_run_resumes(capsys):
    command = "signs train --data signs --network mlp --samples 1024 --set epochs=2 --set batch_size=16"
    output = run_json_command(f"{command} --out unfinished-signs.h5 --resume")
    assert list_trained_epochs(capsys.readouterr().err) == [2]
    assert output["best"]["scores"]["validation_accuracy"] == 1


@pytest.mark.slow
@pytest.mark.usefixtures("disable_reports")
def test_detector_run_resumes_with_its_original_network(capsys):
    command = f"signs train-finder --data {write_gtsrb(Path('crops'))} --samples 192"
    run_json_command(f"{command} --out unfinished-finder.h5 --resume")
    assert list_trained_epochs(capsys.readouterr().err) == [6]
    assert SignDetector("unfinished-finder.h5").network_name == "wide"


def test_recipe_loads_with_every_field():
    stored_fields = json.loads(Path("recipe.json").read_text())
    assert stored_fields.items() <= load_recipe("recipe.json", RECIPES).to_dict().items()


@pytest.mark.slow
def test_search_resumes_from_its_journal(capsys):
    output = run_json_command("search --data laps --trials 3 --samples 64 --set epochs=1")
    assert re.findall(r"^Trial (\d+)", capsys.readouterr().err, re.MULTILINE) == ["3"]
    assert output["cost"] < BEST_STORED_TRIAL_COST


def test_drive_log_loads_every_row():
    recording = read_recording("drive")
    assert recording.steering.tolist() == pytest.approx(EXPECTED_PREDICTIONS["steering"], abs=1e-5)
    assert recording.speed_mph.tolist() == [12.5] * 3
