"""`inspect` and training select the same rows."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import cloning
from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.recordings.parsers.units import UnitOptions
from cloning.recordings.reader import read_raw_recording, read_recording
from cloning.recordings.selection import select_training_rows
from cloning.recordings.summary import summarise
from cloning.steering.config import resolve_config
from cloning.steering.data import load_training_data
from cloning.steering.migrations import list_legacy_runs
from tests.recordings.variants import WEAVING_ROW_COUNT, get_topics, write_log

SHAPE = (120, 160, 3)
PIXEL_Y, PIXEL_X = np.mgrid[-1:1:120j, -1:1:160j]
GLOW = np.exp(-2 * ((PIXEL_X - 0.3) ** 2 + PIXEL_Y**2))[..., None] * (200, 40, 30)
DEFECTS = {
    "black": lambda rng, frame: np.zeros(SHAPE),
    "green": lambda rng, frame: np.full(SHAPE, (0, 135, 0)),
    "dark noise": lambda rng, frame: rng.normal(15, 8, SHAPE),
    "strong noise": lambda rng, frame: rng.uniform(0, 255, SHAPE),
    "covered lens": lambda rng, frame: GLOW + rng.normal(0, 5, SHAPE),
    "frozen": lambda rng, frame: frame,
    "parked": lambda rng, frame: frame * rng.uniform(0.9, 1) + rng.normal(0, 6, SHAPE),
}


@pytest.fixture(scope="module")
def frames(model_car_recording):
    return [read_rgb(path) for path in model_car_recording.images["center"]]


@pytest.fixture(scope="module")
def steering(model_car_recording):
    return model_car_recording.steering


def prepare_training(recording, recipe_name="default"):
    """Run the checks that precede training, and return the training data."""
    data = load_training_data(recording)
    resolve_config(recipe_name, {}, data)
    return data


def read_without_estimation(source):
    return read_raw_recording(source, UnitOptions()).recording


@pytest.mark.parametrize("speed_mph", [None, 10])
@pytest.mark.parametrize("defect", DEFECTS)
def test_training_and_summary_reject_recording_without_usable_frames(
    frames, steering, tmp_path, caplog, defect, speed_mph
):
    rng = np.random.default_rng(0)
    write_log(tmp_path, [DEFECTS[defect](rng, frames[0]) for _ in range(36)], steering, speed_mph)
    recording = read_recording(tmp_path)
    summary = summarise(recording)
    assert summary.usable_rows == 0
    assert summary.verdict.grade == "bad"
    assert "camera" in summary.verdict.text
    with pytest.raises(CloningError, match=r"0 of 36 rows are usable.*Check the camera"):
        prepare_training(recording)
    assert not caplog.records


@pytest.mark.parametrize(
    ("read_source", "defect", "reason"),
    [
        (read_without_estimation, "dark noise", "blank"),
        pytest.param(read_recording, "dark noise", "blank", marks=pytest.mark.slow),
        pytest.param(read_recording, "parked", "static", marks=pytest.mark.slow),
    ],
)
def test_training_drops_rows_that_summary_counts(frames, steering, tmp_path, caplog, read_source, defect, reason):
    rng = np.random.default_rng(0)
    defective_frames = [DEFECTS[defect](rng, frames[90]) for _ in range(200)]
    extended_steering = np.insert(steering, 90, np.full(199, steering[90]))
    recording = read_source(write_log(tmp_path, frames[:90] + defective_frames + frames[91:], extended_steering))
    summary = summarise(recording, drop_suspect=False, drop_parked=False)
    assert summary.dropped_rows == {reason: pytest.approx(200, abs=3)}
    assert f"{reason}_frames" in get_topics(summary)
    assert summary.verdict.text.startswith(f"Only {summary.usable_rows} of 379 rows")

    data = load_training_data(recording, drop_suspect=False)
    (training_recording,) = data.recordings
    assert len(training_recording) == summary.usable_rows
    assert not set(training_recording.row_numbers) & set(range(91, 291))
    assert f"skipped {summary.dropped_rows[reason]} rows" in caplog.text

    config = resolve_config("default", {"drop_suspect": False}, data)
    legacy_config, legacy_data = next(list_legacy_runs(config, data))
    assert legacy_config.requested == config.requested
    assert set(range(100, 280)) <= set(legacy_data.recordings[0].row_numbers)


def test_select_training_rows_retains_dark_and_repeated_frames(frames, steering, tmp_path):
    rng = np.random.default_rng(0)
    dark_frames = [frame * 0.15 + rng.normal(0, 2, SHAPE) for frame in frames[:50]]
    recording = read_recording(write_log(tmp_path, [dark_frames[row // 2] for row in range(50)], steering))
    assert select_training_rows(recording).usable.all()


def test_training_rejects_parked_recording_unless_recipe_retains_parked_rows(centered_recording):
    parked = replace(centered_recording, speed_mph=np.zeros(len(centered_recording)))
    with pytest.raises(CloningError, match="never moves"):
        prepare_training(parked)
    assert len(prepare_training(parked, "classic").recordings[0]) == len(parked)
    assert cloning.inspect(parked, "classic").summary.usable_rows == len(parked)


@pytest.mark.parametrize("value", [0.0, 0.4, -1.0])
def test_training_and_summary_reject_constant_steering(centered_recording, value):
    recording = replace(centered_recording, steering=np.full(len(centered_recording), value))
    summary = summarise(recording)
    assert summary.verdict.grade == "bad"
    assert "no_turns" in get_topics(summary)
    with pytest.raises(CloningError, match="nothing to learn"):
        prepare_training(recording)


def test_training_warns_of_misaligned_steering(unity_directory, caplog):
    recording = read_recording(unity_directory)
    prepare_training(replace(recording, steering=np.roll(recording.steering, WEAVING_ROW_COUNT // 12)))
    assert "Out of step" in caplog.text


@pytest.mark.slow
def test_training_workflows_reject_blank_frames_before_importing_tensorflow(tmp_path):
    write_log(tmp_path, np.zeros((10, *SHAPE)), np.linspace(-1, 1, 10))
    script = """
import sys, pytest, cloning
for workflow in cloning.train, cloning.search, cloning.batches:
    with pytest.raises(cloning.CloningError, match="blank"):
        workflow(sys.argv[1])
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=tmp_path)
