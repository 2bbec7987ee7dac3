"""CPU count and thread pools. OpenCV is imported on first use, so that `--help` does not load it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager

_PENDING_ITEMS_PER_THREAD = 2


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, which a container can limit below `os.cpu_count()`."""
    import cv2

    # Unlike `os.process_cpu_count()`, OpenCV also honors a cgroup's CPU quota.
    return cv2.getNumberOfCPUs()


@contextmanager
def disable_opencv_threads() -> Iterator[None]:
    """Run OpenCV on the calling thread only. Between small images, its workers spin and occupy a whole core."""
    import cv2

    previous_thread_count = cv2.getNumThreads()
    if previous_thread_count == 1:  # a nested block; the outer block's threads may be inside OpenCV now
        yield
        return
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_thread_count)


def map_in_threads[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> Generator[Output]:
    """Apply `function` on one thread per CPU and yield the outputs in order. Bounded lookahead keeps memory flat."""
    from concurrent.futures import Future, ThreadPoolExecutor

    thread_count = get_cpu_count()
    pending: deque[Future[Output]] = deque()
    with disable_opencv_threads(), ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _PENDING_ITEMS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
