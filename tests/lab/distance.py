"""A TCP relay that makes a server seem far away, without narrowing the link."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import suppress

from .ports import free_port


class Distance(socketserver.ThreadingTCPServer):
    """Relays to a loopback port within a `with` block. Connecting, and each answer, take `round_trip`."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, port: int, round_trip: float):
        super().__init__(("127.0.0.1", free_port()), None)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self._port, self._round_trip = port, round_trip
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        time.sleep(self._round_trip)
        with socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=self._relay, args=(request, server), daemon=True).start()
            self._relay(server, request)

    def _relay(self, reader: socket.socket, writer: socket.socket) -> None:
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
