"""Records laps in the built-in simulator, driven by the expert or by a human from the dashboard."""

import logging
import math
from contextlib import closing, suppress
from pathlib import Path

from cloning.arguments import (
    Auto,
    Lane,
    LapCount,
    Port,
    PositiveFloat,
    Seed,
    drop_none_values,
    reject_unused_arguments,
    validate_arguments,
)
from cloning.bridge.manual_session import DISCARD_WINDOW_S, ManualSession
from cloning.bridge.server import Bridge
from cloning.driving.controller import DEFAULT_SPEED_MPH
from cloning.driving.pilot import ZeroSteeringPilot
from cloning.driving.vehicle import UNITY, Vehicle
from cloning.errors import CloningError
from cloning.simulator import recorder
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.track_spec import Track
from cloning.simulator.tracks import resolve_track
from cloning.simulator.world import World
from cloning.skipped import SkippedInput, format_count, report_skipped

logger = logging.getLogger(__name__)


@validate_arguments
def record(
    track: str | Track,
    folder: str | Path,
    *,
    human: bool = False,
    laps: LapCount | None = None,
    speed_mph: PositiveFloat | Auto | None = None,
    lane: Lane | None = None,
    keyboard: bool = False,
    recoveries: bool = False,
    swerves: bool = False,
    seed: Seed | None = None,
    dusk: bool = False,
    fog: bool = False,
    vehicle: Vehicle = UNITY,
    host: str | None = None,
    port: Port | None = None,
) -> int:
    """Write a recording into `folder`, which must not contain one, and return the row count.

    The expert drives one lap by default. With `human`, you steer in a browser, by default until Ctrl-C.
    """
    track = resolve_track(track, dusk, fog)
    output_directory = Path(folder).absolute()
    expert_options = drop_none_values(keyboard=keyboard, recoveries=recoveries, swerves=swerves, seed=seed)
    if not human:
        reject_unused_arguments("it requires `human=True`", host=host, port=port)
        return recorder.record(
            track, output_directory, laps=laps or 1, speed_mph=speed_mph, lane=lane, vehicle=vehicle, **expert_options
        )

    reject_unused_arguments("it applies to the expert, which does not drive with `human=True`", **expert_options)
    recorder.check_output_directory(output_directory)
    world = World(track, vehicle=vehicle, lane=lane)
    speed_mph = speed_mph or ("auto" if track.can_slide else DEFAULT_SPEED_MPH)
    address = drop_none_values(host=host, port=port)
    with Bridge(ZeroSteeringPilot, speed_mph=speed_mph, name=track.name, vehicle=world.vehicle, **address) as bridge:
        session = ManualSession(world, bridge.state, laps or math.inf)
        logger.info("open %s and steer with the arrow keys (Ctrl-C stops)", bridge.url)
        return _record_session(session, output_directory, vehicle)


def _record_session(session: ManualSession, output_directory: Path, vehicle: Vehicle) -> int:
    """Run `session` until it ends or Ctrl-C is pressed, write its rows, and return the row count."""
    writer = recorder.create_writer(output_directory, vehicle)

    def write_pending_rows(retained_count: int) -> None:
        while len(session.pending_rows) > retained_count:
            # Ctrl-C often arrives during rendering, so the row is dequeued only afterward.
            rendered_row = recorder.render_row(vehicle, session.pending_rows[0])
            session.pending_rows.popleft()
            writer.write_row(*rendered_row)

    failure_reason = "interrupted"
    try:
        with closing(writer):
            with suppress(KeyboardInterrupt):
                for _ in session.run_frames():
                    write_pending_rows(retained_count=round(DISCARD_WINDOW_S * FRAME_HZ))
            write_pending_rows(retained_count=0)
    except OSError as error:
        failure_reason = error.strerror or str(error)
        saved_rows = format_count(writer.row_count, "row")
        raise CloningError(
            f"cannot write to {output_directory}: {failure_reason}; saved {saved_rows} before that"
        ) from error
    finally:
        report_skipped(output_directory, _list_skipped_rows(session, writer.row_count, failure_reason))
    return writer.row_count


def _list_skipped_rows(session: ManualSession, saved_count: int, failure_reason: str) -> list[SkippedInput]:
    counts_by_reason = {
        f"driven within {DISCARD_WINDOW_S:g} s before the car left the road": session.discarded_count,
        f"not saved: {failure_reason}": session.row_count - session.discarded_count - saved_count,
    }
    return [
        SkippedInput(session.track_name, reason, "row", count=count)
        for reason, count in counts_by_reason.items()
        if count > 0
    ]
