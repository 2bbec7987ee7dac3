"""Wall time and peak memory of a whole Python process, from launch to exit."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_POLL_INTERVAL_S = 0.01


class ProcessMeasurement(NamedTuple):
    stdout: str
    seconds: float
    peak_mb: float


def measure_process(
    arguments: Iterable[object],
    cache_directory: str | Path,
    working_directory: str | Path | None = None,
    python: str | Path = sys.executable,
) -> ProcessMeasurement:
    """Run `python` with `arguments`. Exit if it fails; status 1, a model that left the road, is not a failure."""
    command = [str(python), *map(str, arguments)]
    environment = os.environ | {"CLONING_CACHE": str(cache_directory)}
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as stdout:
        start_s = time.perf_counter()
        process = psutil.Popen(
            command, stdout=stdout, stderr=subprocess.DEVNULL, env=environment, cwd=working_directory
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(_POLL_INTERVAL_S)
        if process.returncode not in (0, 1):
            sys.exit(f"{command} exited with status {process.returncode}")
        stdout.seek(0)
        return ProcessMeasurement(stdout.read(), time.perf_counter() - start_s, peak_bytes / 1e6)
