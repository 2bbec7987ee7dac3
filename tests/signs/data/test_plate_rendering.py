"""The class tables, and the rendering of synthetic plates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloning.signs.data.classes import GTSRB_NAMES, MIRROR_LABELS, PLATE_KINDS
from cloning.signs.data.synthesis.plates import OUTLINES, PLATE_SIDE_PX, Plate, draw_blank_plate
from cloning.signs.data.synthesis.scenes import paste_plate
from cloning.signs.data.synthesis.symbols import extract_symbol
from tests.signs.support import draw_sign


def test_plate_kinds_cover_every_class():
    assert sorted(PLATE_KINDS) == list(range(len(GTSRB_NAMES)))


def test_mirror_labels_differ_only_in_direction():
    for label, mirror_label in MIRROR_LABELS.items():
        assert GTSRB_NAMES[mirror_label].replace("left", "right") == GTSRB_NAMES[label].replace("left", "right")


def test_extracted_symbol_renders_like_original():
    symbol, _ = extract_symbol(draw_sign(35, PLATE_SIDE_PX, background=(90, 90, 90)), "blue")
    rng = np.random.default_rng(0)
    plate = draw_blank_plate(rng, "blue").draw_symbol(rng, symbol)
    actual = (plate.image[..., 0] > 150) & (plate.face_mask > 0)
    expected = (draw_sign(35, PLATE_SIDE_PX)[..., 0] > 150) & (plate.face_mask > 0)
    assert (actual & expected).sum() / (actual | expected).sum() > 0.7


@settings(max_examples=30)
@given(st.integers(0, 2**31), st.sampled_from(sorted(OUTLINES)))
def test_paste_plate_fills_requested_box(seed, kind):
    green_image = np.full((PLATE_SIDE_PX, PLATE_SIDE_PX, 3), (0, 255, 0), np.uint8)
    plate = Plate(kind, green_image, np.empty(0), ())
    scene = np.zeros((96, 96, 3), np.uint8)
    paste_plate(np.random.default_rng(seed), scene, plate, np.array([40, 50]), np.array([30, 44]))
    rows, columns = np.nonzero(scene[..., 1].astype(int) - scene[..., 0] > 20)
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx([25, 28, 55, 72], abs=2)
