"""Validation shared by the `from_dict` methods of cameras and vehicles."""

from typing import Any


def merge_with_defaults(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return `defaults` updated with `stored`. Raise `ValueError` if `stored` has a key that `defaults` lacks."""
    unknown_keys = stored.keys() - defaults.keys()
    if unknown_keys:
        raise ValueError(f"unknown keys {sorted(unknown_keys)}; expected only {sorted(defaults)}")
    return defaults | stored
