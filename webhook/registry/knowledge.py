"""What probes and nodes have found out about registries.

Only a fault of a whole host is shared between namespaces. Anything that a wrong password or a
mistyped tag could cause is kept with that image and those credentials.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import msgspec

from webhook.model.causes import Cause
from webhook.model.keyring import Credential
from webhook.model.reference import Reference
from webhook.policy.facts import Evidence

K = TypeVar("K", bound=Hashable)
Credentials = tuple[Credential, ...]

MAX_ENTRIES = 4096
# How long, in seconds, each kind of news counts.
NODE_FAILURE_LIFE = 120
NODE_SUCCESS_LIFE = 3600
PROBE_FAILURE_LIFE = 60
PROBE_SUCCESS_LIFE = 600

_HOST_FAULTS = (Cause.DNS, Cause.UNREACHABLE, Cause.HTTP_ONLY, Cause.UNTRUSTED_CERTIFICATE, Cause.SLOW)
# A quota is one account's, a cache may answer 500 to a mistyped tag, and a huge image may time out.
_NAMESPACE_FAULTS = (Cause.RATE_LIMITED, Cause.REGISTRY_ERROR, Cause.INTERRUPTED)
_IMAGE_FAULTS = (Cause.NOT_FOUND, Cause.UNAUTHORIZED, Cause.WRONG_PLATFORM, Cause.CORRUPT_IMAGE)
_PRESENT = Evidence(None)


class Note(msgspec.Struct, frozen=True, gc=False):
    # None when a probe was made but proved nothing.
    evidence: Evidence | None
    at: float
    until: float

    @property
    def cause(self) -> Cause | None:
        return self.evidence.cause if self.evidence else None


class Notes(Generic[K]):
    """Forgets the oldest past its limit. Reading takes no lock."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._notes: OrderedDict[K, Note] = OrderedDict()
        self._lock = threading.Lock()
        self.get = self._notes.get

    def put(self, key: K, note: Note) -> None:
        with self._lock:
            self._notes[key] = note
            self._notes.move_to_end(key)
            if self._limit and len(self._notes) > self._limit:
                self._notes.popitem(last=False)

    def clear(self) -> None:
        with self._lock:
            self._notes.clear()

    def __len__(self) -> int:
        return len(self._notes)


class Knowledge:
    def __init__(self, clock: Callable[[], float] = time.monotonic, limit: int | None = MAX_ENTRIES) -> None:
        self._clock = clock
        # By host, and whether plain HTTP was allowed.
        self.pings: Notes[tuple[str, bool]] = Notes(limit)
        self.manifests: Notes[tuple[Reference, Credentials]] = Notes(limit)
        # By host and namespace; the namespace is empty for a fault of the whole host.
        self._host_failures: Notes[tuple[str, str]] = Notes(limit)
        self._image_failures: Notes[tuple[str, Reference, Credentials]] = Notes(limit)
        self._host_pulls: Notes[str] = Notes(limit)
        self._image_pulls: Notes[tuple[str, Reference]] = Notes(limit)
        # When our probes last saw a host go down, and come back.
        self._outages: Notes[str] = Notes(limit)
        self._recoveries: Notes[str] = Notes(limit)

    def speaks_only_http(self, host: str) -> bool:
        note = self.pings.get((host, False))
        return note is not None and note.cause is Cause.HTTP_ONLY

    def evidence(
        self, namespace: str, image: Reference, credentials: Credentials, *, allow_http: bool
    ) -> Evidence | None:
        """Nodes come first: their network, proxy and trust are the ones that matter."""
        now = self._clock()
        pulled = self._image_pulls.get((namespace, image))
        failed = self._image_failures.get((namespace, image, credentials))
        if failed and now < failed.until and not (pulled and pulled.at > failed.at):
            return failed.evidence
        if fault := self.host_fault(image.registry, namespace, allow_http=allow_http):
            return fault
        if pulled and now < pulled.until:
            return _PRESENT
        probed = self.manifests.get((image, credentials))
        return probed.evidence if probed and now < probed.until else None

    def host_fault(self, host: str, namespace: str = "", *, allow_http: bool) -> Evidence | None:
        now = self._clock()
        pulled = self._host_pulls.get(host)
        for failed in (self._host_failures.get((host, "")), self._host_failures.get((host, namespace))):
            if failed and now < failed.until:
                # One namespace's success says nothing about another's quota.
                news = (self._recoveries.get(host), pulled if failed.cause in _HOST_FAULTS else None)
                if not any(note and note.at > failed.at for note in news):
                    return failed.evidence
        ping = self.pings.get((host, allow_http))
        # Plain HTTP is a finding of its own, and only where the configuration asks for it.
        if ping is None or ping.cause in (None, Cause.HTTP_ONLY) or now >= ping.until:
            return None
        # A pull since our probes began to fail shows that the trouble is ours alone.
        outage = self._outages.get(host)
        if pulled and now < pulled.until and (outage is None or pulled.at > outage.at):
            return None
        return ping.evidence

    def pinged(self, host: str, allow_http: bool, evidence: Evidence | None) -> None:
        before, note = self.pings.get((host, allow_http)), self._probe_note(evidence)
        if before and before.evidence and evidence and bool(before.cause) != bool(evidence.cause):
            (self._outages if evidence.cause else self._recoveries).put(host, note)
        self.pings.put((host, allow_http), note)

    def probed(self, image: Reference, credentials: Credentials, evidence: Evidence | None) -> None:
        self.manifests.put((image, credentials), self._probe_note(evidence))

    def node_failed(self, namespace: str, image: Reference, credentials: Credentials, cause: Cause) -> None:
        note = self._note(Evidence(cause, f"a node reported {cause}"), NODE_FAILURE_LIFE)
        if cause in _IMAGE_FAULTS:
            self._image_failures.put((namespace, image, credentials), note)
        elif cause in _HOST_FAULTS or cause in _NAMESPACE_FAULTS:
            self._host_failures.put((image.registry, "" if cause in _HOST_FAULTS else namespace), note)

    def node_pulled(self, namespace: str, image: Reference) -> None:
        note = self._note(_PRESENT, NODE_SUCCESS_LIFE)
        self._host_pulls.put(image.registry, note)
        self._image_pulls.put((namespace, image), note)

    def forget_probes(self) -> None:
        self.pings.clear()
        self.manifests.clear()

    def _probe_note(self, evidence: Evidence | None) -> Note:
        return self._note(evidence, PROBE_FAILURE_LIFE if evidence and evidence.cause else PROBE_SUCCESS_LIFE)

    def _note(self, evidence: Evidence | None, life: float) -> Note:
        now = self._clock()
        return Note(evidence, now, now + life)
