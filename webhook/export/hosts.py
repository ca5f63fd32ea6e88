"""Narrows a plan for runtimes that choose mirrors and transport by host alone."""

from collections.abc import Iterator
from dataclasses import replace

from webhook.export.plan import Entry, Location, Plan, about
from webhook.model.reference import DOCKER_HUB


def url(location: Location) -> str:
    host = "registry-1.docker.io" if location.prefix.host == DOCKER_HUB else location.prefix.host
    return f"{'http' if location.plain_http else 'https'}://{host}"


def by_host(plan: Plan, runtime: str) -> Iterator[tuple[Entry, list[Entry], list[str]]]:
    """For each host: its entry, the longer prefixes that the runtime cannot tell from it, and notes."""
    groups: dict[str, list[Entry]] = {}
    for entry in plan.entries:
        groups.setdefault(entry.prefix.host, []).append(entry)
    for whole, *parts in groups.values():
        notes = [
            about(part.rule, f"left out: {runtime} chooses mirrors by host, not by path or tag")
            for part in parts
            if part.rule and part.rule is not whole.rule
        ]
        plain = next((part for part in parts if part.source.plain_http), None)
        if plain and not whole.source.plain_http:
            notes.append(f"http: allow for {plain.prefix}: {runtime} applies it to all of {whole.prefix}")
            source = replace(whole.source, plain_http=True)
            mirrors = tuple(source if mirror == whole.source else mirror for mirror in whole.mirrors)
            whole = replace(whole, source=source, mirrors=mirrors)
        yield whole, parts, notes


def keep_private(whole: Entry, parts: list[Entry], runtime: str) -> tuple[Entry, list[str]]:
    """Drops the public mirrors that would be asked for private names."""
    kept, notes = [], []
    for mirror in whole.mirrors:
        host = mirror.prefix.host
        strays = [
            part
            for part in parts
            if host != whole.prefix.host and all(host != own.prefix.host for own in part.mirrors)
        ]
        private = ", ".join(str(part.prefix) for part in strays if part.private)
        if whole.rule and private and mirror.public:
            note = (
                f"{mirror.prefix} is left out: it is public, and {runtime} would ask it for the private "
                f"names under {private}; if it is your own, pass --trust {host}"
            )
            notes.append(about(whole.rule, note))
            continue
        kept.append(mirror)
        if whole.rule and strays:
            names = ", ".join(f"{part.prefix}{' (private)' * part.private}" for part in strays)
            note = f"{runtime} will also ask {host} for {names}, which the webhook does not send there"
            notes.append(about(whole.rule, note))
    if kept[-1:] == [whole.source]:
        kept.pop()
    return replace(whole, mirrors=tuple(kept)), notes
