"""Lists the image and video files that `signs predict` reads."""

import os
from collections.abc import Sequence
from pathlib import Path

from cloning.errors import CloningError
from cloning.files.signatures import read_file_type
from cloning.signs.data.file_tree import FileTree, is_image_name
from cloning.skipped import SkippedInput, report_skipped

_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".vob"),
    *(".mts", ".m2ts", ".ts", ".wmv", ".asf", ".flv"),
)


def is_video_name(path: str) -> bool:
    """Return whether `path` has a video extension."""
    return path.lower().endswith(_VIDEO_SUFFIXES)


def list_media_files(sources: Sequence[str]) -> list[str]:
    """Return `sources` with each directory replaced by the images under it. Raise if the result is empty."""
    paths = []
    for source in sources:
        paths += _list_images(source) if os.path.isdir(source) else [source]
    if not paths:
        raise CloningError(f"there are no images in {', '.join(sources) or 'an empty list'}")
    return paths


def _list_images(directory: str) -> list[str]:
    """Return the images under `directory`, and report its other files as skipped."""
    tree = FileTree()
    paths = list(tree.walk_files(Path(directory)))
    skipped = tree.skipped + [_describe_skipped_file(path) for path in paths if not is_image_name(path)]
    if not paths and not skipped:
        skipped.append(SkippedInput(directory, "it has no files", "directory"))
    report_skipped(directory, skipped)
    return list(filter(is_image_name, paths))


def _describe_skipped_file(path: str) -> SkippedInput:
    if is_video_name(path):
        return SkippedInput(path, "a video is read only when its own path is given", "video")
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)  # opening a named pipe would block
    file_type = read_file_type(Path(path)) if is_readable else None
    return SkippedInput(path, f"it is {file_type}" if file_type else "its name has no image extension such as .jpg")
