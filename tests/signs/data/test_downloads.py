"""The download of GTSRB, from a local server."""

import hashlib
import zipfile

import pytest

from cloning.errors import CloningError
from cloning.signs.data import downloads
from cloning.signs.layouts import read_signs
from tests.files.support import serve_response
from tests.signs.support import write_gtsrb


def test_fetch_gtsrb_verifies_and_caches_archives(tmp_path, monkeypatch):
    root = write_gtsrb(tmp_path / "source", "official", tracks=1)
    pattern_by_archive = {
        "train.zip": "GTSRB/Final_Training/*/*/*",
        "test.zip": "GTSRB/Final_Test/*/*",
        "labels.zip": "*.csv",
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLONING_CACHE", str(tmp_path / "cache"))
    md5_by_archive = {}
    for name, pattern in pattern_by_archive.items():
        with zipfile.ZipFile(name, "w") as archive:
            for file in root.glob(pattern):
                archive.write(file, file.relative_to(root))
        md5_by_archive[name] = hashlib.md5((tmp_path / name).read_bytes()).hexdigest()
    monkeypatch.setattr(downloads, "GTSRB_MD5", md5_by_archive)
    # Each server returns one archive for every URL, so the next archive fails its MD5 check.
    for name in list(pattern_by_archive)[:2]:
        with serve_response((tmp_path / name).read_bytes()) as url, pytest.raises(CloningError, match="MD5"):
            monkeypatch.setattr(downloads, "GTSRB_URL", url)
            read_signs("gtsrb")
    with serve_response((tmp_path / "labels.zip").read_bytes()) as url:
        monkeypatch.setattr(downloads, "GTSRB_URL", url)
        dataset = read_signs("gtsrb")
    assert (len(dataset.train), len(dataset.test)) == (12, 8)
