"""Builds one self-contained HTML page. Every string that is passed to it is escaped."""

import base64
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from cloning.files.atomic import check_report_path, replace_atomically, write_text
from cloning.files.images import decode_rgb, encode_jpeg
from cloning.process.messages import format_message
from cloning.report import style
from cloning.skipped import format_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type CaptionedImage = tuple[np.ndarray | bytes, str]  # an RGB array or a JPEG, and its caption

SMALL_CHART_WIDTH_IN = 3.7  # fits a phone, and a third of a page
_MIN_SCROLLING_CHART_WIDTH_IN = 6
_MAX_LOSSLESS_PIXELS = 64 * 64
_MAX_EXPANDED_WARNINGS = 3
_MAX_FILE_STEM_LENGTH = 80
_GALLERY_WIDTH_CHARACTERS = 140
_RASTER_DPI = 150
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CSS_VARIABLES = "".join(f"--{name}:{color};" for name, color in style.CSS_COLORS.items())
# Omitted in a notebook, which sets the theme and the paper size. Charts have a white background, so they are inverted.
_STANDALONE_CSS = """
@media screen and (prefers-color-scheme: dark) {
  :root { color-scheme: dark; --ink: #e4e9f0; --muted: #a3adb8; --rule: #363b42; --paper: #101214; --card: #1a1a1a; }
  :root { --human: #5aa5f0; }
  .chart img { filter: invert(0.898) hue-rotate(180deg); }
}
@page { size: A4; margin: 14mm; }
"""


class _ExportableFigure(NamedTuple):
    heading: str
    save_png: Callable[[Path], None]


class Page:
    """A report, built from top to bottom by the `add_*` methods."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title = title
        self._current_heading = title
        self._figures: list[_ExportableFigure] = []
        self._elements = [_render_element("header", _render_text("h1", title) + _render_text("p", subtitle))]

    def add_heading(self, text: str) -> None:
        self._current_heading = text
        self._elements.append(_render_text("h2", text))

    def add_subheading(self, text: str) -> None:
        self._current_heading = text
        self._elements.append(_render_text("h3", text))

    def add_paragraph(self, text: str) -> None:
        self._elements.append(_render_paragraph(text))

    def add_legend(self, text: str) -> None:
        """Add an explanation of the adjacent table or chart, in small print."""
        self._elements.append(_render_paragraph(text, "legend"))

    def add_note(self, text: str, severity: str = "plain") -> None:
        """Add a highlighted paragraph. `severity` is "plain", "good", "warning" or "bad"."""
        self._elements.append(_render_paragraph(text, f"note {severity}"))

    def add_warnings(self, warnings: Iterable[str]) -> None:
        """Insert, below the title, the `warnings` that the page does not contain yet."""
        markup = "".join(self._elements)
        new_warnings = [
            warning for warning in warnings if escape(format_message(warning).removeprefix("error: ")) not in markup
        ]
        if not new_warnings:
            return
        is_open = len(new_warnings) <= _MAX_EXPANDED_WARNINGS
        start_markup = _render_details_start(format_count(len(new_warnings), "warning"), is_open)
        notes = "".join(_render_paragraph(warning, "note warning") for warning in new_warnings)
        self._elements.insert(1, f"{start_markup}{notes}</details>")

    def add_metric_tiles(self, values_by_label: Mapping[str, object]) -> None:
        """Add a row of headline metrics."""
        self._elements.append(_render_description_list(values_by_label, "tiles"))

    def add_properties(self, values_by_name: Mapping[str, object]) -> None:
        """Add a compact list of many values, such as the fields of a recipe."""
        self._elements.append(_render_description_list(values_by_name, "properties card"))

    @contextmanager
    def add_collapsible(self, title: str, is_open: bool = False) -> Iterator[None]:
        """Put the elements that are added inside the block into a collapsible section."""
        self._elements.append(_render_details_start(title, is_open))
        yield
        self._elements.append("</details>")

    @contextmanager
    def add_row(self) -> Iterator[None]:
        """Lay out the elements that are added inside the block horizontally, wrapping on a narrow screen."""
        self._elements.append('<div class="row">')
        yield
        self._elements.append("</div>")

    def add_bar_list(self, labeled_fractions: Iterable[tuple[str, float]]) -> None:
        """Add a labeled bar for each fraction from 0 to 1."""
        items = []
        for label, fraction in labeled_fractions:
            percentage = f"{fraction:.1%}"
            content = f"{_render_text('b', percentage)} {_render_text('span', label)}"
            items.append(f'<li style="--fraction:{percentage}">{content}</li>')
        if items:
            self._elements.append(_render_element("ul", "".join(items), "bars card"))

    def add_table(self, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
        """Add a table. A column is right-aligned if all its cells are numeric."""
        text_rows = [[str(cell) for cell in row] for row in rows]
        columns = zip(header, *text_rows, strict=True)
        css_classes = ["number" if all(map(_is_numeric, column[1:])) else "" for column in columns]
        head = _render_element("thead", _render_table_row("th", header, css_classes))
        body = _render_element("tbody", "".join(_render_table_row("td", row, css_classes) for row in text_rows))
        self._elements.append(_render_element("div", _render_element("table", head + body), "card"))

    @contextmanager
    def add_chart(
        self, caption: str, height_in: float = 3, width_in: float = style.FULL_WIDTH_IN
    ) -> Iterator["Figure"]:
        """Yield a Matplotlib figure, which is added when the block ends. On a phone, a wide chart scrolls."""
        svg_buffer = io.BytesIO()
        with style.create_styled_figure(width_in, height_in) as figure:
            yield figure
            figure.savefig(svg_buffer, format="svg", dpi=_RASTER_DPI, metadata={"Date": None, "Creator": None})
        css_classes = "card chart" if width_in < _MIN_SCROLLING_CHART_WIDTH_IN else "card chart wide"
        self._elements.append(_render_figure("svg+xml", svg_buffer.getvalue(), caption, css_classes))
        self._figures.append(_ExportableFigure(self._current_heading, partial(_save_chart, figure)))

    def add_gallery(self, images: Iterable[CaptionedImage], column_count: int = 4) -> None:
        """Add a grid of captioned images."""
        images = list(images)
        self._figures.append(_ExportableFigure(self._current_heading, partial(_save_gallery, images, column_count)))
        markup = "".join(_render_figure(*_encode_image(image), caption) for image, caption in images)
        self._elements.append(f'<div class="gallery card" style="--columns:{column_count:d}">{markup}</div>')

    def to_html(self) -> str:
        body = "\n".join(self._elements)
        return (
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"{_render_text('title', self._title)}\n"
            f"<style>:root{{{_CSS_VARIABLES}}}\n{_read_stylesheet()}{_STANDALONE_CSS}</style>\n</head>\n"
            f"<body><main>\n{body}\n</main></body>\n</html>\n"
        )

    def to_html_fragment(self) -> str:
        """Return the page with scoped styles, for embedding in a notebook."""
        rules = _read_stylesheet().replace("body {", "& {")
        body = "".join(self._elements)
        # The doubled class has a higher specificity than Jupyter's rules for lists and tables, which are reverted.
        reset_rule = ":is(dl, dt, dd, table, tr, th, td) { all: revert; }"
        stylesheet = f".cloning.cloning{{{_CSS_VARIABLES}\n{reset_rule}\n{rules}}}"
        return f'<style>{stylesheet}</style><div class="cloning"><main>{body}</main></div>'

    def save_figures(self, directory: Path) -> list[Path]:
        """Save each chart and gallery as a PNG file that is named after its heading, and return the paths."""
        paths = []
        stem_counts = Counter[str]()
        for figure in self._figures:
            stem = "-".join(re.findall(r"[a-z0-9]+", figure.heading.lower()))[-_MAX_FILE_STEM_LENGTH:] or "figure"
            stem_counts[stem] += 1
            path = directory / (f"{stem}.png" if stem_counts[stem] == 1 else f"{stem}-{stem_counts[stem]}.png")
            with replace_atomically(path, keep_previous=True) as temporary_path:
                figure.save_png(temporary_path)
            paths.append(path)
        return paths

    def write(self, path: str | Path, keep_previous: bool = False) -> None:
        """Write the page as an HTML file. Raise if that would overwrite a file that is not a report."""
        check_report_path(path)
        write_text(Path(path), self.to_html(), keep_previous)


def _read_stylesheet() -> str:
    return Path(__file__).with_suffix(".css").read_text(encoding="utf-8")


def _save_chart(figure: "Figure", path: Path) -> None:
    with style.use_chart_style():
        figure.savefig(path, dpi=_RASTER_DPI)


def _save_gallery(captioned_images: Sequence[CaptionedImage], column_count: int, path: Path) -> None:
    images = [decode_rgb(image) if isinstance(image, bytes) else image for image, _ in captioned_images]
    captions = [style.wrap_text(caption, _GALLERY_WIDTH_CHARACTERS // column_count) for _, caption in captioned_images]
    row_count = max(1, math.ceil(len(images) / column_count))
    image_width_in = style.FULL_WIDTH_IN / column_count
    image_height_in = max((image_width_in * image.shape[0] / image.shape[1] for image in images), default=1)
    caption_height_in = 0.2 + 0.15 * max((caption.count("\n") + 1 for caption in captions), default=0)
    with style.create_styled_figure(style.FULL_WIDTH_IN, row_count * (image_height_in + caption_height_in)) as figure:
        for position, (image, caption) in enumerate(zip(images, captions, strict=True), 1):
            axes = figure.add_subplot(row_count, column_count, position)
            axes.imshow(image, interpolation="nearest")
            axes.set_title(caption, size=8.5, weight="normal")
            axes.set_axis_off()
        figure.savefig(path, dpi=_RASTER_DPI)


def _encode_image(image: np.ndarray | bytes) -> tuple[str, bytes]:
    """Return the MIME subtype and the encoded bytes. A small array is encoded losslessly."""
    if isinstance(image, bytes):
        return "jpeg", image
    if image.shape[0] * image.shape[1] <= _MAX_LOSSLESS_PIXELS:
        return "png", cv2.imencode(".png", image[..., ::-1])[1].tobytes()
    return "jpeg", encode_jpeg(image)


def _is_numeric(cell: object) -> bool:
    """Return whether `cell` starts with a digit after any sign, or is only a placeholder such as "-"."""
    return str(cell).lstrip("+-±")[:1] in "0123456789"


def _render_figure(mime_subtype: str, data: bytes, caption: str, css_classes: str = "") -> str:
    caption = format_message(caption)
    image = f'<img src="data:image/{mime_subtype};base64,{base64.b64encode(data).decode()}" alt="{escape(caption)}">'
    return _render_element("figure", _render_element("div", image) + _render_text("figcaption", caption), css_classes)


def _render_paragraph(text: str, css_classes: str = "") -> str:
    """Return a paragraph in which parameter names have the caller's form: keywords in Python, flags in a command."""
    return _render_text("p", format_message(text), css_classes)


def _render_details_start(title: str, is_open: bool) -> str:
    return f"<details{' open' if is_open else ''}>{_render_text('summary', title)}"


def _render_description_list(values_by_name: Mapping[str, object], css_classes: str) -> str:
    items = (_render_text("dt", name) + _render_text("dd", value) for name, value in values_by_name.items())
    return _render_element("dl", "".join(_render_element("div", item) for item in items), css_classes)


def _render_table_row(cell_tag: str, cells: Sequence[object], css_classes: Sequence[str]) -> str:
    markup = "".join(
        _render_text(cell_tag, cell, css_class) for cell, css_class in zip(cells, css_classes, strict=True)
    )
    return _render_element("tr", markup)


def _render_text(tag: str, text: object, css_classes: str = "") -> str:
    """Return an element that contains `text`, escaped."""
    return _render_element(tag, escape(str(text)), css_classes)


def _render_element(tag: str, markup: str, css_classes: str = "") -> str:
    """Return an element that contains `markup`, unescaped."""
    class_attribute = f' class="{escape(css_classes)}"' if css_classes else ""
    return f"<{tag}{class_attribute}>{markup}</{tag}>"
