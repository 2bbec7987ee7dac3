"""Chooses the epoch to save."""

import math
from collections.abc import Sequence

import numpy as np

from cloning.statistics import compute_t_critical_value
from cloning.training.state import EpochMetrics

_MIN_SEGMENT_COUNT = 3


def select_best_epoch(history: Sequence[EpochMetrics], tolerance: float) -> EpochMetrics:
    """Return the latest epoch that is not measurably worse than the best one before it.

    Costs within the fraction `tolerance` of the lowest count as equal. Where both epochs have `segment_costs`, a larger
    difference must also be consistent across the segments.
    """
    best = history[0]
    min_cost = math.inf
    for epoch in history:
        min_cost = min(min_cost, epoch.scores["cost"])
        if epoch.scores["cost"] <= (1 + tolerance) * min_cost or _is_noise(best.segment_costs, epoch.segment_costs):
            best = epoch
    return best


def _is_noise(best_costs: Sequence[float], candidate_costs: Sequence[float]) -> bool:
    """Return whether a one-sided paired t-test at the 2.5% level fails to show that `candidate_costs` are higher."""
    count = len(candidate_costs)
    if not count or count != len(best_costs):
        return False
    if count < _MIN_SEGMENT_COUNT:
        return True
    differences = np.subtract(candidate_costs, best_costs)
    standard_error = differences.std(ddof=1) / math.sqrt(count)
    critical_value = compute_t_critical_value(count - 1)
    return bool(differences.mean() <= critical_value * standard_error)
