"""The import paths, signatures and attributes that the manual documents. They are stable between releases."""

import inspect
from importlib import import_module

import numpy as np
import pytest

import cloning
from tests.stored.scenarios import copy_inputs

MODEL_KEYWORDS = "preprocess layers frame_shape"
RUN_KEYWORDS = "callbacks resume report figures tensorboard"
DRIVING_KEYWORDS = "laps speed_mph lane delay_ms dusk fog vehicle"
RECORDING_KEYWORDS = "steering_scale steering_centre speed_unit time_unit"

# The leading parameters in order, then after "*" the parameters that are documented as keywords only.
SIGNATURES = {
    "train": f"recordings out recipe * validation network start_from augment {RUN_KEYWORDS} settings",
    "batches": "recordings recipe * validation augment settings",
    "search": "recordings out recipe * validation network augment trials storage settings",
    "evaluate": f"models data track * {DRIVING_KEYWORDS} weather strict all_columns csv report pictures "
    f"preprocess_for layers_for {MODEL_KEYWORDS}",
    "inspect": "recording recipe * report",
    "trim": f"recording drop * undo {RECORDING_KEYWORDS}",
    "drive": f"model image_folder * speed_mph sim scene sim_address host port server wait {MODEL_KEYWORDS}",
    "record": "track folder * human laps speed_mph lane keyboard recoveries swerves seed dusk fog vehicle host port",
    "simulate": "track host port * laps lane delay_ms dusk fog lockstep culture patience_s vehicle",
    "video": f"source out * model replay saliency fps track {DRIVING_KEYWORDS} {RECORDING_KEYWORDS} camera",
    "convert": f"model out * data {MODEL_KEYWORDS}",
    "export": f"model out * format {MODEL_KEYWORDS}",
    "features": f"model image out * layer {MODEL_KEYWORDS}",
    "demo": "track out * seed",
    "read_recording": f"source * {RECORDING_KEYWORDS} camera",
    "open_model": f"path {MODEL_KEYWORDS} * repository",
    "signs.predict": "images model * finder data out picture report",
    "signs.train": f"data out recipe * start_from network augment backgrounds {RUN_KEYWORDS} settings",
    "signs.evaluate": "data model * finder report",
    "signs.explore": "data recipe * report settings",
    "signs.search": "data out recipe * network augment backgrounds trials storage settings",
    "signs.train_finder": f"data out * start_from samples seed backgrounds {RUN_KEYWORDS}",
    "signs.features": "image model out * finder layer",
    "evaluation.replay.replay": "make_pilot recording watcher * stretches strict threads delay_ms",
    "evaluation.assessment.assess": "make_pilot recording",
    "evaluation.laps.drive_laps": "pilot track laps speed_mph delay_ms watcher * lane",
    "evaluation.laps.lane_returns": "pilot track lane speed_mph delay_ms",
    "recordings.summary.summarise": "recording",
    "simulator.tracks.make_track": "name dusk fog",
    "bridge.server.serve": "make_pilot host port",  # it passes `speed_mph` on to Bridge
    "bridge.server.Bridge": "make_pilot * host port speed_mph",
    "simulator.client.UnityClient": "host port culture",
    "augment.pipeline.Augmenter": "geometry light",
    "signs.prediction.SignReader": "model finder",
    "signs.layouts.read_signs": "source",
    "files.cache.usage": "clear",
}
METHOD_SIGNATURES = {
    "simulator.client.UnityClient.send_frame": "jpeg speed_mph",
    "simulator.client.UnityClient.send_manual": "",
    "simulator.client.UnityClient.receive": "timeout_s",
    "signs.prediction.SignReader.read": "image",
}
DEFINING_MODULES = {
    "errors": "CloningError",
    "driving.moment": "Moment",
    "driving.vehicle": "Vehicle",
    "recordings.camera": "CameraSetup",
    "recordings.reader": "read_recording",
    "steering.recipe": "Recipe",
    "steering.pilot": "open_model",
    "workflows.train": "train",
    "workflows.signs": "train_signs",
    "simulator.recorder": "record",
    "simulator.gym_env": "DriveEnv",
    "augment.geometry": "Shift Flip Rotate Scale Shear",
    "augment.light": "Brightness Contrast Gamma Tint Blur Sharpen Shadow",
}
RESULT_ATTRIBUTES = "ok as_dict table save_report save_figures"


def import_object(path):
    module_name, _, name = f"cloning.{path}".rpartition(".")
    return getattr(import_module(module_name), name)


def assert_signature(function, signature):
    positional_text, _, keyword_text = signature.partition("*")
    expected_positional = positional_text.split()
    parameters = inspect.signature(function).parameters
    positional = [
        name
        for name, parameter in parameters.items()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name != "self"
    ]
    assert positional[: len(expected_positional)] == expected_positional
    assert set(keyword_text.split()) <= set(parameters)


def assert_attributes(instance, names):
    assert [name for name in names.split() if not hasattr(instance, name)] == []


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_inputs(tmp_path, "ae38114"))


@pytest.mark.parametrize("path", SIGNATURES)
def test_function_has_documented_signature(path):
    assert_signature(import_object(path), SIGNATURES[path])


@pytest.mark.parametrize("path", METHOD_SIGNATURES)
def test_method_has_documented_signature(path):
    class_path, _, name = path.rpartition(".")
    assert_signature(getattr(import_object(class_path), name), METHOD_SIGNATURES[path])


@pytest.mark.parametrize("module_name", DEFINING_MODULES)
def test_documented_module_defines_its_names(module_name):
    for name in DEFINING_MODULES[module_name].split():
        assert import_object(f"{module_name}.{name}").__module__ == f"cloning.{module_name}"


@pytest.mark.parametrize("path", [path for path in SIGNATURES if path.count(".") == 2])
def test_documented_path_is_not_a_reexport(path):
    assert import_object(path).__module__ == f"cloning.{path.rpartition('.')[0]}"


def test_named_recipes_are_available():
    assert {"default", "model-car", "classic", "paper"} <= set(import_object("steering.recipe.RECIPES"))
    sign_recipes = {"default", "shipped", "mlp", "lenet", "dropout-cnn", "minivgg", "alexnet-mini", "multiscale"}
    assert sign_recipes <= set(import_object("signs.recipe.RECIPES"))
    assert cloning.Recipe(seed=1).changed({"epochs": 2}) == cloning.Recipe(seed=1, epochs=2)


@pytest.mark.usefixtures("workspace")
def test_steering_objects_have_documented_attributes():
    recording = cloning.read_recording("laps")
    assert_attributes(recording, "vehicle ground_mph row_numbers table steering speed_mph")
    model = cloning.open_model("ae38114/steering.h5")
    assert_attributes(model, "preprocess notes pilot predict saliency to_keras metadata vehicle chooses_speed")
    assert model.metadata["recipe"]["input_height"] == 17
    assert_signature(model.pilot().steer, "frame speed_mph")
    assert_attributes(cloning.inspect(recording), f"summary {RESULT_ATTRIBUTES}")
    assert_attributes(cloning.evaluate(model, recording), RESULT_ATTRIBUTES)
    assert_attributes(cloning.video("laps", "laps.mp4"), "out score")
    assert_attributes(cloning.features(model, np.zeros((160, 320, 3), np.uint8)), "out")
    assert_attributes(import_object("evaluation.replay.replay")(model.pilot, recording), "interventions")


@pytest.mark.usefixtures("workspace")
def test_sign_objects_have_documented_attributes():
    predictions = cloning.signs.predict("scenes/00000.png")
    assert_attributes(predictions, f"answers {RESULT_ATTRIBUTES}")
    assert_signature(predictions.save_report, "path")
    assert_signature(predictions.save_figures, "folder")
    [(_, prediction)] = predictions.answers
    assert_attributes(prediction, "signs class_id top box")
    reader = import_object("signs.prediction.SignReader")()
    assert_attributes(reader.read(np.zeros((48, 48, 3), np.uint8)), "signs class_id top box")
    dataset = import_object("signs.layouts.read_signs")("signs")
    assert_attributes(dataset, "skipped")
    assert_attributes(cloning.signs.evaluate(dataset, "ae38114/classifier.h5"), f"accuracy {RESULT_ATTRIBUTES}")


@pytest.mark.slow
@pytest.mark.usefixtures("workspace")
def test_training_results_have_documented_attributes():
    steering_run = cloning.train("laps", samples=64, epochs=1, report=False)
    assert_attributes(steering_run, f"verdict changes history best network {RESULT_ATTRIBUTES}")
    assert_attributes(steering_run.verdict, "text")
    assert_attributes(steering_run.network, "table")
    sign_run = cloning.signs.train("signs", network="mlp", samples=64, epochs=1, report=False)
    assert_attributes(sign_run, f"test history best network {RESULT_ATTRIBUTES}")
    assert_attributes(cloning.search("laps", trials=1, samples=64, epochs=1), "settings cost table")
