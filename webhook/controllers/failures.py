"""Follows the pods that cannot pull. Every replica does, and so learns from what nodes report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from webhook import metrics
from webhook.cluster.cache import ClusterCache
from webhook.diagnosis.classify import PULL_FAILURE_REASONS, classify, named_image
from webhook.model.causes import Cause
from webhook.model.keyring import Credential, credentials_for
from webhook.model.objects import LivePod, Slot, Waiting
from webhook.model.reference import Reference, try_reference
from webhook.policy.rescue import Failure, Progress, digest, progress_of
from webhook.policy.rules import Rules
from webhook.policy.secrets import PodSecrets
from webhook.registry.knowledge import Knowledge
from webhook.registry.prober import Prober

PodKey = tuple[str, str]

_BACKING_OFF = "ImagePullBackOff"


@dataclass(frozen=True, slots=True)
class StuckPod:
    pod: LivePod
    # By container name.
    failures: Mapping[str, Failure]


def is_about_current_image(slot: Slot, waiting: Waiting, progress: Progress | None) -> bool:
    """After an image is changed, the kubelet goes on showing the old failure until the new pull ends."""
    if named := named_image(waiting.message):
        image, current = try_reference(named), try_reference(slot.image)
        return image.same_image(current) if image and current else named == slot.image
    return progress is None or progress.stale != digest(waiting.message)


class PullFailures:
    def __init__(
        self, cache: ClusterCache, rules: Callable[[], Rules], knowledge: Knowledge, prober: Prober
    ) -> None:
        self._cache, self._rules, self._knowledge, self._prober = cache, rules, knowledge, prober
        self.stuck: dict[PodKey, StuckPod] = {}
        self.listeners: list[Callable[[PodKey], None]] = []

    def pod_changed(self, pod: LivePod) -> None:
        key = (pod.metadata.namespace, pod.metadata.name)
        failing = {
            name: state for name, state in pod.waiting().items() if state.reason in PULL_FAILURE_REASONS
        }
        progress = progress_of(pod) if failing else {}
        failures = {
            slot.name: self._failure(pod, slot, failing[slot.name])
            for slot in (pod.slots() if failing else ())
            if slot.name in failing
            and is_about_current_image(slot, failing[slot.name], progress.get(slot.name))
        }
        if not failures:
            self.stuck.pop(key, None)
            return
        self.stuck[key] = StuckPod(pod, failures)
        for listener in self.listeners:
            listener(key)

    def pod_deleted(self, namespace: str, name: str) -> None:
        self.stuck.pop((namespace, name), None)

    def credentials(self, pod: LivePod, image: Reference) -> tuple[Credential, ...]:
        facts = self._cache.facts(pod.metadata.namespace)
        return credentials_for(image, PodSecrets(pod, self._rules(), facts).keyrings)

    def stalled(self, namespace: str, image: Reference) -> None:
        self._learn(namespace, image, (), Cause.SLOW)

    def _failure(self, pod: LivePod, slot: Slot, waiting: Waiting) -> Failure:
        cause = classify(waiting.message, waiting.reason)
        before = self.stuck.get((pod.metadata.namespace, pod.metadata.name))
        same_pull = before and before.pod.metadata.uid == pod.metadata.uid and slot in before.pod.slots()
        earlier = before.failures.get(slot.name) if before and same_pull else None
        if earlier and (waiting.reason == _BACKING_OFF or earlier.message == waiting.message):
            # No new attempt was made. An older kubelet's back-off message also leaves out the cause.
            return Failure(earlier.cause if cause is Cause.UNKNOWN else cause, waiting.message)
        if image := try_reference(slot.image):
            self._learn(pod.metadata.namespace, image, self.credentials(pod, image), cause)
        return Failure(cause, waiting.message)

    def _learn(
        self, namespace: str, image: Reference, credentials: tuple[Credential, ...], cause: Cause
    ) -> None:
        rules = self._rules()
        host = image.registry if image.registry in rules.named_hosts else metrics.OTHER_REGISTRY
        metrics.PULL_FAILURES.labels(host, cause).inc()
        self._knowledge.node_failed(namespace, image, credentials, cause)
        self._prober.suspect(image, rules)
