import json
import shutil

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.recordings.reader import read_recording
from tests.recordings.support import make_tub, write_images, write_lines


def make_legacy_tub(directory, indices, steering_key="user/angle"):
    """Write a tub with one file per record, in which record N has a steering of N / 100."""
    write_images(directory, (f"{index}_cam.jpg" for index in indices), (120, 160))
    (directory / "meta.json").write_text("{}")
    for index in indices:
        record = {"cam/image_array": f"{index}_cam.jpg", steering_key: index / 100, "milliseconds": 50 * index}
        (directory / f"record_{index}.json").write_text(json.dumps(record))
    return directory


def test_read_tub_follows_manifest(tmp_path, caplog):
    make_tub(tmp_path, deleted=[2])
    shutil.copy(tmp_path / "catalog_0.catalog", tmp_path / "catalog_9.catalog")
    with (tmp_path / "catalog_1.catalog").open("a") as catalog:
        catalog.write('{"_index": 8, "cam/ima')
    recording = read_recording(tmp_path)
    assert recording.steering.tolist() == [0, 0.1, 0.3, 0.4, 0.5, 0.6, 0.7]
    assert recording.segments == (range(2), range(2, 7))
    assert sorted(entry.kind for entry in recording.skipped) == ["catalog", "record", "row"]
    assert recording.frame_shape == (120, 160)
    assert recording.time_s[1] == 0.05
    assert "catalog_9.catalog" in caplog.text


def test_read_tub_drops_conversion_timestamps(tmp_path):
    assert read_recording(make_tub(tmp_path, step_ms=3)).time_s is None


@pytest.mark.parametrize("speed_key", ["enc/speed", "pos/speed"])
@pytest.mark.parametrize(("speed_m_s", "expected_mph"), [(0, None), (1.5, pytest.approx(3.355, abs=0.01))])
def test_read_tub_reads_speed_unless_always_zero(tmp_path, speed_key, speed_m_s, expected_mph):
    make_tub(tmp_path, **{"user/angle": 0.1, speed_key: speed_m_s})
    assert read_recording(tmp_path).get_logged_speed(0) == expected_mph


def test_read_tub_rejects_autopilot_records(tmp_path):
    with pytest.raises(CloningError, match="autopilot"):
        read_recording(make_tub(tmp_path, **{"user/mode": "local"}))


@pytest.mark.parametrize("last_line", ["", "[]", '{"paths": 3}', '{"paths": ["gone.catalog"]}', "[" * 100_000], ids=len)
def test_read_tub_names_corrupt_manifest(tmp_path, last_line):
    write_lines(make_tub(tmp_path) / "manifest.json", ['["cam/image_array"]', "[]", "{}", "{}", last_line])
    with pytest.raises(CloningError, match=r"manifest\.json"):
        read_recording(tmp_path)


def test_read_tub_names_empty_manifest(tmp_path):
    (make_tub(tmp_path) / "manifest.json").write_text("")
    with pytest.raises(CloningError, match=r"manifest\.json is damaged"):
        read_recording(tmp_path)


def test_read_tub_names_image_directory_if_images_are_missing(tmp_path):
    for image_path in (make_tub(tmp_path) / "images").iterdir():
        image_path.unlink()
    with pytest.raises(CloningError, match="called images "):
        read_recording(tmp_path)


@pytest.mark.parametrize("steering_key", ["user/angle", "user/steering"])
def test_legacy_tub_is_ordered_numerically_and_split_at_gaps(tmp_path, steering_key):
    recording = read_recording(make_legacy_tub(tmp_path, [8, 9, 10, 12, 13], steering_key))
    assert recording.steering == pytest.approx([0.08, 0.09, 0.1, 0.12, 0.13])
    assert recording.segments == (range(3), range(3, 5))
    assert np.diff(recording.time_s)[0] == pytest.approx(0.05)


def test_legacy_tub_skips_only_excluded_and_corrupt_records(tmp_path, caplog):
    make_legacy_tub(tmp_path, range(1, 7))
    (tmp_path / "exclude.json").write_text("[2]")
    (tmp_path / "record_4.json").write_text('{"cam/im')
    assert read_recording(tmp_path).steering == pytest.approx([0.01, 0.03, 0.05, 0.06])
    assert "record 4 of" in caplog.text


@pytest.mark.slow
def test_read_tub_matches_known_values_of_real_tub(real_data_directory):
    recording = read_recording(real_data_directory / "donkey-tub.tar.gz")
    assert (len(recording), recording.steering.mean()) == pytest.approx((1000, 0.1605), abs=1e-6)
