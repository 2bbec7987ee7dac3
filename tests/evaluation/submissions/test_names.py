"""Parsing the owner from a file or directory name."""

import pytest

from cloning.evaluation.submissions.names import parse_owner


@pytest.mark.parametrize(
    ("stem", "owner"),
    [
        ("s1_final_v2", "s 1"),
        ("20270123", "20270123"),
        ("李明", "李明"),
        ("CarND-Behavioral-Cloning-P3-master", ""),
        ("model-2027-01-10-083000", ""),
        ("model_2017_0304_best", ""),
    ],
)
def test_parse_owner_ignores_generic_words(stem, owner):
    assert parse_owner(stem) == owner
