"""`SignReader` with the shipped models: scenes, crops, and the choice between them."""

import cv2
import numpy as np
import pytest

from cloning.signs.boxes import compute_iou
from cloning.signs.prediction import SignReader
from tests.signs.support import draw_scene, draw_sign


@pytest.fixture(scope="module")
def reader():
    return SignReader()


@pytest.mark.parametrize(
    ("class_id", "left", "top", "side"), [(13, 500, 40, 48), (17, 30, 200, 120), (35, 200, 10, 360)]
)
def test_read_detects_and_classifies_sign_in_scene(reader, class_id, left, top, side):
    prediction = reader.read(draw_scene(class_id, left, top, side))
    expected_box = np.array([left, top] * 2) + np.array([1, 1, 11, 11]) * side / 12
    assert prediction.class_id == class_id
    assert compute_iou(np.array(prediction.box), expected_box) > 0.75


@pytest.mark.parametrize("stride", [1, 4])
def test_read_does_not_classify_whole_scene_as_sign(reader, stride):
    valley = np.full((600, 800, 3), (60, 40, 30), np.uint8)
    cv2.fillConvexPoly(valley, np.array([[60, 0], [740, 0], [400, 520]]), (250, 250, 255))  # resembles Yield
    assert reader.read(valley[::stride, ::stride]).signs == ()


def test_read_runs_detector_on_small_loosely_framed_image(reader):
    assert reader.read(draw_scene(17, 70, 10, 40, size=(120, 120))).class_id == 17


@pytest.mark.parametrize(
    "image",
    [
        draw_sign(-1),
        draw_scene(-1, 100, 100, 200),
        np.full((300, 500, 3), 128, np.uint8),
        np.zeros((1, 4000, 3), np.uint8),
    ],
    ids=["unknown sign", "unknown sign in a scene", "blank", "one row"],
)
def test_read_assigns_no_class_to_unknown_content(reader, image):
    prediction = reader.read(image)
    assert prediction.class_id is None
    assert prediction.other_probability > 0.5


@pytest.mark.parametrize("size", [(20, 50), (40, 90), (70, 180), (180, 70), (150, 150)])
@pytest.mark.parametrize("class_id", [13, 17, 35])
def test_read_classifies_crop_that_detector_misses(reader, monkeypatch, class_id, size):
    monkeypatch.setattr(reader.detector, "detect_boxes", lambda image: [])
    prediction = reader.read(cv2.resize(draw_sign(class_id, 120), size))
    assert (prediction.class_id, prediction.box) == (class_id, (0, 0, *size))


def test_read_finds_both_signs_in_narrow_image(reader):
    prediction = reader.read(np.vstack([draw_sign(17), draw_sign(35)]))
    assert sorted(sign.class_id for sign in prediction.signs) == [17, 35]


def test_read_finds_no_sign_in_small_empty_scene(reader):
    assert not reader.read(np.full((120, 200, 3), (120, 160, 200), np.uint8)).signs
