"""Uses the installed package as a new user would, in an empty directory: record, train, drive and classify a sign."""

import os
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version

CLONING = [sys.executable, "-m", "cloning"]


def run_command(arguments):
    print(f"$ cloning {arguments}", flush=True)
    subprocess.run([*CLONING, *arguments.split()], check=True)


def drive_lap_over_socket():
    with subprocess.Popen(
        [*CLONING, "drive", "model.h5", "--port", "0", "--speed", "25"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            matches = (re.search(r"http://127.0.0.1:(\d+)/", line) for line in server.stderr)
            port = next(match[1] for match in matches if match)
            run_command(f"simulate --lockstep --port {port}")
        finally:
            server.terminate()


print(sys.version, *(f"{name} {version(name)}" for name in ("tensorflow", "numpy", "opencv-python-headless")))
with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    os.environ["CLONING_CACHE"] = os.path.join(directory, "cache")
    run_command("record --out data/udacity --speed 25")
    run_command("train --data udacity --samples 20000 --set epochs=2")
    drive_lap_over_socket()
    run_command("export model.h5")
    run_command("evaluate model.h5 model.onnx --data udacity --csv grades.csv --report grades.html")
    run_command("video udacity --model model.h5 --out lap.mp4")
    run_command("search --data udacity --trials 1 --samples 64 --storage sqlite:///search.db")
    run_command(f"signs predict data/udacity/IMG/{min(os.listdir('data/udacity/IMG'))}")
    run_command("signs predict lap.mp4 --out boxes.mp4")
    os.chdir(os.pardir)  # Windows cannot delete the current directory
