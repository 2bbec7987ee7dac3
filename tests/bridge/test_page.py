"""The dashboard in a real browser, connected to the built-in simulator."""

import functools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile

import cv2
import numpy as np
import pytest

import cloning
from cloning.bridge.manual_session import ManualSession
from cloning.bridge.server import Bridge
from cloning.simulator.client import UnityClient
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World
from cloning.steering.fingerprint import estimate_trained_fraction
from tests.bridge.support import FunctionPilot, request_reply, wait_until

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=20_000)

TITLE_WITH_MARKUP = '<img src=x onerror="document.title=1">é.h5'
PILOT_STEERING = -0.01


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable_path:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def bridge():
    def highlight_left_half(frame):
        return np.broadcast_to(np.arange(320) < 160, frame.shape[:2]).astype(np.float32)

    def make_pilot():
        return FunctionPilot(lambda *_: PILOT_STEERING)

    with Bridge(make_pilot, port=0, saliency=highlight_left_half, name=TITLE_WITH_MARKUP) as bridge:
        yield bridge


@contextmanager
def run_simulator(port):
    """Drive the lake track against the server on `port` in a background thread, and yield the world."""
    world = World(make_track("lake"))
    stop_event = threading.Event()

    def exchange_frames():
        with UnityClient(port=port) as client:
            while not stop_event.wait(0.02):
                jpeg = cv2.imencode(".jpg", world.render_frame()[..., ::-1])[1].tobytes()
                world.send_command(request_reply(client, jpeg, world.car.speed_mph).command)
                world.advance_frame()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(exchange_frames)
        try:
            yield world
        finally:
            stop_event.set()
        future.result()


def get_pixel(page, column, row):
    return page.evaluate(f"[...view.getContext('2d').getImageData({column}, {row}, 1, 1).data]")[:3]


def is_green(color):
    return color[1] > max(color[0], color[2]) + 60


def is_orange(color):
    return color[0] > color[2] + 40


def wait_for_steering(bridge, predicate):
    wait_until(lambda: predicate(bridge.state.active_session.latest_step.command.steering))


def test_page_follows_a_drive_from_connection_to_shutdown(page, bridge):
    requested_urls = set()
    errors = []
    page.on("request", lambda request: requested_urls.add(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(bridge.url)
    status = page.locator("#status")
    expect(status).to_have_text("Waiting for the simulator")
    expect(page.locator("#help")).to_contain_text(f"cloning simulate --port {bridge.port}")
    expect(page.locator("#name")).to_have_text(TITLE_WITH_MARKUP)
    assert page.locator("img").count() == 0

    with run_simulator(bridge.port) as world:
        expect(status).to_have_text("Driving")
        expect(page.locator("#help")).to_be_hidden()
        expect(page.locator("#steering")).to_have_text("\N{MINUS SIGN}0.010")
        wait_until(lambda: is_orange(get_pixel(page, 320, 240)))  # the path overlay, on a gray road

        page.check("#saliency")
        wait_until(lambda: is_green(get_pixel(page, 160, 240)))
        assert not is_green(get_pixel(page, 500, 240))

        page.locator("#target").fill("8")
        wait_until(lambda: bridge.state.target_mph == 8)
        page.get_by_role("button", name="Stop").click()
        expect(status).to_have_text("Stopped")
        assert world.car.speed_mph < 2
        page.wait_for_timeout(700)  # DOUBLE_CLICK_MS
        page.get_by_role("button", name="Resume").click()
        wait_until(lambda: abs(world.car.speed_mph - 8) < 0.5, 30)
        assert page.evaluate("trace.length") > 3

    expect(status).to_have_text("Simulator disconnected")
    expect(page.locator("#help")).to_be_visible()
    assert not errors
    assert all(url.startswith(bridge.url) for url in requested_urls)
    bridge.close()
    expect(status).to_have_text("Server is not running")
    expect(page.locator("#stop")).to_be_disabled()


def test_page_controls_work_on_a_phone(browser, bridge):
    with browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.goto(bridge.url)
        with run_simulator(bridge.port):
            expect(page.locator("#status")).to_have_text("Driving")
            slider_box = page.locator("#target").bounding_box()
            label_box = page.locator("#target-text").bounding_box()
            card_box = page.locator(".camera").bounding_box()
            assert label_box["x"] + label_box["width"] <= card_box["x"] + card_box["width"] <= 390
            assert page.evaluate("document.documentElement.scrollWidth") <= 390

            cdp_session = context.new_cdp_session(page)
            for event_type, fraction in [("touchStart", 0.5), ("touchMove", 0.3), ("touchMove", 0), ("touchEnd", None)]:
                points = []
                if fraction is not None:
                    points = [{"x": slider_box["x"] + fraction * slider_box["width"], "y": slider_box["y"] + 16}]
                cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
                page.wait_for_timeout(100)  # several polls
            wait_until(lambda: bridge.state.target_mph == 0)
            page.get_by_role("button", name="Resume").tap()
            wait_until(lambda: bridge.state.target_mph == 15)

            page.locator("#target").focus()
            for _ in range(9):
                page.keyboard.press("ArrowRight")
            wait_until(lambda: bridge.state.target_mph == 24)
            page.get_by_role("button", name="Stop").dblclick(delay=60)
            expect(page.locator("#stop")).to_have_text("Resume")
            assert bridge.state.is_stopped

            page.route("**/state?*", lambda _: None)  # no response, as from a suspended server
            expect(page.locator("#status")).to_have_text("Server is not responding")
            expect(page.locator("#speed")).to_have_text("\N{EN DASH}")


def test_page_explains_why_saliency_is_unavailable(page):
    with Bridge(lambda: FunctionPilot(lambda *_: 0), port=0) as bridge:
        page.goto(bridge.url)
        expect(page.locator("#saliency-note")).to_contain_text(".h5 file")
        assert page.locator("#saliency").is_disabled()
        assert not page.locator("#saliency").is_checked()


SET_GAMEPAD_SCRIPT = """(position) => {
  navigator.getGamepads = () => [null, { mapping: 'standard', axes: [position], buttons: [] }];
}"""


def test_page_takes_over_and_releases_by_keyboard_pointer_and_gamepad(page, bridge):
    page.goto(bridge.url)
    status = page.locator("#status")
    with run_simulator(bridge.port):
        expect(status).to_have_text("Driving")
        page.keyboard.down("ArrowRight")
        expect(status).to_have_text("You are steering")
        wait_for_steering(bridge, lambda steering: steering > 0.3)
        page.keyboard.up("ArrowRight")
        expect(status).to_have_text("Driving")

        page.locator("#view").hover(position={"x": 1, "y": 50})
        page.mouse.down()
        wait_for_steering(bridge, lambda steering: steering < -0.9)
        page.evaluate("dispatchEvent(new Event('blur'))")
        wait_for_steering(bridge, lambda steering: steering == PILOT_STEERING)

        page.evaluate(SET_GAMEPAD_SCRIPT, 0)
        page.evaluate("updateTakeover()")
        page.evaluate(SET_GAMEPAD_SCRIPT, 1)
        wait_for_steering(bridge, lambda steering: steering == 1)
        page.close()
        wait_for_steering(bridge, lambda steering: steering == PILOT_STEERING)


# Runs `updateTakeover` on a mock clock. For each step, returns the last steering and whether any update took over.
PLAY_GAMEPAD_SCRIPT = """(steps) => {
  let nowMs = performance.now();
  performance.now = () => nowMs;
  return steps.map(({ gamepads, durationMs }) => {
    navigator.getGamepads = () => gamepads;
    let hasSteered = false;
    for (const endMs = nowMs + durationMs; nowMs < endMs; nowMs += INPUT_INTERVAL_MS) {
      updateTakeover();
      hasSteered ||= takeoverSteering !== null;
    }
    return { steering: takeoverSteering, hasSteered };
  });
}"""


def make_gamepad(position, mapping="", is_pressed=False):
    return {"mapping": mapping, "connected": True, "axes": [position], "buttons": [{"pressed": is_pressed}] * 2}


def hold_axis(position, duration_ms=1000, **options):
    return [{"gamepads": [make_gamepad(position, **options)], "durationMs": duration_ms}]


def sweep_axis(start, end):
    return [step for position in np.linspace(start, end, 20).tolist() for step in hold_axis(position, 16)]


UNPLUGGED_STEPS = [{"gamepads": [None], "durationMs": 1000}]
IDLE_GAMEPAD_CASES = {
    "rests at -1": hold_axis(-1, 5000),
    "reads 0 until its first event": hold_axis(0) + hold_axis(-1, 5000),
    "jitters at -1": (hold_axis(-1, 100) + hold_axis(-0.97, 100)) * 10,
    "pedal that Chromium masks until half way": hold_axis(0) + sweep_axis(0.02, 1) + sweep_axis(1, -1) + hold_axis(-1),
    "pedal held half way": hold_axis(-1, 5000) + sweep_axis(-1, 0.1) + hold_axis(0.1) + hold_axis(-1),
    "slider that rests off center": hold_axis(0) + hold_axis(0.4, 5000),
    "switch that is always on": hold_axis(0.004, is_pressed=True),
    "standard stick that is stuck": hold_axis(-1, 5000, mapping="standard"),
    "pedal in the slot of an unplugged wheel": hold_axis(0.004) + UNPLUGGED_STEPS + hold_axis(0) + hold_axis(-1),
}


def test_gamepad_that_is_not_steered_never_takes_over(page, bridge):
    takeovers = {}
    for name, steps in IDLE_GAMEPAD_CASES.items():
        page.goto(bridge.url)
        takeovers[name] = any(result["hasSteered"] for result in page.evaluate(PLAY_GAMEPAD_SCRIPT, steps))
    assert takeovers == dict.fromkeys(IDLE_GAMEPAD_CASES, False)
    expect(page.locator("#gamepad-note")).to_be_visible()


def test_gamepad_takes_over_when_it_is_steered(page, bridge):
    wheel_and_pedal_steps = [
        {"gamepads": [make_gamepad(-1), make_gamepad(position)], "durationMs": 1000} for position in (0.004, 1)
    ]
    cases = [
        (hold_axis(0, mapping="standard") + hold_axis(-1, 10_000, mapping="standard"), -1),
        (hold_axis(0.6, mapping="standard") + hold_axis(1, mapping="standard"), 1),
        (hold_axis(0.004) + hold_axis(-1, 2500), -1),
        (hold_axis(0) + sweep_axis(0, 0.5) + hold_axis(0) + hold_axis(0.575), 0.25),
        (hold_axis(0.004) + hold_axis(0.004, is_pressed=True), 0),
        (wheel_and_pedal_steps, 1),
        # A pedal whose first press stops half way is classified as a wheel, until it has rested at its end.
        (hold_axis(0) + hold_axis(0.05) + hold_axis(-1, 4000), None),
    ]
    for steps, expected in cases:
        page.goto(bridge.url)
        assert page.evaluate(PLAY_GAMEPAD_SCRIPT, steps)[-1]["steering"] == pytest.approx(expected)


def test_page_records_keyboard_laps_that_can_be_trained_on(page, tmp_path, monkeypatch):
    bridges = []
    stop_event = threading.Event()
    original_run_frames = ManualSession.run_frames

    def capture_bridge(*args, **kwargs):
        bridges.append(Bridge(*args, **kwargs))
        return bridges[-1]

    def run_frames_until_stopped(session):
        return takewhile(lambda _: not stop_event.is_set(), original_run_frames(session))

    monkeypatch.setattr("cloning.workflows.record.Bridge", capture_bridge)
    monkeypatch.setattr(ManualSession, "run_frames", run_frames_until_stopped)
    output_directory = tmp_path / "laps"
    with ThreadPoolExecutor(1) as pool:
        row_count_future = pool.submit(cloning.record, "hills", output_directory, human=True, port=0)
        try:
            wait_until(lambda: bridges)
            (bridge,) = bridges
            page.goto(bridge.url)
            expect(page.locator("#status")).to_have_text("Ready")
            for key, sign in (("ArrowLeft", -1), ("ArrowRight", 1)):
                page.keyboard.down(key)
                wait_for_steering(bridge, lambda steering, sign=sign: sign * steering > 0.5)
                page.keyboard.up(key)
            expect(page.locator("#status")).to_have_text("Recording")
            wait_until(lambda: bridge.state.active_session.latest_step.telemetry.speed_mph > 12)
        finally:
            stop_event.set()
    recording = cloning.read_recording(output_directory)
    assert len(recording) == row_count_future.result()
    assert list(recording.images) == ["center", "left", "right"]
    assert recording.steering.argmin() < recording.steering.argmax()
    assert np.ptp(recording.steering) > 0.7
    result = cloning.train(recording, tmp_path / "model.h5", samples=32, batch_size=16, epochs=1, report=False)
    metadata = cloning.open_model(result.model_path).model_metadata
    assert estimate_trained_fraction(metadata, recording.images["center"]) > 0.5


CROSS_ORIGIN_SCRIPT = """async (url) => {
  const getOutcome = (promise) => promise.then(() => "allowed", () => "rejected");
  const stopRequest = { method: "POST", body: '{"stopped": true}' };
  await getOutcome(fetch(url + "control", { ...stopRequest, mode: "no-cors" }));
  const frame = Object.assign(document.createElement("iframe"), { src: url });
  await new Promise((resolve) => { frame.onload = resolve; document.body.append(frame); });
  const socket = new WebSocket(url.replace("http", "ws") + "socket.io/?EIO=4&transport=websocket");
  return Promise.all([
    new Promise((resolve, reject) => Object.assign(socket, { onopen: resolve, onerror: reject })),
    fetch(url + "state"),
    fetch(url + "steer", { method: "POST", body: '{"steering": 1}', headers: { "Content-Type": "application/json" } }),
    fetch(url + "socket.io/?EIO=4&transport=polling"),
    fetch(url + "control", { ...stopRequest, headers: { "Content-Type": "application/json" } }),
  ].map(getOutcome));
}"""


def test_cross_origin_page_can_neither_read_nor_control(page, bridge, tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other_server:
        threading.Thread(target=other_server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_server.server_port}/")
        other_server.shutdown()
    assert page.evaluate(CROSS_ORIGIN_SCRIPT, bridge.url) == ["rejected"] * 5
    assert page.frames[1].locator("#stop").count() == 0
    assert not bridge.state.is_stopped
