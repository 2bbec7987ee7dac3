"""An invalid model file is rejected with a one-line error, and with little memory."""

import contextlib
import io
import json
import pickle
import tracemalloc
import zipfile
import zlib

import h5py
import numpy as np
import onnx
import pytest

from cloning.errors import CloningError
from cloning.models.importers.keras import reader
from cloning.models.loading import load_network
from cloning.models.onnx.converter import convert_to_onnx
from cloning.steering.pilot import open_model
from tests.model_files import (
    FRAME_SHAPE,
    make_layer,
    make_random_images,
    make_sequential,
    make_steering_layers,
    write_h5,
    write_steering_model,
)

KERNEL_PATH = "model_weights/dense/w0:0"
ARCHITECTURE_JSON = json.dumps(make_sequential(make_steering_layers()[0], FRAME_SHAPE))
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"


def assert_rejected(path, pattern):
    """Assert that `open_model` raises one line that matches `pattern` and names the file, within 50 MB."""
    tracemalloc.start()
    try:
        with pytest.raises(CloningError, match=pattern) as error_info:
            open_model(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6
    assert "\n" not in str(error_info.value)
    assert path.stem in str(error_info.value)


@pytest.fixture
def model_path(tmp_path):
    return write_steering_model(tmp_path / "mödel one.h5")


@contextlib.contextmanager
def open_without_kernel(path):
    """Open the HDF5 file for writing, with the dataset at `KERNEL_PATH` deleted."""
    with h5py.File(path, "r+") as file:
        del file[KERNEL_PATH]
        yield file


def create_zip(*member_names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in member_names:
            archive.writestr(name, "{}")
    return buffer.getvalue()


def make_nested_model(depth):
    return {"class_name": "Sequential", "config": [make_nested_model(depth - 1) if depth else make_layer("ReLU")]}


@pytest.mark.parametrize(
    ("name", "contents", "pattern"),
    [
        pytest.param("a.h5", b"", "empty", id="empty"),
        pytest.param("a.h5", pickle.dumps(print), "not a model", id="pickle"),
        pytest.param("a.h5", LFS_POINTER, "Git LFS", id="LFS pointer"),
        pytest.param("a.keras", b"PK\3\4 and no more", "truncated", id="truncated zip"),
        pytest.param("a.json", b'{"name": "a package"}', "not a Keras architecture", id="other JSON"),
        pytest.param("a.json", b"[" * 100_000, "cannot read", id="deeply nested JSON"),
        pytest.param("a.json", ARCHITECTURE_JSON.encode(), "holds no weights.*a.h5", id="JSON without weights"),
        pytest.param("a.onnx", b"\x08\x07\x3a\xff\x01", "truncated", id="truncated ONNX"),
        pytest.param("a.tflite", b"\x1c\0\0\0TFL3" + bytes(9), "truncated", id="truncated LiteRT"),
        pytest.param("a.onnx", LFS_POINTER, "Git LFS", id="LFS pointer as ONNX"),
        pytest.param("a.h5", b"<!DOCTYPE html><html>", "an HTML page", id="HTML"),
        pytest.param("a.npz", create_zip("weights.npy"), "it is a NumPy .npz archive", id="npz"),
        pytest.param(
            "a.keras", create_zip("config.json", "model.weights.npz"), "weights are a NumPy", id="npz weights"
        ),
    ],
)
def test_open_model_rejects_other_file_types(name, contents, pattern, tmp_path):
    (tmp_path / name).write_bytes(contents)
    assert_rejected(tmp_path / name, pattern)


@pytest.mark.parametrize(("opened_name", "companion_name"), [("a.h5", "a.json"), ("a.json", "a.h5")])
def test_open_model_identifies_lfs_pointer_in_companion_file(opened_name, companion_name, tmp_path):
    _, weights = make_steering_layers()
    write_h5(tmp_path / "a.h5", None, weights)
    (tmp_path / "a.json").write_text(ARCHITECTURE_JSON)
    (tmp_path / companion_name).write_bytes(LFS_POINTER)
    with pytest.raises(CloningError, match=f"{companion_name}.*Git LFS pointer"):
        open_model(tmp_path / opened_name)


def test_open_model_rejects_missing_file_and_directory(tmp_path):
    assert_rejected(tmp_path / "absent.h5", "no such")
    assert_rejected(tmp_path, "directory")


def test_open_model_rejects_hdf5_without_architecture_or_weights(tmp_path):
    _, weights = make_steering_layers()
    assert_rejected(write_h5(tmp_path / "weights.h5", None, weights), "weights only.*weights.json")
    h5py.File(tmp_path / "data.h5", "w").close()
    assert_rejected(tmp_path / "data.h5", "no Keras weights")


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
def test_open_model_rejects_truncated_hdf5(fraction, model_path):
    contents = model_path.read_bytes()
    model_path.write_bytes(contents[: int(len(contents) * fraction)])
    assert_rejected(model_path, "truncated")


def test_open_model_rejects_zero_padded_partial_download(model_path):
    contents = model_path.read_bytes()
    model_path.write_bytes(contents[: contents.index(b"GCOL") + 100].ljust(len(contents), b"\0"))
    assert_rejected(model_path, "truncated")


def test_open_model_rejects_oversized_file(model_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1000)
    assert_rejected(model_path, "over the limit")


@pytest.mark.parametrize(
    ("metadata_json", "pattern"),
    [
        ('{"format": 99, "task": "steering"}', "format 99.*upgrade"),
        ('{"format": 1, "task": "signs"}', "sign classifier.*steering"),
        ("[1]", "metadata"),
        ('{"task": "steering"}', "metadata"),
    ],
)
def test_open_model_rejects_incompatible_metadata(metadata_json, pattern, tmp_path):
    assert_rejected(write_steering_model(tmp_path / "model.h5", cloning=metadata_json), pattern)


def test_open_model_rejects_third_party_classifier(tmp_path):
    assert_rejected(write_steering_model(tmp_path / "model.h5", output_count=43), "classifier")


@pytest.mark.parametrize("metadata_json", ["{}", '{"format": 1, "task": "steering"}'])
def test_load_network_rejects_steering_model_for_signs(metadata_json, tmp_path):
    with pytest.raises(CloningError, match="steering model"):
        load_network(write_steering_model(tmp_path / "model.h5", cloning=metadata_json), "signs")


@pytest.mark.parametrize("mechanism", ["link", "storage", "virtual"])
def test_open_model_rejects_external_hdf5_data(mechanism, model_path, tmp_path):
    external_path = str(write_steering_model(tmp_path / "external.h5"))
    with open_without_kernel(model_path) as file:
        if mechanism == "link":
            file[KERNEL_PATH] = h5py.ExternalLink(external_path, KERNEL_PATH)
        elif mechanism == "storage":
            file.create_dataset(KERNEL_PATH, (2, 1), "f4", external=[(external_path, 0, 8)])
        else:
            layout = h5py.VirtualLayout((2, 1), "f4")
            layout[:] = h5py.VirtualSource(external_path, KERNEL_PATH, (2, 1))
            file.create_virtual_dataset(KERNEL_PATH, layout)
    assert_rejected(model_path, "links to other files")


@pytest.mark.usefixtures("disabled_sandbox")
def test_open_model_rejects_external_onnx_data(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx_model = onnx.load_from_string(convert_to_onnx(open_model(model_path).network.graph))
    onnx.save(onnx_model, "embedded.onnx")
    kernel = max(onnx_model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    onnx.external_data_helper.set_external_data(kernel, "weights.bin")
    onnx.save(onnx_model, "external.onnx")
    assert (tmp_path / "weights.bin").stat().st_size > 0
    assert open_model("embedded.onnx", "none").frame_shape == FRAME_SHAPE[:2]
    assert_rejected(tmp_path / "external.onnx", "cannot read")


def test_open_model_reads_gzip_compressed_weights(model_path):
    frames = make_random_images(FRAME_SHAPE)
    expected = open_model(model_path).predict(frames)
    with open_without_kernel(model_path) as file:
        file.create_dataset(KERNEL_PATH, data=np.full((2, 1), 0.5), compression="gzip", shuffle=True, fletcher32=True)
    np.testing.assert_array_equal(open_model(model_path).predict(frames), expected)


@pytest.mark.parametrize(
    "dataset_options",
    [{"shape": (10**6, 10**6), "chunks": True}, {"shape": (2, 1), "maxshape": (None, 1), "chunks": (2**28, 1)}],
)
def test_open_model_rejects_dataset_over_memory_budget(dataset_options, model_path):
    with open_without_kernel(model_path) as file:
        file.create_dataset(KERNEL_PATH, dtype="f4", compression="gzip", **dataset_options)
    assert_rejected(model_path, "decompress to over")


def test_open_model_rejects_chunk_larger_than_declared(model_path):
    with open_without_kernel(model_path) as file:
        kernel = file.create_dataset(KERNEL_PATH, (2, 1), "f4", compression="gzip")
        kernel.id.write_direct_chunk((0, 0), zlib.compress(bytes(10**6)))
    assert_rejected(model_path, "declared size")


def test_open_model_rejects_zip_bomb(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", ARCHITECTURE_JSON)
        archive.writestr("metadata.json", "{}")
        archive.writestr("model.weights.h5", bytes(2**25))
    assert_rejected(tmp_path / "bomb.keras", "over the limit")


@pytest.mark.parametrize(
    ("layers", "pattern"),
    [
        ([make_layer("ZeroPadding2D", padding=10**6)], "limit"),
        ([make_layer("Resizing", height=10**5, width=10**5)], "4096"),
        ([make_layer("Cropping2D", cropping=100)], "not a possible shape"),
        (
            [make_layer("UpSampling2D", size=12), make_layer("MaxPooling2D", pool_size=900, strides=1)],
            "multiplications",
        ),
        ([make_layer("ReLU")] * 3000, "2,000 layers"),
        ([make_layer("ReLU"), make_nested_model(20)], "nested models"),
        ([make_layer("Dense", units=10**9)], "limit"),
        ([make_layer("Dense", units=4)], "needs weights"),
        ([make_layer("LocallyConnected2D", "local")], "'local'.*not supported"),
        ([make_layer("Activation", "custom", activation="os.system")], "'custom'.*not supported"),
    ],
)
def test_open_model_rejects_oversized_or_unsupported_layers(layers, pattern, tmp_path):
    assert_rejected(write_h5(tmp_path / "invalid.h5", make_sequential(layers, FRAME_SHAPE)), pattern)
