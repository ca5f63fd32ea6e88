"""A TCP relay that makes a server seem far away, without narrowing the link."""

import queue
import socket
import threading
import time
from contextlib import suppress

from .relay import Relay


class Distance(Relay):
    """Connecting, and each answer, take `round_trip`."""

    def __init__(self, port: int, round_trip: float):
        self._round_trip = round_trip
        super().__init__(port)

    def finish_request(self, request, client_address):
        time.sleep(self._round_trip)
        super().finish_request(request, client_address)

    def carry(self, reader: socket.socket, writer: socket.socket) -> None:
        under_way = queue.SimpleQueue()

        def receive():
            with suppress(OSError):
                while data := reader.recv(65536):
                    under_way.put((time.monotonic() + self._round_trip / 2, data))
            under_way.put(None)

        threading.Thread(target=receive, daemon=True).start()
        with suppress(OSError):
            writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for due, data in iter(under_way.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                writer.sendall(data)
            writer.shutdown(socket.SHUT_RDWR)
