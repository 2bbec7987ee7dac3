"""Writes this package's model files: Keras HDF5, with the metadata in one extra attribute."""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, override

import h5py

from cloning.errors import CloningError
from cloning.files.atomic import check_writable, replace_atomically
from cloning.files.paths import SHIPPED_MODEL_NAMES, get_shipped_model_path
from cloning.models.metadata import FORMAT_VERSION, METADATA_KEY, ModelMetadata
from cloning.process.logs import suppress_logger

if TYPE_CHECKING:
    import keras


class _InMemoryFile(h5py.File):
    """An HDF5 file in a buffer. HDF5 can crash the process if the disk fills while it writes."""

    @override
    def __str__(self) -> str:
        return "model.h5"  # Keras selects the format by this suffix


def check_model_path(path: Path) -> None:
    """Raise CloningError if a model cannot be saved at `path`. Call it before a long job."""
    if path.suffix != ".h5":
        raise CloningError(f"{path}: models are saved as HDF5, so the name must end in .h5")
    if path.resolve() in map(get_shipped_model_path, SHIPPED_MODEL_NAMES):
        raise CloningError(f"{path} is a shipped model, which is never overwritten; choose another `out`")
    check_writable(path)


def save_model(model: "keras.Model", path: Path, metadata: ModelMetadata) -> None:
    """Save `model` without its optimizer. An existing file at `path` is renamed with a timestamp."""
    check_model_path(path)
    contents = serialize_hdf5(model, replace(metadata, format_version=FORMAT_VERSION))
    with replace_atomically(path, keep_previous=True) as temporary_path:
        temporary_path.write_bytes(contents)


def serialize_hdf5(model: "keras.Model", metadata: ModelMetadata) -> bytes:
    """Return the contents of an HDF5 file that holds `model` and `metadata`."""
    from cloning.models.backend import keras

    buffer = io.BytesIO()
    with _InMemoryFile(buffer, "w") as file, suppress_logger("absl"):  # absl warns that HDF5 is a legacy format
        keras.models.save_model(model, file, include_optimizer=False)
        file.attrs[METADATA_KEY] = json.dumps(metadata.to_dict())
    return buffer.getvalue()
