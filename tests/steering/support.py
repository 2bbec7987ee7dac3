"""Recipes, small custom networks, and a shortcut for creating a steering task without training it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cloning.models.backend import keras
from cloning.steering.config import resolve_config
from cloning.steering.data import load_training_data
from cloning.steering.input_transform import InputTransform
from cloning.steering.recipe import CLASSIC, Recipe
from cloning.steering.task import CustomCode, create_task
from tests.synthetic_road import render_road_frame

EXAMPLE_NETWORK_PATH = Path(__file__).parents[2] / "examples" / "model.py"
FRAME_SHAPE = (160, 320, 3)
PROBE_FRAMES = np.stack([render_road_frame(offset_m) for offset_m in (-1, 0, 1)])
HALF_PIXEL_RANGE = 127.5

FULL_FRAME = InputTransform((160, 320), 0, 160, 0, 320, pool=(1, 1), size=(160, 320))
NO_PHOTOMETRIC_AUGMENTATION = dict.fromkeys(("colours", "shadows", "brightness", "detail"), False)
NO_PIXEL_SHIFT_RECIPE = replace(CLASSIC, flip=False, shift_px=0.0, shift_rows=0.0, balance=0.0)
NO_VIEWPOINT_SHIFT_RECIPE = Recipe(lookahead_m=10, least_lookahead_m=10, edge_cut=0).changed(
    dict.fromkeys(
        ("shift_rows", "roll_deg", "markings", "borders", "offset_m", "heading_rad", "bend_per_m", "road_stretch"), 0.0
    )
)

layers = keras.layers


def build_small_network(input_shape, *first_layers, output_count=1, **dense_options):
    hidden_layers = [layers.Conv2D(4, 5, 4, activation="elu"), layers.MaxPooling2D(4), layers.Flatten()]
    output_layer = layers.Dense(output_count, **dense_options)
    return keras.Sequential([keras.Input(input_shape), *first_layers, *hidden_layers, output_layer])


def normalize_pixels(x):
    return x / HALF_PIXEL_RANGE - 1


def build_course_network(input_shape):
    """Return a network in the style of Udacity's course, which scales and crops the raw frame itself."""
    first_layers = [layers.Lambda(normalize_pixels), layers.Cropping2D(((70, 10), (0, 0))), layers.GaussianNoise(0.1)]
    return build_small_network(FRAME_SHAPE, *first_layers, kernel_regularizer=keras.regularizers.L2(0.25))


def create_steering_task(
    recordings, network=None, transforms=(), callbacks=(), base_model=None, resumed_model_path=None, **overrides
):
    """Return the task that `train` would run, with a short validation batch."""
    overrides = {"samples": 8, "batch_size": 8, **overrides}
    data = load_training_data(recordings, None, overrides.get("drop_suspect", True), base_model)
    config = resolve_config("default", overrides, data, base_model, is_custom_network=network is not None)
    return create_task(config, data, CustomCode(network, transforms, callbacks), base_model, resumed_model_path)
