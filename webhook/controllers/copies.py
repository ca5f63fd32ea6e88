"""Copies granted Secrets to their namespaces. A Secret without our marks is never written."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from webhook import metrics
from webhook.background import RateLimit, Supervisor, WorkQueue
from webhook.cluster.api import Api, ApiError, ConflictError, NotFoundError, path_of
from webhook.cluster.cache import ClusterCache, Revision
from webhook.cluster.events import post_event
from webhook.model.names import COPY_LABEL, PLACE_ANNOTATION, SOURCE_ANNOTATION
from webhook.model.objects import Metadata
from webhook.policy.rules import Rules

log = logging.getLogger(__name__)

# A copy outlives its grant by this long, so that a configuration emptied by mistake breaks nothing.
GRACE_SECONDS = 600
WRITES_PER_SECOND = 75
WORKERS = 3
RETRY_SECONDS = 30


class SecretCopies:
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        rules: Callable[[], Rules],
        is_leader: Callable[[], bool],
        *,
        grace: float = GRACE_SECONDS,
    ) -> None:
        self._api, self._cache, self._rules, self._is_leader, self._grace = (
            api,
            cache,
            rules,
            is_leader,
            grace,
        )
        self._queue: WorkQueue[str] = WorkQueue()
        self._writes = RateLimit(WRITES_PER_SECOND, burst=20)
        # By namespace and name, when this leader first saw a copy with no grant.
        self._orphans: dict[str, dict[str, float]] = {}
        self._refused: set[tuple[str, str]] = set()
        self._sweep = threading.Event()
        cache.listeners.append(self._changed)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.spawn("copies-sweep", self._run_sweeps)
        for _ in range(WORKERS):
            supervisor.spawn("copies", lambda stopping: self._queue.work(self._reconcile, stopping))

    def reconsider_all(self) -> None:
        """After an election or a new configuration. Either starts every grace period afresh."""
        self._orphans.clear()
        self._sweep.set()

    def _changed(self, namespace: str) -> None:
        if namespace == self._cache.home:
            self._sweep.set()
        elif self._cache.synced and self._is_leader():
            self._queue.add(namespace)

    def _run_sweeps(self, stopping: threading.Event) -> None:
        while not stopping.wait(0.1):
            if self._sweep.wait(1) and self._cache.synced:
                self._sweep.clear()
                self._report_bad_sources()
                for namespace in list(self._cache.namespaces) if self._is_leader() else ():
                    self._queue.add(namespace)

    def _reconcile(self, name: str) -> None:
        rules, facts = self._rules(), self._cache.facts(name)
        namespace = facts.namespace
        orphans = self._orphans.pop(name, {})
        if not (self._is_leader() and facts.seen) or namespace.terminating or rules.mode(namespace) == "off":
            return
        grants = rules.grants(namespace)
        try:
            for copy_name, grant in grants.items():
                if copy_name not in facts.other_secrets:
                    self._copy_or_report(grant.name, name, copy_name)
            now = time.monotonic()
            ungranted = [key for key, secret in facts.secrets.items() if secret.is_copy and key not in grants]
            if ungranted:
                self._orphans[name] = {key: orphans.get(key, now) for key in ungranted}
            for copy_name in ungranted:
                self._retire(name, copy_name, now - orphans.get(copy_name, now))
        except (ConflictError, NotFoundError):
            # The cache is behind, and its next change brings us back here; this is in case none comes.
            self._queue.add(name, RETRY_SECONDS)

    def _copy_or_report(self, source_name: str, namespace: str, name: str) -> None:
        """Pods are given the copy's name all the same, so a refusal, as by a quota, must be heard."""
        try:
            self._copy(source_name, namespace, name)
            self._refused.discard((namespace, name))
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            metrics.SECRET_WRITES.labels("refused").inc()
            self._queue.add(namespace, RETRY_SECONDS)
            if (namespace, name) not in self._refused:
                self._refused.add((namespace, name))
                message = f"Could not copy the granted Secret {source_name} here: {error}"
                log.warning("namespace %s: %s", namespace, message)
                about = Metadata(name=name, namespace=namespace)
                post_event(self._api, "Secret", about, "CopyRefused", message, warning=True)

    def _report_bad_sources(self) -> None:
        sources = self._cache.facts(self._cache.home).secrets
        for name in {grant.name for grant in self._rules().config.secrets}:
            if (
                problem := sources[name].keyring.problem
                if name in sources
                else "there is no such pull Secret"
            ):
                log.warning("the granted Secret %s/%s is not copied: %s", self._cache.home, name, problem)

    def _copy(self, source_name: str, namespace: str, name: str) -> None:
        found = self._cache.secret(self._cache.home, source_name)
        # Copies outlive a missing or malformed source.
        if found is None or found[0].keyring.problem:
            return
        source, origin = found[1], f"{self._cache.home}/{source_name}"
        existing = self._cache.secret(namespace, name)
        if existing and (
            not existing[0].is_copy or (existing[1].digest, existing[1].source) == (source.digest, origin)
        ):
            return
        body = _copy_of(source, origin, namespace, name)
        if existing and existing[1].type == source.type and not existing[1].immutable:
            # The version guards against a Secret that has changed hands since we saw it.
            body["metadata"]["resourceVersion"] = existing[1].resource_version
            self._write("update", lambda: self._api.replace(path_of("secrets", namespace, name), body))
            return
        if existing:
            self._delete(namespace, name, existing[1])
        self._write("create", lambda: self._api.create(path_of("secrets", namespace), body))

    def _retire(self, namespace: str, name: str, age: float) -> None:
        if age < self._grace or not self._cache.current:
            self._queue.add(namespace, max(self._grace - age, 1))
        elif (existing := self._cache.secret(namespace, name)) and existing[0].is_copy:
            self._delete(namespace, name, existing[1])
            log.info("removed Secret %s/%s, whose grant has ended", namespace, name)

    def _delete(self, namespace: str, name: str, seen: Revision) -> None:
        path = path_of("secrets", namespace, name)
        self._write("delete", lambda: self._api.delete(path, resource_version=seen.resource_version))

    def _write(self, operation: str, write: Callable[[], object]) -> None:
        self._writes.wait()
        if self._is_leader():
            write()
            metrics.SECRET_WRITES.labels(operation).inc()


def _copy_of(source: Revision, origin: str, namespace: str, name: str) -> dict[str, Any]:
    about = {
        "name": name,
        "labels": {COPY_LABEL: "true"},
        "annotations": {SOURCE_ANNOTATION: origin, PLACE_ANNOTATION: f"{namespace}/{name}"},
    }
    return {"metadata": about, "type": source.type, "data": source.data}
