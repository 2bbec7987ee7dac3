"""Loads the frames that the analyses work on."""

import math
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np
from tqdm import tqdm

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.process.threads import map_in_threads
from cloning.recordings.recording import Recording

ROWS_PER_CHUNK = 200
_MAX_WIDTH_PX = 320


def get_downscale_factor(frame_shape: tuple[int, int]) -> int:
    """Return the smallest integer divisor that brings the frame width to at most _MAX_WIDTH_PX."""
    return math.ceil(frame_shape[1] / _MAX_WIDTH_PX)


def read_grayscale(path: str, frame_shape: tuple[int, int], rotate: bool = False) -> np.ndarray | None:
    """Return the frame reduced by `get_downscale_factor`, or None if it is corrupt. `rotate` turns it 180 degrees."""
    try:
        gray = cv2.cvtColor(read_rgb(path), cv2.COLOR_RGB2GRAY)
    except CloningError:
        return None
    size = [max(1, length // get_downscale_factor(frame_shape)) for length in frame_shape[::-1]]
    gray = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    return cv2.rotate(gray, cv2.ROTATE_180) if rotate else gray


def sample_row_images(
    recording: Recording, rows: np.ndarray, max_count: int, cameras: Sequence[str]
) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Yield up to `max_count` evenly spaced `rows` with one RGB image per camera. Skip rows with a corrupt image."""
    for row in rows[:: len(rows) // max_count + 1].tolist():
        try:
            images = [read_rgb(recording.images[camera][row]) for camera in cameras]
        except CloningError:
            continue
        yield row, images


def map_with_progress[Chunk, Output](
    function: Callable[[Chunk], Output], chunks: Sequence[Chunk], description: str
) -> list[Output]:
    """Apply `function` to `chunks` in threads, and show a progress bar on a terminal."""
    return list(tqdm(map_in_threads(function, chunks), description, len(chunks), leave=False, disable=None))
