"""Collecting a rollout's points and failure clips."""

import pickle

from cloning.report import rollout_trace
from tests.report.support import create_trace


def test_rollout_trace_has_bounded_size(monkeypatch):
    monkeypatch.setattr(rollout_trace, "MAX_POINT_COUNT", 100)
    monkeypatch.setattr(rollout_trace, "MAX_FAILURE_CLIP_COUNT", 3)
    short_trace = create_trace(3200, failure_interval=25)
    long_trace = create_trace(12_800, failure_interval=25)
    assert len(pickle.dumps(long_trace)) < 1.05 * len(pickle.dumps(short_trace))
    assert long_trace.failure_count == 512
    assert long_trace.points[-1].distance_m > 12_500


def test_failure_clip_ends_at_failure():
    (clip,) = create_trace(50, failure_interval=50).failure_clips
    captions = [caption for _, caption in clip.images]
    assert captions[-1].startswith("At the limit")
    first_frame_lead_s = float(captions[0].split()[0])
    assert 1.5 < first_frame_lead_s < 2.5
