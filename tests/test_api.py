"""`import cloning`, as a script or a notebook uses it. `stored/test_documented_api.py` pins its names."""

import json
import shutil
import subprocess
import sys
from importlib import resources
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import cloning
from cloning.arguments import InvalidArgumentError, UnusedArgumentError
from cloning.files.paths import get_shipped_model_path
from cloning.models.backend import keras
from cloning.simulator.client import UnityClient
from tests.bridge.support import make_gray_jpeg, request_reply
from tests.signs.support import draw_sign, save_image, write_class_directories
from tests.simulator.support import make_short_track
from tests.synthetic_road import render_road_frame, write_recording

PROCESS_STATE_SCRIPT = """
import logging, os, random, sys, warnings
import cloning
assert not {"numpy", "cv2", "PIL", "tensorflow"} & set(sys.modules)

import cv2, keras, matplotlib.figure, numpy, optuna, pandas, PIL.Image  # their own side effects are not under test
from tensorflow.python.framework.config import is_op_determinism_enabled

def get_process_state():
    loggers = map(logging.getLogger, ("", "cloning", "absl", "tensorflow"))
    return {
        "environment": dict(os.environ),
        "pillow_filters": [entry for entry in warnings.filters if "PIL" in str(entry)],
        "loggers": [(logger.level, logger.handlers[:]) for logger in loggers],
        "opencv": (cv2.getNumThreads(), getattr(cv2.utils, "logging", cv2).getLogLevel()),
        "random_states": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "determinism": is_op_determinism_enabled(),
        "import_path": sys.path[:],
    }

initial_state = get_process_state()
for name in cloning.__all__:
    getattr(cloning, name)
cloning.train("laps", samples=16, epochs=1, batch_size=8, report=False)
assert get_process_state() == initial_state
"""
# Calls that violate an annotation, and the parameter that each error names.
INVALID_PARAMETERS = {
    "train(5)": "recordings",
    "train('laps', out=3)": "out",
    "train('laps', network=5)": "network",
    "train('laps', recipe={'samples': 5})": "recipe",
    "evaluate(None, track='lake')": "models",
    "evaluate('shipped.h5', data=[1])": "data",
    "evaluate('shipped.h5', track='lake', laps=1.5)": "laps",
    "evaluate('shipped.h5', track='lake', speed_mph=float('nan'))": "speed_mph",
    "open_model('shipped.h5', frame_shape='160x320')": "frame_shape",
    "read_recording(b'laps')": "source",
    "video('laps', fps=0)": "fps",
    "drive('shipped.h5', port=-1)": "port",
    "demo(seed=2**31)": "seed",
    "signs.predict(7)": "images",
    "signs.train('laps', recipe=cloning.Recipe())": "recipe",
}
# Other invalid calls, and a pattern for the parameter or value that each error names.
EXPECTED_ERRORS = {
    "train('laps', samples='many')": "samples.*'many'",
    "train('laps', sampels=5)": "sampels",
    "train('laps', callbacks=[print])": "callbacks",
    "train('laps', augment=lambda image: image)": r"\(rng, image\)",
    "batches('laps', augment=lambda rng, image: image / 255)": "0 to 255",
    "train('laps', 'shipped.h5/model.h5')": "shipped.h5: ",
    "train([])": "no recording",
    "signs.train('laps', recipe=cloning.Recipe())": "SignRecipe",
    "video('laps', fps=0)": "a number from 1",
    "train()": "recordings",
    "evaluate('shipped.h5', track='lake', speed=20)": "speed_mph",
    "open_model('shipped.h5').predict(None)": "320x160",
    "open_model('shipped.h5').pilot().steer('frame.jpg', 9)": "320x160",
    "Recipe(sample=5)": "'sample'",
    "record('moon', 'new')": "'moon'",
    "export('shipped.h5', format='zip')": "'zip'",
    "features('shipped.h5', np.zeros((160, 320)))": "height.*width.*3",
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_recording(directory / "laps", row_count=30)
    shutil.copy(get_shipped_model_path("steering"), directory / "shipped.h5")
    return directory


@pytest.fixture(autouse=True)
def working_directory(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True))


@pytest.mark.slow
def test_import_and_train_restore_process_state_and_log_progress():
    process = subprocess.run([sys.executable, "-c", PROCESS_STATE_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "epoch 1/1" in process.stderr


def test_package_is_small_versioned_and_typed():
    assert len(cloning.__all__) < 20
    assert cloning.__version__ == version("cloning")
    assert resources.files("cloning").joinpath("py.typed").is_file()


@pytest.mark.parametrize("call", INVALID_PARAMETERS)
def test_invalid_argument_error_names_the_parameter(call):
    with pytest.raises(InvalidArgumentError) as error_info:
        eval(f"cloning.{call}")
    assert error_info.value.name == INVALID_PARAMETERS[call]
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize("call", EXPECTED_ERRORS)
def test_invalid_call_raises_a_one_line_error(call):
    with pytest.raises(cloning.CloningError, match=EXPECTED_ERRORS[call]) as error_info:
        eval(f"cloning.{call}")
    assert "\n" not in str(error_info.value)


def test_unused_argument_error_names_the_parameter():
    with pytest.raises(UnusedArgumentError) as error_info:
        cloning.evaluate("shipped.h5", data="laps", speed_mph=20)
    assert error_info.value.name == "speed_mph"


def test_paths_expand_the_home_directory(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    cloning.inspect("~/laps", report=Path("~/data.html"))
    assert Path("data.html").is_file()
    assert not Path("~").exists()


@pytest.mark.slow
def test_train_writes_all_outputs_and_returns_tables():
    run = cloning.train(
        "laps", "model.h5", samples=np.int64(64), epochs=2, batch_size=16, figures="plots", tensorboard="logs"
    )
    assert run.table.index.tolist() == [1, 2]
    assert run.table["validation_loss"].gt(0).all()
    assert json.loads(Path("model.history.json").read_text())["history"][1]["loss"] == run.table["loss"][2]
    assert b"val_loss" in next(Path("logs").iterdir()).read_bytes()
    assert run.network.table["parameters"].sum() == keras.models.load_model("model.h5").count_params()
    for name in ("epoch-by-epoch", "network", "each-augmentation-before-and-after"):
        assert Path("plots", f"{name}.png").read_bytes().startswith(b"\x89PNG")
    for page in (Path("model.html").read_text(encoding="utf-8"), run._repr_html_()):
        assert [text for text in ("Validation loss", "conv5", "lateral offset", "sharpen") if text not in page] == []
    assert cloning.open_model("model.h5").vehicle == cloning.read_recording("laps").vehicle


def test_recording_has_a_table_and_notebook_images():
    recording = cloning.read_recording("laps")
    assert recording.table.columns.tolist()[3:] == ["steering", "throttle", "speed_mph", "time_s", "stretch"]
    assert set(recording.table["throttle"]) == {0.5}
    assert recording.table["steering"].tolist() == recording.steering.tolist()
    assert len(repr(recording)) < 80
    assert recording._repr_html_().count("<img") == 4
    assert cloning.inspect(recording).summary.rows == 30


def test_evaluate_scores_paths_and_keras_models_equally():
    keras_model = keras.models.load_model("shipped.h5")
    result = cloning.evaluate(iter(["shipped.h5", keras_model, keras_model]), data="laps", csv="scores.csv")
    assert result.table["model"].is_unique
    assert len(result.table) == len(Path("scores.csv").read_text().splitlines()) - 1
    assert result.table["mean_offset_m"][:3].round(4).nunique() == 1
    assert "Offset is the distance" in result._repr_html_()


def test_export_features_and_video_accept_models_in_memory():
    keras_model = keras.models.load_model("shipped.h5")
    assert cloning.export(keras_model, "model.onnx").difference < 1e-4
    assert cloning.features(cloning.open_model("shipped.h5"), render_road_frame(), layer=2).layer == "conv2"
    assert "<video" in cloning.video("laps", model=keras_model)._repr_html_()


def test_drive_serves_in_the_background():
    with cloning.drive("shipped.h5", "run", port=0, wait=False) as server, UnityClient(port=server.port) as client:
        assert request_reply(client, make_gray_jpeg(100), speed_mph=5).command.throttle > 0
    assert len(cloning.read_recording("run")) == 1


@pytest.mark.slow
def test_evaluate_accepts_a_track_object():
    assert cloning.evaluate("shipped.h5", track=make_short_track(), speed_mph=30, pictures=False).table["passed"][0]


def test_sign_results_have_tables():
    write_class_directories(Path("signs"), {"13": 13, "17": 17}, count=2)
    predictions = cloning.signs.predict(save_image(Path("photo.png"), draw_sign(17)))
    assert predictions.table["class_id"].tolist() == [17]
    assert "No entry" in str(predictions)
    assert cloning.signs.evaluate("signs").table["recall"][[13, 17]].tolist() == [1, 1]
    assert cloning.signs.explore("signs").table["name"].tolist() == ["Yield", "No entry"]
