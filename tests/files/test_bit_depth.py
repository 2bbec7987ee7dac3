import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from cloning.errors import CloningError
from cloning.files.images import decode_rgb

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
GRAY = RGB[..., 0]


def encode_with_opencv(suffix, samples):
    if samples.ndim == 3:
        samples = samples[..., [2, 1, 0, 3][: samples.shape[2]]]
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == ".tif" else []  # the default is lossy for float RGB
    return cv2.imencode(suffix, samples, options)[1].tobytes()


def encode_with_pillow(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def assert_decodes_to(data, expected, tolerance=1):
    expected = np.dstack([expected] * 3) if expected.ndim == 2 else expected
    np.testing.assert_allclose(decode_rgb(data).astype(int), expected, atol=tolerance)


@given(maxval=st.integers(1, 65535), is_color=st.booleans(), is_ascii=st.booleans())
def test_decode_rgb_scales_netpbm_by_maxval(maxval, is_color, is_ascii):
    samples = np.round((RGB if is_color else GRAY) / 255 * maxval).astype(">u2" if maxval > 255 else "u1")
    header = f"P{2 + is_color + 3 * (not is_ascii)}\n# comment\n20 12\n{maxval}\n".encode()
    body = " ".join([*map(str, samples.ravel()), ""]).encode() if is_ascii else samples.tobytes()
    assert_decodes_to(header + body, samples / maxval * 255)


@pytest.mark.parametrize("expected", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize(
    ("suffix", "dtype", "white_level"),
    [
        *((suffix, "uint16", level) for suffix in (".png", ".tif") for level in (1023, 4095, 65535)),
        (".tif", "int16", 32767),
        (".tif", "int32", 255),
        (".tif", "int32", 65535),
        (".tif", "int32", 2**31 - 1),
        (".tif", "float32", 1),
        (".tif", "float32", 255),
        (".tif", "float64", 1),
    ],
)
def test_decode_rgb_scales_wide_samples(expected, suffix, dtype, white_level):
    assert_decodes_to(encode_with_opencv(suffix, (expected / 255 * white_level).astype(dtype)), expected)


@pytest.mark.parametrize("factor", [256, 257])
def test_decode_rgb_keeps_dark_16_bit_image_dark(factor):
    dark = GRAY // 32
    assert_decodes_to(encode_with_opencv(".png", dark.astype(np.uint16) * factor), dark)


@pytest.mark.parametrize(("suffix", "dtype", "white_level"), [(".png", "uint16", 65535), (".tif", "float32", 1)])
def test_decode_rgb_composites_wide_alpha_on_white(suffix, dtype, white_level):
    alpha = np.where(GRAY > 128, 255, 0)
    samples = (np.dstack([RGB, alpha]) / 255 * white_level).astype(dtype)
    assert_decodes_to(encode_with_opencv(suffix, samples), np.where(alpha[..., None], RGB, 255))


def test_decode_rgb_inverts_white_is_zero_tiff():
    image = Image.fromarray((255 - GRAY).astype(np.uint16) * 257)
    assert_decodes_to(encode_with_pillow(image, "TIFF", tiffinfo={262: 0}), GRAY)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_rgb_applies_exif_orientation_to_16_bit_image(image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    reference = Image.open(io.BytesIO(encode_with_pillow(Image.fromarray(GRAY), "PNG", exif=exif)))
    data = encode_with_pillow(Image.fromarray(GRAY.astype(np.uint16) * 257), image_format, exif=exif)
    assert_decodes_to(data, np.array(ImageOps.exif_transpose(reference)))


def test_decode_rgb_limits_float_tiff_size():
    with pytest.raises(CloningError, match="over the limit"):
        decode_rgb(encode_with_opencv(".tif", RGB.astype(np.float32)), max_pixels=100)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(["uint16", "float32"]), st.dictionaries(st.integers(0, 400), st.integers(0, 255), max_size=4))
def test_decode_rgb_raises_only_cloning_error_for_damaged_tiff(dtype, changes):
    data = bytearray(encode_with_opencv(".tif", RGB[:2, :2].astype(dtype)))
    assert decode_rgb(bytes(data), max_pixels=10**6).shape == (2, 2, 3)
    for index, value in changes.items():
        data[index % len(data)] = value
    try:
        image = decode_rgb(bytes(data), max_pixels=10**6)
    except CloningError:
        return
    assert (image.shape[2], image.dtype) == (3, np.uint8)
