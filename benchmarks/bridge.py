"""Time drive.py against the course's design (eventlet, Pillow, `Model.predict`), with Unity's protocol and real frames.

python -m benchmarks.bridge --data DIR [--model model.h5] [--only drive|dashboard|servers]

--data holds udacity/.
"""

import importlib.util
import itertools
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import psutil

from benchmarks.common import REPOSITORY_ROOT, create_parser, parse_absolute_path, print_header, print_row
from cloning.files.paths import get_shipped_model_path
from cloning.simulator.client import UnityClient

type ServerCommand = Callable[[int], list[object]]  # maps a port to Python's arguments

WARM_UP_FRAME_COUNT = 10
FRAME_INTERVAL_S = 0.02  # Unity's physics step; between frames the server is idle and its CPU caches go cold
MEDIAN_AND_P99 = (50, 99)


@dataclass(frozen=True)
class RunningServer:
    client: UnityClient
    port: int
    process: psutil.Process
    first_reply_s: float  # from launch


def read_sample_frames(data_directory: Path) -> list[bytes]:
    """Return every 20th center JPEG of Udacity's sample."""
    frames = [path.read_bytes() for path in sorted((data_directory / "udacity").rglob("center_*.jpg"))[::20]]
    if not frames:
        sys.exit(f"expected center_*.jpg files under {data_directory / 'udacity'}, found none")
    return frames


def make_drive_command(model_path: Path, *options: str, checkout: Path = REPOSITORY_ROOT) -> ServerCommand:
    return lambda port: [checkout / "drive.py", model_path, *options, "--port", port]


def make_baseline_command(server_name: str, *arguments: object) -> ServerCommand:
    return lambda port: ["-m", "benchmarks.baseline_servers", server_name, port, *arguments]


@contextmanager
def launch_server(make_command: ServerCommand, first_frame: bytes) -> Iterator[RunningServer]:
    """Start a server on a free port, and yield once it has replied to `first_frame`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *map(str, make_command(port))]
    with tempfile.TemporaryFile("w+") as log_file:
        start_s = time.perf_counter()
        process = subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdout=log_file, stderr=log_file)
        try:
            with connect_client(port, process, log_file) as client:
                client.send_frame(first_frame, 0.0)
                assert client.receive()
                yield RunningServer(client, port, psutil.Process(process.pid), time.perf_counter() - start_s)
        finally:
            process.terminate()
            process.wait()


def connect_client(port: int, process: subprocess.Popen[bytes], log_file: IO[str]) -> UnityClient:
    """Retry until `process` accepts a connection. If it exits first, exit with its log."""
    while process.poll() is None:
        try:
            return UnityClient(port=port, timeout_s=120)
        except ConnectionError:
            time.sleep(0.01)
    log_file.seek(0)
    sys.exit(f"{process.args!r} exited with status {process.returncode}:\n{log_file.read()}")


def measure_latencies_ms(
    client: UnityClient, frames: Sequence[bytes], frame_count: int, max_in_flight: int = 1, interval_s: float = 0.0
) -> list[float]:
    """Return the time from just before each frame's first byte is written until its reply is parsed."""
    encoded_frames = itertools.cycle([client.encode_frame(frame, 12.0) for frame in frames[:frame_count]])
    send_times_s: deque[float] = deque()
    latencies_ms: list[float] = []
    total_count = WARM_UP_FRAME_COUNT + frame_count
    while len(latencies_ms) < total_count:
        while len(send_times_s) < min(max_in_flight, total_count - len(latencies_ms)):
            send_times_s.append(time.perf_counter())
            client.send_fragments(next(encoded_frames))
        assert client.receive()
        latencies_ms.append((time.perf_counter() - send_times_s.popleft()) * 1000)
        if interval_s:
            time.sleep(interval_s)
    return latencies_ms[WARM_UP_FRAME_COUNT:]


def measure_server(make_command: ServerCommand, frames: Sequence[bytes], frame_count: int) -> list[float]:
    """Return one server's values for the columns of `compare_designs`."""
    with launch_server(make_command, frames[0]) as server:
        serial_ms = measure_latencies_ms(server.client, frames, frame_count)
        pipelined_ms = measure_latencies_ms(server.client, frames, frame_count // 2, max_in_flight=2)
        paced_ms = measure_latencies_ms(server.client, frames, frame_count // 15, interval_s=FRAME_INTERVAL_S)
        memory_mb = round(server.process.memory_info().rss / 1e6)
    return [
        *np.percentile(serial_ms, MEDIAN_AND_P99),
        *np.percentile(pipelined_ms, MEDIAN_AND_P99),
        float(np.median(paced_ms)),
        server.first_reply_s,
        memory_mb,
    ]


def compare_designs(model_path: Path, frames: Sequence[bytes]) -> None:
    """Print the latency, launch time and memory of the course's design and of drive.py."""
    with launch_server(make_drive_command(model_path), frames[0]):
        pass  # a warm-up launch, so that the results are for a model that has been opened before
    latency_columns = ("median ms", "p99 ms", "two in flight: median ms", "p99 ms", "20 ms apart: median ms")
    print_header("", *latency_columns, "first reply s", "MB")
    baseline_values = measure_server(make_baseline_command("course", model_path), frames, 50)
    print_row("course design", *baseline_values)
    default_values = measure_server(make_drive_command(model_path), frames, 2000)
    print_row("drive.py", *default_values)
    with tempfile.TemporaryDirectory() as directory:
        print_row("drive.py, saving frames", *measure_server(make_drive_command(model_path, directory), frames, 1000))
    eventlet_command = make_drive_command(model_path, "--server", "eventlet")
    print_row("drive.py --server eventlet", *measure_server(eventlet_command, frames, 1000))
    ratios = np.divide(baseline_values, default_values)
    print_row("course ÷ drive.py", *(f"{ratio:.1f}x" for ratio in ratios))


def compare_dashboard_states(model_path: Path, frames: Sequence[bytes]) -> None:
    """Print the latency with the dashboard closed, open, and showing saliency."""
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser_path or not importlib.util.find_spec("playwright"):
        print("\nThe dashboard was not timed: that needs Playwright, and chromium on PATH.")
        return
    from playwright.sync_api import sync_playwright

    latencies_by_state: dict[str, list[float]] = {"closed": [], "open": [], "open, with saliency": []}
    with sync_playwright() as playwright, launch_server(make_drive_command(model_path), frames[0]) as server:
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        for state in list(latencies_by_state) * 4:  # interleaved, so that drift in CPU speed affects all equally
            page.goto("about:blank" if state == "closed" else f"http://127.0.0.1:{server.port}/")
            if state != "closed":
                page.set_checked("#saliency", "saliency" in state)
            page.wait_for_timeout(300)
            latencies_by_state[state] += measure_latencies_ms(server.client, frames, 1000)
            assert state == "closed" or page.text_content("#status") == "Driving"
    closed_median_ms = np.median(latencies_by_state["closed"])
    print_header("dashboard, in Chromium on the same machine", "median ms", "p99 ms", "median against closed")
    for state, latencies_ms in latencies_by_state.items():
        relative_change = np.median(latencies_ms) / closed_median_ms - 1
        print_row(state, *np.percentile(latencies_ms, MEDIAN_AND_P99), f"{relative_change:+.1%}")


def compare_servers(_model_path: Path, frames: Sequence[bytes]) -> None:
    """Print the latency of each installed server and WebSocket transport, with no inference."""
    print_header("server with an empty handler, no delayed ACK", "median ms", "p99 ms")
    for server_name, label, required_module in [
        ("cloning", "Werkzeug threads, cloning's transport (the default)", "werkzeug"),
        ("cloning-eventlet", "eventlet, cloning's transport", "eventlet"),
        ("simple-websocket", "Werkzeug threads, simple-websocket", "simple_websocket"),
        ("uvicorn", "uvicorn", "uvicorn"),
        ("eventlet", "eventlet, its built-in transport", "eventlet"),
    ]:
        if importlib.util.find_spec(required_module):
            with launch_server(make_baseline_command(server_name), frames[0]) as server:
                print_row(label, *np.percentile(measure_latencies_ms(server.client, frames, 400), MEDIAN_AND_P99))


COMPARISONS = {"drive": compare_designs, "dashboard": compare_dashboard_states, "servers": compare_servers}


def main() -> None:
    parser = create_parser(__doc__, "--data")
    parser.add_argument("--model", type=parse_absolute_path, default=get_shipped_model_path("steering"))
    parser.add_argument("--only", choices=COMPARISONS)
    args = parser.parse_args()
    frames = read_sample_frames(args.data)
    for name, run_comparison in COMPARISONS.items():
        if args.only in (None, name):
            run_comparison(args.model, frames)


if __name__ == "__main__":
    main()
