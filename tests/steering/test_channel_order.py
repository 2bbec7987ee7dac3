"""Detecting a third-party model's YUV variant and channel order from a recording."""

import numpy as np
import pytest

import cloning
from cloning.files.images import encode_jpeg, read_rgb
from cloning.steering.channel_order import detect_channel_order
from tests.model_files import make_layer, make_sequential, write_h5
from tests.models.importers.drive_scripts.support import build_script
from tests.synthetic_road import write_recording

CROP_EXPRESSION = "cv2.resize(np.asarray(image)[66:90], (8, 4))"


@pytest.fixture(scope="module")
def red_road_recording(tmp_path_factory):
    """Return a recording of a red road on a blue background."""
    directory = write_recording(tmp_path_factory.mktemp("colors") / "laps", row_count=100, cameras=["center"])
    for path in (directory / "IMG").iterdir():
        is_road = read_rgb(path)[..., 0] > 120
        path.write_bytes(encode_jpeg(np.where(is_road[..., None], (200, 0, 0), (0, 0, 200)).astype(np.uint8)))
    return cloning.read_recording(directory)


def load_single_channel_model(directory, preprocessing_code, channel, sign):
    """Return a model that steers by the horizontal gradient of one channel, so it depends on the color space."""
    (directory / "drive.py").write_text(build_script(preprocessing_code))
    kernel = np.zeros((4, 8, 3))
    kernel[:, :, channel] = sign * np.linspace(-1, 1, 8) / 4000
    architecture = make_sequential([make_layer("Flatten"), make_layer("Dense", units=1)], (4, 8, 3))
    weights = {"dense": [kernel.reshape(-1, 1), np.zeros(1)]}
    return cloning.open_model(write_h5(directory / "model.h5", architecture, weights))


@pytest.mark.parametrize(("sign", "expected_step"), [(-1, "colour=yuv"), (1, "colour=old-yuv")])
def test_detect_channel_order_selects_yuv_variant(tmp_path, red_road_recording, sign, expected_step):
    code = f"x = cv2.cvtColor({CROP_EXPRESSION}, cv2.COLOR_RGB2YUV)"
    model = load_single_channel_model(tmp_path, code, channel=1, sign=sign)
    assert detect_channel_order(model, red_road_recording).preprocess.endswith(expected_step)


def test_detect_channel_order_suggests_bgr_without_applying_it(tmp_path, red_road_recording):
    model = load_single_channel_model(tmp_path, f"x = {CROP_EXPRESSION}", channel=2, sign=1)
    model = detect_channel_order(model, red_road_recording)
    assert "colour" not in model.preprocess
    assert "colour=bgr" in model.notes[0]
