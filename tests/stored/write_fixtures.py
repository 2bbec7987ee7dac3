"""Write fixtures with the `cloning` on PYTHONPATH. A commit's fixtures are written once and never regenerated.

PYTHONPATH=CHECKOUT python tests/stored/write_fixtures.py files COMMIT
PYTHONPATH=CHECKOUT python tests/stored/write_fixtures.py snapshots COMMIT [SCENARIO ...]
"""

import contextlib
import itertools
import json
import lzma
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import scenarios

from cloning.cli.main import main

LAST_EPOCHS = {"steering": 2, "classifier": 2, "detector": 6}


def quantize_variable(variable) -> None:
    """Round to a few levels, so that the file compresses to about a tenth of its size."""
    values = variable.numpy()
    if values.dtype.kind == "f" and values.size > 256 and values.std() > 0:
        step = 2.0 ** np.round(np.log2(values.std()))
        variable.assign(np.round(values / step) * step + 0.0)  # adding zero turns -0.0 into 0.0


@contextlib.contextmanager
def patch_fit(interrupted_epoch: int | None = None) -> Iterator[None]:
    """Quantize the variables after each epoch, and raise KeyboardInterrupt at the start of `interrupted_epoch`."""
    from cloning.models.backend import keras

    original_fit = keras.Model.fit
    epoch_numbers = itertools.count(1)

    def fit(model, *args, **kwargs):
        if next(epoch_numbers) == interrupted_epoch:
            raise KeyboardInterrupt
        history = original_fit(model, *args, **kwargs)
        for variable in [*model.trainable_variables, *model.optimizer.variables]:
            if "velocity" not in variable.path:  # Adam divides by it
                quantize_variable(variable)
        return history

    with mock.patch.object(keras.Model, "fit", fit):
        yield


@contextlib.contextmanager
def enter_workspace(*commits: str) -> Iterator[None]:
    """Change to a temporary directory that has the inputs and an empty cache."""
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(scenarios.copy_inputs(Path(directory), *commits)),
        mock.patch.dict(os.environ, CLONING_CACHE=f"{directory}/cache", XDG_DATA_HOME=f"{directory}/data"),
    ):
        yield


def compress_file(path: Path, output_directory: Path) -> None:
    (output_directory / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes(), preset=9))


def write_files(commit: str) -> None:
    """Write unfinished runs, journals and trims. Only the first commit stores models, recipes and a drive log."""
    output_directory = scenarios.STORED_DIRECTORY.resolve() / commit
    output_directory.mkdir()
    with enter_workspace():
        for task, command in scenarios.TRAINING_COMMANDS.items():
            with patch_fit(LAST_EPOCHS[task]):
                main(shlex.split(f"{command} --out unfinished-{task}.h5"))
            compress_file(Path(f"unfinished-{task}.h5.resume"), output_directory)
        for task, command in (("steering", scenarios.SEARCH_STEERING), ("classifier", scenarios.SEARCH_CLASSIFIER)):
            scenarios.run_json_command(f"{command} --trials 1 --storage search-{task}.log --out recipe-{task}.json")
            compress_file(Path(f"search-{task}.log"), output_directory)
        if commit == scenarios.COMMITS[0]:
            for task in ("steering", "classifier"):
                with patch_fit():
                    scenarios.run_json_command(f"{scenarios.TRAINING_COMMANDS[task]} --out {task}.h5")
                compress_file(Path(f"{task}.h5"), output_directory)
                shutil.copy(f"recipe-{task}.json", output_directory)
            scenarios.write_drive_log("steering.h5", str(output_directory / "drive"))
        scenarios.run_json_command("trim laps --drop 3-5 9-10")
        shutil.copy("laps/cloning-trim.json", output_directory)


def write_snapshots(commit: str, names: list[str]) -> None:
    """Write the snapshots of the scenarios in `names`, or of every scenario."""
    output_directory = scenarios.STORED_DIRECTORY.resolve() / "snapshots" / commit
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in names or scenarios.SCENARIOS:
        with enter_workspace(*scenarios.COMMITS):
            snapshot = scenarios.SCENARIOS[name].run()
        (output_directory / f"{name}.json").write_text(json.dumps(snapshot) + "\n")


if __name__ == "__main__":
    if sys.argv[1] == "files":
        write_files(sys.argv[2])
    else:
        write_snapshots(sys.argv[2], sys.argv[3:])
