"""Bad driving and bad labels, on a simulated drive that contains a crash."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pytest

import cloning
from benchmarks.anomaly_drives import simulate_crashes, simulate_excursion, transform_frame
from cloning.driving.vehicle import UNITY
from cloning.errors import CloningError
from cloning.files.images import encode_jpeg, read_rgb
from cloning.recordings.analysis.anomalies import CARRIED, CRASH, OFF_ROAD, Anomaly, AnomalyReport, detect_anomalies
from cloning.recordings.analysis.driving_states import classify_driving_states, detect_off_road
from cloning.recordings.analysis.motion import estimate_motion
from cloning.recordings.analysis.windows import TimeWindows
from cloning.recordings.reader import read_recording
from cloning.recordings.recording import Recording
from cloning.recordings.summary import summarise
from cloning.steering.data import load_training_data
from tests.recordings.support import format_timestamp, write_lines
from tests.recordings.variants import get_topics


class LabeledRecording(NamedTuple):
    recording: Recording
    is_anomalous: np.ndarray  # the ground truth for each row


def write_labeled_recording(directory, simulated_rows):
    lines = []
    labels = []
    for index, (frame, steering, throttle, speed_mph, is_anomalous) in enumerate(simulated_rows):
        name = f"center_{format_timestamp(index / 15)}.jpg"
        (directory / name).write_bytes(encode_jpeg(frame))
        lines.append(f"{name},,,{steering:.5f},{max(throttle, 0):.3f},{max(-throttle, 0):.3f},{speed_mph:.2f}")
        labels.append(is_anomalous)
    write_lines(directory / "driving_log.csv", lines)
    return LabeledRecording(read_recording(directory), np.array(labels))


def detect_anomalous_rows(recording, reason=None):
    """Return a mask of the rows that are detected for `reason`, or for any reason."""
    mask = np.zeros(len(recording), bool)
    for anomaly in detect_anomalies(recording).anomalies:
        mask[anomaly.rows] = reason in (None, anomaly.reason)
    return mask


@pytest.fixture(scope="module")
def labeled_crash(tmp_path_factory):
    return write_labeled_recording(
        tmp_path_factory.mktemp("crash"), islice(simulate_crashes("switchbacks", UNITY, 0), 1000)
    )


@pytest.fixture(scope="module")
def crash_recording(labeled_crash):
    return labeled_crash.recording


@pytest.mark.slow
def test_inspect_reports_crash_and_trim_drops_it(labeled_crash, run_cli):
    recording, is_anomalous = labeled_crash
    _, result, _ = run_cli("inspect", recording.source, "--json")
    assert [span["reason"] for span in result["suspect"]] == ["crash", "stuck", "reversing"]
    is_reported = np.zeros(len(recording), bool)
    for span in result["suspect"]:
        is_reported[span["first_row"] - 1 : span["last_row"]] = True
    assert is_reported[is_anomalous].mean() > 0.9
    assert is_reported[~is_anomalous].mean() < 0.03
    assert not {"inverted", "out_of_step"} & {advice["topic"] for advice in result["advice"]}

    assert run_cli("trim", recording.source, "--drop", "suspect", "--json")[1]["dropped"] == is_reported.sum()
    assert read_recording(recording.source).row_numbers.tolist() == recording.row_numbers[~is_reported].tolist()
    assert run_cli("trim", recording.source, "--undo")[0] == 0


@pytest.mark.slow
def test_inspect_report_shows_frames_of_each_anomaly(crash_recording, tmp_path):
    summary = cloning.inspect(crash_recording, report=tmp_path / "page.html").summary
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert summary.suspect
    for suspect_rows in summary.suspect:
        assert f"row {suspect_rows.last_row}<" in page


def test_detect_anomalies_needs_no_speed_throttle_or_time(labeled_crash):
    recording, is_anomalous = labeled_crash
    is_detected = detect_anomalous_rows(replace(recording, speed_mph=None, throttle=None, time_s=None))
    assert is_detected[is_anomalous].mean() > 0.85
    assert is_detected[~is_anomalous].mean() < 0.03


def test_training_drops_anomalies_unless_disabled(crash_recording, caplog):
    with caplog.at_level("INFO"):
        (retained,) = load_training_data(crash_recording).recordings
    expected_row_numbers = crash_recording.row_numbers[~detect_anomalous_rows(crash_recording)]
    assert retained.row_numbers.tolist() == expected_row_numbers.tolist()
    assert f"skipped {len(crash_recording) - len(retained)} rows: bad driving" in caplog.text
    assert load_training_data(crash_recording, drop_suspect=False).recordings == [crash_recording]


def test_detect_anomalies_flags_wrong_steering_and_carried_car(crash_recording, tmp_path):
    steering = crash_recording.steering.copy()
    steering[100:160] = np.repeat([1, -1, 1], 20)
    paths = list(crash_recording.images["center"])
    frame = read_rgb(paths[250])
    for row in range(250, 310):
        path = tmp_path / f"{row}.jpg"
        path.write_bytes(encode_jpeg(transform_frame(frame, 0, 0, 20 * np.sin(row / 3))))
        paths[row] = str(path)
    recording = replace(crash_recording, steering=steering, images={"center": paths})
    assert detect_anomalous_rows(recording, CRASH)[100:160].mean() > 0.9
    assert detect_anomalous_rows(recording, CARRIED)[250:310].mean() > 0.9


def test_detect_off_road_flags_grass_and_ignores_shade(crash_recording):
    ground_color = np.full((len(crash_recording), 3), 110.0)
    ground_color[100:160] = (70, 130, 50)  # grass
    ground_color[200:260] = (40, 50, 80)  # shade
    motion = replace(estimate_motion(crash_recording), ground_color=ground_color)
    windows = TimeWindows(crash_recording)
    is_off_road = detect_off_road(motion, classify_driving_states(crash_recording, motion, windows), windows)
    assert np.flatnonzero(is_off_road).tolist() == list(range(100, 160))


def test_get_certain_mask_excludes_off_road_rows():
    report = AnomalyReport((Anomaly(range(1), OFF_ROAD), Anomaly(range(1, 2), CRASH)))
    assert report.get_certain_mask(3).tolist() == [False, True, False]


@pytest.mark.slow
def test_off_road_rows_are_detected_and_still_trained_on(tmp_path):
    recording, is_off_road = write_labeled_recording(tmp_path, islice(simulate_excursion("switchbacks", UNITY), 600))
    is_detected = detect_anomalous_rows(recording, OFF_ROAD)
    assert is_detected[is_off_road].mean() > 0.7
    assert detect_anomalous_rows(recording)[~is_off_road].mean() < 0.03
    (retained,) = load_training_data(recording).recordings
    assert set(recording.row_numbers[is_detected]) <= set(retained.row_numbers)


def test_inverted_log_is_reported_and_corrected(crash_recording):
    negated = replace(crash_recording, steering=-crash_recording.steering)
    assert get_topics(summarise(negated)) & {"inverted", "out_of_step"} == {"inverted"}
    (corrected,) = load_training_data(negated, drop_suspect=False).recordings
    assert corrected.steering.tolist() == crash_recording.steering.tolist()


def test_training_rejects_vehicles_with_opposite_steering(crash_recording):
    inverted_vehicle = replace(UNITY, full_lock_deg=-25, is_measured=True)
    other_recording = replace(crash_recording, source="other", vehicle=inverted_vehicle)
    with pytest.raises(CloningError, match="left in other"):
        load_training_data([crash_recording, other_recording])


@pytest.mark.parametrize("shift_rows", [-40, 15, 60])
def test_detect_anomalies_measures_steering_offset(crash_recording, shift_rows):
    shifted = replace(crash_recording, steering=np.roll(crash_recording.steering, shift_rows))
    assert detect_anomalies(shifted).steering_offset_s == pytest.approx(shift_rows / 15, abs=0.25)
    assert "out_of_step" in get_topics(summarise(shifted))


def test_summarise_reports_shuffled_steering(crash_recording):
    shuffled = replace(crash_recording, steering=np.random.default_rng(0).permutation(crash_recording.steering))
    assert "out_of_step" in get_topics(summarise(shuffled))


def test_detect_anomalies_finds_none_without_forward_motion(centered_recording):
    assert not detect_anomalies(centered_recording).anomalies
    assert not detect_anomalies(replace(centered_recording, time_s=None, speed_mph=None)).anomalies


@pytest.mark.slow
def test_detect_anomalies_has_few_false_positives_on_real_laps(real_data_directory):
    recording = read_recording(real_data_directory / "udacity-2laps")
    assert detect_anomalous_rows(recording).mean() < 0.01
    assert detect_anomalies(recording).is_correlated
