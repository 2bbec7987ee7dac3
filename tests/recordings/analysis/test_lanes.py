from dataclasses import replace

import cv2
import numpy as np
import pytest

from cloning.driving.vehicle import Vehicle
from cloning.recordings.analysis.lanes import classify_lane, estimate_lane_offsets
from cloning.recordings.reader import read_recording
from tests.synthetic_road import write_recording


@pytest.mark.parametrize(("lane_m", "expected_lane"), [(-1.75, "left"), (0.6, "middle"), (1.4, "right")])
def test_estimate_lane_offsets_recovers_lane(tmp_path, lane_m, expected_lane):
    offsets_m = estimate_lane_offsets(read_recording(write_recording(tmp_path, cameras=["center"], lane_m=lane_m)))
    assert classify_lane(offsets_m) == expected_lane
    assert offsets_m == pytest.approx(0 if expected_lane == "middle" else lane_m, abs=0.25)


def test_estimate_lane_offsets_follows_lane_change_within_segment(centered_recording, right_lane_recording):
    parts = [centered_recording] * 8 + [right_lane_recording] * 8
    row_count = sum(map(len, parts))
    recording = replace(
        centered_recording,
        images={"center": [path for part in parts for path in part.images["center"]]},
        steering=np.concatenate([part.steering for part in parts]),
        speed_mph=np.full(row_count, 20.0),
        time_s=np.arange(row_count) / 10,
        segments=(range(row_count),),
    )
    offsets_m = estimate_lane_offsets(recording)
    assert not offsets_m[: row_count * 4 // 10].any()
    assert offsets_m[row_count * 6 // 10 :] == pytest.approx(1.75, abs=0.25)


def test_estimate_lane_offsets_is_zero_without_edges_frames_rig_or_motion(right_lane_recording, tmp_path):
    row_count = len(right_lane_recording)
    blank_path = str(tmp_path / "blank.jpg")
    cv2.imwrite(blank_path, np.full((160, 320, 3), 90, np.uint8))
    for changes in (
        {"images": {"center": [blank_path] * row_count}},
        {"images": {"center": [str(tmp_path / "missing.jpg")] * row_count}},
        {"vehicle": Vehicle()},
        {"speed_mph": np.zeros(row_count)},
    ):
        assert not estimate_lane_offsets(replace(right_lane_recording, **changes)).any()


@pytest.mark.slow
def test_estimate_lane_offsets_is_zero_for_udacity_sample(real_data_directory):
    assert not estimate_lane_offsets(read_recording(real_data_directory / "udacity-2laps")).any()
