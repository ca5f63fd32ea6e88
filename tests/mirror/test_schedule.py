"""Which blobs are under way together. A barrier is passed only by as many as it names."""

import threading
import time

import pytest

from webhook.mirror.schedule import copy_each
from webhook.registry.manifests import Descriptor

PATIENCE = 30


def blobs_of(*megabytes):
    return [Descriptor(f"sha256:{n:064}", int(size * 10**6)) for n, size in enumerate(megabytes)]


def test_the_others_pass_a_dominant_blob_in_single_file_and_in_order():
    largest, *others = blobs = blobs_of(100, 50, 30, 15, 5, 0.001)
    steps, finished = [], threading.Semaphore(0)

    def copy(blob):
        if blob is largest:
            assert all(finished.acquire(timeout=PATIENCE) for _ in others)
            return
        steps.append(("begin", blob))
        time.sleep(0.01)
        steps.append(("end", blob))
        finished.release()

    copy_each(copy, blobs)
    assert steps == [(step, blob) for blob in others for step in ("begin", "end")]


def test_a_dominant_blob_that_is_there_already_holds_nothing_up():
    blobs, together, met = blobs_of(200, 60, 60, 60), threading.Barrier(3, timeout=PATIENCE), []
    copy_each(lambda blob: blob is blobs[0] or met.append(together.wait()), blobs)
    assert sorted(met) == [0, 1, 2]


@pytest.mark.parametrize("megabytes", [(100, 100, 100), (100, 75, 74), (2, *[0.001] * 11)])
def test_three_go_together_where_single_file_would_take_longer(megabytes):
    together, met = threading.Barrier(3, timeout=PATIENCE), []
    copy_each(lambda _: met.append(together.wait()), blobs_of(*megabytes))
    assert len(met) == len(megabytes)


@pytest.mark.parametrize("failing", [0, 1])
def test_after_a_failure_the_others_still_finish(failing):
    blobs, copied = blobs_of(100, 20, 10, 5), []

    def copy(blob):
        if blob is blobs[failing]:
            raise OSError("the disk is full")
        copied.append(blob)

    with pytest.raises(OSError, match="full"):
        copy_each(copy, blobs)
    assert len(copied) == 3


def test_an_index_without_images_has_nothing_to_copy():
    copied = []
    copy_each(copied.append, [])
    assert not copied
