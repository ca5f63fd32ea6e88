"""Which blobs are under way together. A barrier is passed only by as many as it names."""

import threading
import time

import pytest

from webhook.mirror import schedule
from webhook.mirror.schedule import BLOBS_AT_ONCE, copy_each
from webhook.registry.manifests import Descriptor

PATIENCE = 30


def blobs_of(*megabytes):
    return [Descriptor(f"sha256:{n:064}", int(size * 10**6)) for n, size in enumerate(megabytes)]


@pytest.fixture
def endless_head_start(monkeypatch):
    monkeypatch.setattr(schedule, "FAST_LINK", 1)
    monkeypatch.setattr(schedule, "LONGEST_HEAD_START", 10 * PATIENCE)


@pytest.mark.usefixtures("endless_head_start")
def test_on_a_fast_link_uploads_open_together_and_send_in_order():
    blobs, steps = blobs_of(100, 50, 30, 15, 5), []
    opened = threading.Barrier(len(blobs), timeout=PATIENCE)

    def copy(turn):
        opened.wait()
        with turn.take():
            steps.append(("begin", turn.blob))
            time.sleep(0.01)
            steps.append(("end", turn.blob))

    copy_each(copy, blobs)
    assert steps == [(step, blob) for blob in blobs for step in ("begin", "end")]


@pytest.mark.usefixtures("endless_head_start")
def test_the_next_blob_is_sent_while_the_registry_stores_the_last():
    storing, met = threading.Barrier(2, timeout=PATIENCE), []

    def copy(turn):
        with turn.take():
            pass
        met.append(storing.wait())

    copy_each(copy, blobs_of(100, 50))
    assert sorted(met) == [0, 1]


def test_on_a_slow_link_the_blobs_flow_together_and_no_more_than_the_limit():
    together, flowing, counts = threading.Barrier(BLOBS_AT_ONCE, timeout=PATIENCE), set(), []

    def copy(turn):
        with turn.take():
            flowing.add(turn)
            counts.append(len(flowing))
            together.wait()
            flowing.remove(turn)

    copy_each(copy, blobs_of(10**6, *[1] * (2 * BLOBS_AT_ONCE - 1)))
    assert (len(counts), max(counts)) == (2 * BLOBS_AT_ONCE, BLOBS_AT_ONCE)


@pytest.mark.usefixtures("endless_head_start")
def test_a_blob_that_is_there_already_holds_nothing_up():
    present, missing = blobs = blobs_of(200, 60)
    waits = []
    copy_each(lambda turn: turn.blob is present or waits.append((turn.blob, turn.come.wait(PATIENCE))), blobs)
    assert waits == [(missing, True)]


@pytest.mark.usefixtures("endless_head_start")
@pytest.mark.parametrize("failing", [0, 1])
def test_after_a_failure_the_others_still_finish(failing):
    blobs, copied = blobs_of(100, 20, 10, 5), []

    def copy(turn):
        if turn.blob is blobs[failing]:
            raise OSError("the disk is full")
        with turn.take():
            copied.append(turn.blob)

    with pytest.raises(OSError, match="full"):
        copy_each(copy, blobs)
    assert copied == blobs[:failing] + blobs[failing + 1 :]


def test_an_index_without_images_has_nothing_to_copy():
    copied = []
    copy_each(copied.append, [])
    assert not copied
