import cv2
import numpy as np
import psutil

from cloning.files.images import read_rgb
from cloning.training.frame_cache import FrameCache

SHAPE = (4, 6, 3)


def test_frame_cache_decodes_each_image_once_until_a_file_changes(tmp_path):
    paths = [str(tmp_path / f"{index}.png") for index in range(70)]
    for index, path in enumerate(paths):
        cv2.imwrite(path, np.full(SHAPE, index, np.uint8))
    decoded_paths = []

    def load_frame(path):
        decoded_paths.append(path)
        return read_rgb(path)

    for _ in range(2):
        frames = FrameCache(paths, load_frame, SHAPE, "test")
        assert (frames[69].max(), frames[0].max()) == (69, 0)
    assert sorted(decoded_paths) == sorted(paths)

    cv2.imwrite(paths[3], np.full(SHAPE, 200, np.uint8))
    assert FrameCache(paths, load_frame, SHAPE, "test")[3].max() == 200


def test_frame_cache_marks_corrupt_and_missing_images_unusable(tmp_path):
    cv2.imwrite(str(tmp_path / "valid.png"), np.ones(SHAPE, np.uint8))
    (tmp_path / "corrupt.png").write_bytes(b"not an image")
    frames = FrameCache([str(tmp_path / "corrupt.png"), "", str(tmp_path / "valid.png")], read_rgb, SHAPE, "test")
    assert frames.usable.tolist() == [False, False, True]
    assert frames[2].min() == 1


def test_frame_cache_limits_its_open_files():
    caches = [FrameCache([__file__], lambda _: np.ones(SHAPE, np.uint8), SHAPE, "ones") for _ in range(50)]
    assert all(frames[0].all() for frames in caches)
    assert sum(file.path.endswith("pixels") for file in psutil.Process().open_files()) <= 32
