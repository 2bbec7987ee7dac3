"""The entries and the reference transformations follow Donkeycar's `pipeline/training.py` and `parts/cv.py`."""

import json

import cv2
import numpy as np
import pytest

from cloning.models.errors import ModelLoadError
from cloning.steering.pilot import open_model
from tests.model_files import make_layer, write_h5

IMAGE_SHAPE = (24, 32, 3)
FRAMES = np.random.default_rng(0).integers(0, 256, (3, *IMAGE_SHAPE), np.uint8)
KERNEL = np.random.default_rng(1).normal(0, 0.02, (np.prod(IMAGE_SHAPE), 1)).astype(np.float32)
MARGINS = {"ROI_CROP_TOP": 9, "ROI_CROP_BOTTOM": 2, "ROI_CROP_LEFT": 3, "ROI_CROP_RIGHT": 4}
CROP_CONFIG = {**MARGINS, "TRANSFORMATIONS": ["CROP"]}
MASK_SPEC = "mask=9:23,3:29,scale=x/255"
TIMESTAMP_2022 = 1.65e9
TIMESTAMP_2024 = 1.72e9


def write_pilot(car_directory, entries=(), name="pilot"):
    """Write a linear pilot, and a database.json that holds `entries`. Return the path of the pilot."""
    layers = [
        make_layer("InputLayer", "img_in", batch_input_shape=[None, *IMAGE_SHAPE]),
        make_layer("Flatten"),
        make_layer("Dense", "n_outputs0", units=1, use_bias=False, activation="linear"),
    ]
    for previous_layer, layer in zip([None, *layers], layers, strict=False):
        layer["name"] = layer["config"]["name"]
        layer["inbound_nodes"] = [[[previous_layer["name"], 0, 0, {}]]] if previous_layer else []
    config = {"layers": layers, "input_layers": [["img_in", 0, 0]], "output_layers": [["n_outputs0", 0, 0]]}
    model_directory = car_directory / "models"
    model_directory.mkdir()
    (model_directory / "database.json").write_text(json.dumps([{"Name": name, **entry} for entry in entries]))
    return write_h5(model_directory / f"{name}.h5", {"class_name": "Model", "config": config}, {"n_outputs0": [KERNEL]})


def format_config(config):
    """Return `config` as older Donkeycar versions store it, with one value that is not a literal."""
    return str(sorted((config | {"LOGGER": object()}).items()))


def crop_and_resize(frame):
    return cv2.resize(frame[9:-2, 3:-4], (32, 24), interpolation=cv2.INTER_AREA)


def mask_margins(frame):
    corners = np.array([[3, 9], [28, 9], [28, 22], [3, 22]], np.int32)
    return frame * cv2.fillConvexPoly(np.zeros(IMAGE_SHAPE, np.int32), corners, [255] * 3).astype(bool)


def assert_steering(model, transform):
    """Assert that `model` applies `transform` and Donkeycar's scaling before the network."""
    expected = [(transform(frame) / 255).ravel() @ KERNEL[:, 0] for frame in FRAMES]
    np.testing.assert_allclose(model.predict(FRAMES), expected, atol=0.005)


def collect_advised_specs(path, pattern):
    """Return the SPECs that the error from `open_model` suggests. Its message must match `pattern`."""
    with pytest.raises(ModelLoadError, match=pattern) as error_info:
        open_model(path)
    error = error_info.value
    assert str(error).endswith(" or ".join(advice.format() for advice in error.advice))
    return [advice.spec for advice in error.advice]


@pytest.mark.parametrize(
    ("name", "entries", "transform"),
    [
        ("pilot", [{"Config": CROP_CONFIG}], mask_margins),
        ("pilot", [{"Config": format_config(MARGINS | {"POST_TRANSFORMATIONS": ["CROP"]})}], mask_margins),
        ("pilot", [{"Config": format_config(CROP_CONFIG), "Time": TIMESTAMP_2022}], crop_and_resize),
        ("pilot_21-08-12_10", [{"Config": format_config(CROP_CONFIG)}], crop_and_resize),
        ("pilot", [{"Config": CROP_CONFIG}, {"Config": MARGINS}], np.asarray),
        ("pilot", [{"Config": CROP_CONFIG, "Name": "another"}], np.asarray),
    ],
)
def test_open_model_applies_recorded_crop(tmp_path, name, entries, transform):
    assert_steering(open_model(write_pilot(tmp_path, entries, name)), transform)


def test_open_model_lists_usable_candidates_for_ambiguous_crop(tmp_path):
    path = write_pilot(tmp_path, [{"Config": format_config(CROP_CONFIG), "Time": TIMESTAMP_2024}])
    specs = collect_advised_specs(path, r"database\.json")
    for spec, transform in zip(specs, (crop_and_resize, mask_margins), strict=True):
        assert_steering(open_model(path, spec), transform)


@pytest.mark.parametrize(
    ("config", "pattern", "expected_specs"),
    [
        ({"TRANSFORMATIONS": ["RGB2HSV"]}, "RGB2HSV", ["colour=hsv,scale=x/255"]),
        (CROP_CONFIG | {"POST_TRANSFORMATIONS": ["CANNY"]}, "no step reproduces CANNY", [MASK_SPEC]),
        (MARGINS | {"AUGMENTATIONS": ["CROP"]}, "AUGMENTATIONS", [MASK_SPEC, "scale=x/255"]),
        ({"TRANSFORMATIONS": ["CROP"]}, "ROI_CROP_TOP", ["scale=x/255"]),
    ],
)
def test_open_model_rejects_other_transformations(tmp_path, config, pattern, expected_specs):
    assert collect_advised_specs(write_pilot(tmp_path, [{"Config": config}]), pattern) == expected_specs


def test_open_model_keeps_recorded_crop_in_advice_for_other_frame_size(tmp_path):
    path = write_pilot(tmp_path, [{"Config": CROP_CONFIG}])
    with pytest.raises(ModelLoadError, match="64x48") as error_info:
        open_model(path, frame_shape=(48, 64))
    assert [advice.spec for advice in error_info.value.advice] == [f"resize=32x24,{MASK_SPEC}"]
    assert f"resize=32x24,{MASK_SPEC}" in error_info.value.problem  # `convert` logs only this when it has `data`


def test_open_model_parses_myconfig_without_running_it(tmp_path):
    path = write_pilot(tmp_path)
    defaults = MARGINS | {"ROI_CROP_TOP": 45, "TRANSFORMATIONS": [], "POST_TRANSFORMATIONS": []}
    (tmp_path / "config.py").write_text("\n".join(f"{key} = {value}" for key, value in defaults.items()))
    overrides = "raise SystemExit\n# TRANSFORMATIONS = ['CANNY']\nROI_CROP_TOP = 9\n"
    (tmp_path / "myconfig.py").write_text(overrides)
    assert_steering(open_model(path), np.asarray)
    (tmp_path / "myconfig.py").write_text(overrides + "TRANSFORMATIONS = ['CROP']")
    assert_steering(open_model(path), mask_margins)
    (tmp_path / "myconfig.py").write_text(overrides + "TRANSFORMATIONS += ['CROP']")
    assert collect_advised_specs(path, r"myconfig\.py.*line 4") == ["scale=x/255"]
