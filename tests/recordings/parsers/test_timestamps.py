from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.recordings.parsers.timestamps import interpolate_rounded_times, is_rounded, parse_times
from cloning.recordings.parsers.units import SECONDS_PER_UNIT, AmbiguousLogError
from cloning.recordings.reader import read_recording
from cloning.skipped import count_skipped
from tests.recordings.support import make_angle_list, make_csv_log

ROWS = range(8)


@pytest.mark.parametrize(
    ("heading", "format_time"),
    [
        ("timestamp", lambda seconds: 1.7e9 + seconds),
        ("Timestamp", lambda seconds: round((1.7e9 + seconds) * 1e3)),
        ("ts_micro", lambda seconds: round((1.7e9 + seconds) * 1e3)),
        ("header.stamp", lambda seconds: round((1.7e9 + seconds) * 1e9)),
        ("time", lambda seconds: seconds),
        ("time", lambda seconds: round(seconds * 1e3)),
        ("elapsed (us)", lambda seconds: round(seconds * 1e6)),
        ("datetime", lambda seconds: datetime(2024, 5, 1) + timedelta(seconds=seconds)),
        ("timestamp", lambda seconds: f"2024-05-01T10:00:{seconds:06.3f}Z"),
        ("time", lambda seconds: f"10:00:{seconds:06.3f}"),
    ],
)
def test_time_column_is_converted_to_seconds(tmp_path, heading, format_time):
    expected_s = [0, 0.05, 0.1, 0.15, 9, 9.05, 9.1, 9.15]
    lines = [f"{format_time(seconds)},{row}.jpg,0.1" for row, seconds in enumerate(expected_s)]
    recording = read_recording(make_csv_log(tmp_path, f"{heading},image,steering", lines))
    assert recording.time_s == pytest.approx(expected_s, abs=1e-3)
    assert recording.segments == (range(4), range(4, 8))


def test_time_column_that_may_be_counter_requires_unit(tmp_path):
    log_path = make_csv_log(tmp_path, "time,image,steering", [f"{row},{row}.jpg,0.1" for row in ROWS])
    with pytest.raises(AmbiguousLogError, match="`time_unit`"):
        read_recording(log_path)
    assert read_recording(log_path, time_unit="s").time_s.tolist() == list(ROWS)


def test_time_column_rounded_to_constant_is_skipped(tmp_path):
    lines = [f"1.6E+12,{row}.jpg,0.1" for row in ROWS]
    recording = read_recording(make_csv_log(tmp_path, "timestamp,image,steering", lines))
    assert recording.time_s is None
    assert count_skipped(recording.skipped, "column") == 1


def test_angle_list_timestamps_are_parsed(tmp_path):
    make_angle_list(tmp_path, ["0.jpg 0.0,2018-07-01 17:09:44:972", "1.jpg 9.0,2018-07-01 17:09:45:11"])
    recording = read_recording(tmp_path, steering_scale=90)
    assert recording.steering.tolist() == [0, 0.1]
    assert recording.time_s.tolist() == [0, 0.039]


@given(st.sampled_from(list(SECONDS_PER_UNIT)), st.integers(5, 120), st.sampled_from([0, 1234.5, 1.7e9]))
def test_parse_times_recovers_any_unit(unit, frame_rate, start_s):
    expected_s = start_s + np.arange(20) / frame_rate
    fields = [repr(seconds / SECONDS_PER_UNIT[unit]) for seconds in expected_s.tolist()]
    assert parse_times("log.csv", "timestamp", fields, None) == pytest.approx(expected_s, abs=1e-5, rel=0)


@given(st.integers(3, 60), st.integers(0, 59))
def test_interpolate_rounded_times_recovers_frame_interval(frame_rate, first_frame):
    rounded_s = np.floor((first_frame + np.arange(6 * frame_rate)) / frame_rate)
    assert is_rounded(rounded_s)
    assert np.diff(interpolate_rounded_times(rounded_s)) == pytest.approx(1 / frame_rate)
