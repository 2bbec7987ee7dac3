import random
import shutil

import pytest

from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from cloning.skipped import count_skipped
from tests.recordings.support import STEERING, encode_test_image, format_timestamp, make_recording, write_lines

JPEG = encode_test_image()
INVALID_IMAGES = {
    "empty": b"",
    "text": b"version https://git-lfs.example/spec/v1",
    "truncated": JPEG[:3000],
    "zeroed sector": JPEG[:2048] + bytes(512) + JPEG[2560:],
    "overwritten": JPEG[:2048] + random.Random(0).randbytes(2048) + JPEG[4096:],
    "corrupt header": JPEG[:170] + bytes(50) + JPEG[220:],
    "different size": encode_test_image(80, 160),
}


def get_image_path(directory, row, camera="center"):
    return directory / "IMG" / f"{camera}_{format_timestamp(row / 10)}.jpg"


@pytest.mark.parametrize("content", INVALID_IMAGES.values(), ids=INVALID_IMAGES)
@pytest.mark.parametrize("row", [0, 3])
def test_resolve_rows_skips_only_row_with_invalid_image(tmp_path, content, row):
    get_image_path(make_recording(tmp_path), row).write_bytes(content)
    recording = read_recording(tmp_path)
    assert recording.steering.tolist() == STEERING[:row] + STEERING[row + 1 :]
    assert [entry.line for entry in recording.skipped] == [row + 1]


def test_resolve_rows_retains_row_with_missing_side_image(tmp_path):
    get_image_path(make_recording(tmp_path), 2, "left").unlink()
    recording = read_recording(tmp_path)
    assert [bool(path) for path in recording.images["left"]] == [True, True, False, True, True, True]


def test_read_recording_fails_if_most_images_are_missing(tmp_path):
    shutil.rmtree(make_recording(tmp_path) / "IMG")
    with pytest.raises(CloningError, match=r"0 of 6 .* missing \(lines 1, 2, 3, 4, 5, \.\.\..* IMG"):
        read_recording(tmp_path)


def test_find_unlisted_images_reports_images_of_truncated_log(tmp_path):
    log_path = make_recording(tmp_path) / "driving_log.csv"
    write_lines(log_path, log_path.read_text().splitlines()[:2])
    assert count_skipped(read_recording(tmp_path).skipped, "image") == 4 * 3
    assert not read_recording(log_path).skipped
