"""The names under which an image could be pulled, and which of them to use."""

from collections.abc import Sequence

import msgspec

from webhook.model.decision import Code
from webhook.model.keyring import Credential, credentials_for
from webhook.model.objects import Slot
from webhook.model.reference import InvalidReferenceError, Reference, parse_reference, try_reference
from webhook.policy.facts import Evidence, RegistryFacts
from webhook.policy.rules import Access, Namespace, Route, Rules
from webhook.policy.secrets import PodSecrets

# Istio's injector replaces this placeholder later.
_ISTIO_PLACEHOLDER = "auto"


class Candidate(msgspec.Struct, gc=False):
    image: Reference
    access: Access
    exempt: bool = False
    credentials: tuple[Credential, ...] = ()
    denials: tuple[Code, ...] = ()
    evidence: Evidence | None = None

    def assess(self, secrets: PodSecrets, registries: RegistryFacts) -> None:
        """Fills in how a pod with these Secrets would fare."""
        if self.exempt:
            return
        image, http = self.image, self.access.http
        self.credentials = credentials_for(image, secrets.keyrings)
        if self.lacks_credentials(secrets) and not secrets.unseen(image):
            self.denials += ("no-credentials",)
        if http == "deny" or (
            http == "detect" and not self.access.on_node and registries.speaks_only_http(image.registry)
        ):
            self.denials += ("http-only",)
        namespace = secrets.facts.namespace.name
        self.evidence = registries.evidence(namespace, image, self.credentials, allow_http=http == "allow")

    def lacks_credentials(self, secrets: PodSecrets) -> bool:
        return self.access.auth == "secret" and not (
            self.exempt or self.credentials or secrets.covers(self.image)
        )


class Options(msgspec.Struct, gc=False):
    """One of a pod's images, and where it could come from."""

    slot: Slot
    # As the user typed it, before any rewrite.
    original: str
    # The image as the pod names it now. None if it is invalid, or to be left alone.
    current: Reference | None = None
    problem: str | None = None
    route: Route | None = None
    candidates: list[Candidate] = []

    @property
    def was_rewritten(self) -> bool:
        return self.original != self.slot.image

    def find(self, image: Reference | None) -> Candidate | None:
        return next((each for each in self.candidates if image and each.image.same_image(image)), None)


def options_for(slot: Slot, claimed_original: str | None, rules: Rules, namespace: Namespace) -> Options:
    if slot.pull_policy == "Never" or slot.image == _ISTIO_PLACEHOLDER:
        return Options(slot, slot.image)
    try:
        current = parse_reference(slot.image)
    except InvalidReferenceError as error:
        return Options(slot, slot.image, problem=str(error))
    original, route = slot.image, None
    # The annotation can be forged, so it counts only if its rule leads to the image that the pod has.
    if claimed_original and (claimed := try_reference(claimed_original)) and not rules.is_exempt(claimed):
        route = rules.route(claimed, namespace)
        if route and current != claimed and current in route.candidates:
            original = claimed_original
    if original == slot.image:
        if rules.is_exempt(current):
            return Options(slot, original)
        route = rules.route(current, namespace)
    candidates = [candidate(image, rules) for image in route.candidates] if route else []
    return Options(slot, original, current, route=route, candidates=candidates)


def candidate(image: Reference, rules: Rules) -> Candidate:
    return Candidate(image, rules.access(image), rules.is_exempt(image))


def choose(candidates: Sequence[Candidate]) -> Candidate:
    """The first that would not be denied and is not known to fail; else not denied; else the first."""
    allowed = [each for each in candidates if not each.denials]
    for position, each in enumerate(allowed):
        evidence = each.evidence
        if evidence is None or evidence.cause is None:
            return each
        if not evidence.conclusive and not any(map(_has_image, allowed[position + 1 :])):
            return each
    return (allowed or candidates)[0]


def _has_image(candidate: Candidate) -> bool:
    return candidate.evidence is not None and candidate.evidence.cause is None
