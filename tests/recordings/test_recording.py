import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cloning.driving.vehicle import UNITY
from cloning.recordings.recording import Recording, find_true_ranges


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_drop_rows_preserves_row_numbers_and_splits_segments_at_gaps(row_flags):
    is_dropped, follows_pause = np.array(row_flags).T
    rows = np.arange(len(row_flags))
    starts = [0, *(np.flatnonzero(follows_pause[1:]) + 1).tolist()]
    segments = tuple(map(range, starts, [*starts[1:], len(rows)]))
    original = Recording("", {"center": list(map(str, rows))}, rows / 30, None, rows / 10, segments, (1, 1), UNITY)

    remaining = original.drop_rows(is_dropped)

    assert list(remaining.images["center"]) == [str(row_number - 1) for row_number in remaining.row_numbers]
    assert remaining.elapsed_s.tolist() == original.elapsed_s[~is_dropped].tolist()
    expected_row_numbers = [
        [row + 1 for row in segment[run.start : run.stop]]
        for segment in segments
        for run in find_true_ranges(~is_dropped[segment])
    ]
    assert [remaining.row_numbers[segment].tolist() for segment in remaining.segments] == expected_row_numbers
