import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cloning.errors import CloningError
from cloning.files.images import MAX_IMAGE_BYTES, decode_rgb, read_image_size, read_rgb

FORMATS = ["JPEG", "PNG", "PPM", "BMP", "GIF", "WEBP", "TIFF"]


def encode_solid_image(image_format, mode="RGB", color=(250, 120, 10), size=(24, 16), **options):
    buffer = io.BytesIO()
    Image.new(mode, size, color).save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_truncated_image(image_format):
    data = encode_solid_image(image_format, size=(300, 200))
    return data[: len(data) * 2 // 3]


@pytest.mark.parametrize("image_format", FORMATS)
def test_read_rgb_decodes_format(tmp_path, image_format):
    path = tmp_path / "é 1.image"
    path.write_bytes(encode_solid_image(image_format, size=(300, 200)))
    assert read_rgb(path).shape == (*read_image_size(path), 3) == (200, 300, 3)
    assert read_rgb(path)[-1, -1].tolist() == pytest.approx([250, 120, 10], abs=4)


def test_decode_rgb_expands_grayscale():
    assert decode_rgb(encode_solid_image("JPEG", "L", 80))[0, 0].tolist() == [80] * 3


def test_decode_rgb_composites_transparency_on_white():
    assert decode_rgb(encode_solid_image("PNG", "RGBA", (9, 9, 9, 0)))[0, 0].tolist() == [255] * 3


def test_decode_rgb_applies_exif_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode_rgb(encode_solid_image("JPEG", exif=exif)).shape == (24, 16, 3)


@pytest.mark.parametrize("image_format", FORMATS)
def test_decode_rgb_rejects_truncated_image(image_format):
    with pytest.raises(CloningError, match="corrupt"):
        decode_rgb(encode_truncated_image(image_format))


@pytest.mark.slow
def test_cli_suppresses_native_decoder_messages(tmp_path):
    for image_format in FORMATS:
        (tmp_path / f"truncated.{image_format}").write_bytes(encode_truncated_image(image_format))
    command = [sys.executable, "-m", "cloning.signs", "predict", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert ["corrupt" in line for line in process.stderr.splitlines()] == [True] * len(FORMATS)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_decode_rgb_checks_pixel_limit_in_header(side):
    with pytest.raises(CloningError, match="over the limit"):
        decode_rgb(b"P6 %d %d 255\n" % (side, side))


@pytest.mark.parametrize(
    ("size_bytes", "cause"), [(MAX_IMAGE_BYTES + 1, "over the limit"), (0, "is empty"), (None, "cannot be read")]
)
def test_read_rgb_error_names_file_and_cause(tmp_path, size_bytes, cause):
    path = tmp_path / "photo.jpg"
    if size_bytes is not None:
        with path.open("wb") as file:
            file.truncate(size_bytes)
    with pytest.raises(CloningError, match=rf"photo\.jpg: .*{cause}"):
        read_rgb(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(FORMATS), st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=4))
def test_decode_rgb_raises_only_cloning_error_for_damaged_image(image_format, changes):
    data = bytearray(encode_solid_image(image_format))
    assert decode_rgb(bytes(data), max_pixels=10**6).shape == (16, 24, 3)
    for index, value in changes.items():
        data[index % len(data)] = value
    try:
        image = decode_rgb(bytes(data), max_pixels=10**6)
    except CloningError:
        return
    assert (image.shape[2], image.dtype) == (3, np.uint8)
