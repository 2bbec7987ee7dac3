"""The search for SPEC files and drive scripts, and the use of the result."""

from pathlib import Path

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.models.errors import InputShapeError
from cloning.steering.pilot import open_model
from tests.model_files import FRAME_SHAPE, write_steering_model
from tests.models.importers.drive_scripts.support import build_script


def test_open_model_searches_for_script_only_in_repository(tmp_path):
    (tmp_path / "drive.py").write_text(build_script("x = np.asarray(image)[::2, ::2]"))
    for directory in ("data/outputs", "ana"):
        (tmp_path / directory).mkdir(parents=True)
        write_steering_model(tmp_path / directory / "model.h5", (80, 160, 3))
    assert open_model(tmp_path / "data/outputs/model.h5").preprocess == "crop=::2,::2"
    with pytest.raises(CloningError, match="no drive script is near it"):
        open_model(tmp_path / "ana/model.h5")
    (tmp_path / ".git").mkdir()
    assert open_model(tmp_path / "ana/model.h5").preprocess == "crop=::2,::2"


def test_open_model_prefers_argument_then_spec_file_then_script(tmp_path):
    model_path = write_steering_model(tmp_path / "model.h5", (66, 200, 3))
    with pytest.raises(CloningError, match="`preprocess='course'`"):
        open_model(model_path)
    (tmp_path / "drive.py").write_text(build_script())
    with pytest.raises(InputShapeError, match=r"line 15 gives the network the raw frame, but .* takes 200x66"):
        open_model(model_path)
    (tmp_path / "preprocess.txt").write_text("# comment\r\ncrop=60:135\r\nresize=200x66\r\n", encoding="utf-8-sig")
    assert open_model(model_path).preprocess == "crop=60:135,resize=200x66"
    assert open_model(model_path, "naoki").preprocess == "naoki"


def test_open_model_rejects_conflicting_scripts(tmp_path):
    for name, top in (("a.py", 9), ("b.py", 8)):
        (tmp_path / name).write_text(build_script(f"x = cv2.resize(np.asarray(image)[{top}:], (320, 160))"))
    with pytest.raises(CloningError, match="disagree"):
        open_model(write_steering_model(tmp_path / "model.h5"))


def test_convert_reports_rejected_script_with_recognized_steps(tmp_path, run_cli):
    model_path = write_steering_model(tmp_path / "model.h5")
    (tmp_path / "drive.py").write_text(build_script("x = cv2.flip(np.asarray(image)[60:135], 1)"))
    status, _, stderr = run_cli("convert", model_path, "--out", tmp_path / "new.h5")
    assert status == 2
    assert "drive.py, line 14: " in stderr
    assert stderr.rstrip().endswith("--preprocess crop=60:135")


def test_drive_rejects_steering_in_degrees(tmp_path, run_cli):
    model_path = write_steering_model(tmp_path / "model.h5")
    degrees_spec = "steering=x+90"
    assert "full lock" in open_model(model_path, degrees_spec).notes[0]
    status, _, stderr = run_cli("drive", model_path, "--port", 0, "--preprocess", degrees_spec)
    assert status == 2
    assert "steering=degrees" in stderr
    corrected_model = open_model(model_path, f"{degrees_spec},steering=degrees")
    assert not corrected_model.notes
    assert corrected_model.predict(np.full((1, *FRAME_SHAPE), 255)) == pytest.approx([0.5 / 45], abs=1e-4)


def test_convert_uses_script_if_recording_is_too_short_for_trials(tmp_path, run_cli):
    model_path = write_steering_model(tmp_path / "model.h5", (16, 32, 3))
    (tmp_path / "drive.py").write_text(build_script("x = cv2.resize(np.asarray(image)[60:135], (32, 16))"))
    recording = Path(__file__).parents[3] / "stored" / "files" / "laps"
    status, result, stderr = run_cli("convert", model_path, "--data", recording, "--out", tmp_path / "new.h5", "--json")
    assert (status, result["preprocess"], result["trials"]) == (0, open_model(model_path).preprocess, [])
    assert stderr.count("using the steps") == 1
