"""Draws the car's hood, which covers the bottom of each frame."""

import numpy as np

from cloning.driving.camera import CameraRig
from cloning.simulator.texture_ops import blend_colors, smoothstep, to_uint8
from cloning.simulator.track_spec import Lighting

PAINT_COLOR = (176, 174, 152)
REFLECTION_COLOR = (62, 74, 72)
PARALLAX_PX_PER_M = 105  # a side camera sees the hood off center


def draw_hood(rig: CameraRig, camera: str, lighting: Lighting) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB rows from `rig.hood_row` down, and the mask of the hood within them."""
    rows, columns = np.mgrid[: rig.height_px - rig.hood_row, : rig.width_px]
    x = (columns - rig.width_px / 2 + rig.get_offset_m(camera) * PARALLAX_PX_PER_M) / (0.42 * rig.width_px)
    below_edge_px = rows - 1 - 14 * x**2 - 8 * x**8
    color = blend_colors(PAINT_COLOR, lighting.horizon, 0.45 * smoothstep(below_edge_px, 3.5, 0))
    reflection_alpha = 0.8 * smoothstep(np.abs(below_edge_px - 13), 4, 0.5) * smoothstep(np.abs(x), 0.9, 0.2)
    color = blend_colors(color, REFLECTION_COLOR, reflection_alpha)
    return to_uint8(color * lighting.tint), (below_edge_px >= 0).view(np.uint8)
