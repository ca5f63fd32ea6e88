"""A TCP relay on loopback, for the faults that a link can have."""

import socket
import socketserver
import threading

from .ports import free_port


class Relay(socketserver.ThreadingTCPServer):
    """Relays to a loopback port within a `with` block. `carry` is called for each direction."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, port: int):
        super().__init__(("127.0.0.1", free_port()), None)
        self.host, self._port = f"127.0.0.1:{self.server_address[1]}", port
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=self.carry, args=(request, server), daemon=True).start()
            self.carry(server, request)

    def carry(self, reader: socket.socket, writer: socket.socket) -> None:
        raise NotImplementedError
