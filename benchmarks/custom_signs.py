"""Fine-tune on five GTSRB classes of twenty images each, and evaluate on those classes and on all the others.

python -m benchmarks.custom_signs --data DIR [--classes 3,14,25,33,39] [--from MODEL]

--data holds gtsrb/. Other options are passed on to `cloning signs train`.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import cloning
from benchmarks.common import create_parser, measure_seconds, print_header, print_row
from cloning.signs.data.dataset import SignSplit
from cloning.signs.layouts import read_signs
from cloning.signs.recipe import RECIPES

GTSRB_CLASS_COUNT = 43
TRAINING_IMAGES_PER_CLASS = 20
TEST_IMAGES_PER_CLASS = 60
NO_CLASS = -1


def load_splits(gtsrb_directory: Path, use_validation: bool) -> tuple[SignSplit, SignSplit]:
    """Return the split to draw training images from, and the split to evaluate on."""
    dataset = read_signs(gtsrb_directory)
    if use_validation:
        return dataset.split_train_validation(0.25)
    training_split, _ = dataset.split_train_validation(RECIPES["shipped"].validation_share)
    assert dataset.test
    return training_split, dataset.test


def write_class_directories(
    split: SignSplit, class_ids: Sequence[int], output_directory: Path, rng: np.random.Generator
) -> None:
    """Copy random images of each class, under names that do not reveal its GTSRB class."""
    for class_index, class_id in enumerate(class_ids):
        class_directory = output_directory / f"sign {class_index}"
        class_directory.mkdir(parents=True)
        paths = rng.choice(split.images[split.labels == class_id], TRAINING_IMAGES_PER_CLASS, replace=False)
        for image_index, path in enumerate(paths):
            shutil.copy(path, class_directory / f"photo {image_index}{Path(path).suffix}")


def predict_class_ids(model_path: Path, class_ids: Sequence[int], image_paths: list[str]) -> np.ndarray:
    """Return the GTSRB class that the model predicts for each image, or `NO_CLASS`."""
    class_indices = [record["class_id"] for record in cloning.signs.predict(image_paths, model_path).as_dict()]
    return np.array([class_ids[index] if isinstance(index, int) else NO_CLASS for index in class_indices])


def main() -> None:
    parser = create_parser(__doc__, "--data")
    parser.add_argument("--classes", action="append", help="GTSRB class IDs (default: three random sets of five)")
    parser.add_argument("--validation", action="store_true", help="evaluate on validation tracks, not the test set")
    args, training_options = parser.parse_known_args()
    rng = np.random.default_rng(0)
    training_split, test_split = load_splits(args.data / "gtsrb", args.validation)
    if args.classes:
        class_sets = [list(map(int, text.split(","))) for text in args.classes]
    else:
        class_sets = rng.permutation(GTSRB_CLASS_COUNT)[:15].reshape(3, 5).tolist()
    indices_by_class = (np.flatnonzero(test_split.labels == class_id) for class_id in range(GTSRB_CLASS_COUNT))
    test_indices = np.concatenate([rng.permutation(indices)[:TEST_IMAGES_PER_CLASS] for indices in indices_by_class])
    test_paths = test_split.images[test_indices].tolist()
    true_ids = test_split.labels[test_indices]
    command = [sys.executable, "-m", "cloning.signs", "train", "--data", "data", *training_options]

    print_header("classes", "training", "accuracy on those classes", "other classes rejected")
    for class_ids in class_sets:
        with tempfile.TemporaryDirectory() as directory:
            write_class_directories(training_split, class_ids, Path(directory, "data"), rng)
            training_s = measure_seconds(subprocess.run, command, cwd=directory, check=True, capture_output=True)
            predicted_ids = predict_class_ids(Path(directory, "signs.h5"), class_ids, test_paths)
        is_trained_class = np.isin(true_ids, class_ids)
        accuracy = np.mean((predicted_ids == true_ids)[is_trained_class])
        rejection_rate = np.mean(predicted_ids[~is_trained_class] == NO_CLASS)
        print_row(", ".join(map(str, class_ids)), f"{training_s:.0f} s", f"{accuracy:.1%}", f"{rejection_rate:.1%}")


if __name__ == "__main__":
    main()
