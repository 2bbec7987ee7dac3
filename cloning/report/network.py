"""The report section that shows a network as a diagram and as a table of layers."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cloning.models.layer_types import ACTIVATION_LAYERS, CONVOLUTION_LAYERS, REGULARIZATION_LAYERS
from cloning.models.summary import LayerSummary, NetworkSummary
from cloning.report import style
from cloning.report.page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_DRAWN_LAYERS = 32
_MAX_LAYERS_WITH_HORIZONTAL_LABELS = 16
_MINOR_LAYERS = (*ACTIVATION_LAYERS, *REGULARIZATION_LAYERS, "BatchNormalization", "ZeroPadding2D")
_PARAMETERLESS_LAYER_COLOR = "#b4bfcc"
_MIN_BLOCK_WIDTH = 0.12
_MAX_BLOCK_WIDTH = 0.8


def add_network_section(page: Page, network: NetworkSummary) -> None:
    page.add_heading("Network")
    page.add_paragraph(
        f"{network.name}, as saved: {network.parameter_count:,} parameters. Shapes are height x width x channels."
    )
    is_small = len(network.layers) <= _MAX_DRAWN_LAYERS
    drawn_layers = network.layers if is_small else _select_major_layers(network.layers)
    caption = "A block is a layer's output: taller for more pixels, wider for more channels."
    if not is_small:
        caption += f" Only {len(drawn_layers)} of the {len(network.layers)} layers are drawn."
    with page.add_chart(caption, 3.8) as figure:
        _draw_diagram(figure.subplots(), drawn_layers)
    with page.add_collapsible("Layer by layer", is_open=is_small):
        page.add_legend("Parameters are a layer's weights, including any that are frozen.")
        rows = [
            [layer.name, layer.class_name, layer.details, _format_output_shape(layer), f"{layer.parameter_count:,}"]
            for layer in network.layers
        ]
        page.add_table(["Layer", "Kind", "Settings", "Output shape", "Parameters"], rows)


def _select_major_layers(layers: Sequence[LayerSummary]) -> list[LayerSummary]:
    """Drop `_MINOR_LAYERS` and then, if too many remain, the middle of the network."""
    major_layers = [layer for layer in layers if layer.class_name not in _MINOR_LAYERS]
    if len(major_layers) <= _MAX_DRAWN_LAYERS:
        return major_layers
    half_count = _MAX_DRAWN_LAYERS // 2
    return major_layers[:half_count] + major_layers[-half_count:]


def _draw_diagram(axes: "Axes", layers: Sequence[LayerSummary]) -> None:
    """Draw a block for each layer, from left to right."""
    is_crowded = len(layers) > _MAX_LAYERS_WITH_HORIZONTAL_LABELS
    spatial_sizes = [math.prod(layer.shape[:-1] or layer.shape) ** 0.5 for layer in layers]
    heights = [0.08 + 0.92 * (size / max(spatial_sizes)) ** 0.6 for size in spatial_sizes]
    axes.axhline(0, 0.5 / len(layers), 1 - 0.5 / len(layers), color=style.MUTED_COLOR, linewidth=1, zorder=0)
    for index, (layer, height) in enumerate(zip(layers, heights, strict=True)):
        axes.bar(index, height, _compute_block_width(layer), bottom=-height / 2, color=_get_block_color(layer))
        shape_label = _format_output_shape(layer)
        axes.text(index, -0.56, shape_label, ha="center", va="top", size=8, rotation=90 if is_crowded else 0)
    _draw_skip_connections(axes, layers, heights)
    labels = [style.wrap_text(f"{layer.class_name}\n{layer.details}", 24) for layer in layers]
    axes.set_xticks(range(len(layers)), labels, rotation=40, ha="right", rotation_mode="anchor", size=8)
    axes.set(xlim=(-0.6, len(layers) - 0.4), ylim=(-1.0 if is_crowded else -0.68, 0.62), yticks=[])
    axes.grid(False)
    axes.spines[:].set_visible(False)


def _draw_skip_connections(axes: "Axes", layers: Sequence[LayerSummary], heights: Sequence[float]) -> None:
    """Draw an arc to each layer from every input that is drawn and is not its direct predecessor."""
    indices_by_name = {layer.name: index for index, layer in enumerate(layers)}
    for index, layer in enumerate(layers):
        for input_name in layer.input_names:
            input_index = indices_by_name.get(input_name, index)
            if input_index >= index - 1:
                continue
            connection_style = f"arc3,rad={-0.8 / (index - input_index)}"
            arrow = {"arrowstyle": "->", "color": style.MUTED_COLOR, "connectionstyle": connection_style}
            axes.annotate("", (index, heights[index] / 2), (input_index, heights[input_index] / 2), arrowprops=arrow)


def _compute_block_width(layer: LayerSummary) -> float:
    if len(layer.shape) <= 1:
        return _MIN_BLOCK_WIDTH
    return min(_MAX_BLOCK_WIDTH, _MIN_BLOCK_WIDTH + 0.075 * math.log2(layer.shape[-1]))


def _get_block_color(layer: LayerSummary) -> str:
    if layer.class_name in CONVOLUTION_LAYERS:
        return style.MODEL_COLOR
    return style.HUMAN_COLOR if layer.parameter_count else _PARAMETERLESS_LAYER_COLOR


def _format_output_shape(layer: LayerSummary) -> str:
    return "x".join(map(str, layer.shape))
