"""The locations of the cache, the user data directory and the shipped models."""

import os
from pathlib import Path

import platformdirs

SHIPPED_MODEL_NAMES = {"steering": "model.h5", "signs": "signs.h5", "sign-finder": "sign-finder.h5"}  # by task
_PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent


def get_cache_directory() -> Path:
    """Return the value of CLONING_CACHE, or else the platform's cache directory for this package."""
    return Path(os.environ.get("CLONING_CACHE") or platformdirs.user_cache_dir("cloning", appauthor=False))


def get_data_directory() -> Path:
    """Return the directory for user data that must persist when the cache is cleared."""
    return Path(platformdirs.user_data_dir("cloning", appauthor=False))


def get_shipped_model_path(task: str) -> Path:
    """Return the model for `task`: in `cloning/shipped/` if installed from a wheel, or in a checkout's `models/`."""
    installed_directory = _PACKAGE_DIRECTORY / "shipped"
    directory = installed_directory if installed_directory.is_dir() else _PACKAGE_DIRECTORY.parent / "models"
    return directory / SHIPPED_MODEL_NAMES[task]
