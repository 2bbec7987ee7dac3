import errno
import shutil
import subprocess
import sys

import psutil
import pytest

from cloning.errors import CloningError
from cloning.files import cache

BUILD_SCRIPT = """
import os, sys, time
from cloning.files.cache import get_or_create_entry

def build_entry(directory):
    (directory / "data").write_bytes(bytes(1000))
    print("built", flush=True)
    if sys.argv[2] == "crash":
        os._exit(9)
    time.sleep(float(sys.argv[2]))
    (directory / "end").touch()

assert (get_or_create_entry("frames", sys.argv[1], build_entry) / "end").exists()
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CLONING_CACHE", str(tmp_path))
    return tmp_path


def start_build_process(key, delay_s=0.0, crash=False):
    """Build an entry in another process, whose lease ends when it exits."""
    command = [sys.executable, "-c", BUILD_SCRIPT, key, "crash" if crash else str(delay_s)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def create_empty_entry(key, kind="frames"):
    return cache.get_or_create_entry(kind, key, lambda directory: None)


def test_concurrent_processes_build_entry_once():
    processes = [start_build_process("a", delay_s=0.5) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in processes) == ["", "built\n"]
    assert [process.returncode for process in processes] == [0, 0]


def test_entry_of_killed_process_is_rebuilt():
    start_build_process("a", crash=True).communicate()
    process = start_build_process("a")
    assert (process.communicate()[0], process.returncode) == ("built\n", 0)


def test_eviction_removes_least_recently_used_entry(monkeypatch):
    monkeypatch.setenv("CLONING_CACHE_LIMIT_GB", "2.5e-6")
    for key in "abac":
        start_build_process(key).communicate()
    assert sorted(entry.name for entry in cache.measure_entry_sizes()) == ["a", "c"]


def test_clear_keeps_only_leased_entries(run_cli):
    start_build_process("unused").communicate()
    start_build_process("partial", crash=True).communicate()
    leased_entry = cache.get_or_create_entry("frames", "leased", lambda path: (path / "data").write_bytes(bytes(7)))
    subprocess.run([sys.executable, "-m", "cloning", "cache", "--clear"], check=True)
    assert list(cache.measure_entry_sizes()) == [leased_entry]
    status, usage, _ = run_cli("cache", "--json")
    assert (status, usage["bytes"]) == (0, 7)


def test_full_disk_error_names_cache_and_leaves_no_entry():
    def raise_disk_full(directory):
        (directory / "pixels").write_bytes(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(CloningError, match=r"is full.*cache --clear"):
        cache.get_or_create_entry("frames", "a", raise_disk_full)
    assert cache.measure_entry_sizes() == {}


@pytest.mark.parametrize("operation", ["clear", "evict"])
def test_cache_deletes_only_directories_with_marker(cache_directory, monkeypatch, run_cli, operation):
    names = ["frames/run1", "frames/run2.part", f"frames/{'0a' * 16}", "archives/thesis", f"archives/{'5e' * 8}"]
    user_files = [cache_directory / name / "pixels" for name in names]
    for path in user_files:
        path.parent.mkdir(parents=True)
        path.write_text("user data")
    user_files[-1].parent.with_suffix(".lock").touch()  # a hash name and a lock file are not a marker
    start_build_process("unused").communicate()
    if operation == "evict":
        monkeypatch.setenv("CLONING_CACHE_LIMIT_GB", "0")
        create_empty_entry("new")
    else:
        assert run_cli("cache", "--clear")[0] == 0
    assert [path.read_text() for path in user_files] == ["user data"] * len(names)
    assert not (cache_directory / "frames" / "unused").exists()


def test_entry_without_marker_is_reused_and_marked(cache_directory):
    entry = cache_directory / "archives" / ("5e" * 8)
    entry.mkdir(parents=True)
    (entry / "data").write_bytes(bytes(7))
    assert create_empty_entry(entry.name, "archives") == entry
    assert cache.measure_entry_sizes() == {entry: 7}


@pytest.mark.skipif(sys.platform == "win32", reason="counts POSIX file descriptors")
def test_leases_hold_one_file_descriptor_for_any_number_of_entries():
    entries = [create_empty_entry("first")]
    descriptor_count = psutil.Process().num_fds()
    entries += [create_empty_entry(str(index), kind) for kind in cache.ENTRY_KINDS for index in range(5)]
    assert psutil.Process().num_fds() <= descriptor_count
    cache.usage(clear=True)
    assert set(cache.measure_entry_sizes()) == set(entries)


def test_lease_ends_with_its_process_when_slot_is_reused():
    start_build_process("unused").communicate()
    leased_entry = create_empty_entry("leased")
    cache.usage(clear=True)
    assert list(cache.measure_entry_sizes()) == [leased_entry]


def test_lease_is_renewed_after_cache_directory_is_deleted(cache_directory):
    create_empty_entry("leased")
    shutil.rmtree(cache_directory)
    leased_entry = create_empty_entry("leased")
    cache.usage(clear=True)
    assert list(cache.measure_entry_sizes()) == [leased_entry]
