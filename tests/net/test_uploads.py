"""Uploads that are larger than the sockets' buffers, to servers that do not keep up."""

import random
import threading
import time
from contextlib import ExitStack

import pytest

from tests.lab import free_port
from tests.lab.listener import Exchange, Listener
from webhook.model.config import Probes
from webhook.net.errors import RegistryError
from webhook.net.sockets import Deadline
from webhook.net.transport import Transport
from webhook.net.urls import Url

PIECE, PIECES = random.Random(0).randbytes(700_001), 80


@pytest.fixture(params=["https", "http"])
def upload(request, ca, monkeypatch):
    """Takes the server's part and a deadline, and gives the reply."""
    monkeypatch.setattr(Exchange, "do_PUT", Exchange.do_GET, raising=False)
    probes = Probes.model_validate({"networks": ["127.0.0.0/8"], "caFile": str(ca.cert)})
    tls, port = ca.issue("127.0.0.1").server_context() if request.param == "https" else None, free_port()
    url = Url.parse(f"{request.param}://127.0.0.1:{port}/blob")

    def send(answer, deadline):
        running.callback(Listener(port, answer, tls).close)
        headers = {"Content-Length": str(len(PIECE) * PIECES)}
        return Transport(probes).request("PUT", url, headers, deadline, body=lambda: iter([PIECE] * PIECES))

    with ExitStack() as running:
        yield send


def test_a_slow_server_gets_every_byte_once(upload):
    right = []

    def answer(exchange):
        for _ in range(PIECES):
            time.sleep(0.005)
            right.append(exchange.rfile.read(len(PIECE)) == PIECE)
        exchange.send_json(201, {})

    assert (upload(answer, Deadline(60)).status, right) == (201, [True] * PIECES)


def test_a_server_that_stops_reading_is_given_up(upload):
    over = threading.Event()
    with pytest.raises(RegistryError, match="did not answer in time"):
        upload(lambda _: over.wait(60), Deadline(60, idle=1))
    over.set()
