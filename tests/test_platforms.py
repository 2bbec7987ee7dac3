"""Behavior on other operating systems and devices, as far as one machine can simulate it."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cloning.files.paths import get_shipped_model_path
from tests.signs.support import draw_sign, save_image
from tests.source_tree import list_imported_packages
from tests.synthetic_road import write_recording

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RUNTIME_EXTRAS = ("eventlet", "gym", "litert")
REQUIREMENTS = [
    *map(Requirement, PROJECT["dependencies"]),
    *(Requirement(text) for extra in RUNTIME_EXTRAS for text in PROJECT["optional-dependencies"][extra]),
]
INTEL_MAC_SCRIPT = """
import platform, sys
sys.modules["tensorflow"] = None
sys.modules["keras"] = None
from cloning.cli.main import main
for line in ["inspect laps", "evaluate model.h5 --data laps", "video laps --model model.h5", "signs predict photo.png"]:
    assert main(line.split()) == 0, line
platform.system = lambda: "Darwin"
platform.machine = lambda: "x86_64"
for line in ["train --data laps", "demo", "export model.h5", "convert model.h5 --out new.h5"]:
    assert main(line.split()) == 2, line
"""


def run_python(script, working_directory, **variables):
    return subprocess.run(
        [sys.executable, "-c", script], cwd=working_directory, env=os.environ | variables, capture_output=True
    )


def make_cli_script(*arguments):
    return f"import sys; from cloning.cli.main import main; sys.exit(main({list(arguments)!r}))"


@pytest.mark.slow
def test_every_imported_package_is_a_declared_dependency():
    declared_names = {canonicalize_name(requirement.name) for requirement in REQUIREMENTS}
    distributions_by_package = packages_distributions()
    for package in list_imported_packages() - sys.stdlib_module_names - {"cloning"}:
        distribution_names = map(canonicalize_name, distributions_by_package.get(package, [package]))
        assert declared_names.intersection(distribution_names), package


@pytest.mark.parametrize(
    ("system", "machine", "can_train"),
    [("darwin", "x86_64", False), ("darwin", "arm64", True), ("win32", "AMD64", True), ("linux", "x86_64", True)],
)
def test_requirements_omit_tensorflow_and_litert_only_on_intel_macs(system, machine, can_train):
    marker_variables = {"sys_platform": system, "platform_machine": machine}
    required_names = {
        requirement.name
        for requirement in REQUIREMENTS
        if not requirement.marker or requirement.marker.evaluate(marker_variables)
    }
    assert "onnxruntime" in required_names
    assert {name in required_names for name in ("tensorflow", "keras", "ai-edge-litert")} == {can_train}


@pytest.mark.slow
def test_intel_mac_runs_inference_and_explains_missing_tensorflow(tmp_path):
    write_recording(tmp_path / "laps", row_count=20)
    save_image(tmp_path / "photo.png", draw_sign(17))
    shutil.copy(get_shipped_model_path("steering"), tmp_path / "model.h5")
    process = run_python(INTEL_MAC_SCRIPT, tmp_path)
    assert process.returncode == 0, process.stderr
    assert [b"Intel Mac" in line for line in process.stderr.splitlines()] == [True] * 4, process.stderr
    assert not (tmp_path / "cloning-demo").exists()


@pytest.mark.slow
def test_keras_import_failure_is_reported_in_one_line(tmp_path):
    (tmp_path / "keras.py").write_text("raise AttributeError('NumPy has changed\\nsecond line')")
    process = run_python(make_cli_script("demo"), tmp_path)
    [line] = process.stderr.decode().splitlines()
    assert process.returncode == 2
    assert re.search("NumPy has changed.*install", line)


@pytest.mark.slow
def test_output_escapes_characters_outside_the_code_page(tmp_path):
    save_image(tmp_path / "José 数据" / "a.png", draw_sign(17))
    process = run_python(make_cli_script("signs", "predict", "."), tmp_path, PYTHONIOENCODING="cp1252:strict")
    assert process.returncode == 0
    assert "José \\u6570\\u636e" in process.stdout.decode("cp1252")


def test_export_check_runs_keras_on_the_cpu():
    from tensorflow.python.eager.context import context

    from cloning.models.backend import tf
    from cloning.models.export import check_against_keras
    from cloning.steering.pilot import open_model

    model = open_model(get_shipped_model_path("steering"))

    class ReducedPrecisionModel:
        """A stub Keras model with a rounding error on any device but the CPU."""

        input_shape = (None, 160, 320, 3)

        def __call__(self, frames, training):
            rounding_error = 0 if "CPU" in context().device_name else 5e-4
            return model.predict(frames)[:, None] + np.float32(rounding_error)

    with tf.device("GPU:0"):
        assert check_against_keras(model.network, ReducedPrecisionModel()) < 1e-6


def test_cli_enables_gpu_memory_growth(run_cli, monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    exit_status, _, _ = run_cli("cache")
    assert exit_status == 0
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
