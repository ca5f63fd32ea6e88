"""Follows the pods that cannot pull. Every replica does, and so learns from what nodes report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from webhook import metrics
from webhook.cluster.cache import ClusterCache
from webhook.diagnosis.classify import PULL_FAILURE_REASONS, classify, named_image
from webhook.model.causes import Cause
from webhook.model.keyring import Credential, credentials_for
from webhook.model.objects import LivePod, Slot, Waiting
from webhook.model.reference import Reference, same_image, try_reference
from webhook.policy.rescue import Failure, digest, progress_of
from webhook.policy.rules import Rules
from webhook.policy.secrets import PodSecrets
from webhook.registry.knowledge import Knowledge
from webhook.registry.prober import Prober

PodKey = tuple[str, str]

_BACKING_OFF = "ImagePullBackOff"


@dataclass(frozen=True, slots=True)
class Past:
    """What a container failed on before it got the image that it has now."""

    images: tuple[str, ...] = ()
    # The `digest` of the failure that was showing then.
    stale: str = ""


@dataclass(frozen=True, slots=True)
class StuckPod:
    pod: LivePod
    # By container name. Empty while the status shows only failures of earlier images.
    failures: Mapping[str, Failure]
    pasts: Mapping[str, Past]


def is_about_current_image(slot: Slot, message: str, past: Past) -> bool:
    """After an image is changed, the kubelet goes on showing the old failure until the new pull ends."""
    current = try_reference(slot.image)
    if named := named_image(message):
        image = try_reference(named)
        # Docker leaves out the tag when it is refused.
        lacks_tag = image and current and image == Reference(current.registry, current.repository)
        return same_image(named, slot.image) or bool(lacks_tag and past.stale != digest(message))
    if past.stale == digest(message):
        return False
    # Docker may name only a URL, and a retry that was under way words the old failure anew.
    earlier_hosts = {image.registry for image in map(try_reference, past.images) if image}
    return bool(current and current.registry in message) or not any(host in message for host in earlier_hosts)


class PullFailures:
    def __init__(
        self, cache: ClusterCache, rules: Callable[[], Rules], knowledge: Knowledge, prober: Prober
    ) -> None:
        self._cache, self._rules, self._knowledge, self._prober = cache, rules, knowledge, prober
        self.stuck: dict[PodKey, StuckPod] = {}
        self.listeners: list[Callable[[PodKey], None]] = []

    def pod_changed(self, pod: LivePod) -> None:
        key = (pod.metadata.namespace, pod.metadata.name)
        failing = _failing(pod)
        if not failing:
            self.stuck.pop(key, None)
            return
        before = self.stuck.get(key)
        before = before if before and before.pod.metadata.uid == pod.metadata.uid else None
        slots = [slot for slot in pod.slots() if slot.name in failing]
        pasts = {slot.name: _past(pod, slot, before) for slot in slots}
        failures = {
            slot.name: self._failure(pod, slot, failing[slot.name], before)
            for slot in slots
            if is_about_current_image(slot, failing[slot.name].message, pasts[slot.name])
        }
        self.stuck[key] = StuckPod(pod, failures, pasts)
        for listener in self.listeners if failures else ():
            listener(key)

    def pod_deleted(self, namespace: str, name: str) -> None:
        self.stuck.pop((namespace, name), None)

    def credentials(self, pod: LivePod, image: Reference) -> tuple[Credential, ...]:
        facts = self._cache.facts(pod.metadata.namespace)
        return credentials_for(image, PodSecrets(pod, self._rules(), facts).keyrings)

    def stalled(self, namespace: str, image: Reference) -> None:
        self._learn(namespace, image, (), Cause.SLOW)

    def report(self, pod: LivePod, slot: Slot, cause: Cause) -> None:
        if image := try_reference(slot.image):
            self._learn(pod.metadata.namespace, image, self.credentials(pod, image), cause)

    def _failure(self, pod: LivePod, slot: Slot, waiting: Waiting, before: StuckPod | None) -> Failure:
        cause = classify(waiting.message, waiting.reason)
        earlier = before.failures.get(slot.name) if before and slot in before.pod.slots() else None
        if earlier and (waiting.reason == _BACKING_OFF or earlier.message == waiting.message):
            # No new attempt was made. An older kubelet's back-off message also leaves out the cause.
            return Failure(earlier.cause if cause is Cause.UNKNOWN else cause, waiting.message)
        self.report(pod, slot, cause)
        return Failure(cause, waiting.message)

    def _learn(
        self, namespace: str, image: Reference, credentials: tuple[Credential, ...], cause: Cause
    ) -> None:
        rules = self._rules()
        host = image.registry if image.registry in rules.named_hosts else metrics.OTHER_REGISTRY
        metrics.PULL_FAILURES.labels(host, cause).inc()
        self._knowledge.node_failed(namespace, image, credentials, cause)
        self._prober.suspect(image, rules)


def _failing(pod: LivePod) -> dict[str, Waiting]:
    return {
        name: state
        for name, state in pod.waiting().items()
        if state.reason in PULL_FAILURE_REASONS
        # No registry takes part in an inspection, so only a refused name is worth a move.
        and (state.reason != "ImageInspectError" or classify(state.message) is Cause.INVALID_REFERENCE)
    }


def _past(pod: LivePod, slot: Slot, before: StuckPod | None) -> Past:
    """A rescue leaves its past on the pod. A user's change of image is known only if we saw it."""
    if progress := progress_of(pod).get(slot.name):
        return Past(tuple(progress.tried), progress.stale)
    if before is None or slot.name not in before.pasts:
        return Past()
    image = next(each.image for each in before.pod.slots() if each.name == slot.name)
    if image == slot.image:
        return before.pasts[slot.name]
    return Past((image,), digest(before.pod.waiting()[slot.name].message))
