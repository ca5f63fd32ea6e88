"""A TCP relay that breaks connections part of the way through."""

import socket
import threading
from contextlib import suppress

from .relay import Relay


class Cutter(Relay):
    """The first `cuts` connections that carry `after` bytes in one direction are closed there.

    `delay` is waited after each read, and `relayed` counts the bytes of both directions.
    """

    def __init__(self, port: int, *, after=0, cuts=0, delay=0.0):
        self.cuts, self.delay, self.relayed = cuts, delay, 0
        self._after, self._closed = after, threading.Event()
        super().__init__(port)

    def __exit__(self, *details):
        self._closed.set()
        super().__exit__(*details)

    def carry(self, reader: socket.socket, writer: socket.socket) -> None:
        carried = 0
        with suppress(OSError):
            while (data := reader.recv(65536)) and not self._closed.wait(self.delay):
                if (carried := carried + len(data)) > self._after and self.cuts:
                    self.cuts -= 1
                    break
                self.relayed += len(data)
                writer.sendall(data)
        for each in (reader, writer):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
