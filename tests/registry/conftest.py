from contextlib import ExitStack

import pytest

from tests.lab import free_port
from tests.lab.listener import Listener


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
