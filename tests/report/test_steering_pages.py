"""The recording, training and evaluation reports: their content, their escaping, and their layout in a browser."""

import re
import shutil
from collections import Counter
from dataclasses import replace
from html import escape
from pathlib import Path

import pytest

from cloning.evaluation.offline import OfflineScore
from cloning.evaluation.records import BASELINE_LABEL, EvaluationRecord, RecordingMetrics
from cloning.evaluation.replay_metrics import ReplayScore
from cloning.models.summary import NetworkSummary
from cloning.recordings.reader import read_recording
from cloning.report.evaluation import build_evaluation_page
from cloning.report.recording import build_recording_page
from cloning.report.training import build_steering_training_page
from cloning.steering.input_transform import InputTransform
from cloning.steering.pilot import open_model
from cloning.steering.recipe import RECIPES
from cloning.steering.result import SteeringTrainingResult
from cloning.steering.verdict import Verdict
from cloning.training.state import EpochMetrics
from tests.model_files import write_steering_model
from tests.recordings.support import make_recording, make_tub
from tests.report.support import create_trace, create_track_record

# A name with HTML, Matplotlib math syntax and a Chinese character, all of which must be shown literally.
MARKUP = '"><script>document.title=1</script><b>$\\x$ 道'
PHONE_WIDTH_PX = 390
PRINTABLE_A4_WIDTH_PX = 688


def build_example_recording_page(directory):
    recording = replace(read_recording(make_recording(directory / "laps")), source=MARKUP)
    return build_recording_page(recording, RECIPES["default"])


def build_example_training_page(directory):
    history = tuple(
        EpochMetrics(number, 0.5 / number, 3, {"balanced_mae": 0.2 / number, "cost": 1 / number}, 0.7 / number)
        for number in (1, 2)
    )
    graph = open_model(write_steering_model(directory / "model.h5")).network.graph
    result = SteeringTrainingResult(
        model_path=Path("model.h5"),
        recipe=RECIPES["classic"],
        sources=(MARKUP,),
        network=NetworkSummary.from_graph(graph, MARKUP),
        history=history,
        best=history[1],
        baseline={"balanced_mae": 0.3},
        verdict=Verdict("good", "It should drive."),
    )
    tub = read_recording(make_tub(directory / "tub"))
    return build_steering_training_page(result, [tub], InputTransform.from_recipe(result.recipe, tub))


def build_example_evaluation_page():
    failed_record = create_track_record(MARKUP + "\udcff", MARKUP, departures_at_m=(30, 60, 90))
    passed_record = create_track_record("model.h5", MARKUP)
    baseline = create_track_record(BASELINE_LABEL, MARKUP, departures_at_m=(10,), is_baseline=True)
    traces = {failed_record: create_trace(100, 30), passed_record: create_trace(100, 1000)}
    return build_evaluation_page([failed_record, passed_record, baseline], traces, [MARKUP])


@pytest.fixture(scope="module")
def report_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    build_example_recording_page(directory).write(directory / "recording.html")
    build_example_training_page(directory).write(directory / "training.html")
    build_example_evaluation_page().write(directory / "evaluation.html")
    return {path.stem: path for path in directory.glob("*.html")}


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    executable_path = shutil.which("chromium")
    if not executable_path:
        pytest.skip("no chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable_path)
        yield chromium
        chromium.close()


@pytest.mark.parametrize(
    ("name", "chart_count", "min_image_count", "expected_texts"),
    [
        (
            "recording",
            4,
            16,
            ["Steering and speed over time", "before and after balancing", "Too little data", "record more"],
        ),
        ("training", 7, 16, ["Conv2D", "0.3500", "It should drive.", "learning_rate", "2 of 2", "0.2500"]),
        (
            "evaluation",
            4,
            12,
            ["1 of 2 passed: model.h5", "road at 30 m", "at 9 mph", "3 departures", "expert -0.10, model +0.20"],
        ),
    ],
)
def test_report_is_complete_and_self_contained(report_paths, name, chart_count, min_image_count, expected_texts):
    html = report_paths[name].read_text(encoding="utf-8")
    assert [text for text in [escape(MARKUP), *expected_texts] if text not in html] == []
    assert "<script" not in html
    url_counts = Counter(re.findall(r'(?:src|href)="([^;"]*)', html))
    assert url_counts.keys() == {"data:image/jpeg", "data:image/svg+xml"}
    assert url_counts["data:image/svg+xml"] == chart_count
    assert url_counts["data:image/jpeg"] >= min_image_count


@pytest.mark.slow
def test_report_in_browser_loads_every_image_and_escapes_markup(report_paths, browser):
    with browser.new_context() as context:
        page = context.new_page()
        for path in report_paths.values():
            page.goto(path.as_uri())
            assert MARKUP in page.inner_text("main")
            assert page.locator("script, b").count() == 0
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_report_in_browser_fits_phone_dark_mode_and_print(report_paths, browser):
    with browser.new_context(viewport={"width": PHONE_WIDTH_PX, "height": 800}, color_scheme="dark") as context:
        page = context.new_page()
        for path in report_paths.values():
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH_PX
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 18, 20)"
            chart_scales = page.eval_on_selector_all(
                ".chart img", "images => images.map(image => image.width / image.naturalWidth)"
            )
            assert min(filter(None, chart_scales)) > 0.8

        page.goto(report_paths["evaluation"].as_uri())
        table_overflows_px = page.eval_on_selector_all(
            "main > .card:has(table)", "cards => cards.map(card => card.scrollWidth - card.clientWidth)"
        )
        assert table_overflows_px == [0]

        page.emulate_media(media="print")
        page.set_viewport_size({"width": PRINTABLE_A4_WIDTH_PX, "height": 1000})
        right_edges_px = page.evaluate("[...document.images].map(image => image.getBoundingClientRect().right)")
        assert max(right_edges_px) <= PRINTABLE_A4_WIDTH_PX


def test_recording_report_repeats_terminal_warnings(tmp_path, run_cli):
    directory = make_recording(tmp_path / "laps")
    next((tmp_path / "laps").rglob("left*.jpg")).unlink()
    _, _, stderr = run_cli("inspect", directory, "--report", tmp_path / "recording.html")
    html = (tmp_path / "recording.html").read_text(encoding="utf-8")
    assert stderr
    assert [line for line in stderr.splitlines() if escape(line) not in html] == []


def test_build_recording_page_accepts_parked_recording(tmp_path):
    recording = read_recording(make_recording(tmp_path, [(0, 0, 0, 0)]))
    assert "never moves" in build_recording_page(recording, RECIPES["default"]).to_html()


def test_build_recording_page_captions_samples_with_speed(centered_recording):
    html = build_recording_page(centered_recording, RECIPES["default"]).to_html()
    speeds_mph = [int(speed) for speed in re.findall(r", (\d+) mph<", html)]
    assert len(speeds_mph) == 16
    assert 10 < max(speeds_mph) <= 20  # the throttle, which is the other possible label, is 0.5


def test_build_evaluation_page_shows_only_each_sources_columns():
    metrics = RecordingMetrics(
        replay=ReplayScore(2, None, 0.0, None, 0.3, 0.1, 100.0, 10.0), offline=OfflineScore(0.1, 0.2, {}, 0.2)
    )
    replay_record = EvaluationRecord("a", "my laps", "a", metrics=metrics, rank=1, avoided_fraction=0.0)
    html = build_evaluation_page([replay_record, create_track_record("a", "lake")], {}).to_html()
    headers = [re.findall(r"<th[^>]*>([^<]*)", row) for row in re.findall(r"<thead>(.*?)</thead>", html)]
    track_header = ["rank", "model", "passed", "departures", "cross-track m"]
    replay_header = ["rank", "model", "interventions", "avoided", "offset m"]
    assert headers == [
        track_header,
        [*track_header, "laps", "worst m"],
        replay_header,
        [*replay_header, "change/s", "bin MAE", "MSE"],
    ]
