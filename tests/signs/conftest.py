"""Fixtures for the traffic-sign tests."""

from functools import partial

import pytest

from tests.signs.support import write_gtsrb


@pytest.fixture(scope="session")
def gtsrb(tmp_path_factory):
    """Write a small GTSRB in Kaggle's layout, at a path with a space, a quote and non-ASCII letters."""
    return write_gtsrb(tmp_path_factory.mktemp("signs") / "panneaux d'été")


@pytest.fixture
def signs(run_cli):
    """Return a function that runs `cloning signs`."""
    return partial(run_cli, "signs")
