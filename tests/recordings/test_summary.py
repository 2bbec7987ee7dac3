"""`summarise`, its advice, and the `inspect` command that prints them."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.driving.vehicle import MODEL_CAR, UNITY
from cloning.recordings.recording import Recording
from cloning.recordings.summary import compute_histogram_edges, summarise
from cloning.report.recording import build_recording_page
from cloning.steering.recipe import RECIPES
from tests.recordings.support import SPEEDS, STEERING, make_recording, make_tub

SMOOTH_STEERING = 0.3 * np.sin(np.arange(3000) / 40)


def make_imageless_recording(steering, speed_mph):
    row_count = len(steering)
    speeds_mph = np.ones(row_count) * speed_mph
    return Recording("laps", {}, steering, speeds_mph, None, (range(row_count),), (160, 320), UNITY)


@pytest.mark.parametrize(
    ("steering", "speed_mph", "expected_topics"),
    [
        (SMOOTH_STEERING, 20, []),
        (SMOOTH_STEERING[:500], 20, ["too_little_data"]),
        (np.tile([0, 0, 0, 0.13, 0.31, 0, 0, -0.12, -0.3, 0], 300), 20, ["keyboard"]),
        (np.tile([0] * 9 + [0.05, 0.2, 0.35] * 3 + [0] * 9 + [-0.05, -0.2, -0.35] * 3, 90), 20, ["keyboard"]),
        (SMOOTH_STEERING - 0.25, 20, ["one_sided"]),
        (SMOOTH_STEERING, np.repeat([0, 20, 20], 1000), ["parked"]),
    ],
)
def test_summarise_gives_advice_for_each_problem(steering, speed_mph, expected_topics):
    summary = summarise(make_imageless_recording(steering, speed_mph))
    assert [advice.topic for advice in summary.advice] == expected_topics


def test_summarise_assesses_only_usable_rows():
    speed_mph = np.repeat([0.0, 20.0], [2500, 500])
    summary = summarise(make_imageless_recording(np.where(speed_mph, np.abs(SMOOTH_STEERING), -0.3), speed_mph))
    assert summary.usable_rows == 500
    assert summary.dropped_rows == {"parked": 2500}
    assert [advice.topic for advice in summary.advice] == ["too_little_data", "one_sided", "parked"]
    assert "100%" in summary.advice[1].text
    assert "right" in summary.advice[1].text
    assert summary.verdict.grade == "warning"
    assert "record again" in summary.verdict.text


@given(st.lists(st.floats(-4, 4) | st.sampled_from([-1.05, 1.05, 1.15]), min_size=1))
def test_compute_histogram_edges_counts_every_value(values):
    edges = compute_histogram_edges(np.array(values))
    assert np.histogram(values, edges)[0].sum() == len(values)
    assert np.diff(edges) == pytest.approx(0.1)
    assert edges[0] == -edges[-1] <= -1.05


@pytest.mark.slow
def test_recording_page_histograms_count_labels_beyond_full_lock(centered_recording, monkeypatch):
    totals = []
    monkeypatch.setattr("matplotlib.axes.Axes.bar", lambda _, x, heights, *__, **___: totals.append(sum(heights)))
    vehicle = replace(MODEL_CAR, rig=UNITY.rig)
    recording = replace(centered_recording, steering=np.sign(centered_recording.steering), vehicle=vehicle)
    build_recording_page(recording, RECIPES["model-car"])
    assert totals == pytest.approx([100, 100, 100])


def test_inspect_json_contains_statistics(tmp_path, run_cli):
    make_recording(tmp_path, times_s=[0, 0.1, 0.2, 60, 60.1, 60.2])
    status, result, _ = run_cli("inspect", tmp_path, "--json")
    assert status == 0
    values = [result[key] for key in ("rows", "skipped", "steering_mean", "speed_mean", "duration_s", "stretches")]
    assert values == pytest.approx([6, 0, np.mean(STEERING), np.mean(SPEEDS), 0.4, 2])
    assert sum(result["histogram"]["counts"]) == 6


def test_inspect_prints_skipped_lines_and_advice(tmp_path, run_cli):
    (make_tub(tmp_path) / "images" / "2_cam.jpg").unlink()
    status, stdout, stderr = run_cli("inspect", tmp_path)
    assert status == 0
    for expected_text in ("center (160x120)", "Too little data", "--camera-fov"):
        assert expected_text in stdout
    assert "skipped 1 row: the image is missing (line 3 of" in stderr


@pytest.mark.parametrize("options", [["--camera-pitch", "5"], ["--steering-scale", "0"], ["--report", "manifest.json"]])
def test_inspect_rejects_invalid_option_in_one_line(tmp_path, run_cli, monkeypatch, options):
    monkeypatch.chdir(make_tub(tmp_path))
    status, _, stderr = run_cli("inspect", ".", *options)
    assert status == 2
    assert len(stderr.splitlines()) == 1
    assert run_cli("inspect", ".")[0] == 0


@pytest.mark.slow
def test_inspect_report_does_not_import_tensorflow(tmp_path):
    script = "import sys; from cloning.cli.main import main; sys.exit(main() or 'tensorflow' in sys.modules)"
    arguments = ["inspect", make_recording(tmp_path), "--report", tmp_path / "data.html"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
    assert "before and after balancing" in (tmp_path / "data.html").read_text(encoding="utf-8")
