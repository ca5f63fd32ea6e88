"""A TCP balancer that stands for a Service, or for a network that can go quiet."""

import asyncio
import itertools
import threading
from contextlib import suppress

from .ports import free_port


class Balancer:
    """Listens on `port` at once, and hands each new connection to the next backend in turn."""

    def __init__(self, *backends: int):
        self.port = free_port()
        self._backends = list(backends)
        self._turns = itertools.count()
        self._valves: set[asyncio.Event] = set()  # One for each connection; set while it flows.
        self._clients: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._serve, "127.0.0.1", self.port, backlog=512))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def add(self, port: int) -> None:
        self._backends.append(port)

    def remove(self, port: int) -> None:
        """Send no new connections to `port`. Open ones carry on, as with kube-proxy."""
        self._backends = [each for each in self._backends if each != port]

    def freeze(self) -> None:
        """Silence the open connections both ways, without closing them. New ones work."""
        self._call(self._turn_valves(asyncio.Event.clear))

    def drop_idle(self) -> None:
        """Hang up on every client, so that each shakes hands afresh. Call it between requests."""
        self._call(self._hang_up())

    def thaw(self) -> None:
        self._call(self._turn_valves(asyncio.Event.set))

    def close(self) -> None:
        if not self._loop.is_closed():
            self._call(self._shut_down())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _turn_valves(self, turn) -> None:
        for valve in self._valves:
            turn(valve)

    async def _hang_up(self) -> None:
        for writer in self._clients:
            writer.close()
        await asyncio.sleep(0.05)  # For the clients to notice.

    async def _shut_down(self) -> None:
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, from_client, to_client) -> None:
        flowing = asyncio.Event()
        flowing.set()
        self._valves.add(flowing)
        self._clients.add(to_client)
        writers = [to_client]
        # With no backend, or a dead one, the client is hung up on.
        with suppress(OSError, asyncio.CancelledError):
            if backends := self._backends.copy():
                port = backends[next(self._turns) % len(backends)]
                from_backend, to_backend = await asyncio.open_connection("127.0.0.1", port)
                writers.append(to_backend)
                await asyncio.gather(
                    _forward(from_client, to_backend, flowing),
                    _forward(from_backend, to_client, flowing),
                )
        self._valves.discard(flowing)
        self._clients.discard(to_client)
        for writer in writers:
            writer.close()


async def _forward(source, sink, flowing: asyncio.Event) -> None:
    try:
        while data := await source.read(65536):
            await flowing.wait()
            sink.write(data)
            await sink.drain()
        await flowing.wait()  # A frozen connection hides the other side's close too.
        sink.write_eof()
    except OSError:
        await flowing.wait()
        sink.close()
