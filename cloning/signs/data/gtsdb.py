"""Reads boxes in GTSDB's format: a gt.txt beside the images, with `name;left;top;right;bottom;class` for each sign."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cloning.errors import CloningError
from cloning.recordings.filenames import get_base_name
from cloning.signs.data.annotations import (
    AnnotatedImage,
    Annotations,
    BoxRow,
    get_directory_split,
    is_class_number,
    parse_numbers,
)
from cloning.signs.data.file_tree import FileTree, is_image_name
from cloning.signs.data.tables import TableRow, normalize_header, read_rows
from cloning.skipped import SkippedInput

_THOUSANDS_SEPARATOR = re.compile(r"(?<=^[1-9])[.,](?=\d{3}(?:[.,]\d+)?$)")
_THOUSANDS_SPACE = re.compile(r"(?<=^\d)[\s'\u2019](?=\d{3})")
_MIN_PLAUSIBLE_SIDE_PX = 4
_HEADERS = {
    "left": ("left", "xmin", "x1", "roix1", "leftcol", "x"),
    "top": ("top", "ymin", "y1", "roiy1", "toprow", "y"),
    "right": ("right", "xmax", "x2", "roix2", "rightcol"),
    "bottom": ("bottom", "ymax", "y2", "roiy2", "bottomrow"),
    "width": ("width", "w"),
    "height": ("height", "h"),
    "class": ("classid", "class", "label"),
}


class _BoxEntry(NamedTuple):
    line: int
    image_name: str
    box: BoxRow


def read_gtsdb(tree: FileTree, root: Path) -> Annotations | None:
    """Read every gt.txt in or just below `root`. Return None if there is none with images."""
    annotations = Annotations(is_normalized=False)
    table_directories = set()
    for directory in tree.list_nearby(root):
        table = tree.find_file(directory, "gt.txt")
        if table:
            _read_table(tree, table, root, annotations)
            table_directories.add(str(directory))
    if not annotations.images and not annotations.rejected_boxes:
        return None
    for image in tree.walk_images(root):
        if os.path.dirname(image) not in table_directories:
            annotations.skipped.append(SkippedInput(image, "no gt.txt is beside it", "image"))
    return annotations


def _read_table(tree: FileTree, table: Path, root: Path, annotations: Annotations) -> None:
    """Add each image beside `table` to `annotations`. Suffixes may differ, since most copies are converted."""
    images = tree.list_images(table.parent)
    image_by_name = {os.path.basename(image).lower(): image for image in images}
    image_by_stem = {Path(image).stem.lower(): image for image in images}
    boxes_by_image: dict[str, list[BoxRow]] = {}
    invalid_images = set()
    missing_rows = []
    rows = _read_boxes(table)
    for line, name, box in rows:
        image = image_by_name.get(name.lower()) or image_by_stem.get(Path(name).stem.lower())
        if image is None:
            missing_rows.append(SkippedInput(str(table), "its image is missing", "row", line))
            continue
        left, top, right, bottom, _ = box
        image_boxes = boxes_by_image.setdefault(image, [])
        if right < left or bottom < top:
            annotations.reject_box(
                table, line, "its right or bottom is less than its left or top; its scene is skipped"
            )
            invalid_images.add(image)
        elif min(right - left, bottom - top) < 1 or min(right, bottom) <= 0:
            annotations.reject_box(table, line, "it is under 1 pixel wide or high, or outside the image")
        else:
            image_boxes.append(box)
    if rows and len(missing_rows) == len(rows):
        raise CloningError(f"none of the images in {table} is beside it, such as {rows[0].image_name}")
    annotations.skipped += missing_rows

    listed_stems = {Path(image).stem.lower() for image in boxes_by_image}
    for image in images:
        if image not in boxes_by_image and Path(image).stem.lower() in listed_stems:
            annotations.skipped.append(SkippedInput(image, "gt.txt lists another file of that name", "image"))
        elif image not in invalid_images:
            split = get_directory_split(image, root)
            annotations.images.append(AnnotatedImage(image, split, boxes_by_image.get(image, [])))


def _read_boxes(table: Path) -> list[_BoxEntry]:
    """Parse each data row of `table`. Raise for a row that is not a box."""
    rows = read_rows(table)
    has_images = any(is_image_name(cell) for row in rows for cell in row.cells)
    header: list[str] = []
    boxes: list[_BoxEntry] = []
    for row in rows:
        is_text = not any(map(is_image_name, row.cells)) and not any(parse_numbers([cell]) for cell in row.cells[1:])
        if is_text and (has_images or not boxes):  # a title, a comment or a header
            if len(row.cells) > 5:
                header = list(map(normalize_header, row.cells))
            continue
        name_column = next((column for column, cell in enumerate(row.cells) if is_image_name(cell)), 0)
        box = _parse_box(row, header, name_column)
        if len(box) != 5 or not is_class_number(box[4]):
            row_text = ";".join(row.cells)[:80]
            raise CloningError(f"{table}, line {row.line}: expected name;left;top;right;bottom;class, not {row_text!r}")
        boxes.append(_BoxEntry(row.line, get_base_name(row.cells[name_column]), box))
    return boxes


def _parse_box(row: TableRow, header: Sequence[str], name_column: int) -> BoxRow:
    """Parse a row's box. The columns are in GTSDB's order, unless `header` names them all."""
    columns = {role: header.index(name) for role, names in _HEADERS.items() for name in names if name in header}
    for extent_roles in (("right", "bottom"), ("width", "height")):
        roles = ("left", "top", *extent_roles, "class")
        if columns.keys() >= set(roles):
            return _parse_coordinates([row.get_cell(columns[role]) for role in roles], has_size="width" in roles)
    return _parse_coordinates([cell for cell in row.cells[name_column + 1 :] if cell], has_size=False)


def _parse_coordinates(cells: Sequence[str], has_size: bool) -> BoxRow:
    """Parse a box. Read `1,268` as 1268 only where 1.268 gives no plausible box and 1268 does."""
    cells = [_THOUSANDS_SPACE.sub("", cell) for cell in cells]
    candidates = [parse_numbers(cells), parse_numbers([_THOUSANDS_SEPARATOR.sub("", cell) for cell in cells])]
    candidates = [box for box in candidates if len(box) == 5]
    if has_size:
        candidates = [[left, top, left + width, top + height, label] for left, top, width, height, label in candidates]
    plausible_boxes = [box for box in candidates if min(box[2] - box[0], box[3] - box[1]) >= _MIN_PLAUSIBLE_SIDE_PX]
    if has_size and len(plausible_boxes) == 2 and plausible_boxes[0] != plausible_boxes[1]:
        return []  # with a width and height, both 1.268 and 1268 are plausible
    return next(iter(plausible_boxes or candidates), [])
