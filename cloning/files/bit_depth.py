"""Decodes images whose samples do not range from 0 to 255: 10- to 64-bit, floating-point, or Netpbm with any maxval.

Pillow clips such samples or cannot open the file, and OpenCV's 8-bit modes ignore the range.
"""

import logging
from functools import cache

import cv2
import numpy as np
from PIL import ImageFile, TiffImagePlugin
from PIL.ExifTags import Base as Tag

logger = logging.getLogger(__name__)

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # values of TIFF's PhotometricInterpretation
_WHITE_LEVELS = (255, 1023, 4095, 65535)
_MAX_FLOAT_HIGHLIGHT = 4.0  # in a 0-to-1 image, resampling and HDR highlights overshoot 1


class TiffHeader(ImageFile.ImageFile):
    """The size and tags of a TIFF file that only OpenCV can decode, such as floating-point RGB."""

    format = "TIFF"

    def _open(self) -> None:
        assert self.fp is not None
        self.tag_v2 = TiffImagePlugin.ImageFileDirectory_v2(self.fp.read(8))
        self.fp.seek(self.tag_v2.next)
        self.tag_v2.load(self.fp)
        self._size = (int(self.tag_v2[Tag.ImageWidth]), int(self.tag_v2[Tag.ImageLength]))
        self._mode = "RGB"
        if not needs_rescaling(self):
            raise SyntaxError("the TIFF file has an unsupported sample layout")


def needs_rescaling(header: ImageFile.ImageFile) -> bool:
    """Return whether the image must be decoded by `decode_rescaled`."""
    if header.mode == "RGBA":  # Pillow reduces 16-bit RGBA correctly, and handles premultiplied alpha
        return False
    if isinstance(header, TiffImagePlugin.TiffImageFile | TiffHeader):
        tags = header.tag_v2
        is_interleaved = tags.get(Tag.PlanarConfiguration, 1) == 1 or tags.get(Tag.SamplesPerPixel, 1) == 1
        is_gray_or_rgb = tags.get(Tag.PhotometricInterpretation) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        return max(tags.get(Tag.BitsPerSample, (1,))) > 8 and is_interleaved and is_gray_or_rgb
    if header.format == "PNG":
        return header.tile[0].args in ("I;16B", "RGB;16B")
    return header.format == "PPM" and (header.mode in ("I", "F") or _get_netpbm_maxval(header) is not None)


def decode_rescaled(data: bytes, header: ImageFile.ImageFile) -> np.ndarray:
    """Return upright uint8 pixels in RGB, or in RGBA if the file has alpha."""
    # IMREAD_UNCHANGED keeps alpha but ignores EXIF orientation, except in TIFF.
    flags = cv2.IMREAD_UNCHANGED if header.format == "TIFF" else cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if samples is None:
        raise ValueError("OpenCV cannot decode the image")
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, copy=False, posinf=0, neginf=0)
    white_level = _get_netpbm_maxval(header) or _infer_white_level(samples)
    pixels = cv2.convertScaleAbs(samples.astype(np.float32).clip(0, white_level), alpha=255 / white_level)
    if getattr(header, "tag_v2", {}).get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        pixels = 255 - pixels
    if pixels.ndim == 2:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA if pixels.shape[2] == 4 else cv2.COLOR_BGR2RGB)


def _get_netpbm_maxval(header: ImageFile.ImageFile) -> int | None:
    """Return the maxval of a Netpbm file whose samples OpenCV leaves unscaled."""
    if header.format != "PPM":
        return None
    codec_name, _, _, args = header.tile[0]
    if codec_name == "raw" or not isinstance(args, tuple):  # maxval is 255, or the file is a bitmap
        return None
    maxval = int(args[-1])
    return None if codec_name == "ppm_plain" and maxval <= 255 else maxval


def _infer_white_level(samples: np.ndarray) -> int:
    """Return the data type's full scale, unless the samples show that they are narrower data in a wider type.

    Machine-vision cameras store 10- and 12-bit data unshifted in 16-bit files, which would decode as almost black.
    """
    peak = samples.max().item()
    if samples.dtype.kind == "f":
        full_scale = 1
        is_full_scale = peak <= _MAX_FLOAT_HIGHLIGHT
    else:
        full_scale = np.iinfo(samples.dtype).max
        is_full_scale = peak > full_scale // 16 or _is_widened_from_8_bits(samples)
    white_level = next((level for level in _WHITE_LEVELS if peak <= level), full_scale)
    if is_full_scale or white_level == full_scale:
        return full_scale
    _warn_inferred_range(samples.dtype.name, white_level)
    return white_level


def _is_widened_from_8_bits(samples: np.ndarray) -> bool:
    """Recognize a dark 8-bit image that was converted to 16 bits by a shift or by repeating each byte."""
    return samples.itemsize == 2 and not ((samples % 256).any() and (samples % 257).any())


@cache  # once, not for every frame of a recording
def _warn_inferred_range(dtype_name: str, white_level: int) -> None:
    logger.warning("%s images with no sample above %d are read with that value as white.", dtype_name, white_level)
