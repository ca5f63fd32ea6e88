"""A pod's pull Secrets: those that it lists, and those that it may be given."""

from collections.abc import Iterable, Iterator, Sequence

from webhook.model.config import Grant
from webhook.model.keyring import Keyring, Match
from webhook.model.objects import Pod
from webhook.model.reference import DOCKER_HUB, Reference
from webhook.policy.facts import Account, NamespaceFacts, Origin
from webhook.policy.rules import Rules

_NO_ACCOUNT = Account()


class PodSecrets:
    def __init__(
        self,
        pod: Pod,
        rules: Rules,
        facts: NamespaceFacts,
        *,
        is_template: bool = False,
        may_wait: bool = False,
    ) -> None:
        self.facts = facts
        self.grants = rules.grants(facts.namespace)
        self.account_name = pod.account_name
        self.account = facts.accounts.get(self.account_name, _NO_ACCOUNT)
        self._may_wait = may_wait
        # The API server gives a pod that lists none its account's Secrets, before any webhook runs.
        self.names = pod.secret_names or (list(self.account.pull_secrets) if is_template else [])
        self.injected: list[str] = []
        self.keyrings = [ring for name in dict.fromkeys(self.names) if (ring := self.keyring(name))]

    def keyring(self, name: str) -> Keyring | None:
        """What a Secret of this name holds, or will hold once it is copied."""
        existing = self.facts.secrets.get(name)
        grant = self.grants.get(name)
        if grant and not self.is_anothers(name) and (granted := self.granted_keyring(grant)):
            return granted
        return existing.keyring if existing else None

    def is_anothers(self, name: str) -> bool:
        existing = self.facts.secrets.get(name)
        return not existing.is_copy if existing else name in self.facts.other_secrets

    def granted_keyring(self, grant: Grant) -> Keyring | None:
        if source := self.facts.sources.get(grant.name):
            return None if source.keyring.problem else source.keyring
        return Keyring(stand_in=grant.covers) if grant.covers and self.facts.origin is Origin.FILES else None

    def covers(self, image: Reference) -> bool:
        return any(ring.match(image) for ring in self.keyrings)

    def inject(self, candidates: Sequence[Reference], needing_secret: Sequence[Reference]) -> None:
        """Covers every candidate that it can, since a rescue cannot add a Secret later."""
        on_fallback = [
            image for image in candidates if image.registry == DOCKER_HUB and self._on_fallback(image)
        ]
        for name, ring in self._usable(self.grants, on_fallback):
            if any(map(ring.match, candidates)):
                self._add(name, ring)
        for image in needing_secret:
            if not self.covers(image):
                for name, ring in self._usable(sorted(self.facts.secrets), on_fallback):
                    if ring.match(image):
                        self._add(name, ring)
                        break

    def unlisted_cover(self, image: Reference) -> str | None:
        """A Secret in the namespace that covers the image, but that the pod does not list."""
        for name in (*self.grants, *sorted(self.facts.secrets)):
            if (ring := self.keyring(name)) and ring.match(image):
                return name
        return None

    def absent_grant(self, image: Reference) -> Grant | None:
        """A grant that might cover the image, if its source were there."""
        for name, grant in self.grants.items():
            absent = self.keyring(name) is None and not self.is_anothers(name)
            if absent and (not grant.covers or any(pattern.matches(image) for pattern in grant.covers)):
                return grant
        return None

    def unseen(self, image: Reference) -> str | None:
        """What a template may rely on for this image that does not exist yet. Apply order is arbitrary."""
        if not self._may_wait:
            return None
        for name in self.names:
            if self.keyring(name) is None and name not in self.facts.other_secrets:
                return f"Secret {name}"
        if self.account_name != "default" and self.account_name not in self.facts.accounts:
            return f"ServiceAccount {self.account_name}"
        grant = self.absent_grant(image)
        return f"the granted Secret {grant.name}" if grant else None

    def _on_fallback(self, image: Reference) -> bool:
        return max((ring.match(image) for ring in self.keyrings), default=Match.NONE) is Match.FALLBACK

    def _usable(self, names: Iterable[str], on_fallback: list[Reference]) -> Iterator[tuple[str, Keyring]]:
        for name in names:
            if name in self.names or (self.account.only_these and name not in self.account.pull_secrets):
                continue
            ring = self.keyring(name)
            # A direct match would make the kubelet drop the pod's own Docker Hub key.
            if ring and not (on_fallback and any(ring.match(image) is Match.DIRECT for image in on_fallback)):
                yield name, ring

    def _add(self, name: str, ring: Keyring) -> None:
        self.names.append(name)
        self.injected.append(name)
        self.keyrings.append(ring)
