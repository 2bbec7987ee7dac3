"""The `demo` workflow, which needs no data or network: record a lap, train, serve, and drive over the socket."""

import importlib
import itertools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

from cloning.arguments import Auto, PositiveInt, Seed, validate_arguments
from cloning.report.video import open_video
from cloning.report.video_sources import create_lap_overlay
from cloning.results import Result
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.fake_unity import simulate
from cloning.simulator.recorder import record
from cloning.simulator.scoring import LapScore
from cloning.simulator.track_spec import Track
from cloning.simulator.tracks import resolve_track
from cloning.workflows.drive import drive
from cloning.workflows.train import train

logger = logging.getLogger(__name__)

_SPEED_MPH = 25
_EPOCH_COUNT = 3
_SAMPLE_COUNT = 30_000  # an expert on one track needs far fewer samples than a human's recording
# A track on which the tires can slide tolerates little error, so it needs more data.
_LOW_GRIP_SAMPLE_COUNT = 120_000
_LOW_GRIP_LAP_COUNT = 2


@dataclass(frozen=True, repr=False)
class DemoResult(Result):
    """The score of the demo's lap, and the files that it wrote."""

    score: LapScore
    files: dict[str, Path]  # the keys are "model", "video", "report" and "recording"

    @property
    @override
    def ok(self) -> bool:
        return self.score.passed

    @override
    def format_lines(self) -> list[str]:
        return [self.score.summary(), *(f"{name + ':':<11}{path}" for name, path in self.files.items())]

    @override
    def as_dict(self) -> dict[str, Any]:
        return self.score.as_dict() | {"out": self.files["model"].parent} | self.files


@validate_arguments
def demo(
    track: str | Track = "lake", out: str | Path = "cloning-demo", *, seed: Seed = 0, samples: PositiveInt | None = None
) -> DemoResult:
    """Record a lap, train on it, and drive over the socket. All files go into a new directory under `out`."""
    track = resolve_track(track)
    importlib.import_module("cloning.models.backend")  # without TensorFlow, fail before the lap is recorded
    run_directory = _create_run_directory(Path(out))
    files = {
        "model": run_directory / "model.h5",
        "video": run_directory / "lap.mp4",
        "report": run_directory / "training.html",
        "recording": run_directory / "recording",
    }

    logger.info("1/3 Recording the expert on %s, with three cameras.", track.name)
    speed_mph: float | Auto = "auto" if track.can_slide else _SPEED_MPH
    lap_count = _LOW_GRIP_LAP_COUNT if track.can_slide else 1
    row_count = record(track, files["recording"], laps=lap_count, speed_mph=speed_mph)

    logger.info("2/3 Training a steering network on those %s rows.", f"{row_count:,}")
    sample_count = samples or (_LOW_GRIP_SAMPLE_COUNT if track.can_slide else _SAMPLE_COUNT)
    train(
        files["recording"], files["model"], report=files["report"], samples=sample_count, epochs=_EPOCH_COUNT, seed=seed
    )

    logger.info("3/3 Driving a lap through the drive server, over the socket protocol that Unity uses.")
    with (
        drive(files["model"], port=0, speed_mph=speed_mph, wait=False) as bridge,
        open_video(files["video"], FRAME_HZ, create_lap_overlay(track)) as write_moment,
    ):
        score = simulate(track, port=bridge.port, lockstep=True, watcher=write_moment)
    return DemoResult(score, files)


def _create_run_directory(parent: Path) -> Path:
    """Create the first of run-1, run-2, ... that does not exist in `parent`."""
    candidates = (parent / f"run-{number}" for number in itertools.count(1))
    directory = next(path for path in candidates if not path.exists())
    directory.mkdir(parents=True)
    return directory
