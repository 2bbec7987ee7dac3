"""Writes a version 2 tub that Donkeycar can open, train on and append to."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cloning.driving.wire import Command
from cloning.errors import CloningError
from cloning.files.atomic import append_atomically, write_new_file, write_text

MANIFEST_NAME = "manifest.json"
IMAGE_DIRECTORY_NAME = "images"
RECORDS_PER_CATALOG = 1000

# Donkeycar appends only to a tub whose fields equal those of its car templates, in this order.
_FIELD_TYPES = {"cam/image_array": "image_array", "user/angle": "float", "user/throttle": "float", "user/mode": "str"}
_EPOCH = datetime(1970, 1, 1)


class TubWriter:
    """Keeps the tub valid after every record, so a killed process leaves a shorter tub.

    No file is created before the first `write_row`.
    """

    def __init__(self, directory: Path) -> None:
        self.row_count = 0
        self._directory = directory
        self._start_time = _EPOCH

    def write_row(self, timestamp: datetime, command: Command, _speed_mph: float, jpegs: Sequence[bytes]) -> None:
        """Append one record, without a speed. After a failure or an interrupt, the tub has all of it or none."""
        (jpeg,) = jpegs
        index = self.row_count
        if index == 0:
            self._start_time = timestamp
            (self._directory / IMAGE_DIRECTORY_NAME).mkdir(exist_ok=True)
        image_path = self._get_image_path(index)
        record = dict(zip(_FIELD_TYPES, (image_path.name, command.steering, command.throttle, "user"), strict=True))
        record["_index"] = index
        record["_session_id"] = self._get_session_id()
        record["_timestamp_ms"] = (timestamp - _EPOCH) // timedelta(milliseconds=1)
        line = f"{json.dumps(record, sort_keys=True)}\n".encode()
        catalog_index, line_index = divmod(index, RECORDS_PER_CATALOG)
        try:
            write_new_file(image_path, jpeg)
            if line_index == 0:
                # Donkeycar cannot open an empty catalog, so the manifest lists one only once it has a record.
                self._write_catalog_manifest(catalog_index, line_lengths=[])
                write_new_file(self._get_catalog_path(catalog_index), line)
                self._write_manifest(index + 1)
            else:
                # In this order, a kill cannot leave a current_index at which Donkeycar would overwrite an image.
                self._write_manifest(index + 1)
                append_atomically(self._get_catalog_path(catalog_index), line)
            self.row_count = index + 1
        except BaseException:
            with suppress(OSError):
                self._restore_consistency(catalog_index)
            raise

    def close(self) -> None:
        """Store each catalog's line lengths. They are only an index: while they are empty, Donkeycar computes them."""
        with suppress(OSError, CloningError):
            for catalog_index in _get_catalog_indices(self.row_count):
                self._write_catalog_manifest(catalog_index, self._read_line_lengths(catalog_index))

    def _restore_consistency(self, catalog_index: int) -> None:
        """Make `row_count`, the images and the manifest agree with the last catalog."""
        self.row_count = catalog_index * RECORDS_PER_CATALOG + len(self._read_line_lengths(catalog_index))
        self._get_image_path(self.row_count).unlink(missing_ok=True)
        if self.row_count:
            self._write_manifest(self.row_count)

    def _write_manifest(self, row_count: int) -> None:
        session_id = self._get_session_id()
        sessions = {"all_full_ids": [session_id], "last_id": 0, "last_full_id": session_id}
        catalogs = {
            "paths": [self._get_catalog_path(index).name for index in _get_catalog_indices(row_count)],
            "current_index": row_count,
            "max_len": RECORDS_PER_CATALOG,
            "deleted_indexes": [],
        }
        metadata = {"created_at": self._get_start_timestamp(), "sessions": sessions}
        lines: list[object] = [list(_FIELD_TYPES), list(_FIELD_TYPES.values()), {}, metadata, catalogs]
        data = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
        path = self._directory / MANIFEST_NAME
        if not path.exists():
            write_new_file(path, data)
            return
        # One write in place, since an atomic replacement would cost an fsync for every record.
        with path.open("r+b") as manifest:
            manifest.write(data)
            manifest.truncate()

    def _write_catalog_manifest(self, catalog_index: int, line_lengths: list[int]) -> None:
        path = self._get_catalog_path(catalog_index).with_suffix(".catalog_manifest")
        contents = {
            "created_at": self._get_start_timestamp(),
            "line_lengths": line_lengths,
            "path": path.name,
            "start_index": catalog_index * RECORDS_PER_CATALOG,
        }
        write_text(path, f"{json.dumps(contents)}\n")

    def _read_line_lengths(self, catalog_index: int) -> list[int]:
        path = self._get_catalog_path(catalog_index)
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        return [len(line) for line in lines]

    def _get_catalog_path(self, catalog_index: int) -> Path:
        return self._directory / f"catalog_{catalog_index}.catalog"

    def _get_image_path(self, index: int) -> Path:
        return self._directory / IMAGE_DIRECTORY_NAME / f"{index}_cam_image_array_.jpg"

    def _get_session_id(self) -> str:
        return f"{self._start_time:%y-%m-%d}_0"

    def _get_start_timestamp(self) -> float:
        return self._start_time.replace(tzinfo=UTC).timestamp()


def _get_catalog_indices(row_count: int) -> range:
    return range(math.ceil(row_count / RECORDS_PER_CATALOG))
