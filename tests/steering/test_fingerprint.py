import json
import shutil

import cv2
import numpy as np
import pytest

from cloning.models.metadata import ModelMetadata
from cloning.steering.fingerprint import (
    compute_fingerprint,
    estimate_trained_fraction,
    match_training_frames,
    merge_base_fingerprint,
)


def create_metadata(paths, base_metadata=None):
    """Return the metadata of a model that trained on `paths`, after a round trip through JSON."""
    fingerprint = compute_fingerprint(paths)
    if base_metadata:
        fingerprint = merge_base_fingerprint(fingerprint, base_metadata)
    return ModelMetadata(frame_fingerprint=json.loads(json.dumps(fingerprint)))


def write_noise_frames(directory, seed):
    """Return the paths of 20 frames whose names do not depend on `seed`, as in two tubs."""
    directory.mkdir()
    rng = np.random.default_rng(seed)
    paths = [str(directory / f"{index}_cam.jpg") for index in range(20)]
    for path in paths:
        cv2.imwrite(path, cv2.resize(rng.integers(0, 256, (6, 8, 3), np.uint8), (160, 120)))
    return paths


def rename_frames(paths):
    return [shutil.copy(path, path.replace("_cam", "_copy")) for path in paths]


def reencode_frames(paths):
    copies = [path.replace(".jpg", ".jpeg") for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        cv2.imwrite(copy, cv2.imread(path), [cv2.IMWRITE_JPEG_QUALITY, 60])
    return copies


def test_estimate_trained_fraction_counts_training_frames(centered_recording):
    paths = centered_recording.images["center"]
    assert estimate_trained_fraction(create_metadata(paths[:75]), paths) == 0.25
    assert estimate_trained_fraction(ModelMetadata(), paths) is None


def test_merge_base_fingerprint_covers_base_frames_after_truncation(centered_recording, monkeypatch):
    monkeypatch.setattr("cloning.steering.fingerprint._MAX_HASH_COUNT", 40)
    first, second, unseen = (centered_recording.images["center"][start : start + 100] for start in (0, 100, 200))
    child = create_metadata(second, create_metadata(first))
    assert len(child.frame_fingerprint["marks"]) == 40
    assert [estimate_trained_fraction(child, paths) for paths in (first, second, unseen)] == [1, 1, 0]


def test_estimate_trained_fraction_is_unknown_for_descendant_of_third_party_model(centered_recording):
    paths = centered_recording.images["center"]
    grandchild = create_metadata([], create_metadata(paths[:100], ModelMetadata()))
    assert estimate_trained_fraction(grandchild, paths[:100]) == 1
    assert estimate_trained_fraction(grandchild, paths[100:]) is None


@pytest.mark.parametrize("copy_frames", [rename_frames, reencode_frames])
def test_estimate_trained_fraction_recognizes_copies_of_direct_and_inherited_frames(tmp_path, copy_frames):
    first, second, unseen = (write_noise_frames(tmp_path / str(seed), seed) for seed in range(3))
    parent = create_metadata(first)
    child = create_metadata(second, parent)
    copies = [copy_frames(paths) for paths in (first, second, unseen)]
    assert [estimate_trained_fraction(parent, paths) for paths in copies] == [1, 0, 0]
    assert [estimate_trained_fraction(child, paths) for paths in copies] == [1, 1, 0]


def test_estimate_trained_fraction_never_reports_unseen_from_names_alone(tmp_path):
    first, second = (write_noise_frames(tmp_path / str(seed), seed) for seed in range(2))
    fingerprint = compute_fingerprint(first)
    parent = ModelMetadata(frame_fingerprint={key: fingerprint[key] for key in ("below", "marks")})
    child = create_metadata(second, parent)
    grandchild = create_metadata([], child)
    for metadata in (parent, child, grandchild):
        assert estimate_trained_fraction(metadata, first) == 1
        assert estimate_trained_fraction(metadata, rename_frames(first)) is None
        assert match_training_frames(metadata, rename_frames(first)) == 0
    assert estimate_trained_fraction(grandchild, rename_frames(second)) == 1


@pytest.mark.parametrize("damage", [{"content": 3}, {"content": {"below": "x"}}, {"below": None}])
def test_estimate_trained_fraction_is_unknown_for_damaged_fingerprint(tmp_path, damage):
    fingerprint = compute_fingerprint([]) | damage | {"thumbnails": {"below": 2**32, "images": [[1, "zz"]]}}
    paths = write_noise_frames(tmp_path / "frames", 0)
    assert estimate_trained_fraction(ModelMetadata(frame_fingerprint=fingerprint), paths) is None
