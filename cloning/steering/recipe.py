"""The recipe of a steering run. Each class groups the fields that one module reads; their names are a stored format."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, override

from cloning.errors import CloningError
from cloning.training.settings import AUTO, CUSTOM_NETWORK, Settings, define_setting

if TYPE_CHECKING:  # `--help` imports this module, and must not import NumPy
    from cloning.driving.vehicle import Vehicle

NETWORKS = ("compact", "nvidia", "recurrent")
PAPER_INPUT = {"input_height": 66, "input_width": 200}
COMPACT_INPUT_HEIGHT = 30  # the most that `input_height` is resolved to for the compact network
_COMPACT_INPUT_WIDTH = 96
# Below these sizes, the last convolution has no output.
_MIN_INPUT_PX = {"compact": 17, "nvidia": 61, "recurrent": 17, CUSTOM_NETWORK: 1}


@dataclass(frozen=True)
class RunSettings(Settings):
    """The length of the run, the optimizer and the loss."""

    samples: int = define_setting(200_000, 1, 10**9)
    epochs: int = define_setting(5, 1, 1000)
    batch_size: int = define_setting(64, 8, 4096)
    learning_rate: float = define_setting(7e-3, 1e-7, 1)
    optimiser: str = define_setting("muon", choices=("muon", "adam"))
    cosine_decay: bool = True
    robust_loss: bool = True  # Huber instead of MSE, which reduces the weight of the driver's mistakes
    seed: int = define_setting(0, 0, 2**31 - 1)
    weight_decay: float = define_setting(0.0, 0, 1)


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The architecture, and the crop and size of its input."""

    network: str = define_setting("compact", choices=(*NETWORKS, CUSTOM_NETWORK))
    input_height: int = define_setting(-1, 1, 4096, allows_auto=True)
    input_width: int = define_setting(_COMPACT_INPUT_WIDTH, 1, 4096)
    crop_top: int = define_setting(-1, -1, 4096)  # rows; -1 crops at the horizon
    crop_bottom: int = define_setting(-1, -1, 4096)  # rows; -1 crops at the hood
    # The fraction of the road that is cropped with the hood, because it is too near to show the road's edges.
    crop_near: float = define_setting(-1.0, 0, 0.8, allows_auto=True)
    crop_sky: float = define_setting(-1.0, 0, 1, allows_auto=True)  # the fraction of the sky that is retained
    crop_sides: float = define_setting(-1.0, 0, 0.4, allows_auto=True)  # a fraction of the width, from each side
    standardise: bool = True  # scale each image to mean 0 and standard deviation 1, instead of a fixed -1..1
    colour_layer: bool = False  # start with a learned 1x1 convolution
    dropout: float = define_setting(0.0, 0, 0.9)
    learn_speed: bool = True

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network == "nvidia" and self.has_default_input:
            for name, size_px in PAPER_INPUT.items():  # the default input is too small for that network
                object.__setattr__(self, name, size_px)
        min_px = _MIN_INPUT_PX[self.network]
        if 0 < self.input_height < min_px or self.input_width < min_px:
            raise CloningError(
                f"the {self.network} network needs an input_height and an input_width of at least {min_px}, "
                f"not {self.input_height} and {self.input_width}"
            )

    @override
    def get_inactive_fields(self) -> dict[str, str]:
        inactive_fields = super().get_inactive_fields()
        if self.crop_top >= 0:
            inactive_fields["crop_sky"] = "crop_top sets the rows to crop at the top"
        if self.crop_bottom >= 0:
            inactive_fields["crop_near"] = "crop_bottom sets the rows to crop at the bottom"
        return inactive_fields

    @property
    def has_default_input(self) -> bool:
        """Whether the input size is the compact network's, which another network may replace with its own."""
        return self.input_height in (AUTO, COMPACT_INPUT_HEIGHT) and self.input_width == _COMPACT_INPUT_WIDTH

    @property
    def sequence_length(self) -> int:
        """The number of consecutive frames in one sample."""
        return 4 if self.network == "recurrent" else 1


@dataclass(frozen=True)
class SamplingSettings(Settings):
    """Which frames are sampled, and how they are labeled."""

    side_cameras: bool = True
    balance: float = define_setting(0.5, 0, 1)  # 0 samples rows uniformly; 1 flattens the steering histogram
    drop_parked: bool = True
    drop_suspect: bool = True
    smooth_steering: bool = True
    flip: bool = True


@dataclass(frozen=True)
class ShiftSettings(SamplingSettings):
    """Geometric augmentation: of the car's pose with `viewpoint`, and of the image's pixels without it."""

    viewpoint: bool = True
    keep_lane: bool = True  # if False, the driver's path is treated as the center of the road
    lookahead_m: float = define_setting(-1.0, 0.01, 30, allows_auto=True)  # on straights
    least_lookahead_m: float = define_setting(-1.0, 0.01, 30, allows_auto=True)  # in the tightest curves
    # These three are standard deviations.
    offset_m: float = define_setting(-1.0, 0, 3, allows_auto=True)
    heading_rad: float = define_setting(0.065, 0, 0.3)
    bend_per_m: float = define_setting(-1.0, 0, 20, allows_auto=True)
    road_stretch: float = define_setting(-1.0, 0, 0.6, allows_auto=True)
    # The maximum fraction of the width, on each side, that is replaced by repeating an edge column.
    edge_cut: float = define_setting(-1.0, 0, 0.45, allows_auto=True)
    markings: float = define_setting(0.3, 0, 1)  # the probability of a line painted along the road
    borders: float = define_setting(0.25, 0, 1)  # the probability of curbs or walls painted beside it
    roll_deg: float = define_setting(3.0, 0, 15)
    side_steering: float = define_setting(0.25, 0, 1)
    shift_px: float = define_setting(0.0, 0, 150)  # for a frame 320 pixels wide
    shift_steering: float = define_setting(0.004, 0, 0.05)  # per pixel
    shift_rows: float = define_setting(-1.0, 0, 40, allows_auto=True)  # for a frame 160 pixels high

    @override
    def get_inactive_fields(self) -> dict[str, str]:
        inactive_fields = super().get_inactive_fields()
        if self.viewpoint:
            pixel_shift_fields = ("side_steering", "shift_px", "shift_steering")
            return inactive_fields | dict.fromkeys(pixel_shift_fields, "it is used only with viewpoint=false")
        pose_fields = ("offset_m", "heading_rad", "bend_per_m", "road_stretch", "markings", "borders", "roll_deg")
        viewpoint_fields = (*pose_fields, "edge_cut", "keep_lane")
        inactive_fields |= dict.fromkeys(viewpoint_fields, "it is used only with viewpoint=true")
        if not self.smooth_steering:
            reason = "it is used only with viewpoint=true or smooth_steering=true"
            inactive_fields |= dict.fromkeys(("lookahead_m", "least_lookahead_m"), reason)
        if not self.side_cameras:
            inactive_fields["side_steering"] = "it is used only with side_cameras=true"
        return inactive_fields

    @property
    def keeps_lane(self) -> bool:
        return self.keep_lane and self.viewpoint


@dataclass(frozen=True)
class LightSettings(Settings):
    """Photometric augmentation."""

    brightness: bool = True
    shadows: bool = True
    colours: bool = True
    detail: bool = True


@dataclass(frozen=True)
class Recipe(LightSettings, ShiftSettings, NetworkSettings, RunSettings):
    """The settings of a steering run. Its fields are ordered from the last base class to the first."""


AUTO_FIELDS = {name: constraint for name, constraint in Recipe.get_constraints().items() if constraint.allows_auto}
CLASSIC = Recipe(
    samples=200_000,
    epochs=10,
    learning_rate=5e-4,
    optimiser="adam",
    cosine_decay=False,
    robust_loss=False,
    network="nvidia",
    input_height=64,
    input_width=64,
    crop_near=0.0,
    crop_sky=0.0,
    crop_sides=0.0,
    learn_speed=False,
    standardise=False,
    dropout=0.5,
    balance=1.0,
    drop_parked=False,
    smooth_steering=False,
    viewpoint=False,
    shift_px=50.0,
    shift_rows=20.0,
    brightness=False,
    shadows=False,
    colours=False,
    detail=False,
)
# A model car drives only the track that it trained on, so it needs fewer samples.
# That track often consists of painted lines, so synthetic ones would be misleading.
_MODEL_CAR = Recipe(samples=60_000, epochs=3, learning_rate=5e-3, heading_rad=0.13, markings=0.0, borders=0.0)
RECIPES = {"default": Recipe(), "model-car": _MODEL_CAR, "classic": CLASSIC, "paper": CLASSIC.changed(PAPER_INPUT)}


def select_recipe_for_vehicle(recipe: str | Path | Recipe, vehicle: "Vehicle") -> str | Path | Recipe:
    """Return the name of the default recipe for `vehicle` if `recipe` is the default one, or else `recipe`."""
    is_default = recipe in ("default", RECIPES["default"])
    return vehicle.profile.default_recipe_name if is_default else recipe
