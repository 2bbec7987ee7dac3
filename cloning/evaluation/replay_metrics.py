"""The metrics of a closed-loop replay, computed from its per-row values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

SECONDS_PER_INTERVENTION = 6.0  # the penalty in the autonomy metric of Bojarski et al.
_BLOCK_DURATION_S = 20.0  # the unit of the block bootstrap
_MIN_BLOCK_COUNT = 3
_BOOTSTRAP_SAMPLE_COUNT = 400
_RULE_OF_THREE_BOUND = 3  # the upper confidence bound on a count of 0
_EPSILON = 1e-9


@dataclass(frozen=True)
class ReplayScore:
    """The documented result of `replay`. The field names are public."""

    interventions: int
    interventions_range: tuple[int, int] | None  # 90% interval; None with too few blocks
    autonomy: float  # 0..1
    metres_between_interventions: float | None  # None without interventions
    mean_offset_m: float
    steering_change_per_s: float  # lower is smoother
    distance_m: float
    duration_s: float
    interventions_by_stretch: tuple[int, ...] = ()  # for each 20 s block

    def to_dict(self) -> dict[str, Any]:
        return {
            "interventions": self.interventions,
            "interventions_range": self.interventions_range,
            "autonomy": self.autonomy,
            "metres_between_interventions": self.metres_between_interventions,
            "mean_offset_m": self.mean_offset_m,
            "steering_change_per_s": self.steering_change_per_s,
            "distance_m": self.distance_m,
            "duration_s": self.duration_s,
            "interventions_by_stretch": self.interventions_by_stretch,
        }


@dataclass(frozen=True, eq=False)
class ReplayTrace:
    """The result of a replay, with one array entry for each replayed row."""

    durations_s: np.ndarray  # 0 while parked, because parked time would improve every metric
    distances_m: np.ndarray
    offsets_m: np.ndarray  # from the human's path
    is_intervention: np.ndarray
    steering_changes: np.ndarray  # absolute, from the previous row

    @cached_property
    def score(self) -> ReplayScore:
        intervention_count = int(self.is_intervention.sum())
        duration_s = float(self.durations_s.sum())
        distance_m = float(self.distances_m.sum())
        block_indices = (np.cumsum(self.durations_s) // _BLOCK_DURATION_S).astype(int)
        counts_by_block = np.bincount(block_indices, self.is_intervention).astype(int)
        return ReplayScore(
            interventions=intervention_count,
            interventions_range=_bootstrap_total_interval(counts_by_block),
            autonomy=max(0.0, 1 - SECONDS_PER_INTERVENTION * intervention_count / max(duration_s, _EPSILON)),
            metres_between_interventions=distance_m / intervention_count if intervention_count else None,
            mean_offset_m=float(np.abs(self.offsets_m) @ self.distances_m) / max(distance_m, _EPSILON),
            steering_change_per_s=float(self.steering_changes @ (self.durations_s > 0)) / max(duration_s, _EPSILON),
            distance_m=distance_m,
            duration_s=duration_s,
            interventions_by_stretch=tuple(counts_by_block.tolist()),
        )


def _bootstrap_total_interval(counts_by_block: np.ndarray) -> tuple[int, int] | None:
    """Return the 90% bootstrap interval of the sum of `counts_by_block`, or None if there are too few blocks."""
    if len(counts_by_block) < _MIN_BLOCK_COUNT:
        return None
    rng = np.random.default_rng(0)
    totals = [rng.choice(counts_by_block, len(counts_by_block)).sum() for _ in range(_BOOTSTRAP_SAMPLE_COUNT)]
    lower_bound, upper_bound = np.quantile(totals, (0.05, 0.95))
    return round(lower_bound), round(upper_bound) or _RULE_OF_THREE_BOUND
