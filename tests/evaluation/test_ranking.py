"""Rank ties and the significance test behind them."""

from cloning.evaluation.offline import OfflineScore
from cloning.evaluation.ranking import assign_ranks, has_significantly_fewer, rank_records
from cloning.evaluation.records import EvaluationRecord, RecordingMetrics


def create_offline_record(error):
    metrics = RecordingMetrics(offline=OfflineScore(error**2, error, {}, error), unreplayable_reason="it has no speed")
    return EvaluationRecord("model.h5", "laps", "model.h5", metrics=metrics)


def test_assign_ranks_ties_models_without_significant_difference():
    counts_by_model = [[0, 0, 0], [0, 1, 0], [5, 4, 5], [6, 4, 6], [30, 30, 30]]
    assert assign_ranks(counts_by_model, has_significantly_fewer) == [1, 1, 3, 3, 5]


def test_has_significantly_fewer_ignores_failures_in_one_block():
    assert not has_significantly_fewer([0] * 9, [9] + [0] * 8)


def test_rank_records_ties_offline_errors_within_five_percent():
    records = [create_offline_record(error) for error in (0.2, 0.104, 0.1)]
    rank_records(records, baseline=create_offline_record(0.3))
    assert [(record.rank, record.position) for record in records] == [(3, 3), (1, 2), (1, 1)]
    assert all(record.avoided_fraction is None for record in records)
