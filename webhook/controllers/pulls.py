"""Follows Events about pulls: posts `SlowPull`, measures finished ones, and passes on what nodes saw."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence

from webhook import metrics
from webhook.background import RateLimit, Supervisor, WorkQueue
from webhook.cluster.api import Api, ApiError, path_of
from webhook.cluster.watch import Watch
from webhook.model.keyring import Credential
from webhook.model.objects import Event, LivePod
from webhook.model.reference import Reference, try_reference
from webhook.policy.rules import Namespace, Rules
from webhook.progress import wording
from webhook.progress.board import Board, Pull
from webhook.progress.history import EVENT_SELECTOR
from webhook.progress.notices import Subject, post_once
from webhook.progress.sizes import Sizes, is_left_alone
from webhook.registry.client import RegistryClient

log = logging.getLogger(__name__)

SCAN_SECONDS = 1.0
WORKERS = 2
# Leaves room for a node whose clock is behind.
FRESH_SECONDS = 120
MAX_REMEMBERED = 10_000
# The Event that ends a pull can be lost.
LONGEST_PULL_SECONDS = 1800


class PullReporter:
    """`pulled` and `stalled` are called on every replica. Only the leader posts and measures."""

    def __init__(
        self,
        api: Api,
        *,
        rules: Callable[[], Rules],
        namespace: Callable[[str], Namespace],
        is_leader: Callable[[], bool],
        credentials: Callable[[LivePod, Reference], Sequence[Credential]],
        client: Callable[[], RegistryClient],
        pulled: Callable[[str, Reference], None],
        stalled: Callable[[str, Reference], None],
    ) -> None:
        self._api, self._rules, self._is_leader = api, rules, is_leader
        self._namespace, self._pulled, self._stalled = namespace, pulled, stalled
        self._board = Board()
        self._sizes = Sizes(api, rules=rules, credentials=credentials, client=client)
        self._watch = Watch(
            api, path_of("events"), Event, self._event_changed, query={"fieldSelector": EVENT_SELECTOR}
        )
        self.synced = self._watch.synced
        self._started = time.time()
        self._handled: OrderedDict[int, None] = OrderedDict()
        # The images that scheduled pods have lately waited for. An Event about any other is ignored.
        self._awaited: OrderedDict[int, None] = OrderedDict()
        self._slow: dict[Subject, Pull] = {}
        self._queue: WorkQueue[Subject] = WorkQueue()
        self._writes = RateLimit(per_second=5, burst=20)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.spawn("pull-events", self._watch.run)
        supervisor.spawn("slow-pull-scan", self._scan)
        for _ in range(WORKERS):
            supervisor.spawn("slow-pulls", lambda stopping: self._queue.work(self._report_slow, stopping))

    def pod_changed(self, pod: LivePod) -> None:
        self._board.pod_changed(pod)
        for slot in pod.slots() if pod.spec.node_name else ():
            _remember(self._awaited, hash((pod.metadata.namespace, pod.metadata.uid, slot.image)))

    def is_pulling(self, pod: LivePod) -> bool:
        start = self._board.running_pull(pod)
        return start is not None and start.at.time > time.time() - LONGEST_PULL_SECONDS

    def pod_deleted(self, namespace: str, name: str) -> None:
        self._board.pod_deleted(namespace, name)

    def _event_changed(self, event: Event) -> None:
        self._board.event_changed(event)
        if event.reason not in ("Pulled", wording.STALLED_REASON) or not self._is_news(event):
            return
        named = wording.image_in(event.message) or ""
        is_awaited = hash((event.metadata.namespace, event.involved_object.uid, named)) in self._awaited
        if not (is_awaited and (image := try_reference(named))):
            return
        if event.reason == wording.STALLED_REASON:
            self._stalled(event.metadata.namespace, image)
        elif event.source.component == "kubelet" and (finished := wording.parse_finished(event.message)):
            self._pulled(event.metadata.namespace, image)
            if self._is_leader():
                self._measure(image, finished)

    def _is_news(self, event: Event) -> bool:
        """A list brings up to an hour of history, and after a broken watch it brings it again."""
        listed = not self._watch.current
        if event.time < time.time() - FRESH_SECONDS or (listed and event.time < int(self._started)):
            return False
        occurrence = hash((event.metadata.uid, event.count, event.time))
        if occurrence in self._handled:
            return False
        _remember(self._handled, occurrence)
        return True

    def _measure(self, image: Reference, finished: wording.Finished) -> None:
        host = image.registry.lower()
        label = host if host in self._rules().named_hosts else metrics.OTHER_REGISTRY
        if finished.seconds is not None:
            metrics.PULL_SECONDS.labels(label).observe(finished.seconds)
        if finished.seconds and finished.size:
            metrics.PULL_SPEED.labels(label).observe(finished.size / finished.seconds)

    def _scan(self, stopping: threading.Event) -> None:
        while not stopping.wait(SCAN_SECONDS):
            # While the watch is broken, a finished pull would look like a slow one.
            if self._watch.current:
                known, self._slow = self._slow, self._slow_pulls() if self._is_leader() else {}
                for subject in self._slow.keys() - known.keys():
                    self._queue.add(subject)

    def _slow_pulls(self) -> dict[Subject, Pull]:
        rules = self._rules()
        cutoff = time.time() - rules.config.pulls.slow_after
        return {
            _subject(pull): pull
            for pull in self._board.pulls()
            if pull.since <= cutoff
            and not is_left_alone(
                rules, self._namespace(pull.pod.metadata.namespace), try_reference(pull.image)
            )
        }

    def _report_slow(self, subject: Subject) -> None:
        if not (pull := self._slow.get(subject)):
            return
        size = self._sizes.of(pull.pod, pull.image)
        self._writes.wait()
        if not (self._is_leader() and (pull := self._slow.get(subject))):
            return
        message = wording.slow_message(pull.image, time.time() - pull.since, size=size, queued=pull.queued)
        try:
            post_once(self._api, subject, wording.SLOW_REASON, message)
        except ApiError as error:
            # A refusal, as in a namespace that is being deleted, would only be repeated.
            if not 400 <= error.status < 429:
                raise
            log.warning("could not post SlowPull on %s/%s: %s", subject.namespace, subject.pod, error)


def _remember(recent: OrderedDict[int, None], key: int) -> None:
    recent[key] = None
    recent.move_to_end(key)
    if len(recent) > MAX_REMEMBERED:
        recent.popitem(last=False)


def _subject(pull: Pull) -> Subject:
    about = pull.pod.metadata
    return Subject(about.namespace, about.name, about.uid, pull.field_path, pull.image)
