"""SPEC steps, compared with OpenCV and NumPy."""

import contextlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.models.graph import ModelGraph
from cloning.models.preprocessing import apply_spec
from cloning.models.runtime import Network
from tests.model_files import make_random_images

IMAGE = make_random_images((20, 30, 3))[0].astype(np.uint8)
IMAGE[0, :4] = [(0, 0, 0), (255, 255, 255), (1, 0, 0), (9, 200, 200)]  # edge cases for hue and saturation
FLOAT_IMAGE = IMAGE.astype(np.float32)
SPEC_TOKENS = [*"x0139:,=-/*( ", "crop=", "resize=", "scale=x", "blur=", "colour=yuv"]


def build_graph(spec):
    graph = ModelGraph(IMAGE.shape)
    apply_spec(graph, graph.input, spec)
    return graph


def preprocess_image(spec):
    return Network.from_graph(build_graph(spec)).predict(IMAGE[None])[0].squeeze()


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("none", IMAGE),
        ("crop=5:-3", IMAGE[5:-3]),
        ("crop=:8,2:20,channel=1", IMAGE[:8, 2:20, 1]),
        ("blur=5", cv2.GaussianBlur(FLOAT_IMAGE, (5, 5), 0)),
        ("resize=17x23", cv2.resize(FLOAT_IMAGE, (17, 23))),
        ("resize=11x7:area", cv2.resize(FLOAT_IMAGE, (11, 7), interpolation=cv2.INTER_AREA)),
        ("resize=11x27:area", cv2.resize(FLOAT_IMAGE, (11, 27), interpolation=cv2.INTER_AREA)),
        ("resize=11x7:nearest", cv2.resize(FLOAT_IMAGE, (11, 7), interpolation=cv2.INTER_NEAREST)),
        ("resize=11x27:cubic", cv2.resize(FLOAT_IMAGE, (11, 27), interpolation=cv2.INTER_CUBIC)),
        ("resize=15x10:tf1", IMAGE[::2, ::2]),
        ("Color=BGR; scale = (x - 128) / 64", (FLOAT_IMAGE[..., ::-1] - 128) / 64),
        ("scale=standard", (FLOAT_IMAGE - FLOAT_IMAGE.mean()) / FLOAT_IMAGE.std()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_apply_spec_matches_opencv_and_numpy(spec, expected):
    np.testing.assert_allclose(preprocess_image(spec), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("color_space", "opencv_code"),
    [
        ("yuv", cv2.COLOR_RGB2YUV),
        ("old-yuv", cv2.COLOR_BGR2YUV),
        ("ycrcb", cv2.COLOR_RGB2YCrCb),
        ("grey", cv2.COLOR_RGB2GRAY),
        ("hsv", cv2.COLOR_RGB2HSV),
        ("hls", cv2.COLOR_RGB2HLS),
    ],
)
def test_color_step_matches_opencv_within_rounding(color_space, opencv_code):
    error = np.abs(preprocess_image(f"colour={color_space}") - cv2.cvtColor(IMAGE, opencv_code))
    if color_space in ("hsv", "hls"):
        error = np.minimum(error, np.abs(180 - error))  # the hue wraps at 180
    assert error.max() <= 1


def test_saturation_step_equals_second_hsv_channel():
    np.testing.assert_allclose(preprocess_image("colour=saturation"), preprocess_image("colour=hsv")[..., 1])


@pytest.mark.parametrize(
    "spec",
    [
        *("", "yuv", "crop=9:2", "blur=4", "resize=0x9", "resize=9x9:magic", "colour=grey,colour=yuv", "scale=x*x"),
        *("scale=x/0", "scale=255", "scale=x*1e999", "scale=exit(x)"),
    ],
)
def test_apply_spec_shows_syntax_for_invalid_step(spec):
    with pytest.raises(CloningError, match=r"write it as|the steps are"):
        build_graph(spec)


def test_apply_spec_accepts_valid_token_sequence():
    tokens = ["crop=", "3", ":", "9", ",", "colour=yuv", " ", "scale=x", "/", "9", "-", "1"]
    assert set(tokens) <= set(SPEC_TOKENS)
    assert build_graph("".join(tokens)).output.shape == (6, 30, 3)


@given(st.lists(st.sampled_from(SPEC_TOKENS)).map("".join))
def test_apply_spec_accepts_or_rejects_any_token_sequence(spec):
    with contextlib.suppress(CloningError):
        assert len(build_graph(spec).output.shape) == 3
