from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.lab import free_port
from tests.lab.listener import Exchange, Listener
from webhook.model.config import Probes
from webhook.model.reference import parse_reference
from webhook.registry.client import RegistryClient

NOW = 1_800_000_000


@pytest.fixture
def serve(ca):
    """Starts a server, which keeps the path and the Authorization header of each request in `seen`."""
    with ExitStack() as running:

        def start(answer, *, tls=True, name=None):
            def record(exchange):
                server.seen.append((exchange.path, exchange.headers.get("Authorization")))
                answer(exchange)

            certificate = ca.issue(name) if name else ca.issue()
            server = Listener(free_port(), record, certificate.server_context() if tls else None)
            server.seen, server.port = [], server.server_address[1]
            server.host = f"{name or '127.0.0.1'}:{server.port}"
            running.callback(server.close)
            return server

        yield start


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, which take no time."""
    seconds = []
    clock = SimpleNamespace(sleep=seconds.append, time=lambda: NOW)
    monkeypatch.setattr("webhook.registry.retries.time", clock)
    return seconds


@pytest.fixture
def repository(ca, serve, monkeypatch, pauses):
    """Takes what answers all requests but the first ping."""
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        monkeypatch.setattr(Exchange, f"do_{method}", Exchange.do_GET, raising=False)
    client = RegistryClient(Probes.model_validate({"networks": ["127.0.0.0/8"], "caFile": str(ca.cert)}))

    def start(answer):
        server = serve(lambda each: each.send_json(200, {}) if each.path == "/v2/" else answer(each))
        return client.repository(parse_reference(f"{server.host}/app:v1"), None)

    return start
