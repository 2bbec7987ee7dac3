"""Decodes and encodes RGB images. Size limits are checked before any pixel is decoded."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageFile, ImageOps

from cloning.errors import CloningError
from cloning.files.bit_depth import TiffHeader, decode_rescaled, needs_rescaling
from cloning.files.signatures import describe_file_type

MAX_IMAGE_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000  # more than a phone's photo, and under 200 MB once decoded
# HEIC is listed although it cannot be decoded, so that such a photo is found and then reported with its reason.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".ppm", ".pgm", ".pnm", ".bmp", ".webp", ".gif", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif"),
)
_SUPPORTED_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "WEBP", "TIFF", "AVIF")
_OPENCV_FORMATS = ("JPEG", "MPO", "PNG", "PPM", "BMP")  # OpenCV decodes these faster than Pillow
_DECODER_ERRORS = (cv2.error, OSError, ValueError, SyntaxError, RuntimeError, EOFError, TypeError, LookupError)
_JPEG_REDUCTION_FLAGS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
}
_JPEG_QUALITY = 75  # the same as Udacity's simulator
_FIRST_READ_BYTES = 2**16
# Without O_NONBLOCK, opening a named pipe would block.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def format_image_size(shape: Sequence[int]) -> str:
    """Format an array `shape` as WIDTHxHEIGHT."""
    return f"{shape[1]}x{shape[0]}"


def read_rgb(path: str | Path) -> np.ndarray:
    """Return the image at `path` as height x width x 3 uint8, with its EXIF orientation applied."""
    try:
        return decode_rgb(read_image_bytes(path))
    except CloningError as error:
        raise CloningError(f"{path}: {error}") from None


def load_rgb(image: str | Path | np.ndarray) -> np.ndarray:
    """Read `image` if it is a path. If it is an array, validate its shape and dtype and return it."""
    if not isinstance(image, np.ndarray):
        return read_rgb(image)
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
        raise CloningError(f"an image must be height x width x 3 uint8 in RGB, not {image.shape} {image.dtype}")
    return image


def read_image_bytes(path: str | Path) -> bytes:
    """Return the content of the image file at `path`.

    A small file takes three system calls, half as many as with `open`; a recording has tens of thousands of them.
    """
    try:
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            data = os.read(descriptor, _FIRST_READ_BYTES)
            if len(data) == _FIRST_READ_BYTES:
                file_size = os.fstat(descriptor).st_size
                _check_file_size(file_size)
                data += os.read(descriptor, file_size)
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        raise CloningError(f"the image cannot be read ({error.strerror})") from None


def read_image_size(path: str | Path) -> tuple[int, int]:
    """Return the height and width in the header, without decoding the image or applying its EXIF orientation."""
    try:
        header = _read_validated_header(read_image_bytes(path), MAX_PIXELS)
    except CloningError as error:
        raise CloningError(f"{path}: {error}") from None
    return header.height, header.width


def decode_rgb(data: bytes, max_pixels: int = MAX_PIXELS, min_width_px: int = 0) -> np.ndarray:
    """Decode `data` to RGB. Transparency is composited on white, and an animation yields its first frame.

    With `min_width_px`, a JPEG is decoded faster, at the smallest reduced scale that is at least that wide.
    """
    header = _read_validated_header(data, max_pixels)
    try:
        image = _decode_pixels(data, header, min_width_px)
    except _DECODER_ERRORS:
        image = None
    if image is None:
        raise CloningError("the image is corrupt or truncated")
    return image


def encode_jpeg(image: np.ndarray) -> bytes:
    """Encode an RGB `image` at the quality that Udacity's simulator saves and sends."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def _decode_pixels(data: bytes, header: ImageFile.ImageFile, min_width_px: int) -> np.ndarray | None:
    """Decode with the fastest library that handles the file correctly. OpenCV returns None for corrupt data."""
    if header.format != "JPEG" and needs_rescaling(header):
        image = decode_rescaled(data, header)
        return _composite_on_white(Image.fromarray(image)) if image.shape[2] == 4 else image
    if header.format not in _OPENCV_FORMATS or header.has_transparency_data:
        return _composite_on_white(ImageOps.exif_transpose(header).convert("RGBA"))
    flags = cv2.IMREAD_COLOR_RGB
    if min_width_px and header.format == "JPEG":
        max_factor = header.width // min_width_px
        flags |= next((flag for factor, flag in _JPEG_REDUCTION_FLAGS.items() if factor <= max_factor), 0)
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def _composite_on_white(image: Image.Image) -> np.ndarray:
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


def _read_header(data: bytes) -> ImageFile.ImageFile:
    try:
        return Image.open(io.BytesIO(data), formats=_SUPPORTED_FORMATS)
    except Image.UnidentifiedImageError:
        return TiffHeader(io.BytesIO(data))  # raises SyntaxError for any other format


def _read_validated_header(data: bytes, max_pixels: int) -> ImageFile.ImageFile:
    """Return the header of `data`. Raise if the format is unsupported or the image exceeds a size limit."""
    _check_file_size(len(data))
    try:
        header = _read_header(data)
    except Image.DecompressionBombError:
        raise CloningError(f"the image is over the limit of {max_pixels:,} pixels") from None
    except _DECODER_ERRORS:
        file_type = describe_file_type(data)
        if file_type:
            raise CloningError(f"the image is {file_type}") from None
        raise CloningError("the image is corrupt, or not in a known format such as JPEG or PNG") from None
    if header.width * header.height > max_pixels:
        raise CloningError(f"the image is {header.width}x{header.height}, over the limit of {max_pixels:,} pixels")
    return header


def _check_file_size(size_bytes: int) -> None:
    if size_bytes == 0:
        raise CloningError("the image is empty")
    if size_bytes > MAX_IMAGE_BYTES:
        raise CloningError(f"the image is over the limit of {MAX_IMAGE_BYTES >> 20} MB")
