"""Leader election on a Lease. The `kubernetes` client's own sets no timeouts and never releases."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from webhook import metrics
from webhook.cluster.api import Api, ApiError, ConflictError, path_of
from webhook.model.names import LEASE

log = logging.getLogger(__name__)

LEASE_SECONDS = 12
# The leader stops writing this long after its last renewal, before another may take over.
TERM_SECONDS = 9
RETRY_SECONDS = 1.5
TIMEOUT = 3.0
_GROUP = "coordination.k8s.io/v1"


class Leadership:
    def __init__(self, api: Api, namespace: str, identity: str) -> None:
        self._api, self._namespace, self._identity = api, namespace, identity
        self._path = path_of("leases", namespace, LEASE, group=_GROUP)
        self._term_ends = 0.0
        # Another's Lease ages by our own clock, since the two may disagree.
        self._observed: tuple[str, float] = ("", 0)
        self._resigned = False
        self._lock = threading.Lock()
        self.on_elected: list[Callable[[], None]] = []
        metrics.LEADER.set_function(self.is_held)

    def is_held(self) -> bool:
        return not self._resigned and time.monotonic() < self._term_ends

    def run(self, stopping: threading.Event) -> None:
        while True:
            try:
                with self._lock:
                    self._campaign()
            except ConflictError:
                pass
            except ApiError as error:
                log.warning("leader election: %s", error)
            if stopping.wait(RETRY_SECONDS):
                return

    def resign(self) -> None:
        """Lets another replica take over at once."""
        self._resigned = True
        with self._lock, suppress(ApiError):
            lease = self._api.get(self._path, dict[str, Any], timeout=TIMEOUT)
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                lease["spec"]["holderIdentity"] = ""
                self._api.replace(self._path, lease, timeout=TIMEOUT)

    def _campaign(self) -> None:
        if self._resigned:
            return
        started = time.monotonic()
        lease = self._api.get(self._path, dict[str, Any], timeout=TIMEOUT)
        if lease is None:
            lease = {"metadata": {"name": LEASE}, "spec": self._claim({})}
            self._api.create(path_of("leases", self._namespace, group=_GROUP), lease, timeout=TIMEOUT)
        elif self._is_free(lease):
            self._api.replace(self._path, {**lease, "spec": self._claim(lease["spec"])}, timeout=TIMEOUT)
        else:
            self._term_ends = 0
            return
        was_held, self._term_ends = self.is_held(), started + TERM_SECONDS
        if not was_held:
            log.info("%s is the leader", self._identity)
            for callback in self.on_elected:
                callback()

    def _is_free(self, lease: dict[str, Any]) -> bool:
        if lease["spec"].get("holderIdentity") in (None, "", self._identity):
            return True
        version = lease["metadata"]["resourceVersion"]
        if version != self._observed[0]:
            self._observed = (version, time.monotonic())
        return bool(
            time.monotonic() - self._observed[1] > lease["spec"].get("leaseDurationSeconds", LEASE_SECONDS)
        )

    def _claim(self, spec: dict[str, Any]) -> dict[str, Any]:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec.get("holderIdentity") != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec = {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        return {**spec, "renewTime": now, "leaseDurationSeconds": LEASE_SECONDS}
