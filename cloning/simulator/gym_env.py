"""The simulator as a Gymnasium environment. Importing this module registers `cloning/Drive-v0`."""

from typing import Any

import numpy as np

from cloning.driving.wire import Command
from cloning.errors import CloningError
from cloning.simulator.clocks import FRAME_HZ
from cloning.simulator.expert import ExpertPilot
from cloning.simulator.tracks import make_track
from cloning.simulator.world import World

try:
    import gymnasium
    from gymnasium import spaces
except ImportError as error:
    raise ImportError("the environment requires Gymnasium: pip install 'cloning[gym]'") from error

DEPARTURE_REWARD = -10.0

type Observation = dict[str, Any]  # the element type of `spaces.Dict`
type Info = dict[str, Any]


class DriveEnv(gymnasium.Env[Observation, np.ndarray]):
    """An action is steering and throttle. The reward is the progress in meters, scaled to 0 at the road edge.

    An episode terminates when a wheel leaves the road, and is truncated after `laps`. With `track="random"`, every
    reset generates a new track.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FRAME_HZ}  # noqa: RUF012

    def __init__(
        self,
        track: str = "lake",
        laps: int = 1,
        delay_ms: float = 0,
        dusk: bool = False,
        fog: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.render_mode = render_mode
        self._has_random_tracks = track == "random"
        self._lap_count = laps
        self._delay_ms = delay_ms
        self._dusk = dusk
        self._fog = fog
        self._world = self._create_world("random:0" if self._has_random_tracks else track)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (*self._world.rig.frame_shape, 3), np.uint8),
            speed_mph=spaces.Box(0, self._world.vehicle.top_speed_mph, (1,), np.float32),
        )
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        """Start at rest on the center line, at `options["start_m"]` or at a random position."""
        super().reset(seed=seed)
        if self._has_random_tracks:
            self._world = self._create_world(f"random:{self.np_random.integers(2**31)}")
        length_m = self._world.track.route.length_m
        start_m = (options or {}).get("start_m", self.np_random.uniform(0, length_m))
        self._world.restart(start_m)
        self._finish_m = start_m + self._lap_count * length_m
        return self._get_observation(), self._get_info()

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, Info]:
        if np.shape(action) != (2,) or not np.isfinite(action).all():
            raise CloningError(f"expected an action of two finite numbers, steering and throttle, got {action!r}")
        world = self._world
        previous_along_m = world.along_m
        world.send_command(Command(float(action[0]), float(action[1])))
        world.advance_frame()
        centering_factor = 1 - abs(world.offset_m) / world.track.half_width_m
        terminated = world.is_off_road
        truncated = bool(world.along_m >= self._finish_m)
        reward = DEPARTURE_REWARD if terminated else (world.along_m - previous_along_m) * centering_factor
        return self._get_observation(), reward, terminated, truncated, self._get_info()

    def render(self) -> Any:  # Gymnasium's return type is a TypeVar that no concrete type satisfies
        return self._world.render_frame() if self.render_mode else None

    def _create_world(self, track_name: str) -> World:
        return World(make_track(track_name, self._dusk, self._fog), self._delay_ms)

    def _get_observation(self) -> Observation:
        return {"image": self._world.render_frame(), "speed_mph": np.array([self._world.car.speed_mph], np.float32)}

    def _get_info(self) -> Info:
        world = self._world
        return {
            "track": world.track.name,
            "along_m": world.along_m,
            "offset_m": world.offset_m,
            "heading_error_rad": world.heading_error_rad,
            "expert_steering": ExpertPilot(world).compute_steering(),
        }


gymnasium.register("cloning/Drive-v0", entry_point=f"{__name__}:DriveEnv")
