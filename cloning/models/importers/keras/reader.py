"""Reads the architecture, weights and metadata from each container format that Keras has used."""

import io
import json
import mmap
import re
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cloning.errors import CloningError
from cloning.files.signatures import HEADER_BYTES, describe_file_type
from cloning.models.errors import MALFORMED_DATA_ERRORS, summarize_error
from cloning.models.graph import MAX_WEIGHT_BYTES
from cloning.models.importers.keras import hdf5
from cloning.models.metadata import METADATA_KEY, ModelMetadata, parse_metadata

MAX_FILE_BYTES = 2 * MAX_WEIGHT_BYTES  # a file may include the optimizer state
MAX_CONFIG_BYTES = 2**23
MODEL_SUFFIXES = (".h5", ".hdf5", ".hd5", ".hdf", ".keras")
_CORRUPT_FILE_ERRORS = (*MALFORMED_DATA_ERRORS, OSError, EOFError, zipfile.BadZipFile, zlib.error)
_ZIP_SIGNATURE = b"PK"
_HDF5_SIGNATURE = b"\x89HDF"
_LEGACY_PYTORCH_SIGNATURE = b"\x80\x02\x8a\x0al\xfc"  # a pickled magic number, before PyTorch 1.6

type NamedArrays = list[tuple[str, np.ndarray]]
type LayerEntry = dict[str, Any]  # a serialized layer or model: class_name, config and, if Functional, inbound_nodes


@dataclass
class KerasFile:
    """The contents of a model file, before the architecture is interpreted."""

    path: Path
    companion_path: Path | None = None  # the architecture JSON of a weights file, or the reverse
    architecture: LayerEntry = field(default_factory=dict)
    weights: dict[str, NamedArrays] = field(default_factory=dict)  # by layer name, or by group path
    has_group_paths: bool = False  # Keras 3 stores weights by class and position, as in layers/conv2d_1
    keras_version: tuple[int, ...] = ()
    is_theano: bool = False
    metadata: ModelMetadata = field(default_factory=ModelMetadata)
    is_in_memory: bool = False  # serialized from a Keras model in this process; `path` is then only a label


def read_model_header(path: Path) -> bytes:
    """Return the first bytes of the file. Raise CloningError if it cannot be a model file of any format."""
    if path.is_dir():
        raise CloningError(f"{path} is a directory; name a model file (save a SavedModel as .h5 or .keras first)")
    if not path.is_file():
        raise CloningError(f"{path}: no such model file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CloningError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GB for a model file")
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    file_type = describe_file_type(header)
    if file_type:
        raise CloningError(f"cannot read {path} as a model: it is {file_type}")
    if not header:
        raise CloningError(f"{path} is empty")
    return header


def read_keras_file(path: Path) -> KerasFile:
    """Read a model file, detecting its format from its contents: TensorFlow 2 also wrote HDF5 as .keras."""
    header = read_model_header(path)
    if _is_pytorch_file(path, header):
        raise CloningError(
            f"{path} is a PyTorch file, which cannot be opened without running its author's code; have them save it "
            "with torch.onnx.export, and name the .onnx file"
        )
    keras_file = KerasFile(path)
    try:
        if header.startswith(_ZIP_SIGNATURE):
            _read_archive(keras_file)
        elif header.startswith(_HDF5_SIGNATURE):
            _read_hdf5_with_companion(keras_file)
        elif path.suffix.lower() == ".json":
            _read_json_with_companion(keras_file)
        else:
            raise CloningError(f"{path} is not a model; expected Keras .h5, .keras or .json, or .onnx or .tflite")
    except _CORRUPT_FILE_ERRORS as error:
        is_truncated = "truncated" in str(error)
        cause = "it is truncated or damaged; copy or download it again" if is_truncated else summarize_error(error)
        raise CloningError(f"cannot read {path} as a model: {cause}") from error
    return keras_file


def read_keras_bytes(contents: bytes, model_name: str) -> KerasFile:
    """Read the HDF5 `contents` that a Keras model in this process was just serialized to."""
    keras_file = KerasFile(Path(model_name), is_in_memory=True)
    try:
        _read_hdf5(keras_file, io.BytesIO(contents))
    except _CORRUPT_FILE_ERRORS as error:
        raise CloningError(f"cannot use {model_name}: {summarize_error(error)}") from error
    return keras_file


def _is_pytorch_file(path: Path, header: bytes) -> bool:
    """Return whether the file is a zip archive that holds data.pkl, or a pickle in PyTorch's older format."""
    if not header.startswith(_ZIP_SIGNATURE):
        return header.startswith(_LEGACY_PYTORCH_SIGNATURE)
    with suppress(*_CORRUPT_FILE_ERRORS), zipfile.ZipFile(path) as archive:
        return any(name.endswith("/data.pkl") and name.count("/") == 1 for name in archive.namelist())
    return False


def _read_hdf5_with_companion(keras_file: KerasFile) -> None:
    """Read an HDF5 file and, if it holds only weights, the architecture JSON in the same directory."""
    path = keras_file.path
    _read_hdf5(keras_file, path)
    if keras_file.architecture:
        return
    json_path = _find_companion(path, (".json",))
    if json_path is None:
        expected_name = path.with_suffix(".json").name
        raise CloningError(f"{path} holds weights only; put its architecture beside it as {expected_name}")
    read_model_header(json_path)
    _read_json(keras_file, json_path)
    keras_file.companion_path = json_path


def _read_json_with_companion(keras_file: KerasFile) -> None:
    """Read an architecture JSON, and the weights file in the same directory."""
    path = keras_file.path
    _read_json(keras_file, path)
    weights_path = _find_companion(path, MODEL_SUFFIXES)
    if weights_path is None:
        raise CloningError(f"{path} holds no weights; put its weights beside it as {path.with_suffix('.h5').name}")
    if not read_model_header(weights_path).startswith(_HDF5_SIGNATURE):
        raise ValueError(f"its weights file {weights_path.name} is not HDF5")
    _read_hdf5(keras_file, weights_path)
    keras_file.companion_path = weights_path


def _find_companion(path: Path, suffixes: tuple[str, ...]) -> Path | None:
    """Return the one sibling with a suffix in `suffixes` that belongs to `path`, or None if that is ambiguous.

    The stem decides. Failing that, a single candidate is accepted if `path` is the only file with its suffix.
    """
    siblings = [file for file in path.parent.iterdir() if not file.name.startswith(".")]
    candidates = [file for file in siblings if file.suffix.lower() in suffixes]
    matches = [file for file in candidates if file.stem == path.stem]
    if not matches:
        matches = [file for file in candidates if _normalize_stem(file) == _normalize_stem(path)]
    if not matches and sum(file.suffix == path.suffix for file in siblings) == 1:
        matches = candidates
    return matches[0] if len(matches) == 1 else None


def _normalize_stem(path: Path) -> str:
    return re.sub(r"[._ -]?(weights?|architecture)[._ -]?", "", path.stem.lower()) or "model"


def _read_json(keras_file: KerasFile, path: Path) -> None:
    with path.open("rb") as file:
        _parse_architecture(keras_file, file.read(MAX_CONFIG_BYTES + 1))


def _parse_architecture(keras_file: KerasFile, text: str | bytes) -> None:
    """Parse the JSON `text` into `keras_file.architecture`."""
    if len(text) > MAX_CONFIG_BYTES:
        raise ValueError(f"its architecture is over the limit of {MAX_CONFIG_BYTES >> 20} MB")
    architecture = json.loads(text, object_hook=_decode_wrapped_value)
    if isinstance(architecture, str):  # Udacity's first drive.py required json.dump(model.to_json(), file)
        architecture = json.loads(architecture, object_hook=_decode_wrapped_value)
    if not isinstance(architecture, dict) or not {"class_name", "config"} <= architecture.keys():
        raise ValueError("its JSON is not a Keras architecture")
    keras_file.architecture = architecture
    _record_version_and_backend(keras_file, architecture)


def _decode_wrapped_value(value: dict[str, Any]) -> object:
    """Decode the objects in which Keras wraps tuples, arrays, slices and the ellipsis."""
    match value.get("class_name") or value.get("type"):
        case "__tuple__" | "TensorShape":
            return value.get("items", value.get("config"))
        case "__numpy__" | "__tensor__":
            return value["config"]["value"]
        case "ndarray":
            return value["value"]
        case "__ellipsis__":
            return ...
        case "__slice__":
            return slice(*(value["config"][key] for key in ("start", "stop", "step")))
    return value


def _record_version_and_backend(keras_file: KerasFile, attributes: Mapping[str, object]) -> None:
    if "keras_version" in attributes:
        numbers = re.findall(r"\d{1,4}", hdf5.decode_text(attributes["keras_version"]))
        keras_file.keras_version = tuple(map(int, numbers))
    keras_file.is_theano |= hdf5.decode_text(attributes.get("backend")) == "theano"


def _read_archive(keras_file: KerasFile) -> None:
    """Read a .keras zip archive."""
    if not zipfile.is_zipfile(keras_file.path):
        raise ValueError("the archive is truncated")
    with zipfile.ZipFile(keras_file.path) as archive:
        member_names = set(archive.namelist())
        if "model.weights.npz" in member_names:
            raise ValueError("its weights are a NumPy .npz archive; save it again with the default weights_format, h5")
        if not {"config.json", "model.weights.h5"} <= member_names:
            raise ValueError("it is a zip archive, but not a .keras file; extract it and name the model inside")
        _parse_architecture(keras_file, _read_member(archive, "config.json", MAX_CONFIG_BYTES))
        _record_version_and_backend(keras_file, json.loads(_read_member(archive, "metadata.json", MAX_CONFIG_BYTES)))
        max_bytes = min(hdf5.compute_budget_bytes(keras_file.path), MAX_FILE_BYTES)
        _read_hdf5(keras_file, io.BytesIO(_read_member(archive, "model.weights.h5", max_bytes)))


def _read_member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> bytes:
    member = archive.getinfo(name)
    if member.file_size > max_bytes or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"its {name} decompresses to over the limit of {max_bytes >> 20} MB")
    with archive.open(member) as file:
        return file.read(member.file_size)


def _read_hdf5(keras_file: KerasFile, source: Path | io.BytesIO) -> None:
    """Read the weights and metadata from `source`, and the architecture unless `keras_file` already has one."""
    if isinstance(source, Path):
        with source.open("rb") as raw_file, mmap.mmap(raw_file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            hdf5.check_global_heaps(contents)
    else:
        hdf5.check_global_heaps(source.getvalue())
    container_path = source if isinstance(source, Path) else keras_file.path
    budget_bytes = MAX_WEIGHT_BYTES if keras_file.is_in_memory else hdf5.compute_budget_bytes(container_path)
    # Locking fails on some network and read-only drives, and is unnecessary since files are replaced atomically.
    with h5py.File(source, "r", locking=False) as file:
        reader = hdf5.WeightReader(file, budget_bytes)
        _record_version_and_backend(keras_file, file.attrs)
        if "model_config" in file.attrs and not keras_file.architecture:
            _parse_architecture(keras_file, hdf5.decode_text(file.attrs["model_config"]))
        stored_metadata = json.loads(hdf5.decode_text(file.attrs.get(METADATA_KEY, "{}")))
        keras_file.metadata = parse_metadata(stored_metadata, keras_file.path)
        keras_file.weights = _read_weights_by_layer(file, reader)
        if not keras_file.weights:
            keras_file.weights = _read_weights_by_group(file, reader)
            keras_file.has_group_paths = True
    if not keras_file.weights:
        raise ValueError("it is an HDF5 file, but holds no Keras weights")
    if keras_file.keras_version < (2,) and not keras_file.has_group_paths:
        # Keras 1 does not record its backend, but TensorFlow's variables have names such as dense_1_W:0.
        keras_file.is_theano |= not any(":" in name for arrays in keras_file.weights.values() for name, _ in arrays)


def _read_weights_by_layer(file: h5py.File, reader: hdf5.WeightReader) -> dict[str, NamedArrays]:
    """Read the .h5 layout, in which attributes list the names of the layers and of their weights."""
    root = file.get("model_weights", file)
    weights = {}
    for layer_name in hdf5.read_names(root, "layer_names"):
        group = root[layer_name]
        weights[layer_name] = [
            (name, reader.read_array(group[name])) for name in hdf5.read_names(group, "weight_names")
        ]
    return weights


def _read_weights_by_group(file: h5py.File, reader: hdf5.WeightReader) -> dict[str, NamedArrays]:
    """Read the .weights.h5 layout, in which each layer has a `vars` group of numbered datasets."""
    weights: dict[str, NamedArrays] = {}

    def read_group(name: str, group: h5py.Group) -> None:
        group_path = name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
        match = re.fullmatch(r"(layers/.+?)(?:/cell)?/vars", group_path)
        if match:
            arrays = [("", reader.read_array(group[str(index)])) for index in range(len(group))]
            weights.setdefault(match[1], []).extend(arrays)

    file.visititems(read_group)
    return weights
