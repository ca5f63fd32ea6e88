"""Works out a configuration under which what runs today is admitted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from webhook.admission.check import PROBE_THREADS, decide_all
from webhook.admission.snapshot import Snapshot
from webhook.admission.subjects import Subject
from webhook.model.causes import Cause
from webhook.model.config import Config
from webhook.model.keyring import Keyring
from webhook.model.patterns import Pattern, Target
from webhook.model.reference import Reference, split_port
from webhook.policy.decision import Decision
from webhook.policy.rules import Rules

# A Secret that stands in this many namespaces is worth granting.
MANY_NAMESPACES = 3
_CLOUD_DOMAINS = (
    ".ocir.io",
    ".icr.io",
    ".digitalocean.com",
    ".myhuaweicloud.com",
    ".tencentcloudcr.com",
    ".cr.yandex",
)


@dataclass
class Entry:
    """A line of the configuration, and the reason for it."""

    values: dict[str, object]
    why: str
    is_guess: bool = False


@dataclass
class Proposal:
    mirrors: list[Entry] = field(default_factory=list)
    registries: list[Entry] = field(default_factory=list)
    secrets: list[Entry] = field(default_factory=list)
    # Registries that need no entry, and why.
    known: dict[str, str] = field(default_factory=dict)
    # What no configuration can admit.
    problems: list[str] = field(default_factory=list)


@dataclass
class _Usage:
    """How one registry is used, with nothing rewritten."""

    images: dict[str, Reference] = field(default_factory=dict)
    # Repositories that some pod pulls with a Secret, and those that some pod pulls without.
    covered: set[str] = field(default_factory=set)
    uncovered: set[str] = field(default_factory=set)


def propose(
    subjects: Sequence[Subject], snapshot: Snapshot, mirrors: Sequence[Target], base: Config, *, probe: bool
) -> Proposal:
    """Of `base`, only the `probes` settings count."""
    rules = Rules(Config.model_validate({"probes": base.probes, "systemNamespaces": []}), snapshot.home)
    decisions = decide_all(subjects, rules, snapshot, probe=False)
    proposal = Proposal(problems=list(_problems(subjects, decisions)))
    usage = _usage(decisions)
    if mirrors:
        _add_mirrors(proposal, usage, mirrors, rules, snapshot)
    with ThreadPoolExecutor(PROBE_THREADS) as pool:
        outcomes = pool.map(lambda used: _probe(used, rules) if probe else {}, usage.values())
        for (host, used), outcome in sorted(
            zip(usage.items(), outcomes, strict=True), key=lambda pair: pair[0][0]
        ):
            _add_registry(proposal, host, used, outcome, rules)
    proposal.secrets = list(_grants(snapshot))
    return proposal


def _problems(subjects: Sequence[Subject], decisions: Sequence[Decision]) -> Iterator[str]:
    for subject, decision in zip(subjects, decisions, strict=True):
        for finding in decision.findings:
            if finding.code in ("invalid-reference", "secret-malformed"):
                yield f"{subject.kind} {subject.namespace}/{subject.name}: {finding.message}"


def _usage(decisions: Sequence[Decision]) -> dict[str, _Usage]:
    usage: defaultdict[str, _Usage] = defaultdict(_Usage)
    for decision in decisions:
        unseen = {finding.image for finding in decision.findings if finding.code == "secret-missing"}
        for candidate in decision.consulted:
            image = candidate.image
            used = usage[image.registry.lower()]
            used.images.setdefault(image.repository, image)
            # A missing ServiceAccount may well hold no Secret, so only a listed one counts as cover.
            has_secret = candidate.credentials or (str(image) in unseen and decision.secrets)
            (used.covered if has_secret else used.uncovered).add(image.repository)
    return usage


def _add_mirrors(
    proposal: Proposal, usage: dict[str, _Usage], mirrors: Sequence[Target], rules: Rules, snapshot: Snapshot
) -> None:
    """Only public registries are mirrored, so that no private name leaks to the mirror."""
    hosts = {target.host.lower() for target in mirrors}
    public = {"docker.io"} | {
        host
        for host, used in usage.items()
        if rules.access(next(iter(used.images.values()))).auth == "anonymous"
    }
    targets = [
        str(target) if target.has_placeholders else f"{target}/{{registry}}/{{path}}" for target in mirrors
    ]
    for host in sorted(public - hosts):
        why = "falls back to the registry itself"
        proposal.mirrors.append(Entry({"from": host, "to": [*targets, "upstream"]}, why))
    for target in targets:
        sample = Target.parse(target).apply(Reference("docker.io", "library/busybox"), Pattern("docker.io"))
        if sample:
            used = usage.setdefault(sample.registry.lower(), _Usage())
            used.images.setdefault(sample.repository, sample)
            sources = snapshot.secrets[snapshot.home].values()
            (used.covered if any(each.keyring.match(sample) for each in sources) else used.uncovered).add(
                sample.repository
            )


def _probe(used: _Usage, rules: Rules) -> dict[str, Cause | None]:
    """The outcome of a ping, under "", and of an anonymous request for each repository without a Secret."""
    from webhook.registry.client import ProbeForbiddenError, RegistryClient, RegistryError

    sample = next(iter(used.images.values()))
    access = rules.access(sample)
    outcomes: dict[str, Cause | None] = {}
    if access.declared_by or access.on_node:
        return outcomes
    client = RegistryClient(rules.config.probes)
    for repository in ("", *sorted(used.uncovered)):
        try:
            if repository:
                client.check_manifest(used.images[repository], (), allow_http=outcomes[""] is Cause.HTTP_ONLY)
            else:
                client.ping(sample.registry)
            outcomes[repository] = None
        except RegistryError as error:
            outcomes[repository] = error.cause
        except ProbeForbiddenError:
            break
        if outcomes[""] not in (None, Cause.HTTP_ONLY):
            break
    return outcomes


def _add_registry(
    proposal: Proposal, host: str, used: _Usage, outcomes: dict[str, Cause | None], rules: Rules
) -> None:
    accesses = {repository: rules.access(image) for repository, image in used.images.items()}
    needy = {repository for repository in used.uncovered if accesses[repository].auth == "secret"}
    if outcomes.get("") is Cause.HTTP_ONLY:
        why = "it answers only plain HTTP; keep this only if the nodes are set up for that"
        proposal.registries.append(Entry({"match": host, "http": "allow"}, why, is_guess=True))
    private = {name for name in used.covered - used.uncovered if accesses[name].auth == "anonymous"}
    if not needy:
        auth = next(iter(accesses.values())).auth
        proposal.known[host] = {
            "anonymous": "public",
            "node": "the nodes have its credentials",
            "secret": "every pod has a Secret for it",
        }[auth]
    elif not used.covered - used.uncovered:
        proposal.registries.append(
            _without_secret(host, host, [outcomes.get(name, Cause.UNKNOWN) for name in needy])
        )
    else:
        for name in sorted(needy):
            proposal.registries.append(
                _without_secret(f"{host}/{name}", host, [outcomes.get(name, Cause.UNKNOWN)])
            )
    for name in sorted(private) if any(entry.values["from"] == host for entry in proposal.mirrors) else ():
        if not name.startswith("library/"):
            why = "always pulled with a Secret, so perhaps private: this keeps its name from the mirror"
            proposal.registries.append(
                Entry({"match": f"{host}/{name}", "auth": "secret"}, why, is_guess=True)
            )


def _without_secret(match: str, host: str, causes: list[Cause | None]) -> Entry:
    if Cause.UNAUTHORIZED in causes:
        why = "it refuses anonymous pulls and pods have no Secret, so the nodes may have credentials"
        return Entry({"match": match, "auth": "node"}, why, is_guess=True)
    if None in causes:
        return Entry({"match": match, "auth": "anonymous"}, "it served an image without credentials")
    if f".{split_port(host)[0]}".endswith(_CLOUD_DOMAINS):
        return Entry(
            {"match": match, "auth": "node"}, "a cloud registry, used without a Secret", is_guess=True
        )
    why = "used without a Secret; write `auth: node` if the nodes have credentials for it"
    return Entry({"match": match, "auth": "anonymous"}, why, is_guess=True)


def _grants(snapshot: Snapshot) -> Iterator[Entry]:
    places: defaultdict[tuple[str, Keyring], list[str]] = defaultdict(list)
    for namespace, secrets in sorted(snapshot.secrets.items()):
        for name, secret in secrets.items():
            if secret.keyring.entries and namespace != snapshot.home:
                places[name, secret.keyring].append(namespace)
    taken: set[str] = set()
    for (name, keyring), namespaces in sorted(places.items(), key=lambda item: (item[0][0], -len(item[1]))):
        if len(namespaces) >= MANY_NAMESPACES:
            source = f"{name}-{namespaces[0]}" if name in taken else name
            taken.add(name)
            values: dict[str, object] = {"name": source, **({"as": name} if source != name else {})}
            values |= {"namespaces": namespaces, "covers": list(_patterns(keyring))}
            why = (
                f"the same in {len(namespaces)} namespaces. Put it in namespace {snapshot.home} as {source}, "
                "then delete the others, and pullguard keeps copies in their place"
            )
            yield Entry(values, why)


def _patterns(keyring: Keyring) -> Iterator[str]:
    for text in dict.fromkeys(f"{key.host}/{key.path}" for key, _ in keyring.entries):
        try:
            yield str(Pattern.parse(text))
        except ValueError:
            continue
