"""Data sets of a chosen size, made of symbolic links to a real one."""

import pickle
from pathlib import Path

import numpy as np

from cloning.files.images import read_rgb
from cloning.signs.data.dataset import SignSplit
from cloning.signs.data.images import resize_square

# The size of GTSRB's test split. Training images fill it here, so that a timing never scores the real test set.
TEST_IMAGE_COUNT = 12_630


def link_recording(source_directory: Path, output_directory: Path, log_text: str) -> Path:
    """Create a recording with `log_text` as its log and the images of `source_directory`."""
    output_directory.mkdir(parents=True)
    (output_directory / "IMG").symlink_to(source_directory / "IMG", target_is_directory=True)
    (output_directory / "driving_log.csv").write_text(log_text)
    return output_directory


def link_first_rows(source_directory: Path, output_directory: Path, row_count: int) -> Path:
    """Create a recording with the header and first `row_count` rows of the log in `source_directory`."""
    lines = (source_directory / "driving_log.csv").read_text().splitlines(keepends=True)
    return link_recording(source_directory, output_directory, "".join(lines[: row_count + 1]))


def repeat_recording(source_directory: Path, output_directory: Path, copy_count: int) -> Path:
    """Create a recording with `copy_count` copies of the log in `source_directory`."""
    log_text = (source_directory / "driving_log.csv").read_text()
    for copy_index in range(copy_count):
        link_recording(source_directory, output_directory / str(copy_index), log_text)
    return output_directory


def repeat_signs(signs: SignSplit, output_directory: Path, copy_count: int) -> Path:
    """Create `copy_count` copies of `signs` in the layout of Kaggle's GTSRB."""
    test_rows = ["Path,ClassId"]
    for copy_index in range(copy_count):
        for label in np.unique(signs.labels):
            (output_directory / "Train" / str(label) / str(copy_index)).mkdir(parents=True)
        link_names = []
        for index, (path, label, track_id) in enumerate(zip(signs.images, signs.labels, signs.tracks, strict=True)):
            link_name = f"Train/{label}/{copy_index}/{track_id:05}_{index:05}{Path(path).suffix}"
            (output_directory / link_name).symlink_to(path)
            link_names.append(link_name)
        test_rows += [f"{link_names[index]},{signs.labels[index]}" for index in _select_test_indices(len(signs))]
    (output_directory / "Test.csv").write_text("\n".join(test_rows))
    return output_directory


def repeat_pickles(signs: SignSplit, output_directory: Path, copy_count: int) -> Path:
    """Write `copy_count` copies of `signs` in the format of Udacity's pickles."""
    output_directory.mkdir()
    images = np.stack([resize_square(read_rgb(path), 32) for path in signs.images])
    for split_name, indices in {"train": np.arange(len(signs)), "test": _select_test_indices(len(signs))}.items():
        repeated_indices = np.tile(indices, copy_count)
        arrays = {"features": images[repeated_indices], "labels": signs.labels[repeated_indices].astype(np.uint8)}
        with (output_directory / f"{split_name}.p").open("wb") as file:
            pickle.dump(arrays, file, protocol=3)
    return output_directory


def link_first_scenes(source_directory: Path, output_directory: Path, scene_count: int) -> Path:
    """Create a data set of the first `scene_count` GTSDB scenes and their boxes."""
    output_directory.mkdir()
    for image_path in sorted(source_directory.glob("*.jpg"))[:scene_count]:
        (output_directory / image_path.name).symlink_to(image_path)
    rows = (source_directory / "gt.txt").read_text().splitlines()
    linked_rows = [row for row in rows if (output_directory / row.partition(";")[0]).exists()]
    (output_directory / "gt.txt").write_text("\n".join(linked_rows))
    return output_directory


def _select_test_indices(image_count: int) -> np.ndarray:
    return np.linspace(0, image_count - 1, TEST_IMAGE_COUNT).astype(int)
