"""Runs an ONNX or LiteRT file once in a subprocess, which is killed if it exceeds a memory or CPU limit.

Such a graph can loop forever or allocate arrays of any size, and neither runtime can be interrupted in-process.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from cloning.errors import CloningError

MAX_CPU_S = 10.0
MAX_MEMORY_BYTES = 2**30
MAX_FILE_COPIES = 4  # that a runtime may hold, beyond `MAX_MEMORY_BYTES`, while it repacks the weights
_POLL_INTERVAL_S = 0.005
# Exceptions are suppressed, since the caller reproduces and reports them. Only a crash gives a nonzero exit status.
_CHILD_SCRIPT = """
import contextlib, pathlib, sys
from cloning.models.runtime import load_export_engine
with contextlib.suppress(Exception):
    load_export_engine(pathlib.Path(sys.argv[1]))
"""


def check_export_in_sandbox(path: Path) -> None:
    """Raise CloningError if loading and running the file at `path` crashes or exceeds a limit."""
    max_bytes = MAX_MEMORY_BYTES + MAX_FILE_COPIES * path.stat().st_size
    # The child uses this process's import path. -P excludes the working directory, which may be untrusted.
    command = [sys.executable, "-P", "-c", _CHILD_SCRIPT, path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    start_s = time.perf_counter()
    devnull = subprocess.DEVNULL
    with psutil.Popen(command, env=environment, stdin=devnull, stdout=devnull, stderr=devnull) as child:
        try:
            while child.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    _check_resource_use(path, _list_processes(child), max_bytes, time.perf_counter() - start_s)
                time.sleep(_POLL_INTERVAL_S)
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in _list_processes(child):
                    process.kill()
    if child.returncode:
        raise CloningError(f"{path} is damaged: it crashes its runtime")


def _list_processes(child: psutil.Process) -> list[psutil.Process]:
    """Return `child` and its children: in a virtual environment on Windows, python.exe is only a launcher."""
    return [*child.children(), child]


def _check_resource_use(path: Path, processes: list[psutil.Process], max_bytes: int, elapsed_s: float) -> None:
    if max(process.memory_info().rss for process in processes) > max_bytes:
        raise CloningError(f"{path} is over the limit of {max_bytes >> 20:,} MB of memory for one image")
    cpu_s = max(sum(process.cpu_times()[:2]) for process in processes)
    # The wall time must exceed the limit too, because Wine adds the parent's CPU time to the child's.
    if min(elapsed_s, cpu_s) > MAX_CPU_S:
        raise CloningError(f"{path} is over the limit of {MAX_CPU_S:g} seconds for one image")
