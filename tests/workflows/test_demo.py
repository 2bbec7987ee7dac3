"""The `demo` workflow."""

import pytest

from cloning.errors import CloningError
from cloning.steering.pilot import open_model
from cloning.workflows.demo import demo
from tests.simulator.support import make_short_track


@pytest.fixture
def previous_model(tmp_path):
    path = tmp_path / "run-1" / "model.h5"
    path.parent.mkdir()
    path.write_text("previous")
    return path


def test_demo_records_into_new_run_directory(tmp_path, previous_model, monkeypatch):
    recording_directories = []

    def fail_recording(track, directory, **options):
        recording_directories.append(directory)
        raise CloningError("stopped by the test")

    monkeypatch.setattr("cloning.workflows.demo.record", fail_recording)
    with pytest.raises(CloningError, match="stopped by the test"):
        demo(make_short_track(), tmp_path)
    assert recording_directories == [tmp_path / "run-2" / "recording"]
    assert previous_model.read_text() == "previous"


@pytest.mark.slow
def test_demo_trains_model_that_laps_over_socket(tmp_path, previous_model):
    result = demo(make_short_track(), tmp_path, samples=4500)
    assert result.score.passed
    assert open_model(result.files["model"]).frame_shape == (160, 320)
    assert result.files["video"].stat().st_size > 100_000
    assert result.files["report"].exists()
    assert previous_model.read_text() == "previous"
