import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.signs.detector.grid import OBJECTNESS_CHANNEL, decode_boxes, encode_boxes, merge_boxes


@given(st.floats(0, 50), st.floats(0, 50), st.floats(13, 45), st.floats(13, 45))
def test_box_encoding_round_trips(left, top, width, height):
    box = np.array([left, top, left + width, top + height])
    grid = encode_boxes([box], 96)
    grid[..., OBJECTNESS_CHANNEL] = np.where(grid[..., OBJECTNESS_CHANNEL], 9, -9)  # targets to logits
    [detection] = merge_boxes(*decode_boxes(grid, min_score=0.5), max_count=5)
    assert detection.box == pytest.approx(box, abs=1e-3)
