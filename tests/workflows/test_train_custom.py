"""Training with a custom network, augmentation or callback."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cloning
from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.recordings.reader import read_recording
from cloning.signs.classifier.inference import SignClassifier
from cloning.training.checkpoint import CheckpointMismatchError
from tests.signs.support import draw_sign, write_class_directories
from tests.steering.support import (
    EXAMPLE_NETWORK_PATH,
    PROBE_FRAMES,
    build_course_network,
    build_small_network,
    normalize_pixels,
)
from tests.synthetic_road import write_recording

layers = keras.layers
SHORT_RUN = {"samples": 32, "epochs": 2, "batch_size": 8, "report": False}


class DoublingLayer(layers.Layer):
    def call(self, x):
        return 2 * x


class SubclassedModel(keras.Model):
    def call(self, x):
        return x


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return read_recording(write_recording(tmp_path_factory.mktemp("custom") / "laps", row_count=30))


def build_two_output_network(input_shape):
    image = keras.Input(input_shape)
    features = layers.GlobalAveragePooling2D()(image)
    return keras.Model(image, [layers.Dense(1)(features), layers.Dense(1)(features)])


def build_normalized_network(input_shape, activation=None):
    hidden_layers = [layers.GlobalAveragePooling2D(), layers.BatchNormalization(name="norm"), layers.Dropout(0.2)]
    return keras.Sequential(
        [keras.Input((8, 8, 3)), layers.Rescaling(1e-3), *hidden_layers, layers.Dense(1, activation)]
    )


def interrupt_run(epoch):
    raise KeyboardInterrupt


@pytest.mark.slow
def test_train_command_saves_example_network_for_plain_keras(recording, run_cli):
    options = ["--samples", 16, "--set", "batch_size=8", "--set", "epochs=1", "--json"]
    network = f"{EXAMPLE_NETWORK_PATH}:build"
    status, result, _ = run_cli("train", "--data", recording.source, "--network", network, *options)
    assert (status, result["parameters"], result["network"]["name"]) == (0, 252_219, "model.py:build")
    assert [result["recipe"][name] for name in ("network", "input_width", "standardise")] == ["custom", 200, False]
    keras_outputs = np.asarray(keras.models.load_model("model.h5", safe_mode=True)(PROBE_FRAMES))[:, 0]
    assert keras_outputs == pytest.approx(cloning.open_model("model.h5").predict(PROBE_FRAMES), abs=1e-4)
    assert "31x98x24" in Path("model.html").read_text(encoding="utf-8")
    assert str(EXAMPLE_NETWORK_PATH.parent).encode() not in Path("model.h5").read_bytes()


@pytest.mark.slow
def test_train_retains_regularizers_of_raw_frame_network_through_fine_tuning(recording, caplog):
    base_run = cloning.train(recording, "base.h5", network=build_course_network, **SHORT_RUN)
    tuned_run = cloning.train(recording, "tuned.h5", start_from="base.h5", **SHORT_RUN)
    assert "no effect" not in caplog.text
    for run in (base_run, tuned_run):
        model = keras.models.load_model(run.model_path, safe_mode=True)
        assert [type(layer).__name__ for layer in model.layers[1:4]] == ["Rescaling", "Cropping2D", "GaussianNoise"]
        assert model.layers[-1].kernel_regularizer.l2 == 0.25
        assert run.history[0].loss > 0.9 * float(model.losses[0]) > 0.05
        assert (run.recipe.network, run.recipe.input_height, run.recipe.input_width) == ("custom", 160, 320)
        assert run.network.table["details"].iloc[-1] == "kernel L2 0.25"


UNSUPPORTED_NETWORKS = {
    "custom layer": (
        lambda shape: build_small_network(shape, DoublingLayer(name="double")),
        r"layer 'double'.*DoublingLayer",
    ),
    "lambda with helper": (
        lambda shape: build_small_network(shape, layers.Lambda(lambda x: normalize_pixels(x), name="scale")),
        "layer 'scale'.*normalize_pixels",
    ),
    "unsupported layer": (
        lambda shape: build_small_network(shape, layers.Conv2DTranspose(3, 2, name="up")),
        "layer 'up'",
    ),
    "flip": (lambda shape: build_small_network(shape, layers.RandomFlip(name="mirror")), "layer 'mirror'.*steering"),
    "custom activation": (lambda shape: build_small_network(shape, activation=lambda x: x * x), "its activation"),
    "subclass": (lambda shape: SubclassedModel(), "subclass"),
    "not a model": (lambda shape: None, "must return a Keras model"),
    "wide output": (lambda shape: build_small_network(shape, output_count=2), r"Dense\(1\)"),
    "two outputs": (build_two_output_network, "2 outputs"),
    "gray input": (lambda shape: build_small_network((66, 200, 1)), "frames are RGB"),
    "exception": (lambda shape: 1 / 0, r"line \d+ of test_train_custom.py: ZeroDivisionError"),
    "no function name": ("model.py", "as model.py:build"),
    "missing file": ("missing.py:build", "does not exist"),
    "module name": ("os:system", "FILE.py:FUNCTION"),
    "missing function": (f"{EXAMPLE_NETWORK_PATH}:make", "no function 'make'; it has build"),
}


@pytest.mark.parametrize(("network", "expected_message"), UNSUPPORTED_NETWORKS.values(), ids=UNSUPPORTED_NETWORKS)
def test_train_rejects_unsupported_network_before_training(recording, network, expected_message, caplog):
    caplog.set_level("INFO", "cloning")
    with pytest.raises(CloningError, match=expected_message):
        cloning.train(recording, network=network, **SHORT_RUN)
    assert "Training on" not in caplog.text
    assert not list(Path().iterdir())


@pytest.mark.parametrize("network", ["untrusted.py:build", "custom"])
def test_train_command_does_not_run_code_named_in_recipe_file(recording, run_cli, network):
    Path("untrusted.py").write_text("open('executed', 'w')")
    Path("recipe.json").write_text(json.dumps({"network": network}))
    assert run_cli("train", "--data", recording.source, "--recipe", "recipe.json")[0] == 2
    assert not Path("executed").exists()


@pytest.mark.slow
def test_train_resumes_to_identical_model_and_rejects_other_network(recording):
    train = partial(cloning.train, recording, network=build_normalized_network, **SHORT_RUN)
    expected_model = cloning.open_model(train("uninterrupted.h5").model_path)
    assert expected_model.to_keras().get_layer("norm").moving_variance.numpy().max() < 0.01  # the initial value is 1
    with pytest.raises(KeyboardInterrupt):
        train(after_epoch=interrupt_run)
    with pytest.raises(CheckpointMismatchError) as raised:
        train(network=partial(build_normalized_network, activation="tanh"), resume=True)
    assert raised.value.fields == ("custom_code",)
    resumed_model = cloning.open_model(train(resume=True).model_path)
    assert np.array_equal(resumed_model.predict(PROBE_FRAMES), expected_model.predict(PROBE_FRAMES))


def test_train_applies_custom_network_callbacks_and_augmentation(recording):
    image_shapes = []

    def blank_image(rng, image):
        image_shapes.append(image.shape)
        return image * 0.0

    early_stopping = keras.callbacks.EarlyStopping("val_loss", min_delta=10, patience=1)
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0)
    options = SHORT_RUN | {"samples": 64, "epochs": 4, "optimiser": "adam", "callbacks": [early_stopping, scheduler]}
    run = cloning.train(recording, network=build_small_network, augment=blank_image, **options)
    assert len(run.history) == 2
    assert run.table["validation_loss"].nunique() == 1
    assert not run.recipe.cosine_decay
    assert len(image_shapes) >= 32
    assert set(image_shapes) == {(66, 200, 3)}


def build_softmax_classifier(input_shape, class_count):
    return build_small_network(input_shape, layers.Rescaling(1 / 255), output_count=class_count, activation="softmax")


def build_gray_logits_classifier(input_shape):
    return build_small_network((32, 32, 1), output_count=2)


@pytest.mark.slow
@pytest.mark.parametrize(("build", "output_count"), [(build_softmax_classifier, 3), (build_gray_logits_classifier, 2)])
def test_train_signs_accepts_custom_network(build, output_count):
    write_class_directories(Path("signs"), {"give way": 13, "no entry": 17}, 6)
    run = cloning.signs.train("signs", network=build, samples=1200, epochs=1, batch_size=16, report=False)
    classifier = SignClassifier("signs.h5")
    keras_model = keras.models.load_model("signs.h5", safe_mode=True)
    images = np.stack([draw_sign(class_id, classifier.input_size) for class_id in (13, 17)])
    assert classifier.predict_probabilities(images).argmax(axis=1).tolist() == [0, 1]
    assert np.asarray(keras_model(images)).sum(axis=1) == pytest.approx([1, 1], abs=1e-5)
    assert (keras_model.output_shape[1], run.recipe.network) == (output_count, "custom")
