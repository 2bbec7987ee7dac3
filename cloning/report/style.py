"""The visual style of all reports. Colors have a fixed meaning: the human is blue and the model is orange."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from cloning.process.logs import suppress_logger

if TYPE_CHECKING:
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

TEXT_COLOR = "#1b2430"
MUTED_COLOR = "#5d6b7c"
BORDER_COLOR = "#dde3ea"
BACKGROUND_COLOR = "#f5f7fa"
SURFACE_COLOR = "#ffffff"
HUMAN_COLOR = "#1f78d1"
MODEL_COLOR = "#f08018"
GOOD_COLOR = "#15875b"
BAD_COLOR = "#d12f3f"
_WARNING_COLOR = "#f2c14e"
# By the name of the CSS variable, in the reports and in the dashboard.
CSS_COLORS = {
    "ink": TEXT_COLOR,
    "muted": MUTED_COLOR,
    "rule": BORDER_COLOR,
    "paper": BACKGROUND_COLOR,
    "card": SURFACE_COLOR,
    "human": HUMAN_COLOR,
    "model": MODEL_COLOR,
    "good": GOOD_COLOR,
    "bad": BAD_COLOR,
}

FULL_WIDTH_IN = 11  # of a chart that spans the page

# Fonts that Windows, macOS or Linux provide. Matplotlib's default font has no Chinese, Japanese or Korean glyphs.
_EAST_ASIAN_FONTS = ("Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS", "Noto Sans CJK JP", "WenQuanYi Zen Hei")
_CHART_SETTINGS: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": BORDER_COLOR,
    "axes.grid": True,
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.xmargin": 0.01,
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9.5,
    "grid.color": BORDER_COLOR,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "svg.hashsalt": "cloning",  # makes the SVG output deterministic
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # a file name with dollar signs is not a formula
    "xtick.color": BORDER_COLOR,
    "xtick.labelcolor": MUTED_COLOR,
    "ytick.color": BORDER_COLOR,
    "ytick.labelcolor": MUTED_COLOR,
}


def hex_to_rgb(color: str) -> tuple[int, int, int]:
    """Convert "#rrggbb" to the tuple with which OpenCV draws on an RGB image."""
    red, green, blue = bytes.fromhex(color[1:])
    return red, green, blue


def wrap_text(text: str, width: int) -> str:
    """Wrap each line of `text` to `width` characters, preserving existing line breaks."""
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())


def create_severity_colormap() -> "Colormap":
    """Return a colormap from blue (good) through yellow to red (bad)."""
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("severity", [HUMAN_COLOR, _WARNING_COLOR, BAD_COLOR])


@contextmanager
def use_chart_style() -> Iterator[None]:
    """Apply the Matplotlib settings inside the block, and suppress warnings about missing glyphs."""
    import matplotlib
    from matplotlib.font_manager import fontManager
    from matplotlib.rcsetup import cycler

    installed_fonts = {font.name for font in fontManager.ttflist}
    font_families = ["sans-serif", *(name for name in _EAST_ASIAN_FONTS if name in installed_fonts)]
    color_cycle = cycler(color=[HUMAN_COLOR, MODEL_COLOR])
    settings = _CHART_SETTINGS | {"axes.prop_cycle": color_cycle, "font.family": font_families}
    with matplotlib.rc_context(settings), warnings.catch_warnings(), suppress_logger("matplotlib.font_manager"):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def create_styled_figure(width_in: float = FULL_WIDTH_IN, height_in: float = 3) -> Iterator["Figure"]:
    """Yield a figure that needs no display. The style applies only inside the block, so save it there."""
    from matplotlib.figure import Figure

    with use_chart_style():
        yield Figure((width_in, height_in), layout="constrained")


def draw_box(image: np.ndarray, box: np.ndarray, label: str = "", color: str = MODEL_COLOR) -> None:
    """Outline `box` in place. `label` goes to its right or left, because signs are often stacked on one pole."""
    font_scale = max(0.45, max(image.shape) / 2000)
    thickness = round(2.5 * font_scale + 0.6)
    left, top, right, bottom = (np.rint(box) + np.array([-1, -1, 1, 1]) * thickness).astype(int).tolist()
    cv2.rectangle(image, (left, top), (right, bottom), hex_to_rgb(color), thickness)
    if not label:
        return
    (text_width, text_height), _ = cv2.getTextSize(label, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 1)
    label_width = text_width + 8
    label_left = right if right + label_width < image.shape[1] else max(0, left - label_width)
    label_top = max(0, top - 1)
    label_corner = (label_left + label_width, label_top + text_height + 9)
    cv2.rectangle(image, (label_left, label_top), label_corner, hex_to_rgb(color), cv2.FILLED)
    text_origin = (label_left + 4, label_top + text_height + 2)
    cv2.putText(image, label, text_origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, hex_to_rgb(TEXT_COLOR), 1, cv2.LINE_AA)
