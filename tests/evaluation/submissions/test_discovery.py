"""Every model and archive becomes a submission, has an error, or is skipped with a reason."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.evaluation.submissions import discovery, tree
from cloning.evaluation.submissions.discovery import discover_submissions
from cloning.evaluation.submissions.names import ALL_ARCHIVE_SUFFIXES, ALL_MODEL_SUFFIXES
from tests.evaluation.submissions.support import create_script, write_tree

FILE_NAMES = st.sampled_from(
    [
        *("model.h5", "model.onnx", "old.keras", "s1.h5", "s2.pt", "s2.tflite", "s1.rar", "data.7z", "s3.zip"),
        *("drive.py", "s1_drive.py", "s4.pdf", "ana_101_501_model.h5", "ana_101_502_drive.py"),
    ]
)
DIRECTORY_NAMES = st.sampled_from(
    ["s1", "s2", "mon", "models", "checkpoints", "project", "src", "s1.zip", "s2.tar.gz", "final.zip", "data.zip"]
)
FILES = st.dictionaries(FILE_NAMES, st.just(create_script("anyone")), max_size=4)
TREES = st.recursive(
    FILES,
    lambda trees: st.builds(dict.__or__, FILES, st.dictionaries(DIRECTORY_NAMES, trees, max_size=4)),
    max_leaves=12,
)


def list_gradable_paths(path, entries):
    """Yield each model, and each archive that has neither a model nor an archive in it."""
    for name, value in entries.items():
        nested_paths = list(list_gradable_paths(path / name, value)) if isinstance(value, dict) else []
        yield from nested_paths
        is_file = not isinstance(value, dict) or name.endswith(ALL_ARCHIVE_SUFFIXES)
        if is_file and not nested_paths and name.endswith((*ALL_MODEL_SUFFIXES, *ALL_ARCHIVE_SUFFIXES)):
            yield path / name


def test_discover_submissions_reports_error_at_each_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_DEPTH", 6)
    monkeypatch.setattr(tree, "MAX_DIRECTORIES", 10)
    deep_tree = {"model.h5": ""}
    for _ in range(7):
        deep_tree = {"src": deep_tree}
    nested_archives = {"model.h5": ""}
    for _ in range(4):
        nested_archives = {"final.zip": nested_archives}
    wide_tree = {f"run{index:02}": {} for index in range(12)} | {"run99": {"model.h5": ""}}
    many_models = {f"model{index}.h5": "" for index in range(9)}
    root = write_tree(tmp_path, {"deep": deep_tree, "many": many_models, "nested": nested_archives, "wide": wide_tree})
    submissions, _ = discover_submissions(root, root.parent)
    expected_limits = ["6 nested directories", "9 models", "3 nested archives", "10 directories"]
    for submission, expected_limit in zip(submissions, expected_limits, strict=True):
        assert expected_limit in submission.error

    monkeypatch.setattr(discovery, "MAX_SUBMISSIONS", 3)
    with pytest.raises(CloningError, match="limit of 3 submissions"):
        discover_submissions(root, root.parent)


def test_discover_submissions_excludes_recordings_and_outputs_of_run(tmp_path):
    root = write_tree(tmp_path, {"s1.h5": "", "s2.h5": "", "tour": {"driving_log.csv": ""}, "grades.html": ""})
    submissions, skipped = discover_submissions(root, tmp_path, [root / "tour", root / "grades.html"])
    assert [submission.label.name for submission in submissions] == ["s1.h5", "s2.h5"]
    assert skipped == []


def check_accounting(entries):
    """Assert that each model and archive in `entries` is either graded or reported, and return the graded count."""
    with tempfile.TemporaryDirectory() as directory:
        root = write_tree(Path(directory), entries)
        submissions, skipped = discover_submissions(root, root.parent)
    graded_labels = [submission.label for submission in submissions if submission.model]
    reported_labels = [submission.label for submission in submissions if submission.error]
    reported_labels += [Path(entry.path) for entry in skipped]
    assert len(set(graded_labels)) == len(graded_labels)
    for path in list_gradable_paths(root, entries):
        is_reported = any(path.is_relative_to(label) for label in reported_labels)
        is_container = any(label.is_relative_to(path) for label in reported_labels)
        assert (path in graded_labels) != (is_reported or is_container), path
    return len(graded_labels)


@pytest.mark.parametrize("example_count", [10, pytest.param(60, marks=pytest.mark.slow)])
def test_discover_submissions_accounts_for_every_model_and_archive(example_count):
    assert check_accounting({"s1.h5": "", "s2": {"model.h5": "", "model.onnx": ""}, "s3.rar": ""}) == 2

    @settings(max_examples=example_count)
    @given(TREES)
    def check_random_tree(entries):
        check_accounting(entries)

    check_random_tree()
