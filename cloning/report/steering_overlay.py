"""Draws steering values on a still image, as gauges and as paths on the road."""

from collections.abc import Mapping

import cv2
import numpy as np

from cloning.augment.geometry import FRACTION_BITS, to_fixed_point
from cloning.driving.path_overlay import compute_path_edges
from cloning.driving.vehicle import Vehicle
from cloning.report import style

_OUTPUT_WIDTH_PX = 320
_GAUGE_HEIGHT_PX = 7
_PATH_POINT_COUNT = 64


def draw_steering(
    image: np.ndarray,
    steering_by_color: Mapping[str, float],
    vehicle: Vehicle,
    frame_to_image: np.ndarray | None = None,
    has_paths: bool = True,
) -> np.ndarray:
    """Return `image` at a standard width, with a gauge below it and a path on the road for each steering value.

    If the camera geometry is unknown, the path is a straight line. If `image` is a cropped and resized frame,
    `frame_to_image` is the homography of that transform.
    """
    scale = _OUTPUT_WIDTH_PX / image.shape[1]
    output_size = (_OUTPUT_WIDTH_PX, max(1, round(image.shape[0] * scale)))
    canvas = cv2.resize(image, output_size, interpolation=cv2.INTER_LINEAR)
    if has_paths:
        for color, steering in steering_by_color.items():
            for line in _compute_path_lines(steering, vehicle, image.shape, frame_to_image):
                points = to_fixed_point((line + 0.5) * scale - 0.5)
                cv2.polylines(canvas, [points], False, style.hex_to_rgb(color), 2, cv2.LINE_AA, FRACTION_BITS)
    return np.vstack([canvas, _render_gauges(steering_by_color)])


def _render_gauges(steering_by_color: Mapping[str, float]) -> np.ndarray:
    height_px = _GAUGE_HEIGHT_PX * len(steering_by_color) + 4
    panel = np.full((height_px, _OUTPUT_WIDTH_PX, 3), style.hex_to_rgb(style.TEXT_COLOR), np.uint8)
    center_x = _OUTPUT_WIDTH_PX // 2
    for index, (color, steering) in enumerate(steering_by_color.items()):
        top = 3 + index * _GAUGE_HEIGHT_PX
        end_x = round(center_x * (1 + steering))
        cv2.rectangle(panel, (center_x, top), (end_x, top + 4), style.hex_to_rgb(color), cv2.FILLED)
    panel[:, center_x] = style.hex_to_rgb(style.SURFACE_COLOR)
    return panel


def _compute_path_lines(
    steering: float, vehicle: Vehicle, image_shape: tuple[int, ...], frame_to_image: np.ndarray | None
) -> list[np.ndarray]:
    """Return polylines in image coordinates: the path's edges above the hood, or else one direction line."""
    if not vehicle.rig:
        height, width = image_shape[:2]
        return [np.array([[width / 2, height], [width / 2 * (1 + 0.8 * steering), height / 2]])]
    lines = []
    for edge in compute_path_edges(steering, vehicle, point_count=_PATH_POINT_COUNT):
        visible_points = edge[edge[:, 1] < vehicle.rig.hood_row]
        if not len(visible_points):
            continue
        if frame_to_image is not None:
            visible_points = cv2.perspectiveTransform(visible_points[None], frame_to_image)[0]
        lines.append(visible_points)
    return lines
