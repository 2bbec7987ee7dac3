"""Plots an image, its saliency map, and the feature map of each filter of one convolution."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cloning.errors import CloningError
from cloning.files.atomic import replace_atomically
from cloning.report.style import MUTED_COLOR, create_styled_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
MAX_FILTERS = 256
_FIGURE_WIDTH_IN = 11
_TOP_ROW_HEIGHT_IN = 2.6
_MAX_GRID_HEIGHT_IN = 9
_GAP_FRACTION = 0.06  # between tiles, relative to the width of a tile


def check_plot_suffix(path: Path) -> None:
    """Raise CloningError unless `write_feature_maps` can write the format that `path` names."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise CloningError(f"{path}: the image's name must end in one of {', '.join(IMAGE_SUFFIXES)}")


def write_feature_maps(
    path: Path,
    image: np.ndarray,
    saliency: np.ndarray,
    feature_maps: np.ndarray,
    layer_name: str,
    keep_previous: bool = False,
) -> None:
    """Write the plot to `path`. `feature_maps` is (height, width, filters), of which `MAX_FILTERS` are drawn."""
    height, width, filter_count = feature_maps.shape
    tiles = np.nan_to_num(feature_maps[..., :MAX_FILTERS]).transpose(2, 0, 1)
    column_count = min(len(tiles), math.ceil(math.sqrt(len(tiles) * 2 * height / width)))
    row_count = math.ceil(len(tiles) / column_count)
    grid_height_in = min(_FIGURE_WIDTH_IN * row_count * height / (column_count * width) + 0.5, _MAX_GRID_HEIGHT_IN)
    filter_label = f"the first {len(tiles)} of {filter_count}" if filter_count > len(tiles) else str(filter_count)
    pixels = image.clip(0, 255).astype(np.uint8)

    with create_styled_figure(_FIGURE_WIDTH_IN, _TOP_ROW_HEIGHT_IN + grid_height_in) as figure:
        panels = figure.subplot_mosaic(
            [["input", "saliency"], ["grid", "grid"]], height_ratios=(_TOP_ROW_HEIGHT_IN, grid_height_in)
        )
        panels["input"].imshow(pixels)
        panels["input"].set_title("Input")
        panels["saliency"].imshow(pixels.mean(axis=2), cmap="gray", vmin=0, vmax=255)
        panels["saliency"].imshow(saliency, cmap="inferno", vmin=0, vmax=1, alpha=0.75)
        panels["saliency"].set_title("Saliency (VisualBackProp)")
        _draw_tile_grid(panels["grid"], tiles, column_count, row_count)
        panels["grid"].set_title(f"{layer_name}: {filter_label} filters at {width}x{height}, each on its own scale")
        for panel in panels.values():
            panel.set_axis_off()
        with replace_atomically(path, keep_previous) as temporary_path:
            figure.savefig(temporary_path, dpi=120)


def _draw_tile_grid(axes: "Axes", tiles: np.ndarray, column_count: int, row_count: int) -> None:
    """Draw `tiles`, which is (filters, height, width), and label each with its index."""
    height, width = tiles.shape[1:]
    step_x = width * (1 + _GAP_FRACTION)
    step_y = height + width * _GAP_FRACTION
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        left = column * step_x
        top = row * step_y
        axes.imshow(tile, cmap="inferno", extent=(left, left + width, top + height, top))
        axes.annotate(
            str(index),
            (left, top),
            (2, -2),
            textcoords="offset points",
            va="top",
            size=6,
            color="white",
            bbox={"facecolor": MUTED_COLOR, "linewidth": 0, "pad": 1},
        )
    axes.set(xlim=(0, column_count * step_x - width * _GAP_FRACTION), ylim=(row_count * step_y, 0))
