import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.files.signatures import describe_file_type
from cloning.files.video import VideoReader

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def write_to_bytes(write_content):
    buffer = io.BytesIO()
    write_content(buffer)
    return buffer.getvalue()


def write_zip(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("log.csv", "frame.npy,0.1")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (LFS_POINTER, "git lfs pull"),
        (b"/annex/objects/SHA256E-s5--abc.jpg\n", "git annex get"),
        (b"../../.git/annex/objects/Xx/Yy/SHA256E-s5--abc.jpg", "git annex get"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heix", "HEIC"),
        (b"\n\n\n<!DOCTYPE html>\n<html>", "HTML"),
        (b'\xef\xbb\xbf<html lang="en">', "HTML"),
        (write_to_bytes(lambda buffer: np.save(buffer, np.zeros(3))), ".npy"),
        (write_to_bytes(lambda buffer: np.savez(buffer, frames=np.zeros(3))), ".npz"),
        (write_to_bytes(lambda buffer: np.savez_compressed(buffer, np.zeros(3))), ".npz"),
        (b"Rar!\x1a\x07\x01\0", "RAR"),
        (b"7z\xbc\xaf\x27\x1c\0\x04", "7z"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_describe_file_type_names_known_types(data, expected):
    assert expected in describe_file_type(data)


def test_describe_file_type_ignores_supported_formats():
    image = Image.new("RGB", (8, 8))
    for image_format in ("JPEG", "PNG", "AVIF"):
        assert describe_file_type(write_to_bytes(lambda buffer, name=image_format: image.save(buffer, name))) is None
    assert describe_file_type(write_to_bytes(write_zip)) is None
    assert describe_file_type(b"") is None


@given(st.binary(max_size=64))
def test_describe_file_type_matches_only_at_offset_zero(suffix):
    assert describe_file_type(b"\xff\xd8" + suffix + LFS_POINTER) is None


@pytest.mark.parametrize("read_media", [read_rgb, VideoReader])
def test_media_readers_identify_lfs_pointer(tmp_path, read_media):
    path = tmp_path / "pointer"
    path.write_bytes(LFS_POINTER)
    with pytest.raises(CloningError, match="is a Git LFS pointer"):
        read_media(path)
