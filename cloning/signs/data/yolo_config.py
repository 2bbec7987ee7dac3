"""Reads a YOLO data set's config, such as data.yaml: its class names, and the images of each split."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cloning.errors import CloningError
from cloning.files.text import read_text, read_text_prefix
from cloning.signs.data.file_tree import FileTree, is_image_name, parse_split_name
from cloning.signs.data.tables import find_name_list, find_name_table, read_lines
from cloning.skipped import SkippedInput

logger = logging.getLogger(__name__)

CONFIG_SUFFIXES = (".yaml", ".yml")
_MAX_CONFIG_BYTES = 2**20
_MAX_LEVELS_ABOVE = 2  # from `train/images` to data.yaml
_CONFIG_KEY = re.compile(r"""^\W{0,4}(names|nc|train)["']?\s*:""", re.MULTILINE)
_SPLIT_KEYS = {"train": "train", "val": "validation", "validation": "validation", "valid": "validation", "test": "test"}
_YAML_NULLS = ("", "~", "null", "Null", "NULL", "None")


@dataclass
class YoloConfig:
    """A config with its paths resolved to image files."""

    path: Path
    root: Path  # the data set's directory
    names: dict[int, str] = field(default_factory=dict)
    has_keypoints: bool = False
    images: dict[str, list[str]] = field(default_factory=dict)  # by split
    list_files: list[str] = field(default_factory=list)  # text files that list images
    skipped: list[SkippedInput] = field(default_factory=list)

    @property
    def has_images(self) -> bool:
        return any(self.images.values())


def read_config(tree: FileTree, path: Path) -> YoloConfig:
    """Resolve `path`, `train`, `val` and `test` as Ultralytics does, and also for a data set that has been moved."""
    content = _load_yaml(path)
    declared_root = content.get("path")
    root = _resolve_root(path.parent, declared_root if isinstance(declared_root, str) else "")
    config = YoloConfig(path, root, _parse_class_names(content.get("names")), "kpt_shape" in content)
    for key, split in _SPLIT_KEYS.items():
        value = content.get(key, [])
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                if config.names:
                    raise CloningError(f"{path}: {key!r} must be a path or a list of paths")
                continue  # the file is a training script's settings, not a data set's config
            if entry in _YAML_NULLS:
                continue
            location = _resolve_entry([root, path.parent], entry)
            if location is None:
                config.skipped.append(SkippedInput(str(path), f"the {key} path {entry[:80]!r} does not exist", "split"))
            else:
                config.images.setdefault(split, []).extend(_list_images(tree, location, config))
    return config


def find_config(tree: FileTree, root: Path) -> YoloConfig | None:
    """Return the config in `root`, or else the nearest one below or above it that lists images in `root`."""
    ancestors = list(Path(os.path.abspath(root)).parents[:_MAX_LEVELS_ABOVE])
    incomplete_config = None  # none of its splits exists
    for directories in tree.list_levels(root):
        configs = [read_config(tree, path) for path in _list_config_files(tree, directories)]
        if any(config.has_images for config in configs):
            return _select_config(configs)
        incomplete_config = incomplete_config or next((config for config in configs if config.skipped), None)
    for directory in ancestors:
        configs = _read_ancestor_configs(tree, directory, root)
        if any(config.has_images for config in configs):
            return _select_config(configs)
    return _read_split_lists(tree, root) or incomplete_config


def find_class_names(tree: FileTree, root: Path) -> dict[int, str]:
    """Return the names in a config, a list of names or a table, in or below `root` or above a split's directory."""
    descendants = tree.list_nearby(root)
    outer_directories: list[Path] = []
    directory = root.resolve()
    while len(outer_directories) < _MAX_LEVELS_ABOVE and _is_split_or_image_directory(directory):
        directory = directory.parent
        outer_directories += [*tree.find_subdirectories(directory, "labels"), directory]
    for directory in (*descendants, *outer_directories):
        for path in _list_config_files(tree, [directory]):
            names = _parse_class_names(_load_yaml(path).get("names"))
            if names:
                return names
        name_list = find_name_list(tree, [directory])
        if name_list:
            return name_list.names
    table = find_name_table(tree, descendants)
    if table is None:
        return {}
    tree.skipped += table.skipped
    return table.names


def _is_split_or_image_directory(directory: Path) -> bool:
    return parse_split_name(directory.name) is not None or directory.name.lower() == "images"


def _read_ancestor_configs(tree: FileTree, ancestor: Path, root: Path) -> list[YoloConfig]:
    """Return the valid configs in `ancestor`, restricted to the images under `root`."""
    configs = []
    for path in _list_config_files(tree, [ancestor]):
        with suppress(CloningError):  # a file outside `root` may be unrelated
            configs.append(read_config(tree, path))
    for config in configs:
        _restrict_to_directory(config, root)
    return configs


def _select_config(configs: Sequence[YoloConfig]) -> YoloConfig:
    """Return the first config that has images. Raise if another has different images or class names."""
    first, *others = (config for config in configs if config.has_images)
    for other in others:
        if (other.images, other.names) != (first.images, first.names):
            raise CloningError(f"{first.path} and {other.path} describe different data sets; specify one")
    return first


def _list_config_files(tree: FileTree, directories: Sequence[Path]) -> Iterator[Path]:
    """Yield the YAML files that have a data set's keys, or that are called data.yaml."""
    for directory in directories:
        for name in tree.list_directory(directory).files:
            if name.lower().endswith(CONFIG_SUFFIXES):
                path = directory / name
                if path.stem.lower() == "data" or _CONFIG_KEY.search(read_text_prefix(path)):
                    yield path


def _load_yaml(path: Path) -> dict[str, object]:
    import yaml

    try:
        # BaseLoader creates only strings, so a class named "no" or "30" is not converted to a bool or an int.
        content = yaml.load(read_text(path, _MAX_CONFIG_BYTES, "a data set's config", strict=True), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, UnicodeDecodeError):
        raise CloningError(f"{path} should name the classes and splits, but is not valid YAML in UTF-8") from None
    return content if isinstance(content, dict) else {}


def _parse_class_names(names: object) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict):
        return {}
    return {int(key): name.strip() for key, name in names.items() if key.isdecimal() and isinstance(name, str)}


def _resolve_root(config_directory: Path, declared_root: str) -> Path:
    """Resolve the `path` key. Ultralytics searches the working directory and `datasets`, often beside the config."""
    declared_root = declared_root.replace("\\", "/")
    if declared_root in _YAML_NULLS:
        return config_directory
    bases = (config_directory, config_directory / "datasets", config_directory / ".." / "datasets", Path())
    candidates = [*(base / declared_root for base in bases), *_list_relocated_paths(config_directory, declared_root)]
    return Path(os.path.normpath(next(filter(os.path.isdir, candidates), config_directory)))


def _resolve_entry(bases: Sequence[Path], entry: str) -> Path | None:
    """Return the existing path that `entry` refers to, or None.

    Roboflow writes `../train/images` for `train/images`, and absolute paths are often from another machine.
    """
    entry = entry.replace("\\", "/")
    candidates = [bases[0] / entry, *(path for base in bases for path in _list_relocated_paths(base, entry))]
    location = next(filter(os.path.exists, candidates), None)
    return location and Path(os.path.normpath(location))


def _list_relocated_paths(base: Path, declared_path: str) -> list[Path]:
    """Return each suffix of `declared_path` under `base`. It must include the split: `val/images` is not `images`."""
    parts = [part for part in declared_path.split("/") if part not in ("", ".", "..")][-8:]
    split_indexes = [index for index, part in enumerate(parts) if parse_split_name(part)]
    last_start = split_indexes[-1] if split_indexes else len(parts) - 1
    return [base.joinpath(*parts[start:]) for start in range(last_start + 1)]


def _list_images(tree: FileTree, location: Path, config: YoloConfig) -> list[str]:
    """Return the images at `location`: a directory, an image, or a text file with an image path on each line."""
    if location.is_dir():
        return list(tree.walk_images(location))
    if is_image_name(location.name):
        return [str(location)]
    config.list_files.append(str(location))
    images = []
    for line_number, line in enumerate(read_lines(location), 1):
        if not line.strip():
            continue
        image = _resolve_entry([location.parent, config.root], line.strip())
        if image and is_image_name(image.name):
            images.append(str(image))
        else:
            config.skipped.append(SkippedInput(str(location), "its image is missing", "row", line_number))
    return sorted(images)


def _restrict_to_directory(config: YoloConfig, root: Path) -> None:
    """Drop the images outside `root`. A single remaining split is the whole data set, so it becomes `train`."""
    prefix = os.path.join(os.path.realpath(root), "")
    retained = {
        split: [image for image in images if os.path.realpath(image).startswith(prefix)]
        for split, images in config.images.items()
    }
    retained = {split: images for split, images in retained.items() if images}
    config.images = {"train": next(iter(retained.values()))} if len(retained) == 1 else retained
    config.skipped = []


def _read_split_lists(tree: FileTree, root: Path) -> YoloConfig | None:
    """Read lists such as Darknet's train.txt and autosplit_val.txt, which no config refers to."""
    for directory in tree.list_nearby(root):
        config = YoloConfig(directory, root)
        for name in tree.list_directory(directory).files:
            split = parse_split_name(name.removesuffix(".txt")) if name.endswith(".txt") else None
            if split and is_image_name(read_text_prefix(directory / name).strip().partition("\n")[0].strip()):
                config.images.setdefault(split, []).extend(_list_images(tree, directory / name, config))
        if config.has_images and config.images.keys() != {"train"}:
            logger.info("The splits are those that %s list.", " and ".join(config.list_files))
            return config
    return None
