"""Statistical functions that training and evaluation share."""

# For 1 to 6 degrees of freedom, where the approximation is too coarse.
_T_CRITICAL_VALUES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447)


def compute_t_critical_value(degrees_of_freedom: int) -> float:
    """Return the 97.5th percentile of Student's t distribution, to within 1%.

    This is the critical value of a two-sided 95% interval, and of a one-sided test at the 2.5% level.
    """
    if degrees_of_freedom < 1:
        raise ValueError(f"degrees_of_freedom must be at least 1, not {degrees_of_freedom}")
    if degrees_of_freedom <= len(_T_CRITICAL_VALUES):
        return _T_CRITICAL_VALUES[degrees_of_freedom - 1]
    return 1.96 + 2.7 / degrees_of_freedom
