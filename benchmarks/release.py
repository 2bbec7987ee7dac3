"""Time training, replay, reply latency and sign detection against another checkout, alternating between the two.

python -m benchmarks.release --data DIR --baseline CHECKOUT [--only training|replay|reply|scenes]
"""

import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from benchmarks.bridge import (
    MEDIAN_AND_P99,
    launch_server,
    make_drive_command,
    measure_latencies_ms,
    read_sample_frames,
)
from benchmarks.common import REPOSITORY_ROOT, create_parser, print_header, print_row
from benchmarks.process import ProcessMeasurement, measure_process
from cloning.files.images import read_rgb
from cloning.files.video import write_video

type Checkouts = Mapping[str, Path]

TEST_RECORDING_NAMES = ("lake-smooth", "lake-keyboard", "mountain")
VIDEO_FRAME_COUNT = 600
VIDEO_FPS = 30
FRAMES_PER_SCENE = 60


def measure_command(checkout: Path, scratch_directory: Path, *arguments: object) -> ProcessMeasurement:
    """Run a `cloning` command from `checkout`, with a cold cache."""
    return measure_process(["-m", "cloning", *arguments], tempfile.mkdtemp(dir=scratch_directory), checkout)


def compare_training(checkouts: Checkouts, data_directory: Path, scratch_directory: Path) -> None:
    """Time default training. The current checkout's replay evaluates both models."""
    data_options = [word for name in TEST_RECORDING_NAMES for word in ("--data", data_directory / name)]
    print_header("training", "seconds", *TEST_RECORDING_NAMES)
    for name, checkout in checkouts.items():
        model_path = scratch_directory / f"{name}.h5"
        training = measure_command(
            checkout, scratch_directory, "train", "--data", data_directory / "udacity", "--out", model_path
        )
        evaluation = measure_command(
            REPOSITORY_ROOT, scratch_directory, "evaluate", model_path, *data_options, "--json"
        )
        print_row(name, training.seconds, *(record["interventions"] for record in json.loads(evaluation.stdout)))


def compare_replay(checkouts: Checkouts, data_directory: Path, scratch_directory: Path) -> None:
    """Time the replay of the baseline's shipped model, as the faster of two runs."""
    model_path = checkouts["baseline"] / "models" / "model.h5"
    print_header("replay of one model", "current, s", "baseline, s", "ratio")
    for recording_name in ("lake-smooth", "udacity"):
        arguments = ("evaluate", model_path, "--data", data_directory / recording_name)
        times_s = [
            [measure_command(checkout, scratch_directory, *arguments).seconds for checkout in checkouts.values()]
            for _ in range(2)
        ]
        current_s, baseline_s = np.min(times_s, axis=0)
        print_row(recording_name, current_s, baseline_s, baseline_s / current_s)


def compare_reply_latency(checkouts: Checkouts, data_directory: Path, _scratch_directory: Path) -> None:
    """Time both drive servers with the baseline's shipped model, with the dashboard open and closed."""
    from playwright.sync_api import sync_playwright

    frames = read_sample_frames(data_directory)
    model_path = checkouts["baseline"] / "models" / "model.h5"
    latencies_ms: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    with sync_playwright() as playwright, ExitStack() as stack:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        servers = {
            name: stack.enter_context(launch_server(make_drive_command(model_path, checkout=checkout), frames[0]))
            for name, checkout in checkouts.items()
        }
        for name, server in list(servers.items()) * 8:  # short, interleaved runs, since CPU speed drifts
            for state, url in {"open": f"http://127.0.0.1:{server.port}/", "closed": "about:blank"}.items():
                page.goto(url)
                page.wait_for_timeout(400)
                latencies_ms[state, name] += measure_latencies_ms(server.client, frames, 500)
    print_header("dashboard", "checkout", "median ms", "p99 ms")
    for (state, name), values in sorted(latencies_ms.items()):
        print_row(state, name, *np.percentile(values, MEDIAN_AND_P99))


def write_approach_video(scene_paths: Sequence[Path], video_path: Path) -> None:
    """Write a 1280x720 video that zooms into each scene in turn, as an approaching camera would."""
    with write_video(video_path, VIDEO_FPS) as video:
        for scene_path in scene_paths:
            image = read_rgb(scene_path)
            for zoom in 1 / np.linspace(1, 0.55, FRAMES_PER_SCENE):
                video.write_frame(cv2.warpAffine(image, cv2.getRotationMatrix2D((680, 450), 0, zoom), (1280, 720)))


def compare_sign_detection(checkouts: Checkouts, data_directory: Path, scratch_directory: Path) -> None:
    """Time `signs predict` on GTSDB scenes, and on a video with the current checkout only."""
    scene_paths = sorted((data_directory / "gtsdb-train").glob("*.jpg"))[-300:]
    print_header("signs", "images per second")
    for name, checkout in list(checkouts.items()) * 2:
        measurement = measure_command(checkout, scratch_directory, "signs", "predict", "--json", *scene_paths)
        print_row(name, len(scene_paths) / measurement.seconds)
    video_path = scratch_directory / "clip.mp4"
    write_approach_video(scene_paths[: VIDEO_FRAME_COUNT // FRAMES_PER_SCENE], video_path)
    measurement = measure_command(
        REPOSITORY_ROOT, scratch_directory, "signs", "predict", video_path, "--out", scratch_directory / "boxes.mp4"
    )
    print_row("1280x720 video, with --out", VIDEO_FRAME_COUNT / measurement.seconds)


COMPARISONS = {
    "training": compare_training,
    "replay": compare_replay,
    "reply": compare_reply_latency,
    "scenes": compare_sign_detection,
}


def main() -> None:
    parser = create_parser(__doc__, "--data", "--baseline")
    parser.add_argument("--only", choices=COMPARISONS)
    args = parser.parse_args()
    checkouts = {"current": REPOSITORY_ROOT, "baseline": args.baseline}
    with tempfile.TemporaryDirectory() as scratch_directory:
        for name, run_comparison in COMPARISONS.items():
            if args.only in (None, name):
                run_comparison(checkouts, args.data, Path(scratch_directory))


if __name__ == "__main__":
    main()
