import errno
import itertools
import json
from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pytest

from cloning.driving.vehicle import MODEL_CAR
from cloning.driving.wire import Command
from cloning.recordings.reader import read_recording
from cloning.simulator import tub_writer
from cloning.simulator.recorder import record
from cloning.simulator.tub_writer import TubWriter
from tests.bridge.support import make_gray_jpeg
from tests.simulator.support import make_short_track, stub_rendering

JPEG = make_gray_jpeg(100, (120, 160))


@pytest.fixture(autouse=True)
def small_catalogs(monkeypatch):
    monkeypatch.setattr(tub_writer, "RECORDS_PER_CATALOG", 3)


def write_row(writer):
    index = writer.row_count
    writer.write_row(datetime(2020, 1, 1) + timedelta(seconds=index / 20), Command(index / 100, 0.3), 0, [JPEG])


def read_as_donkeycar(directory):
    """Return the records, asserting what Donkeycar's `datastore_v2` relies on to read and append."""
    inputs, types, _, metadata, catalogs = map(json.loads, (directory / "manifest.json").read_bytes().splitlines())
    assert inputs == ["cam/image_array", "user/angle", "user/throttle", "user/mode"]
    assert types == ["image_array", "float", "float", "str"]
    records = []
    for index, name in enumerate(catalogs["paths"]):
        assert name == f"catalog_{index}.catalog"  # Donkeycar numbers the next catalog by the catalog count
        lines = (directory / name).read_bytes().splitlines(keepends=True)
        catalog_manifest = json.loads((directory / f"{name}_manifest").read_bytes())
        assert lines
        assert catalog_manifest["line_lengths"] in ([], [len(line) for line in lines])
        assert catalog_manifest["start_index"] == len(records) == index * catalogs["max_len"]
        records += map(json.loads, lines)
    assert [row["_index"] for row in records] == list(range(catalogs["current_index"]))
    assert {row["_session_id"] for row in records} == set(metadata["sessions"]["all_full_ids"])
    assert {row["cam/image_array"] for row in records} == {path.name for path in directory.glob("images/*")}
    return records


def test_tub_writer_leaves_a_valid_tub_after_every_row(tmp_path):
    writer = TubWriter(tmp_path)
    assert not list(tmp_path.iterdir())
    for row_count in range(1, 9):
        write_row(writer)
        assert len(read_as_donkeycar(tmp_path)) == row_count
    writer.close()
    assert len(read_as_donkeycar(tmp_path)) == 8
    assert len(json.loads((tmp_path / "catalog_2.catalog_manifest").read_bytes())["line_lengths"]) == 2
    recording = read_recording(tmp_path)
    assert recording.steering == pytest.approx(np.arange(8) / 100)
    assert len(recording.segments) == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("fails_after_write", [False, True])
@pytest.mark.parametrize("failing_call_index", range(5))
def test_tub_writer_recovers_from_a_failure_at_any_write(
    tmp_path, monkeypatch, error, fails_after_write, failing_call_index
):
    call_indices = itertools.count()

    def inject_failure(function):
        def call_or_fail(*arguments):
            is_failing = next(call_indices) == failing_call_index
            if fails_after_write or not is_failing:
                function(*arguments)
            if is_failing:
                raise error

        return call_or_fail

    with closing(TubWriter(tmp_path)) as writer:
        write_row(writer)
        write_row(writer)
        for name in ("write_new_file", "write_text", "append_atomically"):
            monkeypatch.setattr(tub_writer, name, inject_failure(getattr(tub_writer, name)))
        with pytest.raises(type(error)):
            write_row(writer)
            write_row(writer)  # starts a catalog
        assert len(read_as_donkeycar(tmp_path)) == writer.row_count
        write_row(writer)
    assert len(read_as_donkeycar(tmp_path)) == writer.row_count


def test_record_writes_a_valid_tub_for_a_model_car(tmp_path, monkeypatch):
    monkeypatch.setattr(tub_writer, "RECORDS_PER_CATALOG", 100)
    stub_rendering(monkeypatch)
    row_count = record(make_short_track(), tmp_path, speed_mph=30, vehicle=MODEL_CAR)
    assert len(read_as_donkeycar(tmp_path)) == row_count > 100


def test_reader_opens_a_tub_written_by_release_0_2(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "0_cam_image_array_.jpg").write_bytes(JPEG)
    (tmp_path / "manifest.json").write_text(
        '["cam/image_array", "user/angle", "user/throttle", "user/mode"]\n["image_array", "float", "float", "str"]\n'
        '{}\n{}\n{"paths": ["catalog_0.catalog"], "current_index": 0, "max_len": 1000, "deleted_indexes": []}\n'
    )
    (tmp_path / "catalog_0.catalog").write_text(
        '{"cam/image_array": "0_cam_image_array_.jpg", "user/angle": 0.25, "user/throttle": 0.3, "user/mode": "user", '
        '"_index": 0, "_timestamp_ms": 1577836800000}\n'
    )
    assert read_recording(tmp_path).steering.tolist() == [0.25]
