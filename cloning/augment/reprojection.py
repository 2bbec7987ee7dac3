"""Synthesizes the image that a camera would capture from another viewpoint.

Below the horizon the scene is a ground plane, which a lateral offset shears. Above it the scene is at infinity, so only
rotation affects it. Directions have x to the right, y down and z forward, and lengths are in camera heights.
"""

import math
from functools import lru_cache

import cv2
import numpy as np

from cloning.augment.geometry import Size
from cloning.driving.camera import Lens

# Ground beyond this distance covers too few pixels to show curvature, so it rotates rigidly with the sky.
_MAX_CURVED_DISTANCE = 24.0
_PINHOLE_LENS = Lens()


def reproject_image(
    image: np.ndarray,
    rays: np.ndarray,
    projection: np.ndarray,
    size: Size,
    lateral_offset: float,
    curvature: float = 0.0,
    slope: float = 0.0,
    view_lens: Lens = _PINHOLE_LENS,
    image_lens: Lens = _PINHOLE_LENS,
) -> np.ndarray:
    """Return the view from a camera `lateral_offset` to the right of the one that captured `image`.

    `rays` maps output pixels to directions, and `projection` maps directions to pixels of `image`. Both are pinhole
    matrices; `view_lens` and `image_lens` add radial distortion. `curvature` is added to the ground, positive to the
    right, and `slope` is the ground's rise per unit forward. The image is resampled once.
    """
    if not (curvature or view_lens.radial_distortion or image_lens.radial_distortion):
        return _reproject_with_homographies(image, rays, projection, size, lateral_offset, slope)
    directions = rays.astype(np.float32) @ _get_pixel_grid(size, view_lens)
    inverse_depth = np.maximum(directions[1] + slope * directions[2] if slope else directions[1], 0)
    directions[0] += lateral_offset * inverse_depth
    if curvature:
        forward = directions[2]
        min_inverse_depth = np.abs(forward) / _MAX_CURVED_DISTANCE + 1e-6
        directions[0] -= curvature / 2 * forward * forward / np.maximum(inverse_depth, min_inverse_depth)
    column, row, depth = image_lens.distort_points(*(projection.astype(np.float32) @ directions).reshape(3, *size))
    return cv2.remap(image, column / depth, row / depth, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _reproject_with_homographies(
    image: np.ndarray, rays: np.ndarray, projection: np.ndarray, size: Size, lateral_offset: float, slope: float
) -> np.ndarray:
    """Warp the ground and the sky with one homography each, which takes a third of the time of `cv2.remap`."""
    height, width = size
    sky_homography = projection @ rays
    inverse_depth_coefficients = rays[1] + slope * rays[2]
    ground_homography = sky_homography + lateral_offset * projection[:, :1] * inverse_depth_coefficients
    view = _warp_perspective(image, ground_homography, size)

    # Sky pixels have a negative inverse depth. In an upright image it grows downward, so only the top rows have any.
    column_gradient, row_gradient, origin_value = inverse_depth_coefficients.tolist()
    top_row_min = origin_value + min(0, column_gradient * (width - 1))
    sky_row_count = min(height, math.ceil(-top_row_min / row_gradient)) if row_gradient > 0 else height
    if lateral_offset and sky_row_count > 0:
        pixels = _get_pixel_grid(size, _PINHOLE_LENS)[:, : sky_row_count * width]
        is_sky = inverse_depth_coefficients.astype(np.float32) @ pixels < 0
        sky = _warp_perspective(image, sky_homography, (sky_row_count, width))
        cv2.copyTo(sky, is_sky.view(np.uint8).reshape(sky_row_count, width), view[:sky_row_count])
    return view


def _warp_perspective(image: np.ndarray, homography: np.ndarray, size: Size) -> np.ndarray:
    """Apply `homography`, which maps output pixels to pixels of `image`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(image, homography, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=8)
def _get_pixel_grid(size: Size, lens: Lens) -> np.ndarray:
    """Return the undistorted homogeneous coordinates of every pixel, as a 3 x N array in row-major order."""
    rows, columns = np.indices(size, np.float32).reshape(2, -1)
    return np.stack(lens.undistort_points(columns, rows))
