"""The hyperparameters of the sign classifier and the sign detector, and the named classifier recipes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, override

from cloning.training.settings import CUSTOM_NETWORK, Settings, define_setting


class ConvolutionSpec(NamedTuple):
    """One convolution of the detector."""

    filters: int
    kernel_size: int
    stride: int


NETWORKS = ("default", "mlp", "lenet", "dropout-cnn", "minivgg", "alexnet-mini", "multiscale")
# Release 0.1.0 trained "wide", which takes three times as long.
DETECTOR_LAYERS = {
    "default": [ConvolutionSpec(24, 4, 4), ConvolutionSpec(32, 3, 2), *[ConvolutionSpec(32, 3, 1)] * 4],
    "wide": [
        ConvolutionSpec(16, 3, 2),
        ConvolutionSpec(32, 3, 2),
        ConvolutionSpec(32, 3, 1),
        ConvolutionSpec(48, 3, 2),
        *[ConvolutionSpec(48, 3, 1)] * 3,
    ],
}
COLOR_MODES = ("rgb", "yuv", "grey", "local", "channel", "learned")
AUGMENTATION_FIELDS = ("seed", "augmentation", "rare_cases", "composed_share")  # these change a data report's images


@dataclass(frozen=True)
class SignRecipe(Settings):
    """The hyperparameters of a classifier's training run."""

    # Optimization
    samples: int = define_setting(450_000, 1, 10**9)
    epochs: int = define_setting(5, 1, 1000)
    batch_size: int = define_setting(128, 8, 4096)
    optimiser: str = define_setting("muon", choices=("muon", "adamw", "sgd"))
    learning_rate: float = define_setting(6e-3, 1e-7, 1)
    weight_decay: float = define_setting(0.05, 0, 1)
    label_smoothing: float = define_setting(0.1, 0, 0.5)
    seed: int = define_setting(0, 0, 2**31 - 1)

    # Network
    network: str = define_setting("default", choices=(*NETWORKS, CUSTOM_NETWORK))
    colour: str = define_setting("rgb", choices=COLOR_MODES)
    side: int = define_setting(48, 32, 128)  # width and height of the input, in pixels
    dropout: float = define_setting(0.15, 0, 0.9)

    # Data
    validation_share: float = define_setting(0.1, 0.01, 0.5)  # fraction of each class's tracks
    balance: float = define_setting(0.6, 0, 1)  # 0 keeps the class frequencies; 1 samples classes uniformly
    augmentation: float = define_setting(1.0, 0, 2)  # scales geometric ranges and photometric probabilities
    rare_cases: bool = False  # adds fading, sticker clusters and grayscale to the augmentation
    composed_share: float = define_setting(0.25, 0, 0.9)  # fraction of samples that are synthetic

    @override
    def get_inactive_fields(self) -> dict[str, str]:
        return {} if self.augmentation else {"rare_cases": "it is used only with `augmentation` above 0"}

    def count_outputs(self, class_count: int) -> int:
        """Return the number of network outputs for `class_count` classes."""
        return class_count + 1 if self.has_other_class else class_count

    @property
    def has_other_class(self) -> bool:
        """Whether the network has a final output that means "none of the classes"."""
        return self.composed_share > 0


@dataclass(frozen=True)
class DetectorRecipe(Settings):
    """The hyperparameters of a detector's training run."""

    samples: int = define_setting(300_000, 1, 10**9)  # each is a small patch of a scene
    seed: int = define_setting(0, 0, 2**31 - 1)
    network: str = define_setting("default", choices=tuple(DETECTOR_LAYERS))


# `create_fine_tuning_recipe` adds `samples`, which depends on the dataset.
FINE_TUNING_DEFAULTS = {
    "epochs": 2,
    "batch_size": 32,
    "learning_rate": 3e-3,
    "weight_decay": 0.0,
    "label_smoothing": 0.02,
    "balance": 1.0,
    "composed_share": 0.5,
}
SMALL_DATASET_SIZE = 5_000  # with fewer training images, the default is to fine-tune the shipped classifier

_CLASSIC_BASE = SignRecipe(
    side=32,
    epochs=3,
    batch_size=64,
    optimiser="adamw",
    learning_rate=2e-3,
    augmentation=0.5,
    composed_share=0.0,
    dropout=0.0,
)
RECIPES = {
    "default": SignRecipe(),
    "shipped": SignRecipe(samples=1_800_000, epochs=8, learning_rate=5e-3, validation_share=0.04, rare_cases=True),
    "mlp": replace(
        _CLASSIC_BASE,
        network="mlp",
        colour="grey",
        samples=1_500_000,
        batch_size=256,
        optimiser="muon",
        learning_rate=8e-3,
        weight_decay=0.02,
        label_smoothing=0.0,
        balance=0.3,
        augmentation=0.15,
    ),
    "lenet": replace(_CLASSIC_BASE, network="lenet", samples=100_000),
    "dropout-cnn": replace(
        _CLASSIC_BASE,
        network="dropout-cnn",
        colour="grey",
        samples=300_000,
        augmentation=0.3,
        dropout=0.15,
        optimiser="sgd",
        learning_rate=0.06,
        weight_decay=2e-4,
    ),
    "minivgg": replace(
        _CLASSIC_BASE, network="minivgg", samples=45_000, learning_rate=1e-3, dropout=0.2, augmentation=0.3
    ),
    "alexnet-mini": replace(_CLASSIC_BASE, network="alexnet-mini", samples=120_000, learning_rate=1e-3, dropout=0.2),
    "multiscale": replace(_CLASSIC_BASE, network="multiscale", colour="local", samples=300_000, dropout=0.25),
}
