import numpy as np
import pytest

from cloning.training.selection import select_best_epoch
from cloning.training.state import EpochMetrics


def create_history(*segment_costs):
    return [
        EpochMetrics(number, 0, 0, {"cost": sum(costs)}, None, costs) for number, costs in enumerate(segment_costs, 1)
    ]


def test_select_best_epoch_without_segments_takes_latest_within_tolerance():
    history = [
        EpochMetrics(1, 0.9, 1, {"cost": 2.0}),
        EpochMetrics(2, 0.5, 1, {"cost": 0.3}),
        EpochMetrics(3, 0.1, 1, {"cost": 0.6}),
    ]
    assert select_best_epoch(history, 0.08).number == 2
    assert select_best_epoch([*history, EpochMetrics(4, 0.1, 1, {"cost": 0.31})], 0.08).number == 4


@pytest.mark.parametrize(
    ("later_costs", "expected_number"),
    [
        ([0.08, 0.16, 0.07, 0.2, 0.15, 0.1], 2),  # higher, but not consistently
        ([0.1, 0.1, 0.1, 0.9, 0.1, 0.1], 2),  # one intervention
        ([0.101] * 6, 2),  # consistently higher, but within the tolerance
        ([0.4, 0.6, 0.3, 0.7, 0.25, 0.5], 1),
    ],
)
def test_select_best_epoch_keeps_earlier_epoch_only_if_consistently_better(later_costs, expected_number):
    assert select_best_epoch(create_history([0.1] * 6, later_costs), 0.08).number == expected_number


def test_select_best_epoch_takes_last_epoch_with_too_few_segments():
    assert select_best_epoch(create_history([0.1, 0.1], [0.2, 0.2]), 0.08).number == 2


def test_select_best_epoch_rarely_prefers_earlier_of_equivalent_epochs():
    rng = np.random.default_rng(0)
    numbers = [
        select_best_epoch(create_history(*rng.exponential(size=(5, 6)).tolist()), 0.08).number for _ in range(400)
    ]
    assert np.mean(np.equal(numbers, 5)) > 0.95
