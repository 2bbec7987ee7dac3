"""Saves a drive as the simulator's original JPEGs and a CSV log. A background thread writes, so replies never block."""

import logging
import os
import threading
from collections import Counter, deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cloning.bridge.sessions import DriveStep
from cloning.driving.wire import HUMAN_DRIVER
from cloning.errors import CloningError
from cloning.files.atomic import append_atomically, check_writable, write_new_file
from cloning.skipped import SkippedInput, format_count, report_skipped

logger = logging.getLogger(__name__)

LOG_NAME = "driving_log.csv"
HEADER_PREFIX = b"center,left,right,steering,throttle,brake,speed,reply_ms"  # the first release's whole header
HEADER = HEADER_PREFIX + b",driver"
MAX_QUEUED_STEPS = 2000  # about 30 MB of the simulator's frames
FLUSH_INTERVAL_S = 0.1


class DriveLog:
    """An append-only log: images get unused names, and rows follow those of previous drives in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.saved_count = 0
        self.takeover_count = 0  # saved rows that a human steered
        self._skipped_counts: Counter[tuple[str, str]] = Counter()  # by kind and reason
        self._skipped_lock = threading.Lock()
        self._log_path = directory / LOG_NAME
        self._check_directory()
        self._queue: deque[DriveStep] = deque()
        self._last_timestamp_ms = 0
        self._close_event = threading.Event()
        self._writer_thread = threading.Thread(target=self._flush_until_closed, name="drive log", daemon=True)
        self._writer_thread.start()

    def add_step(self, step: DriveStep) -> None:
        """Queue `step` for writing, or count it as skipped if the queue is full."""
        if len(self._queue) < MAX_QUEUED_STEPS:
            self._queue.append(step)
        else:
            self._skip_step(step, "the disk is too slow")

    @property
    def skipped(self) -> list[SkippedInput]:
        """The frames that got a reply but were not saved."""
        with self._skipped_lock:
            return [
                SkippedInput(str(self._log_path), f"not saved: {reason}", kind, count=count)
                for (kind, reason), count in self._skipped_counts.items()
            ]

    def close(self) -> None:
        """Write the queued steps, then log the counts of saved and skipped frames."""
        self._close_event.set()
        self._writer_thread.join()
        logger.info("saved %s in %s", format_count(self.saved_count, "frame"), self.directory)
        report_skipped(self.directory, self.skipped)
        if self.takeover_count:
            logger.info(
                "you steered %d of them. To fine-tune on those: "
                "python train.py --from MODEL --data LAPS --data %s --out NEW.h5",
                self.takeover_count,
                self.directory,
            )

    def _check_directory(self) -> None:
        if self.directory.exists() and not self.directory.is_dir():
            raise CloningError(f"{self.directory} is a file; expected a directory for the frames")
        check_writable(self._log_path)
        if not self._log_path.exists():
            return
        with self._log_path.open("rb") as log_file:
            if log_file.read(len(HEADER_PREFIX)) not in (HEADER_PREFIX, b""):
                raise CloningError(
                    f"{self.directory} contains another recording; choose a new directory for the frames"
                )

    def _flush_until_closed(self) -> None:
        while not self._close_event.wait(FLUSH_INTERVAL_S):
            self._flush_queue()
        self._flush_queue()

    def _flush_queue(self) -> None:
        steps_by_image: dict[str, DriveStep] = {}
        for _ in range(len(self._queue)):
            step = self._queue.popleft()
            try:
                steps_by_image[self._save_image(step)] = step
            except OSError as error:
                self._skip_step(step, error.strerror or str(error))
        if steps_by_image:
            self._append_rows(steps_by_image)

    def _save_image(self, step: DriveStep) -> str:
        """Write the JPEG of `step` under an unused timestamp name, and return that name."""
        while True:
            # Two frames can arrive within one millisecond; the second takes the next timestamp.
            self._last_timestamp_ms = max(self._last_timestamp_ms + 1, int(step.time_s * 1000))
            timestamp = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self._last_timestamp_ms)
            path = self.directory / f"{timestamp:%Y_%m_%d_%H_%M_%S}_{self._last_timestamp_ms % 1000:03}.jpg"
            try:
                write_new_file(path, step.telemetry.jpeg)
            except FileExistsError:
                continue
            return path.name

    def _append_rows(self, steps_by_image: dict[str, DriveStep]) -> None:
        """Append a row for each new image, or delete the images on failure. A saved frame has both."""
        rows = "".join(_format_row(image_name, step) for image_name, step in steps_by_image.items())
        try:
            append_atomically(self._log_path, self._get_append_prefix() + rows.encode())
        except OSError as error:
            for image_name, step in steps_by_image.items():
                self._skip_step(step, error.strerror or str(error))
                with suppress(OSError):
                    (self.directory / image_name).unlink()
        else:
            self.saved_count += len(steps_by_image)
            self.takeover_count += sum(step.driver == HUMAN_DRIVER for step in steps_by_image.values())

    def _get_append_prefix(self) -> bytes:
        """Return the header for an empty log, or a newline if a power failure left the last row incomplete."""
        if not self._log_path.exists() or not self._log_path.stat().st_size:
            return HEADER + b"\n"
        with self._log_path.open("rb") as log_file:
            log_file.seek(-1, os.SEEK_END)
            return b"" if log_file.read(1) == b"\n" else b"\n"

    def _skip_step(self, step: DriveStep, reason: str) -> None:
        kind = "takeover frame" if step.driver == HUMAN_DRIVER else "frame"
        with self._skipped_lock:
            is_first = not self._skipped_counts
            self._skipped_counts[kind, reason] += 1
        if is_first:
            logger.warning("frames are not being saved in %s (%s); driving continues", self.directory, reason)


def _format_row(image_name: str, step: DriveStep) -> str:
    throttle = max(0.0, step.command.throttle)
    brake = max(0.0, -step.command.throttle)
    return (
        f"{image_name},,,{step.command.steering:.6f},{throttle:.6f},{brake:.6f},"
        f"{step.telemetry.speed_mph:.4f},{step.reply_ms:.3f},{step.driver}\n"
    )
