"""Which of an image's blobs are copied at the same time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait

from webhook.background import side_by_side
from webhook.registry.manifests import Descriptor

# For each image, as Docker has it.
BLOBS_AT_ONCE = 3
# About what a distant registry could send in the time that one blob's four requests take.
REQUESTS_IN_BYTES = 10**6
# How much longer than the largest blob the others may take in single file.
LEEWAY = 1.1


def copy_each(copy: Callable[[Descriptor], None], blobs: Sequence[Descriptor]) -> None:
    """Takes the blobs with the largest first. After a failure the others still finish, for the next run.

    An image is there when its largest blob is, so that blob shares the link and the processors with no more
    others than it must. Once it is done, or is found to be there already, the rest go side by side.
    """
    kept_free = BLOBS_AT_ONCE - 2 if _has_dominant_blob(blobs) else 0
    places = threading.Semaphore(BLOBS_AT_ONCE - kept_free)

    def copy_and_make_room(blob: Descriptor) -> None:
        try:
            copy(blob)
        finally:
            places.release(1 + kept_free if blob is blobs[0] else 1)

    copies = []
    for blob in blobs:
        # Waiting here keeps the order, so that no large blob is left to run alone at the end.
        places.acquire()
        copies += side_by_side(copy_and_make_room, [blob], 1)
    wait(copies)
    for each in copies:
        each.result()


def _has_dominant_blob(blobs: Sequence[Descriptor]) -> bool:
    """Whether single file would cost the others next to nothing, even if each connection is throttled."""
    costs = [blob.size + REQUESTS_IN_BYTES for blob in blobs]
    return bool(costs) and sum(costs[1:]) <= costs[0] * LEEWAY
