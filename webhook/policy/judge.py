"""Finds what is wrong with a pod whose images and Secrets are final."""

from collections.abc import Iterator, Sequence

from webhook.model.decision import Finding
from webhook.policy import findings
from webhook.policy.candidates import choose
from webhook.policy.decision import Choice
from webhook.policy.secrets import PodSecrets


def judge_route(choice: Choice, *, kept: bool) -> Iterator[Finding]:
    """Why an image is not on its preferred mirror."""
    options, chosen = choice.options, choice.chosen
    route = options.route
    if route is None or chosen is None:
        return
    if chosen.image == route.upstream:
        preferred = choose(options.candidates).image if options.candidates else None
        if preferred != chosen.image:
            yield findings.not_mirrored(options.slot, route, preferred, kept=kept)
            return
    if not options.candidates or options.candidates[0] is chosen or not choice.follows_rule:
        return
    for candidate in options.candidates:
        if candidate is chosen:
            return
        if finding := findings.mirror_skipped(options.slot, candidate):
            yield finding


def judge_image(choice: Choice, secrets: PodSecrets, *, pod_exists: bool) -> Iterator[Finding]:
    slot, chosen = choice.options.slot, choice.chosen
    if choice.options.problem:
        yield findings.invalid_reference(slot, choice.options.problem)
    if chosen is None:
        return
    if "no-credentials" in chosen.denials:
        yield findings.no_credentials(slot, chosen, secrets, pod_exists=pod_exists)
    elif chosen.lacks_credentials(secrets) and (unseen := secrets.unseen(chosen.image)):
        yield findings.credentials_unseen(slot, chosen.image, unseen)
    if "http-only" in chosen.denials:
        yield findings.http_only(slot, chosen)
    if chosen.evidence and chosen.evidence.cause and not chosen.denials:
        yield findings.from_evidence(slot, chosen.image, chosen.evidence)


def judge_secrets(choices: Sequence[Choice], secrets: PodSecrets) -> Iterator[Finding]:
    namespace = secrets.facts.namespace.name
    for name in dict.fromkeys(secrets.names):
        keyring = secrets.keyring(name)
        if keyring is None:
            yield findings.secret_missing(name, namespace, wrong_type=name in secrets.facts.other_secrets)
        elif keyring.problem:
            yield findings.secret_malformed(name, namespace, keyring.problem)
    for name, grant in secrets.grants.items():
        if secrets.is_anothers(name):
            granted = secrets.granted_keyring(grant)
            images = (
                each.image
                for choice in choices
                for each in (choice.chosen, *choice.options.candidates)
                if each
            )
            if name in secrets.names or (granted and any(map(granted.match, images))):
                yield findings.secret_conflict(grant, namespace)
