"""Reads signs that are stored as NumPy arrays, in pickles or .npz files."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloning.errors import CloningError
from cloning.files.signatures import read_file_type
from cloning.signs.data.classes import FRAMES_PER_TRACK, MAX_CLASSES, has_only_gtsrb_numbers, sort_class_names
from cloning.signs.data.dataset import EMPTY_SPLIT, SignDataset, SignSplit
from cloning.signs.data.file_tree import SPLIT_NAMES, FileTree, parse_split_name, split_words
from cloning.signs.data.pickles import MAX_PICKLE_BYTES, read_pickled_arrays
from cloning.skipped import SkippedInput
from cloning.training.frame_cache import store_frames

ARRAY_SUFFIXES = (".p", ".pkl", ".pickle", ".npz")
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
_NAME_WORDS = {"names", "classes"}
_UDACITY_KEYS = ("sizes", "coords")
_MIN_IMAGE_SIDE = 8
_MAX_WIDTH_RATIO_AT_TRACK_START = 0.6


class ArraySplit(NamedTuple):
    """The arrays of one split, before they are cached."""

    path: Path
    pixels: np.ndarray  # N x height x width x 3, uint8
    labels: list[str]  # each image's class number or name
    widths: np.ndarray | None  # before resizing; only Udacity's pickles have them


class ArrayContents(NamedTuple):
    """A data set whose classes are still named by their stored labels."""

    dataset: SignDataset
    has_gtsrb_layout: bool
    class_names: dict[int, str]  # empty unless a file has an array of class names


def list_split_files(tree: FileTree, directory: Path, suffix: str) -> list[Path]:
    """Return one file for each split, such as `train.p` and `valid.p`. `train.p` takes precedence over `train2.p`."""
    path_by_split = {}
    for name in sorted(tree.list_directory(directory).files, key=len):
        split = name.lower().endswith(suffix) and parse_split_name(name[: -len(suffix)])
        if split and split not in path_by_split:
            path_by_split[split] = directory / name
    return list(path_by_split.values())


def find_array_files(tree: FileTree, directories: Sequence[Path]) -> list[Path]:
    """Return the split files, or else the only array file, of the first of `directories` that has any."""
    for directory in directories:
        for suffix in ARRAY_SUFFIXES:
            paths = list_split_files(tree, directory, suffix)
            if paths:
                return paths
        paths = [Path(path) for path in tree.list_files(directory) if path.lower().endswith(ARRAY_SUFFIXES)]
        if len(paths) > 1:
            raise CloningError(f"{directory} contains several array files, such as {paths[0].name}; specify one")
        if paths:
            return paths
    return []


def read_array_files(paths: Sequence[Path]) -> ArrayContents:
    """Read array files. A key such as `x_test` sets an array's split; otherwise the file's name does."""
    splits: dict[str, ArraySplit] = {}
    class_names: dict[int, str] = {}
    skipped = []
    for path in paths:
        arrays_by_split: defaultdict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for key, array in _load_arrays(path).items():
            words = split_words(key)
            if array.dtype.kind in "US" and array.ndim == 1 and _NAME_WORDS.intersection(words):
                class_names = dict(enumerate(_decode_strings(array)))
            else:
                split_name = next(filter(None, map(parse_split_name, [*words, path.stem])), "train")
                arrays_by_split[split_name][key] = array
        for split_name, arrays in (arrays_by_split or {"train": {}}).items():
            if split_name in splits:
                first_path = splits[split_name].path
                raise CloningError(f"{first_path} and {path} both contain {split_name} images; specify one file")
            splits[split_name], unused_keys = _select_arrays(path, arrays)
            skipped += [SkippedInput(f"{path}:{key}", "it is not the images or labels", "array") for key in unused_keys]

    names = sort_class_names({label for split in splits.values() for label in split.labels})
    if len(names) > MAX_CLASSES:
        raise CloningError(f"{paths[0]} has {len(names):,} classes, over the limit of {MAX_CLASSES:,}")
    has_gtsrb_layout = all(split.widths is not None for split in splits.values()) and has_only_gtsrb_numbers(names)
    sign_splits = dict.fromkeys(SPLIT_NAMES, EMPTY_SPLIT)
    for path in paths:
        sign_splits |= _store_splits({name: split for name, split in splits.items() if split.path == path}, names)
    layout = ".npz arrays" if paths[0].suffix.lower() == ".npz" else "Udacity pickles"
    train, validation, test = (sign_splits[name] for name in SPLIT_NAMES)
    dataset = SignDataset(layout, names, train, test, validation, skipped=tuple(skipped))
    return ArrayContents(dataset, has_gtsrb_layout, class_names)


def infer_array_tracks(signs: SignSplit) -> SignSplit:
    """Assign tracks to a copy of GTSRB in arrays without the original sizes. Other splits are returned unchanged."""
    if signs.pixels is None or len(np.unique(signs.tracks)) < len(signs):
        return signs
    return replace(signs, tracks=_infer_tracks(signs.labels, np.ones(len(signs))))


def _infer_tracks(labels: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return a track ID for each image. Arrays store no tracks, but copies of GTSRB keep the frames in order.

    Every track has 30 frames, except one with 29. A sign grows as the car approaches it, so a sharp drop in `widths`
    marks the end of the short track.
    """
    is_track_start = np.zeros(len(labels), int)
    class_boundaries = [0, *np.flatnonzero(labels[1:] != labels[:-1]) + 1, len(labels)]
    for start, end in pairwise(class_boundaries):
        while start < end:
            is_track_start[start] = 1
            last = start + FRAMES_PER_TRACK - 1
            may_be_short = last < end and (end - start) % FRAMES_PER_TRACK
            is_short = may_be_short and widths[last] < _MAX_WIDTH_RATIO_AT_TRACK_START * widths[last - 1]
            start = last if is_short else last + 1
    return np.cumsum(is_track_start)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    is_npz = path.suffix.lower() == ".npz"
    if not (is_npz and zipfile.is_zipfile(path)):
        file_type = read_file_type(path)
        if is_npz and (file_type is None or ".npz" in file_type):
            file_type = "truncated, or not an .npz file"
        if file_type:
            raise CloningError(f"{path} is {file_type}")
        return read_pickled_arrays(path)
    try:
        with np.load(path, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_PICKLE_BYTES:
                raise CloningError(f"{path} is over the limit of {MAX_PICKLE_BYTES >> 30} GB for arrays")
            return {key: np.asarray(array) for key, array in archive.items()}
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error):
            raise CloningError(
                f"{path} has an array of Python objects, which could run code if loaded; "
                "save the images as one N x height x width x 3 array"
            ) from None
        raise CloningError(f"{path} is truncated or corrupt ({error})") from None


def _select_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> tuple[ArraySplit, list[str]]:
    """Return the image and label arrays as a split, and the keys of the unused arrays. Raise if either is ambiguous."""
    image_keys = [key for key, array in arrays.items() if array.ndim in (3, 4) and array.size]
    image_count = len(arrays[image_keys[0]]) if image_keys else -1
    label_keys = [
        key
        for key, array in arrays.items()
        if array.ndim in (1, 2) and len(array) == image_count and key not in _UDACITY_KEYS
    ]
    label_keys = [key for key in label_keys if _LABEL_WORDS.intersection(split_words(key))] or label_keys
    if len(image_keys) != 1 or len(label_keys) != 1:
        shapes = ", ".join(f"{key[:30]} {array.shape}" for key, array in list(arrays.items())[:8]) or "no array"
        raise CloningError(
            f"{path} must contain one array of N images and one of N labels, such as `features` and `labels`, "
            f"or `x_train`, `y_train`, `x_test` and `y_test`; found {shapes}"
        )
    image_key = image_keys[0]
    label_key = label_keys[0]
    pixels = _convert_pixels(arrays[image_key], f"{path}: {image_key!r}")
    labels = _convert_labels(arrays[label_key], f"{path}: {label_key!r}")
    sizes = arrays.get("sizes", np.empty(0))
    widths = sizes[:, 0].astype(float) if sizes.shape == (len(labels), 2) else None
    unused_keys = [key for key in arrays if key not in (image_key, label_key, *_UDACITY_KEYS)]
    return ArraySplit(path, pixels, labels, widths), unused_keys


def _convert_pixels(array: np.ndarray, location: str) -> np.ndarray:
    """Return `array` as N x height x width x 3 uint8. `location` names the array in errors."""
    pixels = array[..., None] if array.ndim == 3 else array
    if pixels.shape[1] in (1, 3):
        pixels = np.moveaxis(pixels, 1, 3)
    if pixels.shape[3] not in (1, 3) or min(pixels.shape[1:3]) < _MIN_IMAGE_SIDE or pixels.dtype.kind not in "uif":
        raise CloningError(f"{location} is {array.shape} {array.dtype}; expected N x height x width x 3 uint8")
    if pixels.dtype != np.uint8:
        min_value = float(pixels.min())
        max_value = float(pixels.max())
        if pixels.dtype.kind == "f" and min_value >= 0 and max_value <= 1:
            pixels = np.rint(pixels * 255)
        elif not (min_value >= 0 and max_value <= 255 and np.array_equal(pixels, np.rint(pixels))):
            raise CloningError(
                f"{location} has values from {min_value:.3g} to {max_value:.3g}, whose scale is unknown; "
                "expected uint8, or floats from 0 to 1"
            )
        pixels = pixels.astype(np.uint8)
    return np.broadcast_to(pixels, (*pixels.shape[:3], 3))


def _convert_labels(array: np.ndarray, location: str) -> list[str]:
    """Return each image's class as a string, from class numbers, one-hot rows or class names."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 1 and array.dtype.kind in "US":
        return _decode_strings(array)
    if array.dtype.kind in "buif":
        if array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
            array = array.argmax(axis=1)
        if array.ndim == 1 and ((array >= 0) & (array < 1e9) & (array == np.floor(array))).all():
            return list(map(str, array.astype(int).tolist()))
    raise CloningError(f"{location} must contain non-negative integers, one-hot rows or class names")


def _decode_strings(array: np.ndarray) -> list[str]:
    return [text.decode(errors="backslashreplace") if isinstance(text, bytes) else text for text in array.tolist()]


def _store_splits(splits: Mapping[str, ArraySplit], names: tuple[str, ...]) -> dict[str, SignSplit]:
    """Cache one file's images. Test images come first, so that reports show their index within the test split."""
    splits = {name: splits[name] for name in reversed(SPLIT_NAMES) if name in splits}
    arrays = [split.pixels for split in splits.values()]
    path = next(iter(splits.values())).path
    if len({array.shape[1:] for array in arrays}) > 1:
        raise CloningError(f"{path} has splits with different image sizes; save them as train.npz and test.npz")
    pixels = store_frames(np.concatenate(arrays) if len(arrays) > 1 else arrays[0], path)
    label_by_name = {name: label for label, name in enumerate(names)}
    sign_splits = {}
    first_row = 0
    for name, split in splits.items():
        labels = np.array([label_by_name[label] for label in split.labels])
        tracks = np.arange(len(labels)) if split.widths is None else _infer_tracks(labels, split.widths)
        sign_splits[name] = SignSplit(first_row + np.arange(len(labels)), labels, tracks, pixels)
        first_row += len(labels)
    return sign_splits
