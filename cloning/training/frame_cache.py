"""A disk cache of decoded images, so that each is decoded once and memory use does not grow with the data."""

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from tqdm import tqdm

from cloning.errors import CloningError
from cloning.files.cache import compute_cache_key, get_or_create_entry
from cloning.process.threads import get_cpu_count

_DECODER_VERSION = 2  # increment when any image decodes differently, so that stale entries are not read
_IMAGES_PER_CHUNK = 32
_MAX_PENDING_CHUNKS = 16
# Each camera of each recording has a file, and macOS allows 256 descriptors. Above this, each read opens its file.
_MAX_OPEN_FILES = 32
_open_file_owners: "weakref.WeakSet[StoredFrames]" = weakref.WeakSet()


class StoredFrames:
    """Random access to the uint8 arrays of `frame_shape` in the cache entry at `directory`."""

    def __init__(self, directory: Path, frame_shape: tuple[int, ...]) -> None:
        self.frame_shape = frame_shape
        # The pages of a memory map would count as this process's memory, so frames are read from the file.
        self._path = directory / "pixels"
        self._file = None
        self._lock = threading.Lock()
        if len(_open_file_owners) < _MAX_OPEN_FILES:
            _open_file_owners.add(self)
            self._file = self._path.open("rb", buffering=0)
            weakref.finalize(self, self._file.close)

    def __getitem__(self, index: int) -> np.ndarray:
        frame = np.empty(self.frame_shape, np.uint8)
        file_context = nullcontext(self._file) if self._file else self._path.open("rb", buffering=0)
        with self._lock, file_context as file:
            file.seek(int(index) * frame.size)
            if file.readinto(frame.data) != frame.size:
                raise CloningError("the frame cache is damaged; run `cloning cache --clear`")
        return frame


class FrameCache(StoredFrames):
    """The results of `load_frame(path)` for all `paths`. `transform_key` identifies what `load_frame` does.

    `usable[index]` is False where the path is empty or `load_frame` raised `CloningError`.
    """

    def __init__(
        self, paths: Sequence[str], load_frame: Callable[[str], np.ndarray], shape: tuple[int, ...], transform_key: str
    ) -> None:
        key = compute_cache_key(paths, f"{transform_key} {shape} {_DECODER_VERSION}")
        directory = get_or_create_entry("frames", key, lambda empty: _write_frames(empty, paths, load_frame, shape))
        super().__init__(directory, shape)
        self.usable: np.ndarray = np.fromfile(directory / "usable", bool)


def store_frames(frames: np.ndarray, source: Path) -> StoredFrames:
    """Move `frames`, which were all read from the file `source`, from memory to the cache."""

    def write_pixels(directory: Path) -> None:
        (directory / "pixels").write_bytes(np.ascontiguousarray(frames).data)

    key = compute_cache_key([str(source)], "whole")
    return StoredFrames(get_or_create_entry("frames", key, write_pixels), frames.shape[1:])


def _write_frames(
    directory: Path, paths: Sequence[str], load_frame: Callable[[str], np.ndarray], shape: tuple[int, ...]
) -> None:
    is_usable = np.zeros(len(paths), bool)

    def decode_chunk(start: int) -> np.ndarray:
        frames = np.zeros((min(_IMAGES_PER_CHUNK, len(paths) - start), *shape), np.uint8)
        for index, frame in enumerate(frames, start):
            try:
                if paths[index]:
                    frame[:] = load_frame(paths[index])
                    is_usable[index] = True
            except CloningError:
                continue
        return frames

    chunk_starts = range(0, len(paths), _IMAGES_PER_CHUNK)
    progress_bar = tqdm(total=len(paths), desc="decoding", unit=" images", leave=False, disable=None)
    with (directory / "pixels").open("wb") as file, ThreadPoolExecutor(get_cpu_count()) as pool, progress_bar:
        for pending_starts in itertools.batched(chunk_starts, _MAX_PENDING_CHUNKS, strict=False):
            for frames in pool.map(decode_chunk, pending_starts):
                file.write(frames.data)
                progress_bar.update(len(frames))
    (directory / "usable").write_bytes(is_usable.tobytes())
