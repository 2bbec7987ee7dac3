import shutil
from pathlib import Path

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from cloning.recordings.sources import DOWNLOAD_URLS
from cloning.skipped import count_skipped
from tests.files.support import serve_response
from tests.recordings.support import STEERING, make_recording, write_lines

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_find_logs_joins_recordings_under_one_directory():
    make_recording(Path("laps/a/data"))
    make_recording(Path("laps/b"), times_s=[0.6, 0.7, 0.8, 0.9, 1, 1.1])
    make_recording(Path("laps/__MACOSX/b"))
    write_lines(Path("laps/README.txt"), ["Notes", "on", "these", "laps:", "see map.png 2"])
    write_lines(Path("laps/signs.csv"), ["30,30,14,stop.png"])
    recording = read_recording("laps")
    assert recording.steering.tolist() == STEERING * 2
    assert recording.segments == (range(6), range(6, 12))
    assert [Path(entry.path).name for entry in recording.skipped] == ["signs.csv"]


def test_read_recording_skips_copies_of_log():
    log_path = make_recording(Path("laps/a")) / "driving_log.csv"
    shutil.copy(log_path, "laps/a/driving_log - Copy.csv")
    shutil.copy(log_path, "laps/merged.csv")
    recording = read_recording("laps")
    assert len(recording) == 6
    assert count_skipped(recording.skipped, "duplicate row") == 6
    assert count_skipped(recording.skipped, "log") == 1


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
@pytest.mark.parametrize("source", ["data", "lake"])
def test_resolve_source_finds_archive_by_directory_and_by_name(archive_format, source):
    shutil.make_archive("data/lake", archive_format, make_recording(Path("original/inner")).parent)
    assert read_recording(source).steering.tolist() == STEERING


def test_read_recording_leaves_read_only_directory_unchanged():
    directory = make_recording(Path("data/my laps é"))
    original_paths = sorted(directory.rglob("*"))
    directory.chmod(0o555)
    assert len(read_recording("my laps é")) == 6
    assert sorted(directory.rglob("*")) == original_paths


def test_resolve_source_downloads_udacity_once(monkeypatch):
    archive_path = Path(shutil.make_archive("served", "zip", make_recording(Path("original/data")).parent))
    Path("data/udacity").mkdir(parents=True)
    with serve_response(archive_path.read_bytes()) as url:
        monkeypatch.setitem(DOWNLOAD_URLS, "udacity", url)
        assert len(read_recording("udacity")) == 6
    assert len(read_recording("udacity")) == 6


def test_resolve_source_names_destination_if_download_fails(monkeypatch):
    with serve_response(b"", status=503) as url:
        monkeypatch.setitem(DOWNLOAD_URLS, "udacity", url)
        with pytest.raises(CloningError, match=r"save it as .*data.udacity\.zip"):
            read_recording("udacity")


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [("nonexistent", "does not exist"), ("empty", "no recording"), ("model.h5", "no rows")],
)
def test_read_recording_rejects_source_without_recording(source, expected_message):
    Path("empty").mkdir()
    Path("model.h5").write_bytes(bytes(range(256)) * 9)
    with pytest.raises(CloningError, match=expected_message):
        read_recording(source)


@pytest.mark.parametrize(
    ("relative_path", "content"),
    [
        ("b/driving_log.csv", b""),
        ("b/driving_log.csv", bytes(range(256)) * 9),
        ("b/driving_log.xlsx", b"PK\x03\x04" + bytes(99)),
        ("b/Driving_Log (1).csv", "no BOM".encode("utf-16-le")),
        ("c/lap 2.csv", b"junk"),
        ("d/manifest.json", b""),
        ("more.zip", b"never opened"),
        ("b/more.rar", b"Rar!\x1a\x07\x00"),
        ("b/log.csv", LFS_POINTER),
        ("b/0.jpg", b"no log lists this"),
        ("1/2/3/4/5/6/7/8/too deep", None),
        ("b/truncated.zip", b"PK\x03\x04"),
    ],
    ids=range(12),
)
def test_read_recording_reports_skipped_files(caplog, relative_path, content):
    make_recording(Path("laps/a"))
    for directory in ("laps/b", "laps/c/IMG", "laps/d"):
        Path(directory).mkdir(parents=True)
    Path("laps/d/catalog_0.catalog").touch()
    path = Path("laps", relative_path)
    if content is None:
        path.mkdir(parents=True)
    else:
        path.write_bytes(content)
    assert len(read_recording("laps")) == 6
    assert "skipped" in caplog.text
    assert path.name in caplog.text


def test_find_logs_raises_single_error_for_only_corrupt_archive(caplog):
    Path("laps").mkdir()
    Path("laps/data.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(CloningError, match=r"1 archive: .*truncated.*data\.zip"):
        read_recording("laps")
    assert not caplog.text


def test_find_logs_reads_archive_beside_unreadable_log():
    shutil.make_archive("laps/more", "zip", make_recording(Path("original")))
    Path("laps/driving_log.csv").touch()
    assert read_recording("laps").steering.tolist() == STEERING


@pytest.mark.parametrize("source", ["laps", "laps/driving_log.csv"])
def test_read_recording_identifies_lfs_pointer(source):
    (make_recording(Path("laps")) / "driving_log.csv").write_bytes(LFS_POINTER)
    with pytest.raises(CloningError, match="git lfs pull"):
        read_recording(source)


@pytest.mark.parametrize("source", ["laps", "laps/frames.npz"])
def test_read_recording_identifies_npz_file(source):
    Path("laps").mkdir()
    np.savez("laps/frames.npz", steering=np.zeros(3))
    with pytest.raises(CloningError, match="NumPy"):
        read_recording(source)
