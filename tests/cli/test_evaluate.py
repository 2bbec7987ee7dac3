"""The `evaluate` command: ranking, output files, per-submission options and errors."""

import csv
import re
import shutil

import pytest

import cloning
from cloning.files.paths import get_shipped_model_path
from cloning.steering.fingerprint import compute_fingerprint
from tests.evaluation.support import stub_camera_frame, write_constant_model
from tests.model_files import write_steering_model
from tests.simulator.support import make_short_track
from tests.synthetic_road import write_recording


@pytest.fixture(scope="module")
def class_directory(tmp_path_factory):
    """Write a short recording, two constant models (ana's matches the recording), and a truncated model."""
    directory = tmp_path_factory.mktemp("class")
    recording = cloning.read_recording(write_recording(directory / "laps", row_count=60, steering=[0.1] * 60))
    fingerprint = compute_fingerprint(recording.images["center"])
    model_path = write_constant_model(directory / "ana" / "model.h5", 0.1, frame_fingerprint=fingerprint)
    write_constant_model(directory / "=bo" / "model.h5", -0.5, frame_fingerprint=compute_fingerprint([]))
    (directory / "cy").mkdir()
    (directory / "cy" / "model.h5").write_bytes(model_path.read_bytes()[:900])
    return directory


@pytest.fixture(autouse=True)
def class_working_directory(class_directory, monkeypatch):
    monkeypatch.chdir(class_directory)


@pytest.fixture
def short_tracks(monkeypatch):
    track = make_short_track()
    monkeypatch.setattr("cloning.simulator.tracks.make_track", lambda *_: track)


def read_csv_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_evaluate_ranks_class_despite_truncated_model(run_cli, tmp_path):
    models = ["=bo/model.h5", "cy/model.h5", "ana/model.h5"]
    output_flags = ["--csv", tmp_path / "grades.csv", "--report", tmp_path / "grades.html"]
    status, rows, _ = run_cli("evaluate", *models, "--data", "laps", "--json", *output_flags)
    assert status == 1
    assert [(row["model"], row["rank"]) for row in rows] == list(zip(models, [2, None, 1], strict=True))
    bo, cy, ana = rows
    assert (ana["interventions"], ana["autonomy"], ana["trained_share"], bo["trained_share"]) == (0, 1, 1, 0)
    assert bo["interventions"] > ana["never_steers"]["interventions"] > 0
    assert "cannot read cy/model.h5" in cy["error"]
    assert re.search("truncated", cy["error"])

    csv_rows = read_csv_rows(tmp_path / "grades.csv")
    assert [row["model"] for row in csv_rows] == ["ana/model.h5", "'=bo/model.h5", "(never steers)", "cy/model.h5"]
    assert csv_rows[0]["interventions"] == "0"
    html = (tmp_path / "grades.html").read_text(encoding="utf-8")
    assert "=bo" in html
    assert "--strict" in html


def test_evaluate_shows_negative_avoided_fraction_for_model_worse_than_baseline(run_cli, tmp_path):
    output_flags = ["--csv", tmp_path / "grades.csv", "--report", tmp_path / "grades.html"]
    (row,) = run_cli("evaluate", "=bo/model.h5", "--data", "laps", "--json", *output_flags)[1]
    expected_fraction = 1 - row["interventions"] / row["never_steers"]["interventions"]
    assert row["avoided"] == expected_fraction < 0
    assert float(read_csv_rows(tmp_path / "grades.csv")[0]["avoided"]) == expected_fraction
    assert f">{expected_fraction:.0%}<" in (tmp_path / "grades.html").read_text(encoding="utf-8")
    assert f" {expected_fraction:.0%} " in repr(cloning.evaluate("=bo/model.h5", "laps", pictures=False))


def test_evaluate_applies_override_only_to_named_submission(run_cli, tmp_path):
    submissions = tmp_path / "submissions"
    for student in ("s1", "s 2"):
        (submissions / student).mkdir(parents=True)
    write_steering_model(submissions / "s1" / "model.h5")
    write_steering_model(submissions / "s 2" / "model.h5", (66, 200, 3))
    flags = ["--data", write_recording(tmp_path / "short", row_count=12), "--json"]
    arguments = ["evaluate", submissions, *flags]
    failed_row, other_row = run_cli(*arguments, "--csv", tmp_path / "grades.csv")[1]
    assert "--preprocess-for 's 2' SPEC" in failed_row["error"]
    assert "--preprocess " not in failed_row["error"]
    assert read_csv_rows(tmp_path / "grades.csv")[-1]["error"] == failed_row["error"]

    fixed_row, unchanged_row = run_cli(*arguments, "--preprocess-for", "s 2", "course")[1]
    assert (fixed_row["error"], fixed_row["preprocess"], unchanged_row["preprocess"]) == (None, "course", None)
    assert unchanged_row["mse"] == other_row["mse"]
    (single_row,) = run_cli("evaluate", submissions / "s 2", *flags, "--preprocess", "course")[1]
    assert single_row["mse"] == fixed_row["mse"]


def test_evaluate_prints_baseline_and_leakage_note(run_cli):
    status, stdout, _ = run_cli("evaluate", "ana/model.h5", "--data", "laps")
    assert status == 0
    assert "(zero-steering baseline)" in stdout
    assert "ana/model.h5 was trained on 100%" in stdout


def test_evaluate_exits_with_status_1_after_departure(run_cli, short_tracks, monkeypatch, tmp_path):
    stub_camera_frame(monkeypatch)
    status, (row,), _ = run_cli(
        "evaluate", "ana/model.h5", "--track", "lake", "--speed", 30, "--csv", tmp_path / "laps.csv", "--json"
    )
    assert (status, row["source"], row["laps"]) == (1, "lake", 0)
    assert row["departures"] > 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["ana/model.h5"], "--track lake"),
        (["cy/model.h5", "--data", "laps"], "cannot read cy/model.h5"),
        ([".", "--data", "laps", "--preprocess", "colour=bgr"], "--preprocess-for NAME SPEC"),
        ([".", "--data", "laps", "--lambda", "a=x/2"], "--lambda-for NAME LAYER=SPEC"),
        ([".", "--data", "laps", "--preprocess-for", "di", "none"], "=bo, ana, cy"),
        ([".", "--data", "laps", "--lambda-for", "ana", "x/2"], "expected NAME=SPEC"),
        (["laps", "--data", "laps"], "no model"),
        (["model.h5", "--data", "laps"], "model.h5"),
        (["ana/model.h5", "--data", "laps", "--csv", "laps/driving_log.csv"], "another --csv"),
    ],
)
def test_evaluate_reports_invalid_input_in_one_line(run_cli, arguments, expected_message):
    status, _, stderr = run_cli("evaluate", *arguments)
    assert status == 2
    (line,) = stderr.splitlines()
    assert expected_message in line


def test_evaluate_drives_every_track_and_renames_recording_with_track_name(
    run_cli, short_tracks, class_directory, monkeypatch, tmp_path
):
    stub_camera_frame(monkeypatch)
    shutil.copytree(class_directory / "laps", tmp_path / "lake")
    monkeypatch.chdir(tmp_path)
    flags = ["--data", "lake", "--track", "lake", "--track", "hills", "--speed", 30, "--csv", "grades.csv", "--json"]
    rows = run_cli("evaluate", class_directory / "ana" / "model.h5", *flags)[1]
    assert [(row["source"], row["rank"]) for row in rows] == [("lake (recording)", 1), ("lake", 1), ("hills", 1)]
    replay_row, *track_rows = rows
    assert replay_row["never_steers"]["interventions"] > 0
    assert all(row["never_steers"]["departures"] > 0 for row in track_rows)


def test_evaluate_passes_delay_to_replay(run_cli, tmp_path):
    recording_directory = write_recording(tmp_path / "short", row_count=12, steering=[0.1] * 12)
    arguments = ["evaluate", "=bo/model.h5", "--data", recording_directory, "--json"]
    (undelayed_row,) = run_cli(*arguments)[1]
    (delayed_row,) = run_cli(*arguments, "--delay", 2000)[1]
    assert delayed_row["mean_offset_m"] == 0 < undelayed_row["mean_offset_m"]  # the delay outlasts the recording


@pytest.mark.slow
def test_evaluate_with_delay_degrades_shipped_model(run_cli, recording_directory):
    arguments = ["evaluate", get_shipped_model_path("steering"), "--data", recording_directory, "--json"]
    (undelayed_row,) = run_cli(*arguments, "--delay", 0)[1]
    (delayed_row,) = run_cli(*arguments, "--delay", 2000)[1]
    assert delayed_row["interventions"] > undelayed_row["interventions"] + 2
