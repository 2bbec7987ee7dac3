from dataclasses import replace

import numpy as np
import pytest

from cloning.augment.geometry import warp_image
from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.models.backend import keras, tf
from cloning.models.keras_conversion import build_keras_model
from cloning.models.metadata import ModelMetadata
from cloning.models.saving import save_model
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.config import load_base_recipe
from cloning.steering.networks import BuiltInNetwork, create_network
from cloning.steering.pilot import open_model
from cloning.steering.recipe import RECIPES, Recipe
from cloning.steering.sampler import Sampler
from cloning.steering.split import RecordingSubset
from cloning.training.model_factory import ModelFactory
from tests.model_files import make_sequential, make_steering_layers, write_h5
from tests.steering.support import FRAME_SHAPE, NO_PHOTOMETRIC_AUGMENTATION, build_small_network

layers = keras.layers


def save_untrained_model(recipe, recording, path):
    """Save a built-in network's inference model, and return a function that runs its training model on frames."""
    keras.utils.set_random_seed(0)
    network = BuiltInNetwork(resolve_auto_fields(recipe, [recording]), recording)
    model = network.build_model()
    save_model(network.build_inference_model(model), path, ModelMetadata(task="steering"))
    transform = network.input_transform
    cache_to_input = transform.frame_to_input @ np.linalg.inv(transform.frame_to_cache)

    def predict_as_in_training(frames):
        inputs = [warp_image(transform.crop_for_cache(frame), cache_to_input, transform.size) for frame in frames]
        return np.asarray(model(np.stack(inputs)))[:, 0]

    return predict_as_in_training


def read_noisy_frames(recording, count):
    noise = np.random.default_rng(0).integers(0, 50, (count, *FRAME_SHAPE), np.uint8)
    return np.stack([read_rgb(path) for path in recording.images["center"][::9][:count]]) + noise


def build_branched_network(input_shape):
    image = keras.Input(input_shape)
    x = layers.Conv2D(4, 5, 4, name="frozen", trainable=False)(image / 255.0)
    x = layers.Add()([x, layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x))])
    return keras.Model(image, layers.Dense(1)(keras.ops.mean(keras.ops.relu(x), axis=(1, 2))))


def build_grayscale_network():
    return build_small_network((66, 200, 3), layers.RandomBrightness(0.1), layers.Lambda(tf.image.rgb_to_grayscale))


@pytest.mark.parametrize(
    "recipe",
    [*RECIPES.values(), Recipe(colour_layer=True, crop_top=53, crop_bottom=20)],
    ids=[*RECIPES, "color layer and crop"],
)
def test_built_in_network_saved_model_matches_training_model(centered_recording, tmp_path, recipe):
    path = tmp_path / "model.h5"
    frames = read_noisy_frames(centered_recording, 4)
    training_outputs = save_untrained_model(recipe, centered_recording, path)(frames)
    keras_outputs = np.asarray(keras.models.load_model(path, safe_mode=True)(frames))[:, 0]
    assert np.ptp(training_outputs) > 0.01
    assert keras_outputs == pytest.approx(training_outputs, abs=0.005)
    assert open_model(path).predict(frames) == pytest.approx(keras_outputs, abs=1e-4)


def test_built_in_network_recurrent_pilot_matches_training_sequence(centered_recording, tmp_path):
    recipe = Recipe(network="recurrent")
    frames = read_noisy_frames(centered_recording, recipe.sequence_length)
    expected = save_untrained_model(recipe, centered_recording, tmp_path / "model.h5")(frames)
    pilot = open_model(tmp_path / "model.h5").pilot()
    assert [pilot.steer(frame, 20) for frame in frames] == pytest.approx(np.clip(expected, -1, 1), abs=0.005)
    steering_with_state = pilot.steer(frames[0], 20)
    pilot.reset()
    assert pilot.steer(frames[0], 20) == pytest.approx(expected[0], abs=0.005) != steering_with_state


@pytest.mark.parametrize(("name", "min_px"), [("nvidia", 61), ("compact", 17)])
def test_built_in_network_accepts_minimum_input_and_rejects_smaller(centered_recording, name, min_px):
    recipe = Recipe(network=name, input_height=min_px, input_width=min_px)
    model = BuiltInNetwork(resolve_auto_fields(recipe, [centered_recording]), centered_recording).build_model()
    assert model.get_layer("conv5").output.shape[1:3] == (1, 1)
    with pytest.raises(CloningError, match=f"at least {min_px}"):
        replace(recipe, input_height=min_px - 1)


@pytest.mark.parametrize(
    ("build", "expected_size"),
    [
        pytest.param(build_small_network, (66, 200), id="unscaled"),
        pytest.param(build_branched_network, (66, 200), id="branched"),
        pytest.param(lambda shape: build_small_network((32, 64, 3)), (32, 64), id="fixed size"),
        pytest.param(build_grayscale_network, (66, 200), id="no parameter"),
        pytest.param(
            lambda shape: build_small_network(shape, layers.Cropping2D(((60, 30), (8, 8)))), (70, 304), id="large crop"
        ),
        pytest.param(
            lambda shape: build_small_network(shape, layers.Cropping2D(((10, 10), (0, 0)))), (140, 320), id="small crop"
        ),
    ],
)
def test_custom_network_inference_model_matches_training_model(short_recording, build, expected_size):
    keras.utils.set_random_seed(0)
    recipe = resolve_auto_fields(load_base_recipe("default", {}, is_custom_network=True), [short_recording])
    network = create_network(recipe, short_recording, ModelFactory(build))
    assert network.input_transform.size == expected_size

    no_augmentation = {"viewpoint": False, "flip": False, "shift_rows": 0, **NO_PHOTOMETRIC_AUGMENTATION}
    subset = RecordingSubset(short_recording, [range(20, 21)])
    sampler = Sampler([subset], network.recipe.changed(no_augmentation), network.input_transform)
    images, _ = sampler.sample_batch(np.random.default_rng(0), 1)
    model = network.build_model()
    expected = float(model(network.format_inputs(images).astype(np.float32), training=False)[0, 0])

    inference_model = open_model(network.build_inference_model(model))
    frame = read_rgb(short_recording.images["center"][20])
    assert inference_model.predict(frame[None])[0] == pytest.approx(expected, rel=0.05, abs=0.05)
    assert len(build_keras_model(inference_model.network.graph).trainable_weights) == len(model.trainable_weights)


@pytest.mark.parametrize(
    "stored_config",
    [
        {"kernel_regularizer": {"class_name": "L1L2", "config": {"l1": 0.0, "l2": 0.5}}},
        {
            "W_regularizer": {"name": "WeightRegularizer", "l1": 0.0, "l2": 0.5},
            "W_constraint": {"name": "MaxNorm", "m": 3},
        },
    ],
    ids=["Keras 2", "Keras 1"],
)
def test_pretrained_network_retains_regularizer_of_old_file(short_recording, tmp_path, stored_config):
    stored_layers, weights = make_steering_layers()
    stored_layers[-1]["config"] |= stored_config
    base_model = open_model(write_h5(tmp_path / "old.h5", make_sequential(stored_layers, FRAME_SHAPE), weights))
    output_layer = create_network(Recipe(), short_recording, base_model=base_model).build_model().layers[-1]
    assert output_layer.kernel_regularizer.l2 == 0.5
    if "W_constraint" in stored_config:
        assert output_layer.kernel_constraint.max_value == 3
