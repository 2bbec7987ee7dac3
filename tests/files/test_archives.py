import gzip
import io
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from cloning.errors import CloningError
from cloning.files import archives
from cloning.files.archives import extract_to_cache

KILLED_EXTRACTION_SCRIPT = """
import os, pathlib, shutil, sys
from cloning.files.archives import extract_to_cache

shutil.copyfileobj = lambda *_: os._exit(9)
extract_to_cache(pathlib.Path(sys.argv[1]))
"""


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(params=["laps é.zip", "laps.tar.gz"])
def archive_path(request, tmp_path):
    return tmp_path / request.param


def test_extraction_omits_macos_metadata(archive_path):
    write_archive(archive_path, {"./a/b.txt": b"1", "a\\c.txt": b"2", "__MACOSX/a/x": b"", "a/._b.txt": b""})
    assert read_files(extract_to_cache(archive_path)) == {"a/b.txt": b"1", "a/c.txt": b"2"}


def test_extraction_is_cached_until_archive_changes(archive_path):
    write_archive(archive_path, {str(index): b"x" for index in range(50)})
    with ThreadPoolExecutor(4) as executor:
        (directory,) = set(executor.map(extract_to_cache, [archive_path] * 4))
    assert len(read_files(directory)) == 50
    write_archive(archive_path, {"a": b"new"})
    assert read_files(extract_to_cache(archive_path)) == {"a": b"new"}


def test_killed_extraction_leaves_no_partial_entry(tmp_path):
    path = write_archive(tmp_path / "laps.zip", {"a": b"1", "b": b"2"})
    assert subprocess.run([sys.executable, "-c", KILLED_EXTRACTION_SCRIPT, path]).returncode == 9
    assert read_files(extract_to_cache(path)) == {"a": b"1", "b": b"2"}


@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "{directory}/x", "C:x"])
def test_extraction_rejects_path_traversal(archive_path, name):
    write_archive(archive_path, {name.format(directory=archive_path.parent): b"x"})
    with pytest.raises(CloningError, match="unsafe"):
        extract_to_cache(archive_path)
    assert list(archive_path.parent.iterdir()) == [archive_path]


def test_extraction_skips_symlinks(tmp_path):
    with tarfile.open(tmp_path / "laps.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type = tarfile.SYMTYPE
        link.linkname = str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/x"))
    assert read_files(extract_to_cache(tmp_path / "laps.tar")) == {"link/x": b""}
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("limit_name", ["MAX_MEMBERS", "MAX_EXTRACTED_BYTES", "MAX_DEPTH", "_RATIO_EXEMPT_BYTES"])
def test_extraction_enforces_limit(archive_path, monkeypatch, limit_name):
    monkeypatch.setattr(archives, limit_name, 1)
    with pytest.raises(CloningError, match="over the limit"):
        extract_to_cache(write_archive(archive_path, {"a/b": bytes(10**6), "c": b""}))


def test_extraction_checks_zip64_member_count_before_opening(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 2)
    path = write_archive(tmp_path / "laps.zip", dict.fromkeys("abcd", b""))
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(CloningError, match="limit of 3 files"):
        extract_to_cache(path)


def test_extraction_rejects_oversized_tar_header(tmp_path):
    header = tarfile.TarInfo("name")
    header.type = tarfile.GNUTYPE_LONGNAME
    header.size = 2**32
    (tmp_path / "laps.tgz").write_bytes(gzip.compress(header.tobuf() + bytes(2**21)))
    with pytest.raises(CloningError, match="oversized"):
        extract_to_cache(tmp_path / "laps.tgz")


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: data[: len(data) // 2], lambda data: b"<html>", lambda data: b""],
    ids=["truncated", "html", "empty"],
)
def test_extraction_rejects_corrupt_archive(archive_path, corrupt_data):
    write_archive(archive_path, {"a": bytes(range(256)) * 99})
    archive_path.write_bytes(corrupt_data(archive_path.read_bytes()))
    with pytest.raises(CloningError, match=archive_path.name):
        extract_to_cache(archive_path)
