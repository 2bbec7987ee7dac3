import numpy as np
import pytest

from cloning.signs.candidates import Candidate
from cloning.signs.tracking import track_signs

FPS = 15


def make_candidate(class_id, left=9, top=50, side=30):
    return Candidate(np.array([left, top, left + side, top + side], float), 0.9, np.eye(4)[class_id] * 0.98)


def get_tracked_class_ids(frames):
    tracks = track_signs((index / FPS, candidates) for index, candidates in enumerate(frames))
    return [track.aggregate_observations().class_id for track in tracks]


@pytest.mark.parametrize("seed", range(6))
def test_tracking_separates_stacked_signs_despite_gaps_and_misclassification(seed):
    rng = np.random.default_rng(seed)
    frames = []
    for index in range(40):
        candidates = [
            make_candidate(class_id if rng.random() > 0.06 else 3, left=index**2 / 3, top=50 + 32 * class_id)
            for class_id in (0, 1)
        ]
        is_occluded = 15 <= index < 20
        frames.append([candidate for candidate in candidates if rng.random() > 0.15 and not is_occluded])
    assert sorted(get_tracked_class_ids(frames)) == [0, 1]


def test_tracking_drops_single_frame_detection():
    assert get_tracked_class_ids([[], [make_candidate(1)], [], [], []]) == []


def test_tracking_splits_track_at_stable_class_change():
    assert get_tracked_class_ids([[make_candidate(1)]] * 15 + [[make_candidate(2)]] * 15) == [1, 2]


def test_tracking_starts_new_track_after_long_gap():
    visible_frames = [[make_candidate(1)]] * 5
    assert get_tracked_class_ids(visible_frames + [[]] * 30 + visible_frames) == [1, 1]
