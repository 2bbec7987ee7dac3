import logging
from contextlib import ExitStack

import pytest

from cloning.bridge.server import Bridge
from tests.bridge.support import SERVER_NAMES, EchoPilot


@pytest.fixture(params=SERVER_NAMES)
def server_name(request):
    if request.param == "eventlet":
        pytest.importorskip("eventlet")
    return request.param


@pytest.fixture
def bridge_factory(server_name):
    """Yield a function that starts a bridge on a free port. The test runs once for each HTTP server."""
    with ExitStack() as cleanup:

        def start_bridge(make_pilot=EchoPilot, **options):
            return cleanup.enter_context(Bridge(make_pilot, port=0, server=server_name, **options))

        yield start_bridge


@pytest.fixture(autouse=True)
def propagating_logger(monkeypatch):
    """Undo the logging setup of any command that ran earlier in this process, so that `caplog` gets the records."""
    monkeypatch.setattr(logging.getLogger("cloning"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("cloning"), "handlers", [])


@pytest.fixture(autouse=True)
def short_stop_poll_interval(monkeypatch):
    """Make `Bridge.close` return sooner."""
    monkeypatch.setattr("cloning.bridge.http_servers.STOP_POLL_INTERVAL_S", 0.01)
