"""A queue of keys that can be delayed, and that never gives one key to two workers at once."""

import threading
import time
from collections.abc import Callable, Hashable


class WorkQueue:
    def __init__(self):
        self._due: dict[Hashable, float] = {}
        self._busy: set[Hashable] = set()
        self._closed = False
        self._changed = threading.Condition()

    def add(self, key: Hashable, at: float | None = None) -> None:
        """Have `key` handled now, or at a time on the monotonic clock. The earliest request wins."""
        at = at or time.monotonic()
        with self._changed:
            self._due[key] = min(at, self._due.get(key, at))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def work(self, handle: Callable[[Hashable], None]) -> None:
        """Handle keys until the queue is closed."""
        while (key := self._take()) is not None:
            try:
                handle(key)
            finally:
                with self._changed:
                    self._busy.discard(key)

    def _take(self) -> Hashable | None:
        with self._changed:
            while not self._closed:
                key = min(self._due.keys() - self._busy, key=self._due.get, default=None)
                delay = None if key is None else self._due[key] - time.monotonic()
                if delay is not None and delay <= 0:
                    del self._due[key]
                    self._busy.add(key)
                    self._changed.notify()  # Another worker must now mind the clock.
                    return key
                self._changed.wait(delay)
            return None
