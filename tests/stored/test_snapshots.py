"""JSON output and written files, compared with the snapshots that earlier commits wrote.

`snapshots/ae38114` covers every command. `snapshots/f922595` has the scenarios whose output changed deliberately after
that commit, and those that resume an unfinished run or a search.
"""

import json
import math
import re

import pytest

from tests.stored.scenarios import COMMITS, SCENARIOS, STORED_DIRECTORY, copy_inputs, list_trained_epochs

# Only the type of these is compared: prose, clock times, and values that depend on library versions.
UNSTABLE_KEYS = {"text", "advice", "conditions", "doubts", "seconds", "made", "created_at", "bytes"}
# Measurements from optical flow, whose last digits and feature matches differ between OpenCV builds.
MEASURED_KEYS = {"measured_camera", "measured_steering"}
LAYER_NAME_KEYS = {"name", "inputs", "layers"}
KERAS_NAME_COUNTER = re.compile(r"_\d+$")  # depends on how many layers the process has created


def load_snapshots(name):
    """Return the stored snapshots of a scenario, oldest first."""
    paths = [STORED_DIRECTORY / "snapshots" / commit / f"{name}.json" for commit in COMMITS]
    return [json.loads(path.read_bytes()) for path in paths if path.exists()]


def find_differences(actual, expected, tolerance, path=()):
    """Yield a message for each difference in keys, key order, length, type or value."""
    location = "/".join(map(str, path))
    if type(actual) is not type(expected):
        yield f"{location}: expected {expected!r}, got {actual!r}"
    elif isinstance(expected, dict):
        if list(actual) != list(expected):
            yield f"{location}: expected the keys {list(expected)}, got {list(actual)}"
        for key in expected.keys() & actual.keys():
            yield from find_differences(actual[key], expected[key], tolerance, (*path, key))
    elif isinstance(expected, list):
        if len(actual) != len(expected):
            yield f"{location}: expected {len(expected)} items, got {len(actual)}"
        for index, pair in enumerate(zip(actual, expected, strict=False)):
            yield from find_differences(*pair, tolerance, (*path, index))
    elif not is_matching_scalar(actual, expected, tolerance, path):
        yield f"{location}: expected {expected!r}, got {actual!r}"


def is_matching_scalar(actual, expected, tolerance, path):
    key = next(part for part in reversed(path) if isinstance(part, str))
    if key in UNSTABLE_KEYS:
        return True
    if isinstance(expected, float):
        if MEASURED_KEYS.intersection(path):
            tolerance = 0.2
        if "recipe" in path:
            tolerance = 1e-6
        return math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance / 5)
    if isinstance(expected, str) and key in LAYER_NAME_KEYS:
        return KERAS_NAME_COUNTER.sub("", actual) == KERAS_NAME_COUNTER.sub("", expected)
    return actual == expected


def list_key_paths(value, path=()):
    """Return the path of every dictionary key in `value`, without list indices."""
    if isinstance(value, list):
        return {key_path for item in value for key_path in list_key_paths(item, path)}
    if isinstance(value, dict):
        nested_paths = (list_key_paths(item, (*path, key)) for key, item in value.items())
        return {(*path, key) for key in value}.union(*nested_paths)
    return set()


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_inputs(tmp_path, *COMMITS))
    monkeypatch.setenv("CLONING_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] if scenario.is_slow else []) for name, scenario in SCENARIOS.items()],
)
def test_scenario_matches_snapshot(name, capsys):
    scenario = SCENARIOS[name]
    actual = scenario.run()
    expected = load_snapshots(name)[-1]
    if name == "demo":  # a barely trained model leaves the road at arbitrary positions
        assert list(actual["outputs"][0]) == list(expected["outputs"][0])
    else:
        assert list(find_differences(actual, expected, scenario.tolerance)) == []
    stderr = capsys.readouterr().err
    if name.startswith("resume-search"):
        assert re.findall(r"^Trial (\d+)", stderr, re.MULTILINE) == ["2"]
    elif name.startswith("resume"):
        assert len(list_trained_epochs(stderr)) == 1


@pytest.mark.parametrize("name", [name for name in SCENARIOS if len(load_snapshots(name)) > 1])
def test_changed_snapshot_keeps_every_json_key(name):
    first, *_, last = load_snapshots(name)
    assert list_key_paths(first["outputs"]) <= list_key_paths(last["outputs"])


@pytest.mark.parametrize(
    "actual",
    [
        {"rows": 2, "mean": 0.5},
        {"mean": 0.5},
        {"mean": 0.51, "rows": 2},
        {"mean": 0.5, "rows": 2.0},
        {"mean": None, "rows": 2},
    ],
)
def test_find_differences_reports_order_keys_values_and_types(actual):
    assert list(find_differences(actual, {"mean": 0.5, "rows": 2}, tolerance=0.005))
