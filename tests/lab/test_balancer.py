import socket
import socketserver
import threading
from contextlib import ExitStack

import pytest

from tests.lab import Balancer


class TellPort(socketserver.BaseRequestHandler):
    def handle(self):
        while self.request.recv(1):
            self.request.sendall(b"%d" % self.server.server_address[1])


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def backend(resources):
    def start():
        server = resources.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), TellPort))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        resources.callback(server.shutdown)
        return server.server_address[1]

    return start


@pytest.fixture
def balancer(resources):
    return resources.enter_context(Balancer())


@pytest.fixture
def connect(resources, balancer):
    return lambda: resources.enter_context(socket.create_connection(("127.0.0.1", balancer.port), 30))


def ask(connection):
    connection.sendall(b"?")
    return int(connection.recv(16))


def test_a_removed_backend_keeps_its_connections_and_gets_no_more(balancer, backend, connect):
    first, second = backend(), backend()
    balancer.add(first)
    balancer.add(second)
    old = connect()
    assert (ask(old), ask(connect())) == (first, second)
    balancer.remove(first)
    assert (ask(old), ask(connect()), ask(connect())) == (first, second, second)


def test_without_backends_a_client_is_hung_up_on(connect):
    assert connect().recv(1) == b""


def test_frozen_connections_go_silent_while_new_ones_work(balancer, backend, connect):
    balancer.add(port := backend())
    old = connect()
    ask(old)
    balancer.freeze()
    old.settimeout(0.2)
    with pytest.raises(TimeoutError):
        ask(old)
    assert ask(connect()) == port
    balancer.thaw()
    old.settimeout(30)
    assert int(old.recv(16)) == port
