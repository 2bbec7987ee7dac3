from dataclasses import replace

import numpy as np
import pytest

from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from cloning.recordings.recording import ControlSource
from cloning.recordings.summary import summarise
from cloning.steering.data import load_training_data
from cloning.steering.filtering import prepare_for_evaluation
from tests.recordings.variants import WEAVING_ROW_COUNT, get_topics, read_rows, write_log

NEGATED_ROW_COUNT = 150


def write_opposite_logs(source, directory):
    """Write a copy of `source` to normal/, and its first rows with negated steering to negated/."""
    frames, steering, speed_mph = read_rows(source)
    rows = slice(NEGATED_ROW_COUNT)
    write_log(directory / "negated", frames[rows], -steering[rows], None if speed_mph is None else speed_mph[rows])
    write_log(directory / "normal", frames, steering, speed_mph, start_s=600)
    return directory


@pytest.fixture(scope="module")
def mixed_recording(unity_directory, tmp_path_factory):
    return read_recording(write_opposite_logs(unity_directory, tmp_path_factory.mktemp("logs")))


@pytest.fixture(scope="module")
def true_steering(unity_directory):
    steering = read_recording(unity_directory).steering
    return np.concatenate([steering[:NEGATED_ROW_COUNT], steering])


def test_training_corrects_inverted_unity_log(mixed_recording, true_steering, caplog):
    assert load_training_data(mixed_recording).recordings[0].steering == pytest.approx(true_steering)
    assert "negated" in caplog.text
    assert "sign is reversed" in caplog.text
    assert "normal" not in caplog.text


def test_prepare_for_evaluation_checks_every_log(mixed_recording, true_steering):
    assert prepare_for_evaluation(mixed_recording).steering == pytest.approx(true_steering)


def test_prepare_for_evaluation_checks_manual_rows_beside_takeovers(mixed_recording, true_steering):
    control_source = np.repeat([ControlSource.MANUAL, ControlSource.TAKEOVER], [NEGATED_ROW_COUNT, WEAVING_ROW_COUNT])
    recording = replace(mixed_recording, control_source=control_source)
    assert prepare_for_evaluation(recording).steering == pytest.approx(true_steering)


def test_summarise_names_inverted_log_and_reports_no_crash(mixed_recording):
    summary = summarise(mixed_recording)
    (text,) = (advice.text for advice in summary.advice if advice.topic == "inverted")
    assert "negated" in text
    assert "normal" not in text
    assert not summary.suspect
    assert "out_of_step" not in get_topics(summary)


@pytest.mark.slow
def test_training_rejects_opposite_logs_of_measured_vehicle(model_car_directory, tmp_path):
    write_opposite_logs(model_car_directory, tmp_path)
    pooled, normal, negated = (read_recording(tmp_path / name) for name in (".", "normal", "negated"))
    unmeasurable = replace(
        negated, vehicle=Vehicle(), measured_mph=None, measurement=replace(negated.measurement, response=None)
    )
    expected_message = "right in .*normal.* and left in .*negated"
    for recordings in (pooled, [normal, negated], [normal, unmeasurable]):
        with pytest.raises(CloningError, match=expected_message):
            load_training_data(recordings)
    with pytest.raises(CloningError, match=expected_message):
        prepare_for_evaluation(pooled)
    summary = summarise(pooled)
    assert summary.verdict.grade == "bad"
    assert "mixed_signs" in get_topics(summary)
    assert load_training_data(negated).recordings[0].steering.tolist() == negated.steering.tolist()
