"""Fixtures for the importer tests."""

import pytest


@pytest.fixture
def disabled_sandbox(monkeypatch):
    """Skip the trial run of an export in a subprocess, which takes a second and is covered by test_sandbox.py."""
    monkeypatch.setattr("cloning.models.sandbox.check_export_in_sandbox", lambda path: None)
