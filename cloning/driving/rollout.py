"""The conditions under which a pilot drives a simulated track."""

from dataclasses import dataclass

from cloning.arguments import Auto, Lane, reject_unused_arguments
from cloning.driving.controller import DEFAULT_SPEED_MPH
from cloning.driving.vehicle import Vehicle


@dataclass(frozen=True, kw_only=True)
class RolloutOptions:
    """The public keywords of the same names. None means that the caller did not set a value."""

    laps: int | None = None
    speed_mph: float | Auto | None = None
    lane: Lane | None = None
    delay_ms: float | None = None  # between a frame and the effect of its command
    dusk: bool = False
    fog: bool = False
    vehicle: Vehicle | None = None

    @property
    def resolved_laps(self) -> int:
        return 1 if self.laps is None else self.laps

    @property
    def resolved_speed_mph(self) -> float | Auto:
        return DEFAULT_SPEED_MPH if self.speed_mph is None else self.speed_mph

    @property
    def resolved_delay_ms(self) -> float:
        return 0 if self.delay_ms is None else self.delay_ms

    def reject_track_options(self, reason: str) -> None:
        """Raise if an option that needs a simulated track is set. `delay_ms` applies to replay too."""
        reject_unused_arguments(
            reason,
            laps=self.laps,
            speed_mph=self.speed_mph,
            lane=self.lane,
            dusk=self.dusk,
            fog=self.fog,
            vehicle=self.vehicle,
        )
