"""Ranks models, giving the same rank to those that are not significantly different."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cloning.evaluation.records import EvaluationRecord

_Z_CRITICAL_VALUE = 1.645  # one-sided, at the 5% level
_SIGNIFICANT_ERROR_RATIO = 0.95  # for open-loop errors, which have no variance estimate


def rank_records(records: Sequence[EvaluationRecord], baseline: EvaluationRecord) -> None:
    """Set the rank, position and avoided fraction of `records`, which are error-free and have the same source."""
    sorted_records = sorted(records, key=_compute_sort_key)
    ranks = assign_ranks(sorted_records, _is_significantly_better)
    for position, (record, rank) in enumerate(zip(sorted_records, ranks, strict=True), 1):
        record.rank = rank
        record.position = position
        if record.replay_score and baseline.replay_score and baseline.replay_score.interventions:
            record.avoided_fraction = 1 - record.replay_score.interventions / baseline.replay_score.interventions


def assign_ranks[Item](sorted_items: Sequence[Item], is_better: Callable[[Item, Item], bool]) -> list[int]:
    """Rank items that are sorted best first. An item joins the previous group unless that group's first is better."""
    ranks: list[int] = []
    for position, item in enumerate(sorted_items, 1):
        is_tied = bool(ranks) and not is_better(sorted_items[ranks[-1] - 1], item)
        ranks.append(ranks[-1] if is_tied else position)
    return ranks


def has_significantly_fewer(counts: Sequence[int], other_counts: Sequence[int]) -> bool:
    """Compare two models' failure counts on the same blocks by a paired z-test, with at least the Poisson variance."""
    differences = np.subtract(other_counts, counts)
    variance = max(len(differences) * float(differences.var()), sum(counts) + sum(other_counts))
    return bool(differences.sum() > _Z_CRITICAL_VALUE * math.sqrt(variance))


def _compute_sort_key(record: EvaluationRecord) -> tuple[float, ...]:
    """Return a key that is lower for a better model."""
    if lap_score := record.lap_score:
        out_of_lane_s = lap_score.out_of_lane_s or 0
        return not lap_score.passed, lap_score.departures, -lap_score.laps, out_of_lane_s, lap_score.mean_cross_track_m
    if record.replay_score:
        return record.replay_score.interventions, record.replay_score.mean_offset_m
    assert record.offline_score
    return (record.offline_score.balanced_mae,)


def _is_significantly_better(record: EvaluationRecord, other: EvaluationRecord) -> bool:
    """Return whether `record`, which has the lower sort key, differs significantly from `other`."""
    if record.lap_score and other.lap_score:
        if record.lap_score.passed != other.lap_score.passed:
            return True
        return has_significantly_fewer([record.lap_score.departures], [other.lap_score.departures])
    if record.replay_score and other.replay_score:
        return has_significantly_fewer(
            record.replay_score.interventions_by_stretch, other.replay_score.interventions_by_stretch
        )
    assert record.offline_score and other.offline_score
    return record.offline_score.balanced_mae < _SIGNIFICANT_ERROR_RATIO * other.offline_score.balanced_mae
