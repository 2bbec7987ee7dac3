import pytest

from cloning.statistics import compute_t_critical_value


@pytest.mark.parametrize(
    ("degrees_of_freedom", "expected"), [(1, 12.706), (2, 4.303), (6, 2.447), (7, 2.365), (20, 2.086), (1000, 1.962)]
)
def test_compute_t_critical_value_matches_published_table(degrees_of_freedom, expected):
    assert compute_t_critical_value(degrees_of_freedom) == pytest.approx(expected, rel=0.01)


def test_compute_t_critical_value_rejects_zero_degrees_of_freedom():
    with pytest.raises(ValueError, match="degrees_of_freedom"):
        compute_t_critical_value(0)
