"""Data sets as previous releases read them."""

import pytest

from cloning.signs.data.legacy import list_legacy_datasets
from cloning.signs.layouts import read_signs
from tests.signs.support import write_tracks


# Release 0.2.0 stored these fingerprints in the checkpoints of unfinished runs.
@pytest.mark.parametrize(
    ("directories", "stored_fingerprint"),
    [
        ({"00001": 13, "00019": 17}, "4cab6b6b738a77e6"),
        ({"round/a": 17, "round/b": 35, "triangle/c": 13}, "e7d053b44619accc"),
        ({"train/Stop": 17, "train/Yield": 13, "test/stop": 17}, "88e9e05b03d1b831"),
    ],
)
def test_list_legacy_datasets_includes_stored_fingerprint(tmp_path, directories, stored_fingerprint):
    write_tracks(tmp_path, directories)
    (tmp_path / min(directories) / "00001.jfif").write_bytes(b"")
    variants = list_legacy_datasets(read_signs(tmp_path))
    assert stored_fingerprint in [variant.compute_fingerprint()[:16] for variant in variants]
