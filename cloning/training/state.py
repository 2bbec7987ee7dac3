"""The state of a training run between epochs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class EpochMetrics:
    """The losses and validation scores of one epoch."""

    number: int  # starts at 1
    loss: float
    seconds: float
    scores: dict[str, float]  # from `Task.evaluate_model`; the lowest "cost" is best
    validation_loss: float | None = None  # the training loss function on `Task.validation_batch`
    segment_costs: Sequence[float] = field(default=(), repr=False, compare=False)  # see `ValidationScores`

    def to_dict(self) -> dict[str, object]:
        """Serialize for a result's JSON, which omits `segment_costs`."""
        return {
            "number": self.number,
            "loss": self.loss,
            "seconds": self.seconds,
            "scores": dict(self.scores),
            "validation_loss": self.validation_loss,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            number=stored["number"],
            loss=stored["loss"],
            seconds=stored["seconds"],
            scores=stored["scores"],
            validation_loss=stored.get("validation_loss"),
            segment_costs=stored.get("segment_costs", ()),
        )


@dataclass
class TrainingState:
    """Everything that training changes, as of the last completed epoch."""

    history: list[EpochMetrics] = field(default_factory=list)
    variables: list[np.ndarray] = field(default_factory=list)  # the model's, then the optimizer's
    best_weights: list[np.ndarray] = field(default_factory=list)
