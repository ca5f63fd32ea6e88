"""Rewrite, inject, judge. Every route and command decides through `decide`."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.model.decision import Finding
from webhook.model.names import MIRROR_POD_ANNOTATION, RESCUE_ANNOTATION
from webhook.model.objects import Pod, Slot
from webhook.model.reference import try_reference
from webhook.policy.candidates import Candidate, Options, candidate, choose, options_for
from webhook.policy.decision import Choice, Decision, Request
from webhook.policy.facts import NamespaceFacts, Origin, RegistryFacts
from webhook.policy.judge import judge_image, judge_route, judge_secrets
from webhook.policy.rules import Rules
from webhook.policy.secrets import PodSecrets

_ABOUT_SECRETS = ("no-credentials", "secret-malformed")


def decide(request: Request, rules: Rules, facts: NamespaceFacts, registries: RegistryFacts) -> Decision:
    """Under `audit` too, the decision says what would happen; the caller leaves the pod alone."""
    mode = rules.mode(facts.namespace)
    if mode == "off" or request.pod.metadata.annotation(MIRROR_POD_ANNOTATION) is not None:
        untouched = () if request.old else request.pod.slots()
        choices = [Choice(Options(slot, slot.image), slot.image) for slot in untouched]
        return Decision(mode, choices, request.pod.secret_names)
    return _Admission(request, rules, facts, registries, mode).decide()


class _Admission:
    def __init__(
        self, request: Request, rules: Rules, facts: NamespaceFacts, registries: RegistryFacts, mode: str
    ) -> None:
        self.request, self.rules, self.mode = request, rules, mode
        self.facts, self.registries = facts, registries
        self.pod_exists = request.pod_exists
        may_wait = request.is_template and (facts.origin is Origin.FILES or not request.is_bare_pod)
        self.secrets = PodSecrets(
            request.pod, rules, facts, is_template=request.is_template, may_wait=may_wait
        )
        # /validate sees the final pod, unless nothing has changed it: under `audit`, or as a template.
        self.may_change = request.step != "validate" or request.is_template or mode == "audit"
        self.keeps_images = rules.keeps_images(request.pod.metadata.labels)
        self.old_slots = {slot.name: slot for slot in request.old.slots()} if request.old else {}

    def decide(self) -> Decision:
        request, secrets = self.request, self.secrets
        originals = request.pod.original_images
        plans = [
            self._plan(options_for(slot, originals.get(slot.name), self.rules, self.facts.namespace))
            for slot in request.pod.slots()
            if not self.pod_exists or self._is_changed(slot)
        ]
        consulted = [each for _, usable, _ in plans for each in usable if not each.exempt]
        if self.may_change and not self.pod_exists:
            needing_secret = [each.image for each in consulted if each.access.auth == "secret"]
            secrets.inject([each.image for each in consulted], needing_secret)
        for each in consulted:
            each.assess(secrets, self.registries)
        choices = [self._choose(*plan) for plan in plans]
        for choice in choices if self.pod_exists else ():
            options = choice.options
            is_explained = options.was_rewritten or originals.get(options.slot.name) == options.slot.image
            choice.outdates_original = not is_explained
        decision = Decision(self.mode, choices, secrets.names, secrets.injected, consulted=consulted)
        self._judge(decision)
        return decision

    def _is_changed(self, slot: Slot) -> bool:
        old = self.old_slots.get(slot.name)
        return old is None or (old.image, old.pull_policy) != (slot.image, slot.pull_policy)

    def _is_new(self, choice: Choice) -> bool:
        old = self.old_slots.get(choice.options.slot.name)
        return old is None or old.image not in (choice.image, choice.options.slot.image)

    def _plan(self, options: Options) -> tuple[Options, list[Candidate], Candidate | None]:
        """The candidates that the pod may come to use, and the one that it must use now, if any."""
        if options.current is None:
            return options, [], None
        if options.candidates and not self.keeps_images:
            if self.may_change and not options.was_rewritten and not self._is_rescue(options):
                return options, options.candidates, self._running_candidate(options)
            if current := options.find(options.current):
                return options, options.candidates, current
        current = candidate(options.current, self.rules)
        return options, [current], current

    def _running_candidate(self, options: Options) -> Candidate | None:
        """Re-applying a Pod's manifest must not move it to another mirror, which would restart it."""
        old = self.old_slots.get(options.slot.name) if self.pod_exists else None
        return options.find(try_reference(old.image)) if old else None

    def _is_rescue(self, options: Options) -> bool:
        """A rescue changes its annotation with the image. Faking that gains only a candidate of the rule."""
        old = self.request.old
        if old is None or not self.pod_exists or options.find(options.current) is None:
            return False
        record = self.request.pod.metadata.annotation(RESCUE_ANNOTATION)
        return record is not None and record != old.metadata.annotation(RESCUE_ANNOTATION)

    def _choose(self, options: Options, usable: list[Candidate], fixed: Candidate | None) -> Choice:
        slot = options.slot
        if not usable:
            return Choice(options, slot.image)
        chosen = fixed or (choose(usable) if len(usable) > 1 else usable[0])
        if chosen.image == options.current:
            image = slot.image
        else:
            image = self.old_slots[slot.name].image if fixed and self.pod_exists else str(chosen.image)
        return Choice(
            options, image, chosen, self._pull_policy(options) if usable is options.candidates else None
        )

    def _pull_policy(self, options: Options) -> str | None:
        policy = options.route.rule.pull_policy if options.route and self.may_change else None
        if policy is None or not self.pod_exists:
            return policy
        # It cannot change in an update, so re-applying the manifest would fail unless ours is put back.
        old = self.old_slots.get(options.slot.name)
        return policy if old and old.pull_policy == policy else None

    def _judge(self, decision: Decision) -> None:
        """Sets the findings, and whether they should be checked against the API server first."""
        judged = (
            [each for each in decision.choices if self._is_new(each)]
            if self.request.old
            else decision.choices
        )
        about_routes = [
            finding
            for choice in judged
            if not self._is_rescue(choice.options)
            for finding in judge_route(choice, kept=self.keeps_images)
        ]
        problems = list(self._problems(judged))
        if self._changes_how_a_template_pulls():
            # An update that changes no image is never denied, but its pods may be.
            others = (item for item in self._problems(decision.choices) if item not in problems)
            problems += [replace(item, denies=False) for item in others]
        if self.facts.origin is Origin.CACHE and judged:
            decision.needs_confirmation = not self.facts.seen or any(
                item.code in _ABOUT_SECRETS or (item.denies and self.mode == "enforce") for item in problems
            )
        decision.findings = about_routes if self.request.step == "mutate" else problems + about_routes

    def _changes_how_a_template_pulls(self) -> bool:
        old, new = self.request.old, self.request.pod
        if old is None or self.pod_exists:
            return False
        same_secrets = (old.secret_names, old.account_name) == (new.secret_names, new.account_name)
        return not same_secrets or _pull_policies(old) != _pull_policies(new)

    def _problems(self, judged: list[Choice]) -> Iterator[Finding]:
        pulled, only_ephemeral = [], True
        for choice in judged:
            is_ephemeral = choice.options.slot.kind == "ephemeralContainers"
            if choice.chosen:
                pulled.append(choice)
                only_ephemeral &= is_ephemeral
            for finding in judge_image(choice, self.secrets, pod_exists=self.pod_exists):
                yield self._tempered(finding, warn_only=is_ephemeral)
        if pulled:
            for finding in judge_secrets(pulled, self.secrets):
                yield self._tempered(finding, warn_only=only_ephemeral)

    def _tempered(self, finding: Finding, *, warn_only: bool) -> Finding:
        facts = self.facts
        if not finding.denies:
            return finding
        if facts.origin is Origin.UNCONFIRMED and (finding.code in _ABOUT_SECRETS or not facts.seen):
            message = f"{finding.message} (not denied, since the API server could not confirm it)"
            return replace(finding, denies=False, message=message)
        return (
            replace(finding, denies=False) if warn_only or self.rules.is_system(facts.namespace) else finding
        )


def _pull_policies(pod: Pod) -> list[str]:
    return [slot.pull_policy for slot in pod.slots()]
