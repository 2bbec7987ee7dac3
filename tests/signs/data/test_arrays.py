"""Signs in .npz files and pickles."""

import pickle

import numpy as np
import pytest

from cloning.errors import CloningError
from cloning.signs.data.classes import GTSRB_CATALOG
from cloning.signs.data.images import CachedImages
from cloning.signs.layouts import read_signs
from tests.signs.support import draw_sign

PIXELS = np.stack([draw_sign(class_id, 32) for class_id in (13, 13, 17, 17)])
LABELS = np.array([0, 0, 1, 1])


@pytest.mark.parametrize(
    "arrays",
    [
        {"arr_0": PIXELS, "arr_1": LABELS},
        {"images": PIXELS / 255, "labels": np.eye(2)[LABELS], "weights": np.ones(4)},
        {"X": PIXELS.transpose(0, 3, 1, 2).astype(np.int64), "y": LABELS[:, None]},
        {"features": PIXELS, "labels": LABELS.astype(str)},
    ],
)
def test_read_signs_reads_npz_arrays(tmp_path, arrays):
    np.savez_compressed(tmp_path / "signs.npz", **arrays)
    for source in (tmp_path, tmp_path / "signs.npz"):
        dataset = read_signs(source)
        assert (dataset.names, dataset.train.labels.tolist()) == (("0", "1"), LABELS.tolist())
        assert np.array_equal(dataset.train.read_image(2), PIXELS[2])
        assert len(dataset.skipped) == ("weights" in arrays)


def test_read_signs_reads_splits_and_names_from_npz_keys(tmp_path):
    splits = {"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS[3:] // 2, "y_test": LABELS[3:]}
    np.savez(tmp_path / "signs.npz", **splits, class_names=["give way", "keep out"])
    dataset = read_signs(tmp_path / "signs.npz")
    assert (dataset.names, len(dataset.train), dataset.test.labels.tolist()) == (("give way", "keep out"), 4, [1])
    assert np.array_equal(dataset.test.read_image(0), PIXELS[3] // 2)
    assert np.array_equal(dataset.train.read_image(0), PIXELS[0])


@pytest.mark.parametrize(("labels", "is_gtsrb"), [(LABELS, False), (np.array([13, 13, 17, 17]), True)])
def test_read_signs_identifies_pickle_as_gtsrb_only_on_agreement(tmp_path, labels, is_gtsrb):
    (tmp_path / "train.p").write_bytes(pickle.dumps({"features": PIXELS, "labels": labels}))
    dataset = read_signs(tmp_path)
    assert (dataset.catalog is GTSRB_CATALOG, len(np.unique(dataset.train.tracks))) == (is_gtsrb, 2 if is_gtsrb else 4)


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"a": PIXELS, "b": PIXELS, "y": LABELS}, r"found a \(4, 32, 32, 3\), b"),
        ({"x": PIXELS, "a": LABELS, "b": LABELS}, "one of N labels"),
        ({"x": PIXELS / 127.5 - 1, "y": LABELS}, "scale is unknown"),
        ({"x": PIXELS, "y": LABELS / 2}, "integers"),
        ({"x": np.array([PIXELS[0], None], object), "y": LABELS[:2]}, "Python objects"),
    ],
)
def test_read_signs_rejects_invalid_npz_with_reason(tmp_path, arrays, reason):
    np.savez(tmp_path / "signs.npz", **arrays)
    with pytest.raises(CloningError, match=reason):
        read_signs(tmp_path / "signs.npz")


def test_read_signs_rejects_a_truncated_npz(tmp_path):
    path = tmp_path / "signs.npz"
    np.savez(path, x=PIXELS, y=LABELS)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(CloningError, match="truncated"):
        read_signs(path)


def test_read_signs_infers_tracks_of_pickled_frames(tmp_path):
    track_lengths = [30, 29, 30, 30]
    track_labels = [33, 33, 33, 4]
    widths = np.concatenate([np.linspace(30, 90, length) for length in track_lengths])
    arrays = {
        "features": np.stack([draw_sign(17, 32)] * len(widths)),
        "labels": np.repeat(track_labels, track_lengths).astype(np.uint8),
        "sizes": np.c_[widths, widths].astype(np.uint8),
    }
    (tmp_path / "train.p").write_bytes(pickle.dumps(arrays))
    dataset = read_signs(tmp_path)
    assert np.unique(dataset.train.tracks, return_counts=True)[1].tolist() == track_lengths
    assert CachedImages(dataset.train, 48)[5].shape == (48, 48, 3)
