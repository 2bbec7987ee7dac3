"""Runs every Python example in the manual, unmodified."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

import cloning
from cloning.bridge.server import Bridge
from cloning.files.paths import get_shipped_model_path
from cloning.models.backend import keras
from cloning.models.export import write_export
from cloning.simulator.client import UnityClient
from cloning.steering.pilot import open_model
from tests.bridge.support import make_gray_jpeg, request_reply
from tests.simulator.support import make_short_track
from tests.synthetic_road import render_road_frame, write_recording

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL), 1)
}


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Return a function that runs a named example in a temporary directory and returns its globals."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(get_shipped_model_path("steering"), "model.h5")

    def run_script(name, **initial_globals):
        Path("example.py").write_text(EXAMPLES[name], encoding="utf-8")
        return runpy.run_path("example.py", {"keras": keras, "frame": render_road_frame(1.0), **initial_globals})

    return run_script


def override_keywords(function, **overrides):
    def call_with_overrides(*args, **kwargs):
        return function(*args, **kwargs | overrides)

    return call_with_overrides


@pytest.fixture
def run_shortened_example(run_example, monkeypatch):
    """Return `run_example`, with short recordings, 16-sample training runs and a short track."""
    write_recording(Path("data/udacity"), row_count=30)
    write_recording(Path("other-laps"), row_count=30, minute=9)
    shutil.copytree(ROOT / "examples", "examples")
    train = override_keywords(cloning.train, samples=16, batch_size=8, report=False, epochs=1)
    batches = override_keywords(cloning.batches, samples=16, batch_size=8)
    monkeypatch.setattr("cloning.workflows.train.train", train)
    monkeypatch.setattr("cloning.workflows.train.batches", batches)
    monkeypatch.setattr("cloning.simulator.tracks.make_track", lambda *_: make_short_track())
    return run_example


def test_manual_examples_are_all_tested():
    assert list(EXAMPLES) == [
        "README-1",
        "api-1",
        "api-2",
        "custom-networks-1",
        "custom-networks-2",
        "custom-networks-3",
        "driving-1",
        "formats-1",
        "models-1",
        "simulator-1",
        "simulator-2",
    ]


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [
        pytest.param("README-1", "departures", marks=pytest.mark.slow),
        pytest.param("api-1", "never saw", marks=pytest.mark.slow),
        ("api-2", "of 3 laps"),
    ],
)
def test_example_prints_evaluation(run_shortened_example, capsys, name, expected_output):
    run_shortened_example(name)
    assert expected_output in capsys.readouterr().out


@pytest.mark.slow
def test_custom_network_examples_train(run_shortened_example):
    network_example = run_shortened_example("custom-networks-1")
    assert network_example["run"].network.name == "build"
    augmentation_example = run_shortened_example("custom-networks-2")
    assert "add_noise" in augmentation_example["run"]._repr_html_()
    loop_example = run_shortened_example("custom-networks-3", build=network_example["build"])
    assert loop_example["model"].history.epoch == [0, 1, 2, 3, 4]
    assert "recipe" not in open_model("model.h5").metadata


def test_serve_example_uses_its_target_speed(run_example, monkeypatch):
    replies = []

    class SingleRequestBridge(Bridge):
        def __init__(self, make_pilot, host, port, **options):
            super().__init__(make_pilot, host, 0, **options)
            with UnityClient(port=self.port) as client:
                replies.append(request_reply(client, make_gray_jpeg(100), speed_mph=18))
            monkeypatch.setattr("cloning.bridge.server.time", self)

        def sleep(self, seconds):
            raise KeyboardInterrupt

    monkeypatch.setattr("cloning.bridge.server.Bridge", SingleRequestBridge)
    run_example("driving-1")
    assert replies[0].command.throttle > 0  # at 18 mph, this shows the example's target of 20 and not the default of 15


@pytest.mark.parametrize("name", ["formats-1", "models-1"])
def test_standalone_example_matches_runtime(run_example, name):
    model = open_model("model.h5")
    write_export(model.network.graph, Path("model.onnx"))
    assert run_example(name)["steering"] == pytest.approx(model.predict(render_road_frame(1.0)[None])[0], abs=1e-4)


@pytest.mark.slow
def test_custom_pilot_example_completes_lap(run_example, capsys):
    assert len([line for line in EXAMPLES["simulator-1"].splitlines() if line]) <= 10
    run_example("simulator-1")
    assert capsys.readouterr().out.startswith("passed: 1 of 1 laps of hills")


def test_gymnasium_example_returns_observation(run_example):
    assert run_example("simulator-2")["observation"]["image"].shape == (160, 320, 3)
