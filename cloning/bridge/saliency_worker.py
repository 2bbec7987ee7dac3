"""Computes saliency maps for the dashboard in a background thread, so that replies are never delayed."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from cloning.bridge.sessions import DriveStep
from cloning.files.images import decode_rgb

logger = logging.getLogger(__name__)

type SaliencyFunction = Callable[[np.ndarray], np.ndarray]  # maps an RGB frame to height x width weights in 0..1

MAX_CPU_FRACTION = 0.05
MAX_RESULT_AGE_S = 2.0
RETRY_DELAY_S = 0.5


@dataclass(frozen=True)
class SaliencyResult:
    """A saliency map and the step whose frame it belongs to."""

    step: DriveStep
    png: bytes  # the weights are its alpha channel


class SaliencyWorker:
    """Computes one map at a time, then sleeps to keep its CPU use below `MAX_CPU_FRACTION`."""

    def __init__(self, compute_saliency: SaliencyFunction | None) -> None:
        self._compute_saliency = compute_saliency
        self._busy_lock = threading.Lock()
        self._latest_result: SaliencyResult | None = None
        # Why the latest frame has no map.
        self.error_message: str | None = None if compute_saliency else "it needs a model's .h5 file"

    @property
    def is_available(self) -> bool:
        return self._compute_saliency is not None

    def request_result(self, step: DriveStep) -> SaliencyResult | None:
        """Start computing the map of `step` if idle. Return the latest result, unless it is stale for `step`."""
        result = self._latest_result
        is_current = result is not None and result.step is step
        if self._compute_saliency and not is_current and self._busy_lock.acquire(blocking=False):
            arguments = (self._compute_saliency, step)
            threading.Thread(target=self._process_step, args=arguments, name="saliency", daemon=True).start()
        if result and abs(step.time_s - result.step.time_s) < MAX_RESULT_AGE_S:
            return result
        return None

    def _process_step(self, compute_saliency: SaliencyFunction, step: DriveStep) -> None:
        start_cpu_s = time.thread_time()
        try:
            weights = np.nan_to_num(compute_saliency(decode_rgb(step.telemetry.jpeg)))
            alpha = (weights.clip(0, 1) * 255).astype(np.uint8)
            _, png = cv2.imencode(".png", cv2.merge([alpha] * 4))
            self._latest_result = SaliencyResult(step, png.tobytes())
            self.error_message = None
        except Exception as error:  # driving continues without saliency, and a later frame may succeed
            if self.error_message is None:
                logger.warning("no saliency: %s", error)
            self.error_message = str(error)
            time.sleep(RETRY_DELAY_S)
        idle_s = (time.thread_time() - start_cpu_s) * (1 / MAX_CPU_FRACTION - 1)
        time.sleep(min(idle_s, MAX_RESULT_AGE_S / 2))  # capped, because the first call may include loading time
        self._busy_lock.release()
