from dataclasses import replace

import pytest

import cloning
from cloning.errors import CloningError
from cloning.recordings.analysis.camera_estimation import sample_tracked_pairs
from cloning.recordings.analysis.orientation import ORIENTATION_PAIR_COUNT, is_upside_down
from cloning.recordings.camera import CameraSetup
from cloning.recordings.measurement import Measurement
from cloning.recordings.reader import read_recording
from cloning.recordings.summary import summarise
from cloning.steering.data import load_training_data
from cloning.steering.filtering import prepare_for_evaluation
from tests.recordings.variants import get_topics, read_rows, remove_vehicle, write_log


def write_rotated_log(source, directory):
    frames, steering, speed_mph = read_rows(source)
    return write_log(directory, [frame[::-1, ::-1] for frame in frames], steering, speed_mph, start_s=600)


@pytest.fixture(scope="module")
def rotated_model_car_directory(model_car_directory, tmp_path_factory):
    return write_rotated_log(model_car_directory, tmp_path_factory.mktemp("rotated"))


@pytest.fixture(scope="module")
def rotated_unity_directory(unity_directory, tmp_path_factory):
    return write_rotated_log(unity_directory, tmp_path_factory.mktemp("rotated"))


@pytest.mark.parametrize("rotate", [False, True])
def test_is_upside_down_detects_rotated_frames(model_car_recording, rotate):
    tracks = sample_tracked_pairs(model_car_recording, ORIENTATION_PAIR_COUNT, rotate).tracks
    assert is_upside_down(tracks, model_car_recording.frame_shape) == rotate


def test_summary_and_training_reject_upside_down_recording(model_car_recording):
    recording = replace(remove_vehicle(model_car_recording), measurement=Measurement(upside_down=True))
    summary = summarise(recording)
    assert summary.verdict.grade == "bad"
    assert "upside_down" in get_topics(summary)
    with pytest.raises(CloningError, match="upside down"):
        load_training_data(recording)


@pytest.mark.slow
@pytest.mark.parametrize(("vehicle_name", "horizon_row"), [("model_car", 38), ("unity", 61)])
def test_inspect_detects_upside_down_camera_and_measures_it_upright(request, vehicle_name, horizon_row):
    upright_recording = read_recording(request.getfixturevalue(f"{vehicle_name}_directory"))
    assert "upside_down" not in get_topics(summarise(upright_recording))
    result = cloning.inspect(request.getfixturevalue(f"rotated_{vehicle_name}_directory"))
    metrics = result.as_dict()
    assert metrics["camera_upside_down"]
    assert metrics["verdict"]["grade"] == "bad"
    assert get_topics(result.summary) & {"upside_down", "inverted", "unknown_camera", "suspect"} == {"upside_down"}
    assert metrics["measured_camera"]["horizon_row"] == pytest.approx(horizon_row, abs=3)
    assert metrics["measured_steering"]["turn_deg_s"] > 0
    assert result.recording.rig is None
    with pytest.raises(CloningError, match=r"upside down.*180 degrees"):
        load_training_data(result.recording)


@pytest.mark.slow
def test_estimate_vehicle_rejects_camera_setup_for_upside_down_frames(rotated_model_car_directory):
    with pytest.raises(CloningError, match="upside down"):
        read_recording(rotated_model_car_directory, camera=CameraSetup(140, 0.2))


@pytest.mark.slow
def test_describe_upside_down_finds_single_log_in_directory(unity_directory, tmp_path):
    write_log(tmp_path / "upright", *read_rows(unity_directory))
    write_rotated_log(unity_directory, tmp_path / "rotated")
    recording = read_recording(tmp_path)
    with pytest.raises(CloningError, match=r"upside down in [^,]*rotated.driving_log.csv\. "):
        load_training_data(recording)
    assert get_topics(summarise(recording)) & {"upside_down", "inverted", "mixed_signs"} == {"upside_down"}
    assert prepare_for_evaluation(recording).rig is None
