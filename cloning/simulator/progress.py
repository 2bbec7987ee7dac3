"""A progress bar for laps, in meters driven."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from cloning.simulator.track_spec import Track


@contextmanager
def show_lap_progress(track: Track, laps: int, description: str) -> Iterator[Callable[[float], None]]:
    """Show the bar, and yield a function that takes the total distance driven so far."""
    total_m = round(laps * track.route.length_m)
    with tqdm(total=total_m, desc=description, unit="m", leave=False, disable=None) as bar:

        def update_progress(distance_m: float) -> None:
            bar.update(int(distance_m) - bar.n)

        yield update_progress
