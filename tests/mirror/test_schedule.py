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


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(schedule, "FIRST_LANES", 2)


@pytest.fixture
def busy(monkeypatch):
    monkeypatch.setattr(schedule, "BUSY_SHARE", 0)


@pytest.fixture
def endless_wait(monkeypatch):
    monkeypatch.setattr(schedule, "LONGEST_WAIT", 10 * PATIENCE)


def most_flowing(blobs, together):
    """Copies blobs that end only once so many flow together, and counts the most that did."""
    barrier, flowing, counts = threading.Barrier(together, timeout=PATIENCE), set(), []

    def copy(turn):
        with turn.take():
            flowing.add(turn)
            counts.append(len(flowing))
            barrier.wait()
            time.sleep(0.01)
            flowing.remove(turn)

    copy_each(copy, blobs)
    assert len(counts) == len(blobs)
    return max(counts)


def test_the_largest_blob_has_a_head_start_while_the_next_opens(monkeypatch):
    monkeypatch.setattr(schedule, "FAST_LINK", 1)
    monkeypatch.setattr(schedule, "LONGEST_HEAD_START", 10 * PATIENCE)
    blobs, steps, opened = blobs_of(100, 50), [], threading.Barrier(2, timeout=PATIENCE)

    def copy(turn):
        opened.wait()
        with turn.take():
            steps.append(("begin", turn.blob))
            time.sleep(0.01)
            steps.append(("end", turn.blob))

    copy_each(copy, blobs)
    assert steps == [(step, blob) for blob in blobs for step in ("begin", "end")]


@pytest.mark.usefixtures("busy", "endless_wait")
def test_while_the_cores_are_busy_each_has_one_blob():
    assert most_flowing(blobs_of(*[1] * 8), together=2) == 2


@pytest.mark.usefixtures("busy", "endless_wait")
def test_tiny_blobs_wait_for_no_lane():
    assert most_flowing(blobs_of(*[0.001] * 2 * BLOBS_AT_ONCE), BLOBS_AT_ONCE) == BLOBS_AT_ONCE


@pytest.mark.usefixtures("busy", "endless_wait")
def test_uploads_open_without_a_lane_and_give_it_up_before_the_registry_stores_them():
    opened, storing = (threading.Barrier(BLOBS_AT_ONCE, timeout=PATIENCE) for _ in range(2))
    met = []

    def copy(turn):
        opened.wait()
        with turn.take():
            pass
        met.append(storing.wait())

    copy_each(copy, blobs_of(*[1] * BLOBS_AT_ONCE))
    assert sorted(met) == list(range(BLOBS_AT_ONCE))


@pytest.mark.usefixtures("endless_wait")
def test_on_a_slow_link_the_blobs_flow_together_and_no_more_than_the_limit():
    assert most_flowing(blobs_of(10**6, *[1] * (2 * BLOBS_AT_ONCE - 1)), BLOBS_AT_ONCE) == BLOBS_AT_ONCE


def test_many_cores_do_not_raise_the_limit(monkeypatch):
    monkeypatch.setattr(schedule, "FIRST_LANES", 64)
    assert most_flowing(blobs_of(*[1] * 6 * BLOBS_AT_ONCE), BLOBS_AT_ONCE) == BLOBS_AT_ONCE


@pytest.mark.usefixtures("busy")
def test_an_open_upload_is_not_kept_waiting_for_ever(monkeypatch):
    monkeypatch.setattr(schedule, "LONGEST_WAIT", 0.2)
    assert most_flowing(blobs_of(3, 2, 1), together=3) == 3


@pytest.mark.usefixtures("busy", "endless_wait")
def test_blobs_that_are_there_already_hold_nothing_up():
    *_, missing = blobs = blobs_of(200, 100, 80, 60)
    waits = []
    copy_each(lambda turn: turn.blob is missing and waits.append(turn.come.wait(PATIENCE)), blobs)
    assert waits == [True]


@pytest.mark.usefixtures("busy", "endless_wait")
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
    assert sorted(copied, key=blobs.index) == blobs[:failing] + blobs[failing + 1 :]


def test_an_index_without_images_has_nothing_to_copy():
    copied = []
    copy_each(copied.append, [])
    assert not copied
