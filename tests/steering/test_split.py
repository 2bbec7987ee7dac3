import shutil
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.files.images import read_image_bytes
from cloning.recordings.reader import read_recording
from cloning.steering.data import load_training_data
from cloning.steering.fingerprint import ContentHashCache
from cloning.steering.split import list_center_images, split_recording, split_train_validation
from tests.recordings.support import make_tub
from tests.synthetic_road import write_recording


@pytest.fixture(scope="module")
def laps_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("laps")
    write_recording(directory / "train", row_count=20, cameras=["center"], minute=30)
    write_recording(directory / "validation", row_count=12, cameras=["center"], minute=59)
    return directory


@pytest.fixture(scope="module")
def content_hashes():
    return ContentHashCache()


def use_in_place(source, destination):
    return source


def copy_as_archive(source, destination):
    return shutil.make_archive(str(destination), "zip", source)


def copy_with_new_names(source, destination):
    destination.mkdir()
    images = sorted((source / "IMG").iterdir())
    for number, image in enumerate(images):
        shutil.copy(image, destination / f"{number}.jpg")
    (destination / "data.txt").write_text("".join(f"{number}.jpg 0.1\n" for number in range(len(images))))
    return destination / "data.txt"


def copy_reencoded(source, destination):
    for image in (shutil.copytree(source, destination) / "IMG").iterdir():
        cv2.imwrite(str(image), cv2.imread(str(image)), [cv2.IMWRITE_JPEG_QUALITY, 60])
    return destination


@pytest.mark.parametrize("copy_recording", [use_in_place, copy_as_archive, copy_with_new_names, copy_reencoded])
def test_split_train_validation_excludes_copies_of_validation_frames(laps_directory, tmp_path, copy_recording, caplog):
    caplog.set_level("INFO", "cloning")
    validation = read_recording(copy_recording(laps_directory / "validation", tmp_path / "copy"))
    split = split_train_validation([read_recording(laps_directory)], [validation])
    assert list_center_images(split.train) == list(read_recording(laps_directory / "train").images["center"])
    assert len(list_center_images(split.validation)) == 12
    assert "12 rows are validation frames" in caplog.text


def test_split_train_validation_rejects_validation_that_covers_all_frames(laps_directory):
    with pytest.raises(CloningError, match="every frame"):
        split_train_validation([read_recording(laps_directory / "validation")], [read_recording(laps_directory)])


def test_split_train_validation_excludes_held_out_frames_from_overlapping_recording(centered_recording):
    overlapping = centered_recording.select_rows(np.arange(60, 300))
    split = split_train_validation([centered_recording, overlapping], [])
    assert len(list_center_images(split.train)) > 300
    assert not set(list_center_images(split.train)) & set(list_center_images(split.validation))


def test_split_train_validation_does_not_treat_repeated_image_as_copy(tmp_path):
    tub = read_recording(make_tub(tmp_path, 40, **{"user/angle": 0.1}))
    assert len(list_center_images(split_train_validation([tub], []).train)) == 34


@given(st.integers(0, 299), st.integers(1, 80))
def test_split_train_validation_excludes_margin_around_validation_rows(
    centered_recording, content_hashes, start, length
):
    validation_rows = np.arange(start, min(300, start + length))
    validation = centered_recording.select_rows(validation_rows)
    (subset,) = split_train_validation([centered_recording], [validation], content_hashes=content_hashes).train
    margin = min(10, len(validation_rows) // 4)
    train_rows = {row for segment in subset.segments for row in segment}
    assert not train_rows & set(range(start - margin, start + len(validation_rows) + margin))
    assert len(train_rows) >= 0.8 * (300 - len(validation_rows) - 2 * margin)


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=6).filter(lambda lengths: sum(lengths) > 1))
def test_split_recording_returns_separated_blocks_within_segments(centered_recording, lengths):
    stops = np.cumsum(lengths)
    row_count = stops[-1]
    segments = tuple(range(stop - length, stop) for stop, length in zip(stops, lengths, strict=True))
    recording = replace(centered_recording, steering=np.zeros(row_count), segments=segments)
    train_blocks, validation_blocks = split_recording(recording)

    train_rows = np.concatenate(train_blocks)
    validation_rows = np.concatenate(validation_blocks)
    assert not np.isin(validation_rows, train_rows).any()
    assert len(validation_blocks) < 10 + len(lengths)
    for block in train_blocks + validation_blocks:
        assert any(block[0] in segment and block[-1] in segment for segment in segments)
    if row_count > 400:
        assert not np.isin([validation_rows - 10, validation_rows + 10], train_rows).any()
        assert len(train_rows) > 0.75 * row_count


def test_training_data_reads_each_image_once_for_split_and_content_hashes(short_recording, monkeypatch):
    read_counts = Counter()

    def count_read(path):
        read_counts[path] += 1
        return read_image_bytes(path)

    monkeypatch.setattr("cloning.steering.fingerprint.read_image_bytes", count_read)
    assert load_training_data(short_recording).frame_fingerprint["content"]["marks"]
    assert read_counts == Counter(short_recording.images["center"])
