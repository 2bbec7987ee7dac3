"""The interface between the training loop and a task: steering, sign classification or sign detection."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from cloning.arguments import KerasModel
from cloning.errors import CloningError
from cloning.training.settings import Settings
from cloning.training.state import EpochMetrics

if TYPE_CHECKING:
    import keras

# A built-in network's name, "FILE.py:FUNCTION", a function that builds a model, or a model.
NetworkLike = str | Callable[..., Any] | KerasModel
type Batch = tuple[np.ndarray, np.ndarray]  # inputs and targets
type LossFunction = Callable[[keras.KerasTensor, keras.KerasTensor], keras.KerasTensor]


class DivergenceError(CloningError):
    """The training loss is NaN or infinite."""


@dataclass(frozen=True)
class TrainerConfig:
    """The settings that the training loop reads."""

    samples: int  # over all epochs
    epochs: int
    batch_size: int
    seed: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    cosine_decay: bool = True
    tolerance: float = 0.0  # validation noise: a later epoch is preferred unless its cost is higher by this fraction

    @classmethod
    def from_recipe(cls, recipe: Settings) -> Self:
        """Copy the recipe fields that have the same meaning. `tolerance` and `cosine_decay` get their defaults."""
        values = recipe.to_dict()
        return cls(
            samples=values["samples"],
            epochs=values["epochs"],
            batch_size=values["batch_size"],
            seed=values["seed"],
            optimizer=values["optimiser"],
            learning_rate=values["learning_rate"],
            weight_decay=values["weight_decay"],
        )

    @property
    def step_count(self) -> int:
        return math.ceil(self.samples / self.batch_size)

    def split_steps_by_epoch(self) -> list[range]:
        """Return each epoch's step indexes. There are never more epochs than steps."""
        epoch_count = min(self.epochs, self.step_count)
        bounds = [self.step_count * index // epoch_count for index in range(epoch_count + 1)]
        return list(map(range, bounds[:-1], bounds[1:]))


@dataclass(frozen=True)
class ValidationScores:
    """Validation scores, with the terms that sum to their "cost": one for each segment of the validation data."""

    scores: dict[str, float]
    segment_costs: Sequence[float] = ()


class Task[RecipeT: Settings = Any](Protocol):
    """What `run_training` needs to train one kind of model."""

    recipe: RecipeT  # resolved: with the values that the data and the network determine
    trainer_config: TrainerConfig
    network_name: str
    sources: list[str]
    validation_batch: Batch | None  # augmented like the training samples, but never trained on
    # A run resumes only from a checkpoint that has the same two values. See `checkpoint.create_run_config`.
    config: Mapping[str, object]
    data_fingerprint: Mapping[str, object]

    def build_model(self) -> "tuple[keras.Model, LossFunction]":
        """Return a new, uncompiled model and its loss."""
        ...

    def prepare_epoch(self, model: "keras.Model", rng: np.random.Generator) -> None:
        """Update the sampler before an epoch. Override this if the samples depend on the errors of `model`."""
        return

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Return a training batch that depends only on `rng`. This runs on a background thread."""
        ...

    def evaluate_model(self, model: "keras.Model") -> dict[str, float] | ValidationScores:
        """Return the validation scores by name. `select_best_epoch` compares their "cost"."""
        ...

    def save_model(self, model: "keras.Model", path: Path, best: EpochMetrics) -> None:
        """Write the inference model and its metadata. `model` has the weights of the epoch `best`."""
        ...

    def get_legacy_identity(self) -> list[object]:
        """Return the values that earlier releases hashed to identify this run. See `migrations`."""
        ...


def extract_custom_network(
    network: NetworkLike | None, built_in_names: Sequence[str], overrides: dict[str, Any]
) -> NetworkLike | None:
    """Return `network` if it is a custom one. If it names a built-in one, add it to `overrides` and return None."""
    if not isinstance(network, str) or ":" in network:
        return network
    if network not in built_in_names:
        example = f"{network}:build" if network.endswith(".py") else "model.py:build"
        raise CloningError(
            f"there is no network {network!r}; choose {', '.join(built_in_names)}, or a custom one, as {example}"
        )
    overrides["network"] = network
    return None
