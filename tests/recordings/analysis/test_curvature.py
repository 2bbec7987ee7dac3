from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.recordings.analysis.curvature import compute_path_steering


def test_compute_path_steering_smooths_keyboard_bursts(centered_recording):
    recording = replace(centered_recording, steering=np.resize([0.3, 0, 0], len(centered_recording)))
    path_steering = compute_path_steering(recording, 10)[:-20]
    assert path_steering.mean() == pytest.approx(0.1, abs=0.005)
    assert path_steering.std() < 0.02


@given(st.floats(1, 30), st.floats(1, 30))
def test_compute_path_steering_accepts_lookahead_per_row(centered_recording, even_row_m, odd_row_m):
    lookahead_m = np.resize([even_row_m, odd_row_m], len(centered_recording))
    expected = compute_path_steering(centered_recording, even_row_m)
    expected[1::2] = compute_path_steering(centered_recording, odd_row_m)[1::2]
    np.testing.assert_allclose(compute_path_steering(centered_recording, lookahead_m), expected, atol=1e-9)
