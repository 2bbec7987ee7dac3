"""Commands whose JSON output and files are compared with snapshots from earlier commits.

Only the command line and the documented API are used, so that any commit can run this module.
"""

import contextlib
import csv
import io
import json
import lzma
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import onnx

import cloning
from cloning.cli.main import main
from cloning.simulator.client import UnityClient

STORED_DIRECTORY = Path(__file__).parent
COMMITS = ("ae38114", "f922595")
TRAINING_TOLERANCE = 0.05  # training amplifies the rounding differences between CPUs

TRAIN_STEERING = "train --data laps --samples 256 --set epochs=2 --set input_height=17 --set input_width=32"
TRAIN_CLASSIFIER = "signs train --data signs --network mlp --samples 128 --set epochs=2 --set batch_size=16"
TRAIN_DETECTOR = "signs train-finder --data scenes --samples 192"
SEARCH_STEERING = "search --data laps --samples 64 --set epochs=1"
SEARCH_CLASSIFIER = "signs search --data signs --network mlp --samples 64 --set epochs=1 --set batch_size=16"
TRAINING_COMMANDS = {"steering": TRAIN_STEERING, "classifier": TRAIN_CLASSIFIER, "detector": TRAIN_DETECTOR}


def copy_inputs(directory: Path, *commits: str) -> Path:
    """Fill `directory` with the recording and sign data, and with a subdirectory of each commit's files."""
    for name in ("files/laps", "files/signs", "inputs/scenes"):
        shutil.copytree(STORED_DIRECTORY / name, directory / Path(name).name)
    shutil.copy(Path(cloning.__file__).parents[1] / "models" / "model.h5", directory / "shipped.h5")
    for commit in commits:
        shutil.copytree(STORED_DIRECTORY / commit, directory / commit)
        for path in (directory / commit).glob("*.xz"):
            path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
    return directory


def run_json_command(command: str) -> Any:
    """Run `command` with --json and return its parsed output."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        exit_status = main([*shlex.split(command), "--json"])
    # A model that leaves the road gives status 1.
    assert exit_status in (0, 1), f"{command} exited with status {exit_status}"
    return json.loads(stdout.getvalue())


def list_trained_epochs(log_text: str) -> list[int]:
    """Return the numbers of the epochs that a command logged."""
    return [int(number) for number in re.findall(r"^epoch (\d+)/", log_text, re.MULTILINE)]


def read_stored_content(path: Path) -> Any:
    """Return the part of a file that other releases depend on: its JSON, its metadata or its column names."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            layers = json.loads(file.attrs["model_config"])["config"]["layers"]
            layer_names = [f"{layer['class_name']}:{layer['config']['name']}" for layer in layers]
            return {"metadata": json.loads(file.attrs["cloning"]), "layers": layer_names}
    if path.suffix == ".onnx":
        return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return next(csv.reader(file))
    if path.name == "manifest.json":  # a tub's, in JSON Lines
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    return json.loads(path.read_bytes())


def write_drive_log(model_path: str, output_directory: str) -> None:
    """Send three frames to the drive server, which logs them in `output_directory`."""
    with (
        cloning.drive(model_path, output_directory, port=0, wait=False) as server,
        UnityClient(port=server.port) as client,
    ):
        for frame_path in sorted(Path("laps/IMG").iterdir())[::8]:
            client.send_frame(frame_path.read_bytes(), 12.5)
            client.receive(10)


def run_drive() -> None:
    write_drive_log("ae38114/steering.h5", "drive")


def run_simulate() -> Any:
    with cloning.drive("shipped.h5", port=0, speed_mph=30, wait=False) as server:
        return run_json_command(f"simulate --lockstep --port {server.port}")


def run_demo() -> Any:
    return json.loads(json.dumps(cloning.demo(samples=256).as_dict(), default=os.fspath))


@dataclass(frozen=True)
class Scenario:
    """Commands or functions to run in order, and the files to read afterwards."""

    steps: tuple[str | Callable[[], Any], ...]
    output_paths: tuple[str, ...] = ()
    is_slow: bool = False
    tolerance: float = 0.005  # relative, for floats

    def run(self) -> dict[str, Any]:
        """Return each step's output and each file's content, with paths relative to the working directory."""
        outputs = [run_json_command(step) if isinstance(step, str) else step() for step in self.steps]
        files = {path: read_stored_content(Path(path)) for path in self.output_paths}
        return _normalize_paths({"outputs": outputs, "files": files})


def _normalize_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalize_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_paths(item) for item in value]
    if isinstance(value, str):
        return value.replace(f"{Path.cwd()}{os.sep}", "").replace(os.sep, "/")
    return value


def _make_training_scenario(command: str, *output_paths: str) -> Scenario:
    return Scenario((command,), output_paths, is_slow=True, tolerance=TRAINING_TOLERANCE)


def _generate_resume_scenarios() -> Iterator[tuple[str, Scenario]]:
    for commit in COMMITS:
        for task, command in TRAINING_COMMANDS.items():
            model_path = f"{commit}/unfinished-{task}.h5"
            yield f"resume-{task}-{commit}", _make_training_scenario(f"{command} --out {model_path} --resume")
        for task, command in (("steering", SEARCH_STEERING), ("classifier", SEARCH_CLASSIFIER)):
            journal_path = f"{commit}/search-{task}.log"
            scenario = _make_training_scenario(f"{command} --trials 2 --storage {journal_path}")
            yield f"resume-search-{task}-{commit}", scenario


SCENARIOS = {
    "inspect": Scenario(("inspect laps", "inspect ae38114/drive")),
    "trim": Scenario(
        ("trim laps --drop 3-5", "trim laps --drop 9-10", "trim laps --undo"), ("laps/cloning-trim.json",)
    ),
    "evaluate-replay": Scenario(
        ("evaluate ae38114/steering.h5 shipped.h5 --data laps --csv scores.csv",), ("scores.csv",)
    ),
    "evaluate-laps": Scenario(
        ("evaluate shipped.h5 --track lake --speed 30 --csv scores.csv",), ("scores.csv",), is_slow=True
    ),
    "convert": Scenario(("convert ae38114/steering.h5 --out new.h5",), ("new.h5",)),
    "export": Scenario(("export ae38114/steering.h5 --out new.onnx",), ("new.onnx",)),
    "features": Scenario(("features ae38114/steering.h5 laps/IMG/center_2020_01_01_00_00_00_000.jpg",)),
    "video": Scenario(("video laps --out laps.mp4", "video laps --model shipped.h5 --replay --out replay.mp4")),
    "drive": Scenario((run_drive,), ("drive/driving_log.csv",)),
    "record": Scenario(("record --out recorded --speed 30", "inspect recorded"), is_slow=True),
    "record-tub": Scenario(("record --out tub --car model", "inspect tub"), ("tub/manifest.json",), is_slow=True),
    "simulate": Scenario((run_simulate,), is_slow=True, tolerance=0.15),
    "cache": Scenario(("cache",)),
    "demo": Scenario((run_demo,), is_slow=True),
    "signs-predict": Scenario(
        ("signs predict scenes/00000.png 'signs/no entry/photo 0.png'",),
    ),
    "signs-explore": Scenario(("signs explore --data signs",)),
    "signs-evaluate": Scenario(
        ("signs evaluate --data signs --model ae38114/classifier.h5", "signs evaluate --data scenes")
    ),
    "signs-features": Scenario(("signs features 'signs/no entry/photo 0.png'",)),
    "train": _make_training_scenario(TRAIN_STEERING, "model.h5", "model.history.json"),
    "fine-tune": _make_training_scenario("train --data laps --from ae38114/steering.h5 --samples 64", "model.h5"),
    "search": _make_training_scenario(f"{SEARCH_STEERING} --trials 1", "recipe.json"),
    "signs-train": _make_training_scenario(TRAIN_CLASSIFIER, "signs.h5"),
    "signs-train-finder": _make_training_scenario(TRAIN_DETECTOR, "sign-finder.h5"),
    "signs-search": _make_training_scenario(f"{SEARCH_CLASSIFIER} --trials 1", "recipe.json"),
    **dict(_generate_resume_scenarios()),
}
