"""Finds a Donkeycar pilot's image transformations in `database.json` or the car's config files, which are not run."""

import ast
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cloning.errors import CloningError
from cloning.files.text import read_text
from cloning.models.errors import MALFORMED_DATA_ERRORS, ModelLoadError, OptionAdvice, summarize_error
from cloning.models.importers.donkeycar import SCALE_STEP
from cloning.models.importers.drive_scripts.sources import is_file_inside, parse_script
from cloning.models.shapes import PartialShape

type _CarConfig = dict[str, Any]  # literal values, by the keys in `_CONFIG_KEYS`
type _DatabaseEntry = dict[str, Any]

MAX_DATABASE_BYTES = 2**26
_TRANSFORMATION_KEYS = ("TRANSFORMATIONS", "POST_TRANSFORMATIONS")
_CROP_KEYS = ("ROI_CROP_TOP", "ROI_CROP_BOTTOM", "ROI_CROP_LEFT", "ROI_CROP_RIGHT")
_CONFIG_KEYS = (*_TRANSFORMATION_KEYS, "AUGMENTATIONS", *_CROP_KEYS, "BLUR_KERNEL")
# Until this date (4.4.dev7), CROP cropped the image and resized it back. Since then it zeroes the margins. The same
# commit added POST_TRANSFORMATIONS, and a later one began to store the config as a dictionary.
_MASK_INTRODUCED = datetime(2023, 3, 21, tzinfo=UTC)
_COLOR_STEPS = {"RGB2BGR": "bgr", "BGR2RGB": "bgr", "RGB2HSV": "hsv", "RGB2GRAY": "grey"}


@dataclass(frozen=True)
class RecordedTransformations:
    """The transformations that `file` records for a pilot."""

    file: Path
    specs: tuple[str, ...]  # the one equivalent SPEC, or the candidates if there is a `problem`
    problem: str = ""

    def get_spec(self, model_path: Path) -> str:
        """Return the equivalent SPEC, or raise ModelLoadError with the candidates as advice."""
        if not self.problem:
            return self.specs[0]
        candidates: list[str | OptionAdvice] = []
        for spec in self.specs:
            candidates += [" or ", OptionAdvice(spec=spec)]
        raise ModelLoadError(
            f"cannot tell how {model_path} expects its frames: {self.file} {self.problem}. State the steps with ",
            *candidates[1:],
        )


def read_transformations(model_path: Path, image_shape: PartialShape, root: Path) -> RecordedTransformations | None:
    """Return None if no file under `root` records a transformation for the pilot at `model_path`.

    The database records how the pilot was trained. Without an entry there, the config says how the car would drive it.
    """
    directory = model_path.absolute().parent
    file = directory / "database.json"  # the file that is being read, for the error message
    try:
        for file in (directory / "database.json", directory / "models" / "database.json"):
            entry = _read_entry(file, model_path.stem) if is_file_inside(file, root) else None
            if entry:
                config = _parse_entry_config(entry["Config"])
                return _build_specs(file, config, _infer_uses_mask(entry, config), image_shape)
        for car_directory in (directory, directory.parent):
            if is_file_inside(car_directory / "myconfig.py", root):
                config = {}
                for file in (car_directory / "config.py", car_directory / "myconfig.py"):
                    config |= _read_config(file) if is_file_inside(file, root) else {}
                uses_mask = True if "POST_TRANSFORMATIONS" in config else None
                return _build_specs(file, config, uses_mask, image_shape)
    except (*MALFORMED_DATA_ERRORS, SyntaxError, CloningError) as error:
        cause = summarize_error(error)
        problem = f"may record transformations, but cannot be read ({cause}); {SCALE_STEP} stands for none"
        return RecordedTransformations(file, (SCALE_STEP,), problem)
    return None


def _read_entry(file: Path, pilot_name: str) -> _DatabaseEntry | None:
    """Return the last entry for `pilot_name`, since training again under one name overwrites the pilot."""
    entries = json.loads(read_text(file, MAX_DATABASE_BYTES, "a pilot database"))
    return next((entry for entry in reversed(entries) if re.split(r"[/\\]", entry["Name"])[-1] == pilot_name), None)


def _parse_entry_config(config: _CarConfig | str) -> _CarConfig:
    if isinstance(config, dict):
        return config
    # This is `str()` of a list of pairs, whose other values need not be literals.
    pairs = re.findall(rf"\('({'|'.join(_CONFIG_KEYS)})', (\[[^\]]*\]|\([^)]*\)|[^)]*)\)", config)
    return {key: ast.literal_eval(value) for key, value in pairs}


def _read_config(file: Path) -> _CarConfig:
    """Return the `_CONFIG_KEYS`. Raise ValueError if one is used other than in a top-level literal assignment."""
    config = {}
    for statement in parse_script(file).body:
        keys = [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id in _CONFIG_KEYS]
        if keys:
            try:
                key, value = _parse_literal_assignment(statement)
            except MALFORMED_DATA_ERRORS:
                raise ValueError(f"line {statement.lineno} does not set {keys[0]} to a literal") from None
            config[key] = value
    return config


def _parse_literal_assignment(statement: ast.stmt) -> tuple[str, object]:
    """Return the name and value of `NAME = literal`. Raise ValueError for any other statement."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name, ast.literal_eval(value)
    raise ValueError("expected an assignment to one name")


def _infer_uses_mask(entry: _DatabaseEntry, config: _CarConfig) -> bool | None:
    """Return whether CROP was a mask in the Donkeycar that wrote `entry`, or None if nothing shows that."""
    if isinstance(entry["Config"], dict) or "POST_TRANSFORMATIONS" in config:
        return True
    if "Time" in entry:
        is_older = entry["Time"] < _MASK_INTRODUCED.timestamp()
    else:
        name_date = re.fullmatch(r"pilot_(\d\d-\d\d-\d\d)_\d+", entry["Name"])
        is_older = bool(name_date and name_date[1] < f"{_MASK_INTRODUCED:%y-%m-%d}")
    return False if is_older else None  # a later pilot may come from either version


def _build_specs(
    file: Path, config: _CarConfig, uses_mask: bool | None, image_shape: PartialShape
) -> RecordedTransformations | None:
    """Convert the transformations in `config` to SPECs. If `uses_mask` is None, give one for each meaning of CROP."""
    is_grayscale = image_shape[2] == 1
    names = [name for key in _TRANSFORMATION_KEYS for name in config.get(key) or ()]
    if is_grayscale:
        names = [name for name in names if name != "RGB2GRAY"]  # `final_steps` has this conversion
    is_training_only = not names
    if is_training_only:
        names = [name for name in config.get("AUGMENTATIONS") or () if name in ("CROP", "TRAPEZE")]
    if not names:
        return None

    final_steps = ["colour=grey", SCALE_STEP] if is_grayscale else [SCALE_STEP]
    specs = []
    for is_mask in (False, True) if uses_mask is None else (uses_mask,):
        steps = [_convert_transformation(name, config, is_mask, image_shape) for name in names]
        specs.append(",".join(filter(None, (*steps, *final_steps))))
    if is_training_only:
        specs.append(",".join(final_steps))
    unique_specs = tuple(dict.fromkeys(specs))

    problem = _describe_ambiguity(names, is_training_only, len(unique_specs))
    unsupported_names = [name for name in names if not _convert_transformation(name, config, True, image_shape)]
    if unsupported_names:
        problem += f" (no step reproduces {', '.join(unsupported_names)})"
    return RecordedTransformations(file, unique_specs, problem)


def _describe_ambiguity(names: list[str], is_training_only: bool, spec_count: int) -> str:
    """Return why the transformations in `names` cannot be applied automatically, or "" if they can."""
    if is_training_only:
        return f"lists {', '.join(names)} under AUGMENTATIONS, which apply in training but not in driving"
    if set(names) != {"CROP"}:
        return f"lists the transformations {', '.join(names)}, and only CROP is applied automatically"
    if spec_count > 1:
        return "lists CROP, which cuts and resizes up to Donkeycar 4.4 and masks since 4.5, and not the version"
    return ""


def _convert_transformation(name: str, config: _CarConfig, is_mask: bool, image_shape: PartialShape) -> str:
    """Return the SPEC steps for one transformation, or "" if there are none."""
    height, width = (size or 0 for size in image_shape[:2])
    if name == "CROP":
        top, bottom, left, right = (int(config[key] or 0) for key in _CROP_KEYS)
        if is_mask:  # ImgCropMask fills a polygon, which includes its bottom row and right column
            return f"mask={top}:{min(height - bottom + 1, height)},{left}:{min(width - right + 1, width)}"
        # imgaug's Crop(keep_size=True) enlarges with INTER_AREA.
        return f"crop={top}:{height - bottom},{left}:{width - right},resize={width}x{height}:area"
    if name in _COLOR_STEPS:
        return f"colour={_COLOR_STEPS[name]}"
    if name in ("RESIZE", "SCALE"):
        return f"resize={width}x{height}"
    return f"blur={config.get('BLUR_KERNEL', 5)}" if name == "BLUR" else ""
