"""Nested classes and tracks."""

import pytest

from cloning.errors import CloningError
from cloning.signs.layouts import read_signs
from tests.signs.support import write_class_directories


@pytest.mark.parametrize(
    ("directories", "expected_names"),
    [
        ({"round/no entry": 17, "round/ahead": 35, "triangle/yield": 13}, ("ahead", "no entry", "yield")),
        (
            {"a/round/x": 17, "a/round/y": 35, "a/other/z": 13, "b/plain/v": 15, "b/cross/w": 0},
            ("v", "w", "x", "y", "z"),
        ),
        ({"monday/a": 17, "monday/b": 13, "tuesday/a": 17, "tuesday/b": 13}, ("a", "b")),
        ({"a/bridge": 17, "a/school": 17, "b/market": 13, "b/church": 13}, ("a", "b")),
        ({"a/day": 17, "a/night": 17, "b/day": 13, "b/night": 13}, ("a", "b")),
        ({"a/track1": 17, "a/track2": 35, "b/track1": 13, "b/track2": 15}, ("a", "b")),
    ],
)
def test_read_signs_distinguishes_nested_classes_from_tracks(tmp_path, directories, expected_names):
    dataset = read_signs(write_class_directories(tmp_path, directories, count=2))
    assert dataset.names == expected_names
    assert len(dataset.train) == 2 * len(directories)


def test_read_signs_rejects_ambiguous_nesting(tmp_path):
    with pytest.raises(CloningError, match="two classes, or two signs"):
        read_signs(write_class_directories(tmp_path, {"a/p": 17, "a/q": 17, "b/r": 17, "b/s": 17}, count=1))
