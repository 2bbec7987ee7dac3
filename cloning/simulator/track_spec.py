"""The declarative description of a track: its road, landscape and lighting. `assets` builds textures from it."""

import math
from dataclasses import dataclass, replace
from typing import Self

from cloning.arguments import Lane
from cloning.simulator.route import Route

type Color = tuple[float, float, float]  # RGB, 0..255


@dataclass(frozen=True)
class Surface:
    """The road's base material."""

    color: Color
    grain: float = 0.15  # the texture's contrast
    is_cobbled: bool = False


@dataclass(frozen=True)
class Band:
    """A line, curb, shoulder or wall along one side of the road. Distances are measured from the center line."""

    from_m: float
    to_m: float
    color: Color
    grain: float = 0.04
    height_m: float = 0.0
    dash_m: float = 0.0  # the length of each dash and each gap; 0 is solid
    blur_m: float = 0.05


@dataclass(frozen=True)
class Section:
    """The road from `from_m` to the next section. Each band is painted over those before it."""

    from_m: float
    surface: Surface
    left: tuple[Band, ...]
    right: tuple[Band, ...]


@dataclass(frozen=True)
class Mound:
    """A hill or, with a negative `height_m`, a depression, positioned in road coordinates."""

    along_m: float
    offset_m: float
    radius_m: float
    height_m: float


@dataclass(frozen=True)
class Scatter:
    """Props of one kind, distributed randomly beside the road."""

    kind: str  # a key of `prop_images.PROP_PAINTERS`
    color: Color
    height_m: float
    count_per_km: int
    from_m: float  # from the road edge
    to_m: float


@dataclass(frozen=True)
class Landscape:
    """The terrain and props around the road."""

    ground: tuple[Color, Color, Color]  # the base color, then two patch colors
    rock: Color  # on steep slopes
    relief_m: float
    bank_m: float  # the distance from the road at which the terrain reaches its full relief
    scatters: tuple[Scatter, ...]
    mounds: tuple[Mound, ...] = ()
    water: Color | None = None


@dataclass(frozen=True)
class Lighting:
    """The sky colors, sun position and atmosphere."""

    zenith: Color
    horizon: Color  # also the haze color
    sun_heading_deg: float
    sun_elevation_deg: float
    shadow_strength: float  # the fraction of light that a shadow removes
    cloud_opacity: float = 0.0
    tint: Color = (1.0, 1.0, 1.0)  # multiplies every sunlit color
    visibility_m: float = 900.0  # the distance at which haze replaces 63% of a color

    def with_dusk(self) -> Self:
        red, green, blue = self.tint
        return replace(
            self,
            zenith=(34, 42, 88),
            horizon=(226, 138, 92),
            sun_elevation_deg=12,
            shadow_strength=0.3,
            tint=(red * 0.62, green * 0.48, blue * 0.46),
        )

    def with_fog(self) -> Self:
        red, green, blue = (0.25 * channel + 150 * tint for channel, tint in zip(self.horizon, self.tint, strict=True))
        return replace(
            self,
            zenith=(red, green, blue),
            horizon=(red, green, blue),
            shadow_strength=self.shadow_strength / 3,
            cloud_opacity=0.0,
            visibility_m=32.0,
        )

    def format_hash_key(self) -> str:
        """Return the text that the recorder hashes into file names. Changing it would rename every recorded image."""
        return (
            f"Light(zenith={self.zenith!r}, horizon={self.horizon!r}, sun_heading_deg={self.sun_heading_deg!r}, "
            f"sun_height_deg={self.sun_elevation_deg!r}, shadow={self.shadow_strength!r}, "
            f"clouds={self.cloud_opacity!r}, tint={self.tint!r}, visibility_m={self.visibility_m!r})"
        )


@dataclass(frozen=True, eq=False)
class Track:
    """Everything that determines a track's geometry, appearance and grip."""

    name: str
    route: Route
    half_width_m: float  # a wheel that is farther from the center line is off the road
    sections: tuple[Section, ...]
    landscape: Landscape
    lighting: Lighting
    seed: int  # for textures and props
    grip_m_s2: float = math.inf  # the maximum lateral acceleration before the tires slide

    @property
    def can_slide(self) -> bool:
        return math.isfinite(self.grip_m_s2)

    def get_lane_offset_m(self, lane: Lane | None) -> float:
        """Return the offset of the center of `lane` from the center line. A lane is half the road, marked or not."""
        return {"left": -0.5, None: 0.0, "right": 0.5}[lane] * self.half_width_m
