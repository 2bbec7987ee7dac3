"""The crop and resize from a raw frame to the network's input, shared by the sampler and the saved model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from cloning.augment.geometry import Size, compute_crop_matrix
from cloning.errors import CloningError
from cloning.files.images import format_image_size
from cloning.recordings.recording import Recording
from cloning.steering.recipe import NetworkSettings

type Margins = tuple[Size, Size]  # the rows cropped at (top, bottom), and the columns at (left, right)

MAX_INPUT_SIZE = (256, 512)  # unless the frame itself is larger
NO_MARGINS: Margins = ((0, 0), (0, 0))
_MIN_CROP_ROWS = 8


@dataclass(frozen=True)
class InputTransform:
    """A crop to `[top:bottom, left:right]`, then average pooling by `pool`, then a resize to `size`."""

    frame_shape: Size
    top: int
    bottom: int
    left: int
    right: int
    pool: Size
    size: Size
    spare_rows: int = 0  # road rows below the crop, which a shift may expose; negative if the crop includes the hood

    @classmethod
    def from_recipe(cls, recipe: NetworkSettings, recording: Recording) -> Self:
        """Return the transform for the camera of `recording`. The automatic fields of `recipe` must be resolved."""
        height, width = recording.frame_shape
        hood_row = recording.rig.hood_row if recording.rig else height
        top, bottom = _compute_crop_rows(recipe, recording, hood_row)
        if bottom - top < _MIN_CROP_ROWS:
            raise CloningError(f"the crop leaves rows {top} to {bottom} of a frame {height} high; crop less")
        size = (recipe.input_height, recipe.input_width)
        if size[0] > max(height, MAX_INPUT_SIZE[0]) or size[1] > max(width, MAX_INPUT_SIZE[1]):
            raise CloningError(
                f"an input of {format_image_size(size)} is larger than both the frame and "
                f"{format_image_size(MAX_INPUT_SIZE)}"
            )
        side_margin = round(recipe.crop_sides * width)
        crop_width = width - 2 * side_margin
        pool_rows = _compute_pool_size(bottom - top, recipe.input_height)
        pool_columns = _compute_pool_size(crop_width, recipe.input_width)
        return cls(
            frame_shape=(height, width),
            top=top,
            bottom=bottom - (bottom - top) % pool_rows,
            left=side_margin,
            right=width - side_margin - crop_width % pool_columns,
            pool=(pool_rows, pool_columns),
            size=size,
            spare_rows=max(0, min(hood_row - bottom, height // 16)) // pool_rows * pool_rows,
        )

    @classmethod
    def from_margins(cls, recording: Recording, margins: Margins = NO_MARGINS) -> Self:
        """Return the transform for a network that takes the raw frame and crops `margins`, which need no rendering."""
        height, width = recording.frame_shape
        (top, bottom_margin), (left, right_margin) = margins
        bottom = height - bottom_margin
        right = width - right_margin
        hood_row = recording.rig.hood_row if recording.rig and recording.rig.hood_row > top else height
        size = (bottom - top, right - left)
        spare_rows = min(hood_row - bottom, height // 16)
        return cls((height, width), top, bottom, left, right, pool=(1, 1), size=size, spare_rows=spare_rows)

    def to_dict(self) -> dict[str, object]:
        return {
            "frame_shape": self.frame_shape,
            "top": self.top,
            "bottom": self.bottom,
            "left": self.left,
            "right": self.right,
            "pool": self.pool,
            "size": self.size,
            "spare_rows": self.spare_rows,
        }

    def to_full_frame(self) -> "InputTransform":
        """Return the identity transform for the same frames."""
        height, width = self.frame_shape
        return InputTransform(self.frame_shape, 0, height, 0, width, pool=(1, 1), size=self.frame_shape)

    @property
    def margins(self) -> Margins:
        height, width = self.frame_shape
        return (self.top, height - self.bottom), (self.left, width - self.right)

    @cached_property
    def frame_to_input(self) -> np.ndarray:
        """The 3x3 matrix from frame pixels to input pixels."""
        return compute_crop_matrix(self.top, self.bottom, self.left, self.right, self.size)

    @cached_property
    def frame_to_cache(self) -> np.ndarray:
        """The 3x3 matrix from frame pixels to the pixels that `crop_for_cache` returns."""
        return compute_crop_matrix(*self.cache_box, self.cache_size)

    @cached_property
    def cache_box(self) -> tuple[int, int, int, int]:
        """The cached region's top, bottom, left and right: the crop and what a shift may expose, on the pool's grid."""
        height, width = self.frame_shape
        pool_rows, pool_columns = self.pool
        top = self.top - min(self.top, height // 8) // pool_rows * pool_rows
        right = width - (width - self.right) % pool_columns
        return top, self.bottom + self.spare_rows, self.left % pool_columns, right

    @cached_property
    def cache_size(self) -> Size:
        top, bottom, left, right = self.cache_box
        return (bottom - top) // self.pool[0], (right - left) // self.pool[1]

    def crop_for_cache(self, frame: np.ndarray) -> np.ndarray:
        """Return the `cache_box` of `frame`, pooled to `cache_size`."""
        if frame.shape[:2] != self.frame_shape:
            raise CloningError(
                f"expected a frame of {format_image_size(self.frame_shape)}, got {format_image_size(frame.shape)}"
            )
        top, bottom, left, right = self.cache_box
        return cv2.resize(frame[top:bottom, left:right], self.cache_size[::-1], interpolation=cv2.INTER_AREA)


def _compute_crop_rows(recipe: NetworkSettings, recording: Recording, hood_row: int) -> tuple[int, int]:
    """Return the first row of the crop, and the row after its last."""
    height = recording.frame_shape[0]
    if recipe.crop_top >= 0:
        road_top = recipe.crop_top
        sky_row_count = 0
    elif recording.rig:
        road_top = max(0, int(recording.rig.horizon_row) // 4 * 4)
        sky_row_count = round(recipe.crop_sky * road_top / 4) * 4
    else:  # augmentation assumes that an unknown camera's horizon is at the top of the crop
        road_top = height // 3
        sky_row_count = 0
    top = road_top - sky_row_count
    if recipe.crop_bottom >= 0:
        return top, height - recipe.crop_bottom
    return top, hood_row - round(recipe.crop_near * (hood_row - road_top))


def _compute_pool_size(source_px: int, target_px: int) -> int:
    """Return the largest power of two by which `source_px` can be divided and remain at least `target_px`."""
    return 1 << max(0, (source_px // target_px).bit_length() - 1)
