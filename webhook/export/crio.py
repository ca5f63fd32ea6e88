"""`registries.conf`, which CRI-O, Podman and skopeo share. The longest matching prefix wins there too."""

from dataclasses import replace

from webhook.export.output import HEADER
from webhook.export.plan import Entry, Export, Location, Plan, login_notes
from webhook.model.patterns import Pattern


def export(plan: Plan) -> Export:
    needed: dict[str, Entry] = {}
    for entry in plan.entries:
        name = _name(entry.prefix)
        if _behaviour(entry, name) != _inherited(needed, name):
            needed.setdefault(name, entry)
    text = "\n\n".join([HEADER, *map(_table, needed.values())]) + "\n"
    return Export({"registries.conf": text} if needed else {}, plan.notes + login_notes(needed.values()))


def _name(prefix: Pattern) -> str:
    # CRI-O drops a tag that stands beside a digest before it looks a name up.
    return str(replace(prefix, tag=None) if prefix.digest else prefix)


def _behaviour(entry: Entry, name: str) -> list[tuple[str, bool]]:
    """Where a name under the entry's prefix is looked for, and whether over plain HTTP."""
    rest = name.removeprefix(_name(entry.prefix))
    return [(_name(place.prefix) + rest, place.plain_http) for place in (*entry.mirrors, entry.source)]


def _inherited(entries: dict[str, Entry], name: str) -> list[tuple[str, bool]]:
    # A prefix also ends at a colon, so the entry for a host catches that host's other ports.
    for end in reversed(range(len(name))):
        if name[end] in "/:@" and name[:end] in entries:
            return _behaviour(entries[name[:end]], name)
    return [(name, False)]


def _table(entry: Entry) -> str:
    lines = ["[[registry]]", f'prefix = "{_name(entry.prefix)}"', *_location(entry.source)]
    if not (entry.mirrors or entry.source.plain_http):
        lines.insert(0, "# Keeps these names from the entry with a shorter prefix.")
    for mirror in entry.mirrors:
        lines += ["", "[[registry.mirror]]", *_location(mirror)]
    return "\n".join(lines)


def _location(location: Location) -> list[str]:
    return [f'location = "{_name(location.prefix)}"', *["insecure = true"] * location.plain_http]
