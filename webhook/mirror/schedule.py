"""When each of an image's blobs sends its bytes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager

from webhook.background import side_by_side
from webhook.registry.manifests import Descriptor

# For each image, as `docker push` has it.
BLOBS_AT_ONCE = 5
# In bytes per second. At this speed the processors are the limit, and a second connection gains nothing.
FAST_LINK = 200 * 10**6
LONGEST_HEAD_START = 0.5


class Turn:
    """A blob's place in the order."""

    def __init__(self, blob: Descriptor) -> None:
        self.blob = blob
        self.come, self.over = threading.Event(), threading.Event()

    @contextmanager
    def take(self) -> Iterator[None]:
        self.come.wait()
        try:
            yield
        finally:
            self.over.set()


def copy_each(copy: Callable[[Turn], None], blobs: Sequence[Descriptor]) -> None:
    """Takes the blobs with the largest first. After a failure the others still finish, for the next run.

    Uploads are opened side by side, and then each gets a head start on the next. On a fast link the registry
    thus stores one blob while the next arrives. On a slow or throttled one they soon all flow together.
    """

    def copy_and_pass_on(turn: Turn) -> None:
        try:
            copy(turn)
        finally:
            turn.over.set()

    turns = [Turn(blob) for blob in blobs]
    copies = side_by_side(copy_and_pass_on, turns, BLOBS_AT_ONCE)
    for turn in turns:
        turn.come.set()
        turn.over.wait(min(turn.blob.size / FAST_LINK, LONGEST_HEAD_START))
    wait(copies)
    for each in copies:
        each.result()
