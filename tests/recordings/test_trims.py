import json
import shutil
import subprocess
import sys
from datetime import datetime
from types import SimpleNamespace

import av
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import cloning
from cloning.recordings.trim_store import TRIM_FILE_NAME
from cloning.steering.data import load_training_data
from tests.recordings.support import (
    CONTROLS,
    format_timestamp,
    make_numbered_log,
    make_recording,
    make_tub,
    write_images,
    write_lines,
)

VALID_SPAN = "2-3"


def make_30_row_recording(directory):
    return make_recording(directory, CONTROLS * 5)


def make_two_runs(directory):
    """Write logs with different images of the same names to the subdirectories 1 and 2, and return their paths."""
    return [make_numbered_log(directory / run / "log.csv", directory / run / "IMG", seed=int(run)) for run in "12"]


def merge_logs(merged_path, log_paths, prefixes):
    """Concatenate logs from `make_numbered_log`, and prepend each log's prefix to its image paths."""
    lines = ["image,steering,time_s"]
    for log_path, prefix in zip(log_paths, prefixes, strict=True):
        lines += [prefix + line for line in log_path.read_text().splitlines()[1:]]
    return write_lines(merged_path, lines)


def write_format_1_trim(directory, keys):
    stored = {"format": 1, "cuts": [{"made": "2026-01-01T00:00:00.000000+00:00", "frames": keys}]}
    (directory / TRIM_FILE_NAME).write_text(json.dumps(stored))


def read_row_numbers(source):
    return cloning.read_recording(source).row_numbers.tolist()


def read_trimmed_rows(source):
    spans = cloning.trim(source).trimmed
    return [row for span in spans for row in range(span["first_row"], span["last_row"] + 1)]


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory):
    return make_recording(tmp_path_factory.mktemp("laps"))


@pytest.mark.parametrize(
    ("drop", "dropped_rows"),
    [
        ("3-5", [3, 4, 5]),
        ("7", [7]),
        ("28-", [28, 29, 30]),
        ("1-2, 29-30", [1, 2, 29, 30]),
        (["1", "4\N{EN DASH}5"], [1, 4, 5]),
        ("1s-1.2s", [11, 12, 13]),
        ("0:02.8-", [29, 30]),
        ("0:01-0:01.1", [11, 12]),
    ],
)
def test_trim_drops_and_restores_rows_without_modifying_files(tmp_path, drop, dropped_rows):
    original_files = read_all_files(make_30_row_recording(tmp_path))
    assert cloning.trim(tmp_path, drop).dropped == len(dropped_rows)
    assert read_row_numbers(tmp_path) == [row for row in range(1, 31) if row not in dropped_rows]
    trim_path = tmp_path / TRIM_FILE_NAME
    assert read_all_files(tmp_path) == original_files | {trim_path: trim_path.read_bytes()}
    assert cloning.trim(tmp_path, undo=True).restored == len(dropped_rows)
    assert read_all_files(tmp_path) == original_files


def test_trim_accumulates_with_stable_row_numbers_and_undoes_in_order(tmp_path):
    cloning.trim(make_30_row_recording(tmp_path), "1-10")
    assert cloning.trim(tmp_path, "9-12").dropped == 2
    assert cloning.trim(tmp_path).trimmed == [{"first_row": 1, "last_row": 12}]
    assert cloning.trim(tmp_path, undo=True).trimmed == [{"first_row": 1, "last_row": 10}]


def test_trim_applies_to_every_command(tmp_path, run_cli):
    directory = make_30_row_recording(tmp_path / "all" / "laps")
    cloning.trim(directory, "11-20")
    archive_path = shutil.make_archive(tmp_path / "archive", "zip", directory)
    for source in (directory, directory.parent, directory / "driving_log.csv", archive_path):
        _, result, _ = run_cli("inspect", source, "--json")
        assert (result["rows"], result["trimmed"], result["stretches"]) == (20, 10, 2)
    assert len(load_training_data(directory).recordings[0]) == 20
    with av.open(cloning.video(directory, tmp_path / "laps.mp4").out) as container:
        assert container.streams.video[0].frames == 20


def test_trim_follows_images_when_log_is_edited(tmp_path):
    cloning.trim(make_30_row_recording(tmp_path), "11-20")
    remaining_paths = cloning.read_recording(tmp_path).images["center"]
    log_path = tmp_path / "driving_log.csv"
    write_lines(log_path, log_path.read_text().splitlines()[3:])
    assert list(cloning.read_recording(tmp_path).images["center"]) == remaining_paths[3:]


def test_trim_distinguishes_tubs_with_same_image_names(tmp_path):
    first_tub = make_tub(tmp_path / "a")
    second_tub = make_tub(tmp_path / "b")
    cloning.trim(tmp_path, "8-10")
    assert read_row_numbers(first_tub) == [1, 2, 3, 4, 5, 6, 7]
    assert read_row_numbers(second_tub) == [3, 4, 5, 6, 7, 8]
    assert cloning.trim(tmp_path, undo=True).restored == 3


def test_trim_is_stored_inside_directory_of_labeled_images(tmp_path):
    directory = write_images(tmp_path / "frames", [f"frame_{index}_angle_0.{index}.jpg" for index in range(5)])
    assert cloning.trim(directory, "2").saved_in == [directory / TRIM_FILE_NAME]
    assert read_row_numbers(directory) == [1, 3, 4, 5]


def test_trim_is_stored_outside_read_only_directory_and_archive(tmp_path):
    directory = make_30_row_recording(tmp_path / "laps")
    archive_path = shutil.make_archive(tmp_path / "archive", "zip", directory)
    directory.chmod(0o555)
    original_files = read_all_files(tmp_path)
    for source in (archive_path, directory):
        assert cloning.trim(source, "1-25").dropped == 25
        assert read_row_numbers(source) == [26, 27, 28, 29, 30]
        assert read_all_files(tmp_path) == original_files
        assert cloning.trim(source, undo=True).rows == 30
    directory.chmod(0o755)


@pytest.mark.parametrize("drop", ["0-3", "5-2", "29-31", "1-", "x", "", "9s-", "2s-1s", "1,401", "1:99-2:00"])
def test_trim_rejects_invalid_span_and_drops_nothing(tmp_path, run_cli, drop):
    status, _, stderr = run_cli("trim", make_30_row_recording(tmp_path), "--drop", "2", "--drop", drop)
    assert status == 2
    assert stderr.count("\n") == 1
    assert not (tmp_path / TRIM_FILE_NAME).exists()


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "cuts": [3]}', '{"format": 2}', '{"format": 3, "cuts": []}'])
def test_inspect_rejects_corrupt_trim_file(tmp_path, run_cli, text):
    (make_recording(tmp_path) / TRIM_FILE_NAME).write_text(text)
    status, _, stderr = run_cli("inspect", tmp_path)
    assert status == 2
    assert TRIM_FILE_NAME in stderr


@given(span=st.text("0123456789-,:.s \N{ARABIC-INDIC DIGIT ONE}", max_size=8))
@example(span=VALID_SPAN)
def test_trim_applies_or_rejects_any_span(shared_directory, span):
    try:
        result = cloning.trim(shared_directory, span)
    except cloning.CloningError:
        assert span != VALID_SPAN
        assert not (shared_directory / TRIM_FILE_NAME).exists()
    else:
        assert cloning.trim(shared_directory, undo=True).restored == result.dropped > 0


@pytest.mark.parametrize("second_seed", [0, 1], ids=["identical images", "different images"])
def test_trim_does_not_affect_sibling_log(tmp_path, second_seed):
    first_path = make_numbered_log(tmp_path / "day1.csv", tmp_path / "day1")
    second_path = make_numbered_log(tmp_path / "day2.csv", tmp_path / "day2", seed=second_seed)
    cloning.trim(second_path, "1-3")
    assert read_trimmed_rows(first_path) == []
    assert read_trimmed_rows(second_path) == [1, 2, 3]
    assert read_trimmed_rows(tmp_path) == [11, 12, 13]
    with pytest.raises(cloning.CloningError, match="no trim"):
        cloning.trim(first_path, undo=True)


@pytest.mark.parametrize("delete_source_logs", [False, True])
def test_trim_applies_to_merged_log(tmp_path, delete_source_logs):
    log_paths = make_two_runs(tmp_path)
    cloning.trim(tmp_path / "2", "1-3")
    merged_path = merge_logs(tmp_path / "merged.csv", log_paths, ["1/", "2/"])
    if delete_source_logs:
        for log_path in log_paths:
            log_path.unlink()
    assert read_trimmed_rows(tmp_path) == read_trimmed_rows(merged_path) == [11, 12, 13]
    assert cloning.trim(tmp_path, undo=True).restored == 3


def test_trim_of_merged_log_applies_to_source_logs(tmp_path):
    log_paths = make_two_runs(tmp_path)
    cloning.trim(merge_logs(tmp_path / "merged.csv", log_paths, ["1/", "2/"]), "10-12")
    assert list(map(read_trimmed_rows, log_paths)) == [[10], [1, 2]]


@pytest.mark.parametrize("transfer_file", [shutil.copy, shutil.move])
def test_trim_follows_images_renamed_by_merge(tmp_path, transfer_file):
    log_path = make_numbered_log(tmp_path / "run1" / "log.csv", tmp_path / "run1" / "IMG", prefix="")
    cloning.trim(log_path, "2-4")
    (tmp_path / "IMG").mkdir()
    for image_path in list((tmp_path / "run1" / "IMG").iterdir()):
        transfer_file(image_path, tmp_path / "IMG" / f"run1_{image_path.name}")
    assert read_trimmed_rows(merge_logs(tmp_path / "merged.csv", [log_path], ["IMG/run1_"])) == [2, 3, 4]


@pytest.mark.parametrize("time_decimals", [0, 2])
def test_trim_survives_rounding_of_times(tmp_path, time_decimals):
    cloning.trim(make_numbered_log(tmp_path / "log.csv", tmp_path / "IMG", 40), "1-10")
    make_numbered_log(tmp_path / "log.csv", tmp_path / "IMG", 40, time_decimals=time_decimals)
    assert read_trimmed_rows(tmp_path) == list(range(1, 11))


def test_trim_of_replaced_images_is_reported_and_not_applied(tmp_path, caplog):
    cloning.trim(make_numbered_log(tmp_path / "log.csv", tmp_path / "IMG"), "1-3")
    make_numbered_log(tmp_path / "log.csv", tmp_path / "IMG", seed=1)
    assert len(cloning.read_recording(tmp_path)) == 10
    assert "3 trim entries" in caplog.text


@pytest.mark.slow
def test_trim_store_retains_concurrent_trims(tmp_path):
    make_numbered_log(tmp_path / "log.csv", tmp_path / "IMG", 61)
    # Each process reports that it is ready, and starts when its stdin closes.
    script = (
        "import sys; from cloning import trim; print(flush=True); sys.stdin.read()\n"
        "for row in range(int(sys.argv[2]), 61, 2): assert trim(sys.argv[1], str(row)).dropped == 1"
    )
    commands = [[sys.executable, "-c", script, tmp_path, first_row] for first_row in "12"]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for command in commands]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdout.close()
    assert [process.wait() for process in processes] == [0, 0]
    assert read_trimmed_rows(tmp_path) == list(range(1, 61))


def test_trims_with_equal_creation_time_are_undone_separately(tmp_path, monkeypatch):
    monkeypatch.setattr("cloning.recordings.trims.datetime", SimpleNamespace(now=lambda _: datetime(2026, 1, 1)))
    make_numbered_log(tmp_path / "log.csv", tmp_path / "IMG")
    assert [cloning.trim(tmp_path, row).dropped for row in "12"] == [1, 1]
    assert cloning.trim(tmp_path, undo=True).restored == 1


@pytest.mark.parametrize(
    ("keys", "expected_rows"),
    [
        (["1.jpg at 0.067", "2.jpg at 0.133 (2)"], [2, 13]),
        (["1.jpg", "2.jpg (2)"], [2, 13]),  # stored when the log's time column was not read
        (["1.jpg at 0.070"], [2]),
        (["1.jpg at 500.000"], []),
    ],
)
def test_format_1_trim_applies_and_survives_new_trim(tmp_path, keys, expected_rows):
    for day in "12":
        make_numbered_log(tmp_path / f"day{day}.csv", tmp_path / day, seed=int(day))
    write_format_1_trim(tmp_path, keys)
    assert read_trimmed_rows(tmp_path) == expected_rows
    cloning.trim(tmp_path, "20")
    assert read_trimmed_rows(tmp_path) == [*expected_rows, 20]
    cloning.trim(tmp_path, undo=True)
    assert read_trimmed_rows(tmp_path) == expected_rows


def test_format_1_trim_applies_to_merged_log(tmp_path):
    log_path = make_recording(tmp_path / "run1") / "driving_log.csv"
    write_format_1_trim(log_path.parent, [f"center_{format_timestamp(0.1)}.jpg at 1580515199.100"])
    shutil.move(log_path, tmp_path)
    assert read_trimmed_rows(tmp_path) == [2]
