"""Text formatting for messages about recordings."""

from collections.abc import Sequence

_MAX_LISTED_NAMES = 3


def join_truncated(names: Sequence[str]) -> str:
    """Join the first three `names` with commas, and replace any others with an ellipsis."""
    ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + ellipsis


def format_duration(seconds: float) -> str:
    """Format a duration in seconds or, from 100 s, in minutes."""
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.1f} min"


def format_row_range(first_row: int, last_row: int) -> str:
    """Format an inclusive range of row numbers in the syntax that `trim` accepts."""
    return f"{first_row}-{last_row}" if last_row > first_row else str(first_row)
