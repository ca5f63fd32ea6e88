"""Writes decision lines from a thread of its own, so that a full pipe never holds up a pod."""

import re
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import BinaryIO

import msgspec

from webhook import metrics
from webhook.model.decision import DecisionRecord

MAX_WAITING_BYTES = 8 * 2**20
BATCH_SECONDS = 0.02

# JSON escapes only the C0 controls. Terminals also obey C1 and the text-direction marks.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class DecisionLog:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._lines: deque[bytes] = deque()
        # Each is changed by one thread only.
        self._queued_bytes = self._written_bytes = 0
        self._wake = threading.Event()
        self._encode = msgspec.json.Encoder().encode
        self._second, self._second_text = 0, ""

    def now(self) -> str:
        second, fraction = divmod(time.time_ns(), 10**9)
        if second != self._second:
            self._second, self._second_text = (
                second,
                f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%S}",
            )
        return f"{self._second_text}.{fraction // 1000:06}Z"

    def write(self, record: DecisionRecord) -> None:
        if self._queued_bytes - self._written_bytes > MAX_WAITING_BYTES:
            metrics.DROPPED_LINES.inc()
            return
        line = self._encode(record)
        if not line.isascii():
            line = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()
        self._queued_bytes += len(line)
        self._lines.append(line)
        if not self._wake.is_set():
            self._wake.set()

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self._wake.wait(0.5)
            time.sleep(BATCH_SECONDS)
            self._wake.clear()
            self._flush()
        self._flush()

    def _flush(self) -> None:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        if not lines:
            return
        try:
            self._stream.write(b"\n".join(lines) + b"\n")
            self._stream.flush()
        except OSError:
            metrics.DROPPED_LINES.inc(len(lines))
        self._written_bytes += sum(map(len, lines))
