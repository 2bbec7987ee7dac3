"""Draws synthetic lane markings and road borders, so that a network learns that only borders bound the road."""

import cv2
import numpy as np

from cloning.augment.geometry import FRACTION_BITS, to_fixed_point
from cloning.driving.camera import Lens

_VERTEX_DISTANCES_M = np.geomspace(1.5, 40.0, 14)
_PINHOLE_LENS = Lens()


class RoadPainter:
    """Draws in place on a batch of images. Lengths are those of a full-size road.

    Each image has a path of constant `curvature` that starts `offset_m` to the right of the camera. `projections` map
    camera coordinates (meters right, down and forward) to pixels.
    """

    def __init__(
        self,
        images: np.ndarray,
        projections: np.ndarray,
        camera_height_m: float,
        offset_m: np.ndarray,
        curvature: np.ndarray,
        lens: Lens = _PINHOLE_LENS,
    ) -> None:
        self._images = images
        self._projections = projections
        self._lens = lens
        lateral_m = offset_m[:, None] + curvature[:, None] * _VERTEX_DISTANCES_M**2 / 2
        self._paths = np.stack(np.broadcast_arrays(lateral_m, camera_height_m, _VERTEX_DISTANCES_M), axis=-1)

    def paint_lines(self, rng: np.random.Generator, indexes: np.ndarray, offset_m: np.ndarray) -> None:
        """Draw a bright solid or dashed line on each image in `indexes`, `offset_m` to the right of its path."""
        count = len(indexes)
        half_width_m = rng.uniform(0.05, 0.25, count)
        colors = rng.uniform((150, 130, 0), 255, (count, 3))
        is_dashed = rng.random(count) < 0.5
        self._paint_strips(rng, indexes, offset_m - half_width_m, 2 * half_width_m, np.zeros(count), colors, is_dashed)

    def paint_borders(self, rng: np.random.Generator, indexes: np.ndarray, offset_m: np.ndarray) -> None:
        """Draw a curb, shoulder or low wall on each image in `indexes`, `offset_m` to the right of its path.

        Half of them also get an edge line on the road side.
        """
        count = len(indexes)
        outward_sign = np.sign(offset_m)
        colors = np.clip(rng.uniform(10, 245, (count, 1)) + rng.normal(0, 25, (count, 3)), 0, 255)
        is_flat, has_edge_line = rng.random((2, count)) < 0.5
        width_m = np.where(is_flat, outward_sign * rng.uniform(0.7, 4, count), 0)
        height_m = np.where(is_flat, 0, rng.uniform(0.3, 1.0, count))
        is_dashed = is_flat & (rng.random(count) < 0.2)
        self._paint_strips(rng, indexes, offset_m, width_m, height_m, colors, is_dashed)
        line_offset_m = offset_m - outward_sign * rng.uniform(0.3, 1.2, count)
        self.paint_lines(rng, indexes[has_edge_line], line_offset_m[has_edge_line])

    def _paint_strips(
        self,
        rng: np.random.Generator,
        indexes: np.ndarray,
        offset_m: np.ndarray,
        width_m: np.ndarray,
        height_m: np.ndarray,
        colors: np.ndarray,
        is_dashed: np.ndarray,
    ) -> None:
        """Draw strips with one edge on the ground at `offset_m`, and the other `width_m` right and `height_m` up."""
        edge_offsets_m = np.zeros((2, len(indexes), 1, 3))
        edge_offsets_m[..., 0, 0] = (offset_m, offset_m + width_m)
        edge_offsets_m[1, :, 0, 1] = -height_m
        points = (self._paths[indexes] + edge_offsets_m) @ self._projections[indexes].mT
        points = np.stack(self._lens.distort_points(*np.moveaxis(points, -1, 0)), axis=-1)
        first_edge, second_edge = to_fixed_point(points[..., :2] / np.maximum(points[..., 2:], 0.5))
        strips = np.stack([first_edge[:, :-1], first_edge[:, 1:], second_edge[:, 1:], second_edge[:, :-1]], axis=2)
        masks = ~is_dashed[:, None] | (rng.random(strips.shape[:2]) < 0.5)
        for index, quadrilaterals, is_painted, color in zip(indexes, strips, masks, colors.tolist(), strict=True):
            cv2.fillPoly(self._images[index], list(quadrilaterals[is_painted]), color, cv2.LINE_8, FRACTION_BITS)
