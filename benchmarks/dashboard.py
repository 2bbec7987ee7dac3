"""Measure the dashboard's frame rate, and the latency from a key press to the frame that shows its effect.

python -m benchmarks.dashboard

Chromium, the drive server and the simulator all run on this machine.
"""

import shutil
import subprocess
import sys
import time

import numpy as np
from playwright.sync_api import Page, sync_playwright

PORT = "4599"
KEY_PRESS_COUNT = 40
STARTUP_WAIT_S = 4
# Times each key from its event to the browser's next paint after drawing a frame that the key steered.
INSTRUMENTATION_SCRIPT = """() => {
  const metrics = (window.benchmarkMetrics = { frameCount: 0, latenciesMs: [] });
  let keyTimeMs = null;
  let previousView = {};
  addEventListener("keydown", (event) => (keyTimeMs = event.timeStamp));
  const originalDraw = drawCameraView;
  drawCameraView = async (view) => {
    await originalDraw(view);
    if (view.jpeg !== previousView.jpeg || view.speed_mph !== previousView.speed_mph) metrics.frameCount += 1;
    previousView = view;
    if (keyTimeMs === null || view.driver !== "human") return;
    const startMs = keyTimeMs;
    keyTimeMs = null;
    requestAnimationFrame(() => metrics.latenciesMs.push(performance.now() - startMs));
  };
}"""


def measure_page(page: Page) -> None:
    """Press a key at random intervals, and print the frame rate and the latencies."""
    page.goto(f"http://127.0.0.1:{PORT}/")
    page.locator("#status", has_text="Driving").wait_for()
    page.evaluate(INSTRUMENTATION_SCRIPT)
    start_s = time.perf_counter()
    for interval_s in np.random.default_rng(0).uniform(0.8, 1, KEY_PRESS_COUNT):
        page.keyboard.press("ArrowUp", delay=50)
        time.sleep(interval_s)
    metrics = page.evaluate("benchmarkMetrics")
    frame_rate = metrics["frameCount"] / (time.perf_counter() - start_s)
    median_ms = np.median(metrics["latenciesMs"])
    max_ms = max(metrics["latenciesMs"])
    print(f"{frame_rate:.1f} frames per second; key to frame {median_ms:.0f} ms (median), {max_ms:.0f} ms (max)")


def main() -> None:
    command = [sys.executable, "-m", "cloning"]
    with (
        subprocess.Popen([*command, "drive", "model.h5", "--port", PORT]) as server,
        subprocess.Popen([*command, "simulate", "--port", PORT, "--laps", "9"]) as simulator,
        sync_playwright() as playwright,
    ):
        try:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            time.sleep(STARTUP_WAIT_S)
            measure_page(page)
        finally:
            simulator.terminate()
            server.terminate()


if __name__ == "__main__":
    main()
