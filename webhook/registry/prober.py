"""Asks registries in the background, at a bounded rate, and tells `Knowledge` what they said."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import partial

from webhook import metrics
from webhook.background import RateLimit
from webhook.model.causes import Cause
from webhook.model.config import Probes
from webhook.model.reference import Reference
from webhook.policy.candidates import Candidate
from webhook.policy.facts import Evidence
from webhook.policy.rules import Rules
from webhook.registry.client import ProbeForbiddenError, RegistryClient, RegistryError
from webhook.registry.knowledge import Knowledge, Note

log = logging.getLogger(__name__)

# Seconds after which a result is checked again, if it is still wanted.
RECHECK_FAILURE = 5
RECHECK_IMAGE_FAILURE = 20
RECHECK_SUCCESS = 300
MIRROR_INTERVAL = 10


class _Flights:
    """Probes under way. There is no queue: one that does not fit is dropped, and the next pod asks again."""

    def __init__(self, *, at_once: int, for_one_host: int, per_second: float) -> None:
        self._at_once, self._for_one_host = at_once, for_one_host
        self._rate = RateLimit(per_second, burst=at_once * 2)
        self._flying: dict[tuple[str, Hashable], tuple[Future[None], float]] = {}
        self._lock = threading.Lock()

    def has_room(self) -> bool:
        return len(self._flying) < self._at_once and self._rate.has_token()

    def launch(
        self, host: str, key: Hashable, probe: Callable[[], None]
    ) -> tuple[Future[None], float] | None:
        """The probe's future and when it started, shared by all who ask meanwhile."""
        with self._lock:
            flight = self._flying.get((host, key))
            if flight or not self.has_room():
                return flight
            if (
                sum(other == host for other, _ in self._flying) >= self._for_one_host
                or not self._rate.allow()
            ):
                return None
            flight = self._flying[host, key] = (Future(), time.monotonic())
        # A thread of its own, and a daemon, because nothing can interrupt a DNS lookup.
        threading.Thread(target=self._fly, args=(host, key, probe), name="probe", daemon=True).start()
        return flight

    def _fly(self, host: str, key: Hashable, probe: Callable[[], None]) -> None:
        try:
            probe()
        finally:
            with self._lock:
                future, _ = self._flying.pop((host, key))
            future.set_result(None)


class Prober:
    def __init__(self, probes: Probes, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self._probes = probes
        self.client = RegistryClient(probes)
        self._pings = _Flights(at_once=64, for_one_host=2, per_second=20)
        self._manifests = _Flights(at_once=32, for_one_host=8, per_second=10)
        # Apart, so that no flood of new hosts can crowd out the mirrors.
        self._mirror_pings = _Flights(at_once=16, for_one_host=2, per_second=10)

    def configure(self, probes: Probes) -> None:
        if probes != self._probes:
            self.client = RegistryClient(probes)
            self._probes = probes
            self._knowledge.forget_probes()

    def ask(self, candidates: Iterable[Candidate]) -> list[tuple[Future[None], float]]:
        """Starts the probes that are due. Returns those that could end in a denial, with deadlines."""
        if not self._probes.enabled:
            return []
        waits, now, knowledge = [], time.monotonic(), self._knowledge
        has_room = self._manifests.has_room()
        for candidate in candidates:
            access, host = candidate.access, candidate.image.registry
            if not _may_probe(candidate):
                continue
            allow_http = access.http == "allow"
            ping = knowledge.pings.get((host, allow_http))
            if _is_due(ping, now, RECHECK_FAILURE):
                flight = self._pings.launch(host, allow_http, partial(self.ping, host, allow_http))
                # The wait runs from the probe's start, so a host that hangs costs it once, not once a pod.
                could_deny = access.http == "detect" and (ping is None or ping.cause is Cause.HTTP_ONLY)
                if flight and could_deny and flight[1] + self._probes.wait > now:
                    waits.append((flight[0], flight[1] + self._probes.wait))
            if has_room and self._may_ask_for_manifest(candidate):
                key = (candidate.image, candidate.credentials)
                if _is_due(knowledge.manifests.get(key), now, RECHECK_IMAGE_FAILURE):
                    self._manifests.launch(host, key, partial(self._check_manifest, candidate))
        return waits

    def examine_host(self, candidate: Candidate) -> None:
        """Probes now, on the calling thread."""
        if _may_probe(candidate):
            self.ping(candidate.image.registry, candidate.access.http == "allow")

    def examine_image(self, candidate: Candidate) -> None:
        if _may_probe(candidate) and self._may_ask_for_manifest(candidate):
            self._check_manifest(candidate)

    def suspect(self, image: Reference, rules: Rules) -> None:
        """A node has failed on this host. Seeing it fail too lets us see it recover."""
        access = rules.access(image)
        if self._probes.enabled and not access.on_node:
            allow_http = access.http == "allow"
            if _is_due(self._knowledge.pings.get((image.registry, allow_http)), time.monotonic(), 1, 1):
                self._pings.launch(image.registry, allow_http, partial(self.ping, image.registry, allow_http))

    def watch_mirrors(self, rules: Callable[[], Rules], stopping: threading.Event) -> None:
        known, mirrors = None, dict[str, bool | None]()
        while True:
            if (current := rules()) is not known:
                known, mirrors = current, _mirrors(current)
                metrics.MIRROR_UP.clear()
            for host, allow_http in mirrors.items():
                if allow_http is not None and self._probes.enabled:
                    note = self._knowledge.pings.get((host, allow_http))
                    if _is_due(
                        note, time.monotonic(), RECHECK_FAILURE, max(MIRROR_INTERVAL, len(mirrors) / 5)
                    ):
                        self._mirror_pings.launch(host, allow_http, partial(self.ping, host, allow_http))
                metrics.MIRROR_UP.labels(host).set(
                    self._knowledge.host_fault(host, allow_http=bool(allow_http)) is None
                )
            if stopping.wait(1):
                return

    def ping(self, host: str, allow_http: bool) -> None:
        evidence = _outcome(partial(self.client.ping, host, allow_http=allow_http))
        self._knowledge.pinged(host, allow_http, evidence)

    def _may_ask_for_manifest(self, candidate: Candidate) -> bool:
        # With the node's credentials unknown, a probe could only be refused.
        if candidate.denials or candidate.access.auth == "node":
            return False
        ping = self._knowledge.pings.get((candidate.image.registry, candidate.access.http == "allow"))
        return ping is None or (ping.evidence is not None and ping.cause is None)

    def _check_manifest(self, candidate: Candidate) -> None:
        image, credentials, allow_http = (
            candidate.image,
            candidate.credentials,
            candidate.access.http == "allow",
        )
        evidence = _outcome(partial(self.client.check_manifest, image, credentials, allow_http=allow_http))
        if evidence and evidence.cause is Cause.HTTP_ONLY:
            evidence = None
        elif evidence and evidence.cause:
            evidence = Evidence(
                evidence.cause, evidence.detail, conclusive=evidence.cause is Cause.UNAUTHORIZED
            )
        self._knowledge.probed(image, credentials, evidence)


def _may_probe(candidate: Candidate) -> bool:
    return not candidate.access.on_node and candidate.access.http != "deny"


def _is_due(
    note: Note | None, now: float, after_failure: float, after_success: float = RECHECK_SUCCESS
) -> bool:
    return note is None or now - note.at > (after_failure if note.cause else after_success)


def _outcome(probe: Callable[[], None]) -> Evidence | None:
    """None when the probe proved nothing about the registry."""
    evidence, result = None, "ok"
    try:
        probe()
        evidence = Evidence(None)
    except RegistryError as error:
        evidence, result = Evidence(error.cause, str(error)), error.cause
    except ProbeForbiddenError:
        result = "forbidden"
    except Exception:
        log.exception("a probe failed")
        result = Cause.UNKNOWN
    metrics.PROBES.labels(result).inc()
    return evidence


def _mirrors(rules: Rules) -> dict[str, bool | None]:
    """For each mirror's host, whether it may speak plain HTTP; None where it is each node's own."""
    mirrors: dict[str, bool | None] = {}
    for rule in rules.config.mirrors:
        for target in rule.to:
            if not target.is_upstream and target.host not in mirrors:
                access = rules.access(Reference(target.host, target.literal_prefix.path))
                mirrors[target.host] = None if access.on_node else access.http == "allow"
    return mirrors
